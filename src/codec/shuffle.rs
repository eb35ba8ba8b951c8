//! Shuffle (2): the first byte of every element, then the second, and so on; each such run is a plane. Bytes that do
//! not make a whole element follow unchanged. The one parameter is the element size.

use std::array;

use wide::u8x16;

use super::buffer::Sink;
use super::{BAD_PARAMETERS, Result};

/// Bytes in a vector, and so elements in a tile.
pub const LANES: usize = 16;

/// Elements transposed together when they are wide: one cache line of each plane.
const BAND: usize = 64;

pub fn decode(parameters: &[u32], input: &[u8], sink: Sink) -> Result<usize> {
    let &[size @ 1..=u32::MAX, ..] = parameters else { return Err(BAD_PARAMETERS.into()) };
    sink.write(input.len(), |out| {
        unshuffle(size as usize, input, out);
        Ok(())
    })
}

/// `size` is not zero, and the slices are equally long.
pub fn unshuffle(size: usize, input: &[u8], out: &mut [u8]) {
    let count = input.len() / size;
    if size == 1 || count <= 1 {
        return out.copy_from_slice(input);
    }
    let (planes, leftover) = input.split_at(count * size);
    let (elements, after) = out.split_at_mut(count * size);
    after.copy_from_slice(leftover);
    let done = match size {
        2 => narrow::<2>(size, planes, elements),
        3..=4 => narrow::<4>(size, planes, elements),
        5..=8 => narrow::<8>(size, planes, elements),
        9..=16 => narrow::<16>(size, planes, elements),
        _ => wide(size, planes, elements),
    };
    for (index, element) in elements.chunks_exact_mut(size).enumerate().skip(done) {
        for (byte, plane) in element.iter_mut().zip(planes.chunks_exact(count)) {
            *byte = plane[index];
        }
    }
}

/// Elements of at most `N` bytes. Returns how many it wrote.
fn narrow<const N: usize>(size: usize, planes: &[u8], out: &mut [u8]) -> usize {
    let count = planes.len() / size;
    // An odd size is padded to `N`. Each element overwrites the padding of the one before, so the last is left out.
    let tiles = if size == N { count } else { count - 1 } / LANES;
    let planes: [_; N] = array::from_fn(|plane| &planes[plane.min(size - 1) * count..].as_chunks().0[..tiles]);
    if size == N {
        for (index, out) in out.chunks_exact_mut(N * LANES).take(tiles).enumerate() {
            out.copy_from_slice(bytemuck::cast_slice(&tile(&planes, index)));
        }
    } else {
        for index in 0..tiles {
            let out = &mut out[index * LANES * size..][..(LANES - 1) * size + N];
            for (at, element) in bytemuck::cast_slice::<_, u8>(&tile(&planes, index)).chunks_exact(N).enumerate() {
                out[at * size..][..N].copy_from_slice(element);
            }
        }
    }
    tiles * LANES
}

#[inline(always)]
fn tile<const N: usize>(planes: &[&[[u8; LANES]]; N], index: usize) -> [u8x16; N] {
    let mut rows = [u8x16::default(); N];
    for (row, plane) in rows.iter_mut().zip(planes) {
        *row = plane[index].into();
    }
    interleave(rows)
}

/// Elements of more than `LANES` bytes, in square tiles. Returns how many it wrote, which is all.
fn wide(size: usize, planes: &[u8], out: &mut [u8]) -> usize {
    let count = planes.len() / size;
    for band in (0..count).step_by(BAND) {
        for plane in tile_starts(0..size, size) {
            for first in tile_starts(band..count.min(band + BAND), count) {
                let tile = interleave::<LANES>(load(&planes[plane * count + first..], count));
                let to = &mut out[first * size + plane..];
                for (at, bytes) in tile.iter().enumerate().take(count) {
                    to[at * size..][..LANES].copy_from_slice(bytes.as_array());
                }
            }
        }
    }
    count
}

/// The starts of the tiles that cover `range`. The last steps back to end at `len`, which spares a scalar tail.
pub fn tile_starts(range: std::ops::Range<usize>, len: usize) -> impl Iterator<Item = usize> {
    range.step_by(LANES).map(move |start| start.min(len.saturating_sub(LANES)))
}

/// The first `LANES` bytes of `N` rows that start `stride` apart, padded where `bytes` ends.
#[inline(always)]
pub fn load<const N: usize>(bytes: &[u8], stride: usize) -> [u8x16; N] {
    #[cold]
    fn padded<const N: usize>(bytes: &[u8], stride: usize) -> [u8x16; N] {
        array::from_fn(|row| array::from_fn(|at| bytes.get(row * stride + at).copied().unwrap_or(0)).into())
    }
    let mut rows = [u8x16::default(); N];
    for (index, row) in rows.iter_mut().enumerate() {
        let Some(bytes) = bytes.get(index * stride..index * stride + LANES) else { return padded(bytes, stride) };
        *row = bytemuck::pod_read_unaligned(bytes);
    }
    rows
}

/// The first byte of every row, then the second, and so on. `N` is 2, 4, 8 or 16.
#[inline(always)]
pub fn interleave<const N: usize>(rows: [u8x16; N]) -> [u8x16; N] {
    #[inline(always)]
    fn round<const N: usize>(rows: [u8x16; N], from_size: usize) -> [u8x16; N] {
        let mut mixed = rows;
        if N >= from_size {
            for pair in 0..N / 2 {
                mixed[2 * pair] = u8x16::interleave_low(rows[pair], rows[pair + N / 2]);
                mixed[2 * pair + 1] = u8x16::interleave_high(rows[pair], rows[pair + N / 2]);
            }
        }
        mixed
    }
    // The compiler does not unroll a loop of rounds, and then keeps the rows in memory.
    round(round(round(round(rows, 2), 4), 8), 16)
}
