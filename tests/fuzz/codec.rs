//! Every built-in decoder, or only the filter whose number is in `FILTER`.
//!
//! An input is a byte that picks the filter, the decoded size (16 bits), a count of parameters (8 bits), the
//! parameters (32 bits each) and the stored chunk; all little-endian.
#![no_main]

use std::sync::LazyLock;

use h5mount::codec::{BUILT_IN, Filter, decode_chunk, decode_stage};

static ONLY: LazyLock<Option<u32>> = LazyLock::new(|| std::env::var("FILTER").ok()?.parse().ok());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[pick, low, high, count], rest)) = input.split_first_chunk() else { return };
    let Some((parameters, stored)) = rest.split_at_checked(4 * usize::from(count)) else { return };
    let parameters: Vec<u32> = parameters.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let (id, size) = (ONLY.unwrap_or(BUILT_IN[usize::from(pick) % BUILT_IN.len()]), u16::from_le_bytes([low, high]));
    let staged = decode_stage(id, &parameters, stored, size.into(), 1 << 17);
    assert!(staged.iter().all(|bytes| bytes.len() <= 1 << 17));
    // Different from zero, so that a byte that the decoder leaves unwritten shows.
    let mut out = vec![0xaa; size.into()];
    if decode_chunk(&[Filter { id, name: String::new(), parameters }], 0, stored, &mut out).is_ok() {
        assert_eq!(staged.unwrap(), out);
    }
});
