//! Blosc (32001), which stores one [`chunk`], and Blosc2 (32026), which stores a [`frame`] of them.
//!
//! The containers are parsed here and only the inner codecs are libraries. That keeps untrusted offsets out of C,
//! needs no global state, and links each codec once.

mod array;
mod chunk;
mod frame;

use super::Result;
use super::buffer::Sink;

pub fn decode_chunk(input: &[u8], sink: Sink) -> Result<usize> {
    let chunk = chunk::Chunk::parse(input)?;
    sink.write(chunk.len, |out| chunk.decode(out))
}

pub fn decode_frame(input: &[u8], sink: Sink) -> Result<usize> {
    let frame = frame::Frame::parse(input)?;
    match frame.metalayer(&[b"b2nd", b"caterva"])? {
        Some(metalayer) => array::decode(&frame, metalayer, sink),
        None => sink.write(frame.len, |out| frame.decode(out)),
    }
}
