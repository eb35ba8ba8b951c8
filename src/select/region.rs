//! HDF5's own selections, which virtual datasets pair up element by element.
//!
//! An *offset* counts all elements of the dataset in C order; an *ordinal* counts the selected ones.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{coordinates, strides};
use crate::error::{Error, Result, checked_size};

pub const UNLIMITED: u64 = u64::MAX;

/// `count` blocks of `block` indices, `stride` apart. `count` or `block` may be [`UNLIMITED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    pub start: u64,
    pub stride: u64,
    pub count: u64,
    pub block: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hyperslab {
    All,
    Regular(Vec<Pattern>),
    /// Disjoint blocks, each given by its first and last corner.
    Blocks(Vec<(Vec<u64>, Vec<u64>)>),
}

impl Pattern {
    pub fn span(start: u64, len: u64) -> Self {
        Self { start, stride: len.max(1), count: 1, block: len }
    }

    pub fn is_unlimited(&self) -> bool {
        self.count == UNLIMITED || self.block == UNLIMITED
    }

    /// The same indices, with `0 < block <= stride`.
    fn normalised(self) -> Self {
        match self.count.saturating_mul(self.block) {
            0 => Self { count: 0, ..Self::span(self.start, 1) },
            len if self.count == 1 || self.stride <= self.block => Self::span(self.start, len),
            _ => self,
        }
    }

    /// How many selected indices are below `index`.
    pub fn rank(&self, index: u64) -> u64 {
        let (Self { stride, count, block, .. }, past) = (self.normalised(), index.saturating_sub(self.start));
        (past / stride * block + (past % stride).min(block)).min(count.saturating_mul(block))
    }

    /// The index that has `rank` selected ones below it.
    pub fn index(&self, rank: u64) -> u64 {
        let Self { start, stride, block, .. } = self.normalised();
        (rank / block).saturating_mul(stride).saturating_add(rank % block).saturating_add(start)
    }
}

/// A finite hyperslab in a dataset of known shape.
pub enum Region {
    /// For each axis: the pattern, how many of its indices are selected, and the dataset's length.
    Regular { patterns: Vec<Pattern>, counts: Vec<u64>, shape: Vec<u64> },
    /// Ascending runs of offsets, each with its first ordinal.
    Runs(Vec<(Range<u64>, u64)>),
}

impl Region {
    /// An unlimited axis selects its first `unlimited_count` indices.
    pub fn new(slab: &Hyperslab, shape: &[u64], unlimited_count: u64) -> Result<Self> {
        checked_size(shape.iter().copied())?;
        let outside = || Error::damaged(format_args!("a mapping lies outside the shape {shape:?}"));
        match slab {
            Hyperslab::All => Self::new(&Self::spanning(shape), shape, 0),
            Hyperslab::Regular(patterns) => {
                let count =
                    |p: &Pattern| if p.is_unlimited() { unlimited_count } else { p.count.saturating_mul(p.block) };
                let counts: Vec<u64> = patterns.iter().map(count).collect();
                let fits = || (0..shape.len()).all(|k| counts[k] == 0 || patterns[k].index(counts[k] - 1) < shape[k]);
                if patterns.len() != shape.len() || !fits() {
                    return Err(outside());
                }
                Ok(Self::regular(patterns.iter().map(|pattern| pattern.normalised()).collect(), counts, shape.to_vec()))
            }
            Hyperslab::Blocks(blocks) => {
                let mut runs = Vec::new();
                for (first, last) in blocks {
                    let span =
                        |(&first, &last): (&u64, &u64)| Pattern::span(first, last.wrapping_sub(first).wrapping_add(1));
                    let block = Self::new(&Hyperslab::Regular(first.iter().zip(last).map(span).collect()), shape, 0)?;
                    for (offset, len) in block.runs(0..block.len()) {
                        if runs.len() == crate::limits::VIRTUAL_PARTS {
                            return Err(Error::too_large("an irregular mapping has too many parts"));
                        }
                        runs.push((offset..offset + len, 0));
                    }
                }
                runs.sort_unstable_by_key(|(offsets, _)| offsets.start);
                let mut count = 0;
                for (offsets, ordinal) in &mut runs {
                    (*ordinal, count) = (count, count + offsets.end - offsets.start);
                }
                Ok(Self::Runs(runs))
            }
        }
    }

    fn spanning(shape: &[u64]) -> Hyperslab {
        Hyperslab::Regular(shape.iter().map(|&len| Pattern::span(0, len)).collect())
    }

    /// Joins whole trailing axes to the one before, so that runs are as long as they can be.
    fn regular(mut patterns: Vec<Pattern>, mut counts: Vec<u64>, mut shape: Vec<u64>) -> Self {
        while let [.., _, len] = shape[..]
            && counts.last() == Some(&len)
            && len > 0
        {
            let last = shape.len() - 2;
            let Pattern { start, stride, count, block } = patterns[last];
            let scale = |value: u64| value.saturating_mul(len);
            patterns[last] = Pattern { start: scale(start), stride: scale(stride), count, block: scale(block) };
            (counts[last], shape[last]) = (scale(counts[last]), scale(shape[last]));
            patterns.pop();
            counts.pop();
            shape.pop();
        }
        Self::Regular { patterns, counts, shape }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Regular { counts, .. } => counts.iter().copied().fold(1, u64::saturating_mul),
            Self::Runs(runs) => runs.last().map_or(0, |(offsets, ordinal)| ordinal + offsets.end - offsets.start),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// From the first selected offset to the last.
    pub fn hull(&self) -> Range<u64> {
        if self.is_empty() { 0..0 } else { self.run_at(0).0..self.run_at(self.len() - 1).0 + 1 }
    }

    /// The ordinals of the selected elements among `offsets`.
    pub fn ordinals(&self, offsets: Range<u64>) -> Range<u64> {
        self.rank(offsets.start)..self.rank(offsets.end)
    }

    fn rank(&self, offset: u64) -> u64 {
        match self {
            Self::Regular { shape, .. } if offset >= shape.iter().product() => self.len(),
            Self::Regular { patterns, counts, shape } => {
                let mut ordinal = 0;
                for (axis, (index, weight)) in coordinates(shape, offset).into_iter().zip(strides(counts)).enumerate() {
                    let rank = patterns[axis].rank(index).min(counts[axis]);
                    ordinal += rank * weight;
                    if rank == counts[axis] || patterns[axis].index(rank) != index {
                        break;
                    }
                }
                ordinal
            }
            Self::Runs(runs) => match runs.get(runs.partition_point(|(offsets, _)| offsets.end <= offset)) {
                Some((offsets, ordinal)) => ordinal + offset.saturating_sub(offsets.start),
                None => self.len(),
            },
        }
    }

    /// The offset of element `ordinal`, and how many selected elements are adjacent from there on.
    fn run_at(&self, ordinal: u64) -> (u64, u64) {
        match self {
            Self::Regular { patterns, counts, shape } => {
                let (mut offset, mut len) = (0, 1);
                for (axis, rank) in coordinates(counts, ordinal).into_iter().enumerate() {
                    offset = offset * shape[axis] + patterns[axis].index(rank);
                    len = (patterns[axis].block - rank % patterns[axis].block).min(counts[axis] - rank);
                }
                (offset, len)
            }
            Self::Runs(runs) => {
                let (offsets, first) = &runs[runs.partition_point(|(_, first)| *first <= ordinal) - 1];
                (offsets.start + ordinal - first, offsets.end - offsets.start - (ordinal - first))
            }
        }
    }

    /// The first offset and the length of each run of adjacent elements among `ordinals`.
    pub fn runs(&self, mut ordinals: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
        std::iter::from_fn(move || {
            let (offset, len) = (!ordinals.is_empty()).then(|| self.run_at(ordinals.start))?;
            let len = len.min(ordinals.end - ordinals.start);
            ordinals.start += len;
            Some((offset, len))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(1000))]

        #[test]
        fn a_region_equals_its_list_of_offsets(
            axes in prop::collection::vec((0..2u64, 0..2u64, 1..3u64, 1..3u64, 0..2u64), 0..4), a: u64, b: u64,
        ) {
            let patterns: Vec<Pattern> = axes
                .iter()
                .map(|&(start, gap, count, block, _)| Pattern { start, stride: block + gap, count, block })
                .collect();
            let end = |p: &Pattern| p.start + (p.count - 1) * p.stride + p.block;
            let shape: Vec<u64> = patterns.iter().zip(&axes).map(|(p, axis)| end(p) + axis.4).collect();
            let holds = |(&i, p): (&u64, &Pattern)| {
                i >= p.start && (i - p.start) / p.stride < p.count && (i - p.start) % p.stride < p.block
            };
            let total = shape.iter().product::<u64>() + 1;
            let range = (a % total).min(b % total)..(a % total).max(b % total);
            let want: Vec<u64> =
                range.clone().filter(|&n| coordinates(&shape, n).iter().zip(&patterns).all(holds)).collect();
            let region = Region::new(&Hyperslab::Regular(patterns.clone()), &shape, 0).unwrap();
            let got: Vec<u64> =
                region.runs(region.ordinals(range)).flat_map(|(offset, len)| offset..offset + len).collect();
            prop_assert_eq!(got, want);
        }
    }
}
