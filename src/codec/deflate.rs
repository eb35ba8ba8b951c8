//! Deflate (1): one zlib stream, which ends in an Adler-32 checksum and does not state its decoded size.

use std::cell::RefCell;

use libdeflater::{DecompressionError, Decompressor};

use super::buffer::Outcome;
use super::{CORRUPT, Result};

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor> = RefCell::default();
}

pub fn decompress(input: &[u8], out: &mut [u8]) -> Result<Outcome> {
    match DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.zlib_decompress(input, out)) {
        Ok(len) => Ok(Outcome::Wrote(len)),
        Err(DecompressionError::InsufficientSpace) => Ok(Outcome::NoRoom),
        Err(DecompressionError::BadData) => Err(CORRUPT.into()),
    }
}
