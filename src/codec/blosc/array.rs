//! An N-dimensional array in a Blosc2 frame (b2nd, formerly Caterva).
//!
//! The array is cut into chunks and each chunk into blocks, both in row-major order and padded at the edges. A
//! MessagePack metalayer holds a version, the rank, and the shapes of the array, a chunk and a block.

use super::super::buffer::{Scratch, Sink, allowance};
use super::super::bytes::{Reader, product};
use super::super::{CORRUPT, Result};
use super::chunk::Chunk;
use super::frame::{Frame, tagged};

/// Blosc2's own limit.
const MAX_RANK: u8 = 16;

/// How many times padding may multiply the bytes to decode. Real arrays stay under two on each axis.
const MAX_PADDING: usize = 256;

/// One axis, in elements; none of the lengths is zero.
#[derive(Clone, Copy, Default)]
struct Axis {
    len: usize,
    chunk: usize,
    block: usize,
    /// Bytes between neighbours in the output.
    stride: usize,
    /// Bytes between neighbours in a block.
    block_stride: usize,
}

pub fn decode(frame: &Frame, metalayer: &[u8], sink: Sink) -> Result<usize> {
    let mut axes = parse_axes(metalayer)?;
    let (mut len, mut block_len) = (frame.element, frame.element);
    for axis in axes.iter_mut().rev() {
        (axis.stride, axis.block_stride) = (len, block_len);
        (len, block_len) = (product([len, axis.len])?, product([block_len, axis.block])?);
    }
    let chunk_len = product(axes.iter().map(|axis| axis.chunk.div_ceil(axis.block)).chain([block_len]))?;
    let padded_len = product(axes.iter().map(|axis| axis.len.div_ceil(axis.chunk)).chain([chunk_len]))?;
    if (chunk_len, padded_len) != (frame.chunk_len, frame.len) {
        return Err("the array's shape does not match its frame".into());
    }
    if block_len > allowance(len) || padded_len / MAX_PADDING > allowance(len) {
        return Err("the array is mostly padding".into());
    }
    // Trailing axes that are not cut only lengthen the rows to copy.
    while let [_, .., last] = axes[..]
        && (last.chunk, last.block) == (last.len, last.len)
    {
        axes.pop();
    }
    sink.write(len, |out| {
        let mut origin = vec![0; axes.len()];
        for chunk in frame.chunks(len)? {
            decode_chunk(&chunk?, &axes, &origin, block_len, out)?;
            advance(&mut origin, &axes, |axis| (axis.chunk, axis.len));
        }
        Ok(())
    })
}

fn parse_axes(metalayer: &[u8]) -> Result<Vec<Axis>> {
    let mut reader = Reader(metalayer);
    let [_, _, rank @ ..=MAX_RANK] = reader.array()? else { return Err(CORRUPT.into()) };
    let mut shape = |tag, read: fn(&mut Reader) -> Result<usize>| {
        reader.byte()?;
        let lens = (0..rank).map(|_| read(tagged(&mut reader, tag)?)).collect::<Result<Vec<_>>>()?;
        if lens.contains(&0) { Result::Err(CORRUPT.into()) } else { Result::<_>::Ok(lens) }
    };
    let (lens, chunks, blocks) = (shape(0xd3, |r| r.be64())?, shape(0xd2, |r| r.be32())?, shape(0xd2, |r| r.be32())?);
    let axis = |((len, chunk), block)| Axis { len, chunk, block, ..Axis::default() };
    // A scalar is one element on one axis.
    Ok(if rank == 0 { vec![axis(((1, 1), 1))] } else { lens.into_iter().zip(chunks).zip(blocks).map(axis).collect() })
}

/// Moves `position` to the next cell of a row-major grid, given each axis's step and end.
fn advance(position: &mut [usize], axes: &[Axis], grid: impl Fn(&Axis) -> (usize, usize)) {
    for (at, axis) in position.iter_mut().zip(axes).rev() {
        let (step, end) = grid(axis);
        *at += step;
        if *at < end {
            return;
        }
        *at = 0;
    }
}

/// Decodes the chunk that starts at `origin`, one block at a time so that each is copied while it is in the cache.
fn decode_chunk(chunk: &Chunk, axes: &[Axis], origin: &[usize], block_len: usize, out: &mut [u8]) -> Result<()> {
    let (mut first, mut scratch) = (Scratch::default(), Scratch::default());
    let first = first.sized(if chunk.needs_first_block() { block_len } else { 0 })?;
    if !first.is_empty() {
        chunk.decode_block(0, &[], first)?;
    }
    let (mut position, mut extents) = (vec![0; axes.len()], vec![0; axes.len()]);
    for index in 0..chunk.len / block_len {
        for (at, axis) in axes.iter().enumerate() {
            extents[at] = axis.chunk.min(axis.len - origin[at]).saturating_sub(position[at]).min(axis.block);
        }
        if !extents.contains(&0) {
            let start: usize =
                axes.iter().enumerate().map(|(at, axis)| (origin[at] + position[at]) * axis.stride).sum();
            let last = axes.len() - 1;
            if extents[last] * axes[last].stride == block_len {
                // The block is one whole row.
                chunk.decode_block(index, first, &mut out[start..start + block_len])?;
            } else {
                let block = scratch.sized(block_len)?;
                chunk.decode_block(index, first, block)?;
                scatter(axes, &extents, block, &mut out[start..]);
            }
        }
        advance(&mut position, axes, |axis| (axis.block, axis.chunk));
    }
    Ok(())
}

/// Copies the part of `block` within `extents` to the start of `out`.
fn scatter(axes: &[Axis], extents: &[usize], block: &[u8], out: &mut [u8]) {
    let (axis, extent) = (&axes[0], extents[0]);
    if axes.len() == 1 {
        return out[..extent * axis.stride].copy_from_slice(&block[..extent * axis.stride]);
    }
    for at in 0..extent {
        scatter(&axes[1..], &extents[1..], &block[at * axis.block_stride..], &mut out[at * axis.stride..]);
    }
}
