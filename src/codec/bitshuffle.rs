//! Bitshuffle (32008): blocks of elements, each transposed so that it holds the lowest bit of every element, then the
//! next, and so on. A block has a multiple of eight elements; up to seven more follow the last block unchanged.
//!
//! The parameters are two version numbers, the element size, the elements in a block and the compressor. With a
//! compressor, the data starts with the decoded size (64 bits) and the bytes in a block (32 bits), and each block
//! follows its stored length (32 bits), all big-endian.

use bytemuck::cast;
use wide::u64x2;

use super::buffer::{Decompress, Scratch, Sink, decompress_exact};
use super::bytes::Reader;
use super::shuffle::{LANES, interleave, load, tile_starts, unshuffle};
use super::{BAD_PARAMETERS, Result, lz4, zstd};

pub fn decode(parameters: &[u32], input: &[u8], sink: Sink) -> Result<usize> {
    let parameter = |index: usize| parameters.get(index).map_or(0, |&value| value as usize);
    let size = parameter(2);
    if size == 0 {
        return Err(BAD_PARAMETERS.into());
    }
    let decompress: Option<Decompress> = match parameter(4) {
        0 | 1 => None,
        2 => Some(lz4::decompress),
        3 => Some(zstd::decompress),
        other => return Err(format!("compressor {other} is not supported").into()),
    };
    let mut input = Reader(input);
    let (len, per_block) = match decompress {
        Some(_) => (input.be64()?, input.be32()? / size),
        None => (input.0.len(), parameter(3)),
    };
    // The default is part of the format, since it may not be stored.
    let per_block = if per_block == 0 { (8192 / size / 8 * 8).max(128) } else { per_block };
    if per_block % 8 != 0 || len % size != 0 {
        return Err("the data is not in whole blocks and elements".into());
    }
    sink.write(len, |out| {
        let (blocks, leftover) = out.split_at_mut(whole_groups(size, len));
        let mut scratch = Scratch::default();
        for block in blocks.chunks_mut(per_block.saturating_mul(size)) {
            let bits = match decompress {
                Some(decompress) => {
                    let bits = scratch.sized(block.len())?;
                    decompress_exact(decompress, input.be32_block()?, bits)?;
                    bits
                }
                None => input.take(block.len())?,
            };
            unshuffle_bits(size, bits, block)?;
        }
        leftover.copy_from_slice(input.take(leftover.len())?);
        Ok(())
    })
}

/// How many of `len` bytes belong to whole groups of eight elements.
fn whole_groups(size: usize, len: usize) -> usize {
    len / size / 8 * 8 * size
}

/// Undoes the transposition of one block. `size` is not zero, and the slices are equally long.
pub fn unshuffle_bits(size: usize, input: &[u8], out: &mut [u8]) -> Result<()> {
    let len = whole_groups(size, input.len());
    let (out, leftover) = out.split_at_mut(len);
    leftover.copy_from_slice(&input[len..]);
    if size == 1 {
        gather_plane(&input[..len], out);
    } else if len > 0 {
        let mut scratch = Scratch::default();
        let planes = scratch.sized(len)?;
        for (bits, plane) in input.chunks_exact(len / size).zip(planes.chunks_exact_mut(len / size)) {
            gather_plane(bits, plane);
        }
        unshuffle(size, planes, out);
    }
    Ok(())
}

/// Turns eight rows of bits into one plane of bytes.
fn gather_plane(bits: &[u8], plane: &mut [u8]) {
    let width = bits.len() / 8;
    for column in tile_starts(0..width, width) {
        let mut rows: [u64x2; 8] = cast(load::<8>(&bits[column..], width));
        // An 8 x 8 bit transposition in every byte lane at once.
        swap_corners::<4>(&mut rows, 0x0f);
        swap_corners::<2>(&mut rows, 0x33);
        swap_corners::<1>(&mut rows, 0x55);
        let bytes: [u8; 8 * LANES] = cast(interleave::<8>(cast(rows)));
        match plane[8 * column..].first_chunk_mut() {
            Some(out) => *out = bytes,
            None => plane.copy_from_slice(&bytes[..8 * width]),
        }
    }
}

/// Swaps the two off-diagonal `N` x `N` corners of every square of twice that side. `low` marks its low columns.
#[inline(always)]
fn swap_corners<const N: usize>(rows: &mut [u64x2; 8], low: u8) {
    let low = u64x2::splat(u64::from_ne_bytes([low; 8]));
    for row in 0..8 {
        if row & N == 0 {
            let difference = ((rows[row] >> N as u32) ^ rows[row + N]) & low;
            rows[row + N] ^= difference;
            rows[row] ^= difference << N as u32;
        }
    }
}
