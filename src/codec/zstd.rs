//! Zstandard (32015): zstd frames, usually one, which usually states its decoded size.

use std::cell::RefCell;

use zstd_safe::DCtx;
use zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;

use super::Result;
use super::buffer::{Outcome, Sink};

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::default();
}

pub fn decode(input: &[u8], sink: Sink) -> Result<usize> {
    let stated = zstd_safe::get_frame_content_size(input).ok().flatten();
    sink.fill(stated.and_then(|len| len.try_into().ok()), |out| decompress(input, out))
}

/// One-shot decoding uses `out` as its window, so a frame cannot make zstd allocate.
pub fn decompress(input: &[u8], out: &mut [u8]) -> Result<Outcome> {
    match CONTEXT.with_borrow_mut(|context| context.decompress(out, input)) {
        Ok(len) => Ok(Outcome::Wrote(len)),
        Err(code) if zstd_safe::is_error_kind(code, ZSTD_error_dstSize_tooSmall) => Ok(Outcome::NoRoom),
        Err(code) => Err(format!("{}: {}", super::CORRUPT, zstd_safe::get_error_name(code)).into()),
    }
}
