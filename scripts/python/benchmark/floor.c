/* floor FILE DIR: shows FILE as DIR/data, doing as little as a FUSE filesystem can. Returns once mounted. */
#define FUSE_USE_VERSION 312
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DATA_INODE = 2, MAX_READ = 1 << 20, TTL_SECONDS = 3600 };

static int source;
static off_t source_size;

static struct stat attributes(fuse_ino_t inode) {
    if (inode == DATA_INODE)
        return (struct stat){.st_ino = inode, .st_mode = S_IFREG | 0444, .st_nlink = 1, .st_size = source_size};
    return (struct stat){.st_ino = inode, .st_mode = S_IFDIR | 0555, .st_nlink = 2};
}

static void on_init(void *unused, struct fuse_conn_info *connection) {
    connection->max_read = MAX_READ;
    connection->max_write = MAX_READ; /* libfuse derives the pages of a request from this. */
    connection->max_background = 64;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name) {
    struct fuse_entry_param entry = {
        .ino = DATA_INODE, .attr = attributes(DATA_INODE), .attr_timeout = TTL_SECONDS, .entry_timeout = TTL_SECONDS};
    if (strcmp(name, "data") == 0)
        fuse_reply_entry(request, &entry);
    else
        fuse_reply_err(request, ENOENT);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    struct stat reply = attributes(inode);
    fuse_reply_attr(request, &reply, TTL_SECONDS);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset, struct fuse_file_info *file) {
    static __thread char buffer[MAX_READ];
    ssize_t length = pread(source, buffer, size, offset);
    if (length < 0)
        fuse_reply_err(request, errno);
    else
        fuse_reply_buf(request, buffer, length);
}

int main(int argc, char **argv) {
    if (argc != 3 || (source = open(argv[1], O_RDONLY)) < 0) {
        fprintf(stderr, "usage: floor FILE DIR, with a readable FILE\n");
        return 2;
    }
    source_size = lseek(source, 0, SEEK_END);

    struct fuse_lowlevel_ops operations = {
        .init = on_init, .lookup = on_lookup, .getattr = on_getattr, .read = on_read};
    char *options[] = {argv[0], "-oro,max_read=1048576"};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, options);
    struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof operations, NULL);
    if (!session || fuse_session_mount(session, argv[2]) || fuse_daemonize(0))
        return 1;
    return fuse_session_loop_mt(session, fuse_loop_cfg_create()) != 0;
}
