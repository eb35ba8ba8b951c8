//! Selections: which indices of each axis are wanted, and in which order.
//!
//! An *index* counts along an axis of the dataset; a *position* counts along an axis of the result.

mod grammar;
pub mod index_file;
pub mod region;

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

pub use grammar::IndexFiles;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    Stride { start: u64, step: i64, len: u64 },
    List(Arc<[u64]>),
}

impl Axis {
    pub fn stride(start: u64, step: i64, len: u64) -> Self {
        Self::Stride { start, step: if len > 1 { step } else { 1 }, len }
    }

    pub fn whole(len: u64) -> Self {
        Self::stride(0, 1, len)
    }

    /// A stride if the indices are evenly spaced, which is cheaper to keep and to copy.
    pub fn list(indices: Vec<u64>) -> Self {
        let difference = |pair: &[u64]| pair[1].wrapping_sub(pair[0]) as i64;
        let step = indices.get(..2).map_or(1, difference);
        if step != 0 && indices.windows(2).all(|pair| difference(pair) == step) {
            Self::stride(indices.first().copied().unwrap_or(0), step, indices.len() as u64)
        } else {
            Self::List(indices.into())
        }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Stride { len, .. } => *len,
            Self::List(indices) => indices.len() as u64,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn index(&self, position: u64) -> u64 {
        match self {
            Self::Stride { start, step, .. } => start.wrapping_add((*step as u64).wrapping_mul(position)),
            Self::List(indices) => indices[position as usize],
        }
    }

    pub fn indices(&self) -> impl Iterator<Item = u64> {
        (0..self.len()).map(|position| self.index(position))
    }

    /// The indices at the positions that `positions` selects.
    pub fn select(&self, positions: &Self) -> Self {
        match (self, positions) {
            (_, _) if positions.is_empty() => Self::whole(0),
            (Self::Stride { start: 0, step: 1, .. }, _) => positions.clone(),
            (Self::Stride { step: outer, .. }, &Self::Stride { start, step, len }) => {
                Self::stride(self.index(start), outer.wrapping_mul(step), len)
            }
            _ => Self::list(positions.indices().map(|position| self.index(position)).collect()),
        }
    }

    /// The same indices in ascending order, each once.
    pub fn sorted(&self) -> Self {
        match self {
            &Self::Stride { step, len, .. } if step < 0 => Self::stride(self.index(len - 1), -step, len),
            Self::List(indices) if !indices.is_sorted_by(|a, b| a < b) => {
                let mut indices = indices.to_vec();
                indices.sort_unstable();
                indices.dedup();
                Self::list(indices)
            }
            _ => self.clone(),
        }
    }

    /// How many indices of a sorted axis are below `index`.
    pub fn rank(&self, index: u64) -> u64 {
        match self {
            &Self::Stride { start, step: 1, len } => index.saturating_sub(start).min(len),
            &Self::Stride { start, step, len } => index.saturating_sub(start).div_ceil(step as u64).min(len),
            Self::List(indices) => indices.partition_point(|&other| other < index) as u64,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    axes: Vec<Axis>,
    /// False for an axis that a single index has dropped from the shape.
    kept: Vec<bool>,
}

impl Selection {
    pub fn whole(shape: &[u64]) -> Self {
        let mut selection = Self { axes: Vec::new(), kept: Vec::new() };
        selection.extend(shape);
        selection
    }

    /// Appends whole axes.
    pub fn extend(&mut self, dims: &[u64]) {
        self.axes.extend(dims.iter().map(|&len| Axis::whole(len)));
        self.kept.resize(self.axes.len(), true);
    }

    /// Every axis, dropped ones included.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub fn kept_axes(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().zip(&self.kept).filter_map(|(axis, &kept)| kept.then_some(axis))
    }

    pub fn shape(&self) -> Vec<u64> {
        self.kept_axes().map(Axis::len).collect()
    }

    /// The memory that lists of indices take.
    pub fn list_bytes(&self) -> usize {
        self.axes.iter().map(|axis| if let Axis::List(indices) = axis { size_of_val(&**indices) } else { 0 }).sum()
    }
}

/// A range of positions on each axis.
pub type Block = SmallVec<[Range<u64>; 4]>;

/// Splits a range of an array's elements, counted in C order, into at most `2 * rank - 1` blocks, in order.
pub fn blocks(shape: &[u64], range: Range<u64>) -> Vec<Block> {
    fn split(prefix: Block, shape: &[u64], range: Range<u64>, out: &mut Vec<Block>) {
        if range.is_empty() {
            return;
        }
        let Some((_, inner)) = shape.split_first() else { return out.push(prefix) };
        let row: u64 = inner.iter().product();
        let with = |rows: Range<u64>| prefix.iter().cloned().chain([rows]).collect::<Block>();
        let part = |number: u64, range: Range<u64>, out: &mut Vec<Block>| {
            split(with(number..number + 1), inner, range.start - number * row..range.end - number * row, out);
        };
        let whole_rows = range.start.div_ceil(row)..range.end / row;
        if whole_rows.start > whole_rows.end {
            return part(whole_rows.end, range, out);
        }
        part(range.start / row, range.start..whole_rows.start * row, out);
        if !whole_rows.is_empty() {
            out.push(with(whole_rows.clone()).into_iter().chain(inner.iter().map(|&len| 0..len)).collect());
        }
        part(whole_rows.end, whole_rows.end * row..range.end, out);
    }
    let mut out = Vec::new();
    split(Block::new(), shape, range, &mut out);
    out
}

/// The distance between neighbours on each axis of a C-order array. Saturates for one that is too large to address.
pub fn strides(shape: &[u64]) -> Vec<u64> {
    let mut strides = vec![1u64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

/// The coordinates of element `number` of a C-order array.
pub fn coordinates(shape: &[u64], mut number: u64) -> SmallVec<[u64; 4]> {
    let mut coordinates = SmallVec::from_elem(0, shape.len());
    for (coordinate, &len) in coordinates.iter_mut().zip(shape).rev() {
        (*coordinate, number) = (number % len.max(1), number / len.max(1));
    }
    coordinates
}

/// Cuts `range` at the multiples of `size`, and numbers each part by the multiple that it follows.
pub fn cut(range: Range<u64>, size: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let numbers = if range.is_empty() { 0..0 } else { range.start / size..range.end.div_ceil(size) };
    numbers.map(move |n| (n, range.start.max(n * size)..range.end.min((n * size).saturating_add(size))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(1000))]

        #[test]
        fn blocks_cover_exactly_the_range(shape in prop::collection::vec(1..5u64, 0..5), a: u64, b: u64) {
            let total = shape.iter().product::<u64>() + 1;
            let range = (a % total).min(b % total)..(a % total).max(b % total);
            let mut covered = Vec::new();
            for block in blocks(&shape, range.clone()) {
                let inside = |n: &u64| coordinates(&shape, *n).iter().zip(&block).all(|(i, range)| range.contains(i));
                covered.extend((0..total - 1).filter(inside));
            }
            prop_assert_eq!(covered, range.collect::<Vec<_>>());
        }

        #[test]
        fn rank_counts_smaller_indices(indices in prop::collection::vec(0..12u64, 0..5), probe in 0..14u64) {
            let smaller: std::collections::BTreeSet<_> = indices.iter().filter(|&&index| index < probe).collect();
            prop_assert_eq!(Axis::list(indices.clone()).sorted().rank(probe), smaller.len() as u64);
        }
    }
}
