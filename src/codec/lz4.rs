//! LZ4 (32004): the decoded size (64 bits) and the block size (32 bits), then each block after its stored length
//! (32 bits), all big-endian. A block is raw LZ4, or verbatim if its stored length equals its decoded length.

use super::buffer::{Outcome, Sink, decompress_or_copy};
use super::bytes::Reader;
use super::{CORRUPT, Result};

pub(super) fn decode(input: &[u8], sink: Sink) -> Result<usize> {
    let mut input = Reader(input);
    let (len, block_len) = (input.be64()?, input.be32()?);
    if block_len == 0 {
        return Err(CORRUPT.into());
    }
    sink.write(len, |out| {
        out.chunks_mut(block_len).try_for_each(|block| decompress_or_copy(decompress, input.be32_block()?, block))
    })
}

pub(super) fn decompress(input: &[u8], out: &mut [u8]) -> Result<Outcome> {
    let (Ok(input_len), Ok(out_len)) = (input.len().try_into(), out.len().try_into()) else {
        return Err("a block is over 2 GiB".into());
    };
    // SAFETY: the lengths are those of the two slices, and this decoder stays within them on any input.
    let written =
        unsafe { lz4_sys::LZ4_decompress_safe(input.as_ptr().cast(), out.as_mut_ptr().cast(), input_len, out_len) };
    written.try_into().map(Outcome::Wrote).map_err(|_| CORRUPT.into())
}

/// Appends one block of less than 2 GiB, verbatim if compressing gains nothing.
pub fn squeeze(input: &[u8], out: &mut Vec<u8>) {
    const ACCELERATION: i32 = 4;
    let (start, len) = (out.len(), input.len() as i32);
    out.extend_from_slice(input);
    // SAFETY: it reads `len` bytes of `input`, and writes fewer than that over the copy.
    let written = unsafe {
        lz4_sys::LZ4_compress_fast(input.as_ptr().cast(), out[start..].as_mut_ptr().cast(), len, len - 1, ACCELERATION)
    };
    match written {
        1.. => out.truncate(start + written as usize),
        _ => out[start..].copy_from_slice(input),
    }
}

/// Undoes [`squeeze`], and tells whether that filled `out`.
pub fn expand(input: &[u8], out: &mut [u8]) -> bool {
    decompress_or_copy(decompress, input, out).is_ok()
}
