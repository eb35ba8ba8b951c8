//! An entry of the disk cache that has been overwritten or cut gives the right bytes or none.
#![no_main]

use h5mount::cache::columns::Columns;

libfuzzer_sys::fuzz_target!(|input: (u8, u16, u16, u16, &[u8], &[u8])| {
    let (size, count, at, keep, pattern, patch) = input;
    let (size, count) = (usize::from(size) % 64 + 1, usize::from(count) % 1024 + 1);
    let chunk: Vec<u8> = pattern.iter().copied().chain([0]).cycle().take(size * count).collect();
    let columns = Columns { identity: 7, element_size: size, chunk_size: chunk.len() };
    let mut entry = columns.squeeze(&chunk).unwrap();
    let at = usize::from(at) % entry.len();
    entry[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = *new);
    entry.truncate(keep.into());
    for wanted in [0..size, size / 2..size / 2 + 1] {
        let mut out = vec![0; chunk.len()];
        if columns.restore_from(&entry, std::slice::from_ref(&wanted), &mut out).is_some() {
            assert!(out.chunks(size).zip(chunk.chunks(size)).all(|(a, b)| a[wanted.clone()] == b[wanted.clone()]));
        }
    }
});
