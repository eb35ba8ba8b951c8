//! The HDF5 filter pipeline, read side: one file per filter.
//!
//! Input is untrusted. No decoder panics, and none allocates from a stored size before the [`Sink`] has accepted it.
//! Decoders share no state between threads and start none. As in libhdf5, bytes after the end of a self-delimiting
//! stream are ignored; the decoded length is what must be right.

mod bitshuffle;
mod blosc;
mod buffer;
mod bytes;
mod bzip2;
mod deflate;
mod fletcher32;
pub mod lz4;
mod lz77;
mod lzf;
mod shuffle;
mod szip;
#[cfg(test)]
mod tests;
mod zfp;
mod zstd;

use std::borrow::Cow;
use std::fmt;

use buffer::Sink;
pub use buffer::{Scratch, allowance};
pub use shuffle::unshuffle;

/// One stage of a dataset's pipeline, as `H5Pget_filter2` gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Filter {
    pub id: u32,
    pub name: String,
    pub parameters: Vec<u32>,
}

/// Why a chunk cannot be decoded. The text names the filter and the cause.
#[derive(Debug)]
pub struct CodecError(String);

impl CodecError {
    fn new(id: u32, stored_name: &str, cause: &str) -> Self {
        Self(match name(id).unwrap_or(stored_name) {
            "" => format!("filter {id}: {cause}"),
            name => format!("filter {} ({id}): {cause}", name.escape_debug()),
        })
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for CodecError {}

/// A decoder reports only the cause; the pipeline adds the filter.
type Result<T, E = Cow<'static, str>> = std::result::Result<T, E>;

const TRUNCATED: &str = "the data is truncated";
const CORRUPT: &str = "the data is corrupt";
const BAD_PARAMETERS: &str = "its parameters are invalid";

const DEFLATE: u32 = 1;
const SHUFFLE: u32 = 2;
const FLETCHER32: u32 = 3;
const SZIP: u32 = 4;
const BZIP2: u32 = 307;
const LZF: u32 = 32000;
const BLOSC: u32 = 32001;
const LZ4: u32 = 32004;
const BITSHUFFLE: u32 = 32008;
const ZFP: u32 = 32013;
const ZSTD: u32 = 32015;
const BLOSC2: u32 = 32026;

/// The filters decoded here. N-bit and scale-offset stay with libhdf5.
pub const BUILT_IN: &[u32] =
    &[DEFLATE, SHUFFLE, FLETCHER32, SZIP, BZIP2, LZF, BLOSC, LZ4, BITSHUFFLE, ZFP, ZSTD, BLOSC2];

/// Whether it decodes at about the speed of a copy, as it is mostly used.
pub fn is_fast(filter: &Filter) -> bool {
    matches!(filter.id, SHUFFLE | FLETCHER32 | LZ4 | BLOSC | BLOSC2 | BITSHUFFLE)
}

/// The usual name of a registered filter, built in or not.
pub fn name(id: u32) -> Option<&'static str> {
    Some(match id {
        DEFLATE => "deflate",
        SHUFFLE => "shuffle",
        FLETCHER32 => "fletcher32",
        SZIP => "szip",
        5 => "nbit",
        6 => "scaleoffset",
        305 => "lzo",
        BZIP2 => "bzip2",
        LZF => "lzf",
        BLOSC => "blosc",
        32002 => "mafisc",
        32003 => "snappy",
        LZ4 => "lz4",
        32005 => "apax",
        32006 => "cbf",
        32007 => "jpeg-xr",
        BITSHUFFLE => "bitshuffle",
        32009 => "spdp",
        32010 => "lpc-rice",
        32011 => "ccsds-123",
        32012 => "jpeg-ls",
        ZFP => "zfp",
        32014 => "fpzip",
        ZSTD => "zstd",
        32016 => "b3d",
        32017 => "sz",
        32018 => "fcidecomp",
        32019 => "jpeg",
        32020 => "vbz",
        32021 => "fapec",
        32022 => "bitgroom",
        32023 => "granular-bitround",
        32024 => "sz3",
        32025 => "delta-rice",
        BLOSC2 => "blosc2",
        32027 => "flac",
        32028 => "sperr",
        32033 => "htj2k",
        _ => return None,
    })
}

/// Undoes `filters`, given in write order, and fills exactly `out`.
///
/// Bit `i` of `skip_mask` says that filter `i` was skipped for this chunk. After an error `out` holds garbage.
pub fn decode_chunk(filters: &[Filter], skip_mask: u32, stored: &[u8], out: &mut [u8]) -> Result<(), CodecError> {
    let skipped = |index: usize| index < 32 && skip_mask >> index & 1 == 1;
    let mut stages = filters.iter().enumerate().filter(|&(index, _)| !skipped(index)).map(|(_, filter)| filter);
    let Some(last) = stages.next() else {
        return Sink::Exact(out).copy(stored).map(drop).map_err(|cause| CodecError(format!("no filter: {cause}")));
    };
    let blame = |filter: &Filter, cause: Cow<str>| CodecError::new(filter.id, &filter.name, &cause);

    // The current data is the first `len` bytes of `stored`, or of `held` once a stage has written there.
    let (mut held, mut len) = (None::<Scratch>, stored.len());
    for filter in stages.rev() {
        let input = &held.as_ref().map_or(stored, |held| held)[..len];
        if filter.id == FLETCHER32 {
            len = fletcher32::verify(input).map_err(|cause| blame(filter, cause))?.len();
            continue;
        }
        let mut next = Scratch::default();
        let sink = Sink::intermediate(&mut next, out.len());
        len = run(filter.id, &filter.parameters, input, sink).map_err(|cause| blame(filter, cause))?;
        held = Some(next);
    }
    let input = &held.as_ref().map_or(stored, |held| held)[..len];
    run(last.id, &last.parameters, input, Sink::Exact(out)).map(drop).map_err(|cause| blame(last, cause))
}

/// Undoes one filter whose output size is unknown: `hint` is a likely size, and `limit` the largest allowed.
pub fn decode_stage(
    id: u32,
    parameters: &[u32],
    input: &[u8],
    hint: usize,
    limit: usize,
) -> Result<Vec<u8>, CodecError> {
    let mut buffer = Vec::new();
    let sink = Sink::Growing { buffer: &mut buffer, hint, limit };
    let len = run(id, parameters, input, sink).map_err(|cause| CodecError::new(id, "", &cause))?;
    buffer.truncate(len);
    Ok(buffer)
}

/// Decodes `input` into `sink` and returns the decoded length.
fn run(id: u32, parameters: &[u32], input: &[u8], sink: Sink) -> Result<usize> {
    match id {
        DEFLATE => sink.fill(None, |out| deflate::decompress(input, out)),
        SHUFFLE => shuffle::decode(parameters, input, sink),
        FLETCHER32 => sink.copy(fletcher32::verify(input)?),
        SZIP => szip::decode(parameters, input, sink),
        BZIP2 => sink.fill(None, |out| bzip2::decompress(input, out)),
        LZF => lzf::decode(parameters, input, sink),
        BLOSC => blosc::decode_chunk(input, sink),
        LZ4 => lz4::decode(input, sink),
        BITSHUFFLE => bitshuffle::decode(parameters, input, sink),
        ZFP => zfp::decode(parameters, input, sink),
        ZSTD => zstd::decode(input, sink),
        BLOSC2 => blosc::decode_frame(input, sink),
        _ => Err("it is not built in".into()),
    }
}
