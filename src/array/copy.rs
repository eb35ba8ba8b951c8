//! Copies a selection from one C-order array of bytes into another.

use std::ops::Range;

use smallvec::SmallVec;

use crate::select::Axis;

/// Along one axis, `len` neighbours in the target that come from evenly spaced places in the source.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub to: usize,
    pub from: usize,
    pub step: isize,
    pub len: usize,
}

pub type Runs = SmallVec<[Run; 1]>;

/// Sorts `positions` of an axis by the chunk that holds them. `rank` gives an index's place in the source.
pub fn by_chunk(axis: &Axis, positions: Range<u64>, chunk_len: u64, rank: impl Fn(u64) -> u64) -> Vec<(u64, Runs)> {
    let (mut runs, mut position) = (Vec::new(), positions.start);
    while position < positions.end {
        let index = axis.index(position);
        let (chunk, within) = (index / chunk_len, index % chunk_len);
        let len = match *axis {
            Axis::Stride { step: step @ 1.., .. } => (chunk_len - 1 - within) / step as u64 + 1,
            Axis::Stride { step, .. } => within / step.unsigned_abs() + 1,
            Axis::List(_) => 1,
        };
        let (len, first) = (len.min(positions.end - position), rank(index));
        let step = if len > 1 { rank(axis.index(position + 1)).wrapping_sub(first) as isize } else { 1 };
        let (to, from) = ((position - positions.start) as usize, (first - rank(index - within)) as usize);
        runs.push((chunk, Run { to, from, step, len: len as usize }));
        position += len;
    }
    runs.sort_by_key(|(chunk, _)| *chunk);
    runs.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|(_, run)| *run).collect())).collect()
}

/// One axis of a copy.
pub struct Level<'a> {
    pub runs: &'a [Run],
    pub source_len: u64,
    pub target_len: u64,
}

struct Loop<'a> {
    runs: &'a [Run],
    from_stride: usize,
    to_stride: usize,
}

pub fn copy<'a>(levels: impl DoubleEndedIterator<Item = Level<'a>>, source: &[u8], target: &mut [u8]) {
    let (mut from_stride, mut to_stride, mut from, mut to, mut size) = (1, 1, 0, 0, 1);
    let mut loops = SmallVec::<[Loop; 4]>::new();
    for Level { runs, source_len, target_len } in levels.rev() {
        let is_adjacent = loops.is_empty() && size == from_stride && size == to_stride;
        match runs {
            [run] if run.len == 1 || run.step == 1 && is_adjacent => {
                (from, to, size) = (from + run.from * from_stride, to + run.to * to_stride, size * run.len);
            }
            _ => loops.insert(0, Loop { runs, from_stride, to_stride }),
        }
        (from_stride, to_stride) = (from_stride * source_len as usize, to_stride * target_len as usize);
    }
    let (source, target) = (&source[from..], &mut target[to..]);
    match size {
        1 => nested::<1>(&loops, size, source, target),
        2 => nested::<2>(&loops, size, source, target),
        4 => nested::<4>(&loops, size, source, target),
        8 => nested::<8>(&loops, size, source, target),
        _ => nested::<0>(&loops, size, source, target),
    }
}

/// `SIZE` is `size`, or 0 where that is known only now.
fn nested<const SIZE: usize>(loops: &[Loop], size: usize, source: &[u8], target: &mut [u8]) {
    let size = if SIZE == 0 { size } else { SIZE };
    let Some((outer, inner)) = loops.split_first() else { return target[..size].copy_from_slice(&source[..size]) };
    for run in outer.runs {
        for i in 0..run.len {
            let from = run.from.wrapping_add_signed(run.step * i as isize) * outer.from_stride;
            let to = (run.to + i) * outer.to_stride;
            if inner.is_empty() {
                target[to..to + size].copy_from_slice(&source[from..from + size]);
            } else {
                nested::<SIZE>(inner, size, &source[from..], &mut target[to..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::select::coordinates;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn a_copy_equals_plain_indexing(lists in prop::collection::vec(prop::collection::vec(0..3u64, 1..4), 1..5)) {
            let axes: Vec<Axis> = lists.iter().cloned().map(Axis::list).collect();
            let lens: Vec<u64> = axes.iter().map(Axis::len).collect();
            let source: Vec<u8> = (0..3u8.pow(axes.len() as u32)).collect();
            let element = |n| {
                coordinates(&lens, n).iter().zip(&lists).fold(0, |at, (&i, list)| 3 * at + list[i as usize] as u8)
            };
            let want: Vec<u8> = (0..lens.iter().product()).map(element).collect();
            let runs: Vec<Runs> = axes.iter().map(|axis| by_chunk(axis, 0..axis.len(), 3, |i| i).remove(0).1).collect();
            let mut got = vec![u8::MAX; want.len()];
            let levels = runs.iter().zip(&lens).map(|(runs, &target_len)| Level { runs, source_len: 3, target_len });
            copy(levels, &source, &mut got);
            prop_assert_eq!(got, want);
        }
    }
}
