//! Whatever a selection file holds, the indices that it gives are in range.
#![no_main]

use h5mount::select::index_file::IndexFile;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (len, bytes) = (u64::from(input.0), input.1);
    for file in [IndexFile::from_text("a.txt", bytes), IndexFile::from_npy("a.npy", bytes)].into_iter().flatten() {
        for axis in [file.indices(len, 0), file.indices(len, 1), file.mask(len)].into_iter().flatten() {
            assert!(axis.indices().all(|index| index < len));
        }
    }
});
