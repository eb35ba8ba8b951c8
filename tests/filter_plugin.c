/* An HDF5 filter plugin whose first parameter says how it behaves. It needs no HDF5 header or symbol. */
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

enum { INVERT, CRASH, SPIN, SLEEP };

static size_t filter(unsigned flags, size_t count, const unsigned parameters[], size_t length, size_t *capacity,
                     void **buffer) {
    unsigned char *bytes = *buffer;
    if (parameters[0] == CRASH) {
        /* Rust's own handler returns from a SIGSEGV that no fault caused. */
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    for (volatile int spin = parameters[0] == SPIN; spin;) {
    }
    for (unsigned left = parameters[0] == SLEEP ? parameters[1] : 0; left;) {
        left = sleep(left);
    }
    for (size_t i = 0; i < length; i++) {
        bytes[i] = ~bytes[i];
    }
    return length;
}

/* H5Z_class2_t */
static const struct {
    int version, id;
    unsigned encoder_present, decoder_present;
    const char *name;
    void *can_apply, *set_local, *filter;
} description = {1, 400, 1, 1, "test filter", NULL, NULL, filter};

int H5PLget_plugin_type(void) { return 0; }

const void *H5PLget_plugin_info(void) { return &description; }
