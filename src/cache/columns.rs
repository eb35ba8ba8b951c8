//! A decoded chunk, squeezed so that one member comes back without the others.
//!
//! The bytes are transposed, which puts each member's together, and cut into segments that LZ4 compresses
//! one by one. A table comes first, with two little-endian 64-bit numbers for each segment: where it ends,
//! and a checksum that is seeded with the chunk's identity, so that no other chunk passes for it.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::codec::{Scratch, lz4, unshuffle};
use crate::select::cut;

const ROW_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct Columns {
    pub identity: u128,
    pub element_size: usize,
    /// A multiple of `element_size`, and not zero.
    pub chunk_size: usize,
}

impl Columns {
    fn segment_size(&self) -> usize {
        (self.chunk_size / 256).max(16 << 10)
    }

    fn segments(&self) -> usize {
        self.chunk_size.div_ceil(self.segment_size())
    }

    fn checksum(&self, number: usize, segment: &[u8]) -> u64 {
        xxh3_64_with_seed(segment, (self.identity as u64).wrapping_add(number as u64))
    }

    pub fn squeeze(&self, chunk: &[u8]) -> Option<Vec<u8>> {
        let mut scratch = Scratch::default();
        let transposed = scratch.sized(chunk.len()).ok()?;
        unshuffle(chunk.len() / self.element_size, chunk, transposed);
        let mut squeezed = Vec::with_capacity(self.segments() * ROW_BYTES + chunk.len());
        squeezed.resize(self.segments() * ROW_BYTES, 0);
        for (number, segment) in transposed.chunks(self.segment_size()).enumerate() {
            let start = squeezed.len();
            lz4::squeeze(segment, &mut squeezed);
            let row = [squeezed.len() as u64, self.checksum(number, &squeezed[start..])].map(u64::to_le_bytes);
            squeezed[number * ROW_BYTES..][..ROW_BYTES].copy_from_slice(row.as_flattened());
        }
        // A copy, since shrinking in place may keep the whole allocation.
        Some(squeezed.as_slice().to_vec())
    }

    /// Writes the `wanted` bytes of every element into `chunk`, and perhaps others. `read` may give any bytes.
    pub fn restore(
        &self,
        read: impl Fn(u64, &mut [u8]) -> Option<()>,
        wanted: &[Range<usize>],
        chunk: &mut [u8],
    ) -> Option<()> {
        let (count, size) = (self.chunk_size / self.element_size, self.segment_size());
        let everything = 0..self.element_size;
        let wants_most = 4 * wanted.iter().map(Range::len).sum::<usize>() > self.element_size;
        let wanted = if wants_most { std::slice::from_ref(&everything) } else { wanted };

        let mut table = vec![[[0; 8]; 2]; self.segments()];
        read(0, table.as_flattened_mut().as_flattened_mut())?;
        let (mut scratch, mut input, mut is_done) = (Scratch::default(), Vec::new(), vec![false; table.len()]);
        let transposed = scratch.sized(self.chunk_size).ok()?;
        for bytes in wanted {
            for (number, _) in cut((bytes.start * count) as u64..(bytes.end * count) as u64, size as u64) {
                let number = number as usize;
                if std::mem::replace(&mut is_done[number], true) {
                    continue;
                }
                let [end, checksum] = table[number].map(u64::from_le_bytes);
                let before = number.checked_sub(1).map(|before| u64::from_le_bytes(table[before][0]));
                let start = before.unwrap_or((table.len() * ROW_BYTES) as u64);
                input.resize(end.checked_sub(start).filter(|&len| len <= size as u64)? as usize, 0);
                read(start, &mut input)?;
                let segment = transposed.chunks_mut(size).nth(number)?;
                (self.checksum(number, &input) == checksum && lz4::expand(&input, segment)).then_some(())?;
            }
        }
        if wants_most {
            unshuffle(self.element_size, transposed, chunk);
            return Some(());
        }
        for byte in wanted.iter().cloned().flatten() {
            for (element, &value) in chunk.chunks_exact_mut(self.element_size).zip(&transposed[byte * count..]) {
                element[byte] = value;
            }
        }
        Some(())
    }

    pub fn restore_from(&self, squeezed: &[u8], wanted: &[Range<usize>], chunk: &mut [u8]) -> Option<()> {
        let read = |offset, out: &mut [u8]| {
            squeezed.get(offset as usize..)?.get(..out.len()).map(|bytes| out.copy_from_slice(bytes))
        };
        self.restore(read, wanted, chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;

    proptest! {
        #![proptest_config(crate::seeded_cases(200))]

        #[test]
        fn wanted_bytes_come_back_or_damage_is_seen(size in 1..200usize, count in 1..400usize, a: Index, flip: Index) {
            let chunk: Vec<u8> = (0..size * count).map(|i| (i * i % 1009 / 7) as u8).collect();
            let columns = Columns { identity: 1, element_size: size, chunk_size: chunk.len() };
            let wanted = [a.index(size)..size.min(a.index(size) + 8), 0..1];
            let pick =
                |chunk: &[u8]| Vec::from_iter(chunk.chunks(size).map(|element| element[wanted[0].clone()].to_vec()));
            let restore = |columns: Columns, squeezed: &[u8]| {
                let mut out = vec![0; chunk.len()];
                columns.restore_from(squeezed, &wanted, &mut out).map(|()| pick(&out))
            };
            let mut squeezed = columns.squeeze(&chunk).unwrap();
            prop_assert_eq!(restore(columns, &squeezed), Some(pick(&chunk)));
            prop_assert_eq!(restore(Columns { identity: 1 << 40, ..columns }, &squeezed), None);
            *flip.get_mut(&mut squeezed) ^= 1;
            prop_assert!(restore(columns, &squeezed).is_none_or(|got| got == pick(&chunk)));
        }
    }
}
