//! Decides how much of each chunk a reader keeps.
//!
//! Whole chunks are best, since any other selection can use them. But when one row of the result crosses more
//! chunks than the cache holds, each row would decode them all again. Then the result is cut into bands that
//! fit, and each chunk gives only its part of the current band.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Axes;
use super::chunks::Chunks;
use crate::cache::{ENTRY_OVERHEAD, Key, Lane, PASSING_BYTES};
use crate::select::{Axis, coordinates, strides};

/// A smaller band would only add passes within a single read.
const SMALLEST_BAND: u64 = 1 << 20;

/// The indices that are kept. A *piece* is the part of one chunk that they cover.
pub struct Cover {
    /// Sorted.
    pub axes: Vec<Axis>,
    pub is_whole: bool,
    /// Where a sequential read keeps its pieces.
    pub stream_lane: Lane,
    /// The bytes of the result that it serves.
    pub range: Range<u64>,
    pub key: Key,
    chunk_count: u64,
    loads: AtomicU64,
}

impl Cover {
    pub fn note_load(&self) {
        self.loads.fetch_add(1, Relaxed);
    }

    /// Other readers have been evicting its pieces.
    fn is_thrashing(&self) -> bool {
        self.loads.load(Relaxed) / 2 > self.chunk_count.saturating_add(4)
    }
}

pub struct Covering {
    /// The chunk's length on every axis of the result.
    pub chunk: Vec<u64>,
    /// How many chunks the selection touches along each.
    touched: Vec<u64>,
    budget: u64,
    /// The axis that is cut into bands, and their length along it.
    bands: Option<(usize, u64)>,
    recent: Vec<Arc<Cover>>,
}

fn product(factors: &[u64]) -> u64 {
    factors.iter().copied().fold(1, u64::saturating_mul)
}

fn chunks_touched(axis: &Axis, chunk: u64) -> u64 {
    match axis.sorted() {
        axis if axis.is_empty() => 0,
        Axis::Stride { start, step, len } => ((start + (len - 1) * step as u64) / chunk - start / chunk + 1).min(len),
        Axis::List(indices) => indices.chunk_by(|a, b| a / chunk == b / chunk).count() as u64,
    }
}

impl Covering {
    pub fn new(chunks: &Chunks, axes: &Axes) -> Self {
        let chunk = [&chunks.shape[..], &axes.inner].concat();
        let touched = axes.selected.iter().zip(&chunk).map(|(axis, &chunk)| chunks_touched(axis, chunk)).collect();
        let budget = chunks.array.runtime().cache.capacity() as u64 / 8 * 7;
        let mut covering = Self { chunk, touched, budget, bands: None, recent: Vec::new() };

        let piece = (chunks.packed_size() + ENTRY_OVERHEAD) as u64;
        let (all, selected) = (covering.chunk_count().saturating_mul(piece), product(&axes.lens));
        let at_once = covering.chunks_at_once(axes);
        let can_stream = at_once == 1 || at_once.saturating_mul(piece) <= budget;
        if all <= budget || can_stream && (selected > budget || selected >= all / 2) {
            let whole = |(grid, chunk): (&u64, &u64)| Axis::whole(grid.saturating_mul(*chunk));
            let covered = chunks.grid.iter().chain(std::iter::repeat(&1)).zip(&covering.chunk).map(whole).collect();
            let (live, passing) = (at_once.saturating_mul(piece), PASSING_BYTES as u64);
            let stream_lane = match () {
                () if chunks.is_cheap() && all > 2 * passing && selected >= all / 2 && live <= passing / 8 => {
                    Lane::Passing
                }
                () if all > budget && live <= budget / 7 => Lane::Scan,
                () => Lane::Wanted,
            };
            let cover = covering.cover(chunks, covered, 0..selected);
            let key = if chunks.plan.is_identity() { chunks.key } else { cover.key };
            covering.recent.push(Arc::new(Cover { is_whole: true, stream_lane, key, ..cover }));
        } else {
            covering.cut_into_bands(axes);
        }
        covering
    }

    /// Whether few of the touched chunks are neighbours in the order of the grid.
    pub fn is_scattered(&self, grid: &[u64]) -> bool {
        let partial = (0..grid.len()).rfind(|&axis| self.touched[axis] < grid[axis]);
        partial.is_some_and(|axis| product(&self.touched[axis..]) < 16)
    }

    pub fn is_passing(&self) -> bool {
        self.recent.iter().any(|cover| cover.stream_lane == Lane::Passing)
    }

    pub fn chunk_count(&self) -> u64 {
        product(&self.touched)
    }

    /// How many chunks a reading in order keeps coming back to.
    fn chunks_at_once(&self, axes: &Axes) -> u64 {
        let Some(axis) = (0..self.touched.len()).find(|&axis| axes.lens[axis] > self.touched[axis]) else { return 1 };
        let is_ordered = !matches!(&axes.selected[axis], Axis::List(indices) if !indices.is_sorted());
        product(&self.touched[axis + usize::from(is_ordered)..])
    }

    fn cut_into_bands(&mut self, axes: &Axes) {
        let overhead = self.chunks_at_once(axes).saturating_mul(ENTRY_OVERHEAD as u64).min(self.budget / 2);
        let (room, rows) = ((self.budget - overhead).max(SMALLEST_BAND), strides(&axes.lens));
        let axis = rows.iter().position(|&row| row <= room).unwrap_or(0);
        let (most, len) = (room / rows[axis].max(1), axes.lens[axis].max(1));
        let per_chunk = len.div_ceil(self.touched[axis].max(1));
        let band = match () {
            () if most >= len => len,
            () if most >= per_chunk => most - most % per_chunk,
            () => per_chunk.div_ceil(per_chunk.div_ceil(most)),
        };
        self.bands = Some((axis, band));
        self.recent.clear();
    }

    /// The cover that serves a byte of the result.
    pub fn at(&mut self, chunks: &Chunks, axes: &Axes, offset: u64) -> Arc<Cover> {
        if let Some(cover) = self.recent.iter().find(|cover| cover.range.contains(&offset)) {
            if !cover.is_thrashing() || self.bands.is_some() && self.budget <= SMALLEST_BAND {
                return cover.clone();
            }
            self.budget /= 2;
            self.cut_into_bands(axes);
        }
        let (axis, band) = self.bands.unwrap_or((0, u64::MAX));
        let (position, row) = (coordinates(&axes.lens, offset), strides(&axes.lens)[axis]);
        let first = position[axis] - position[axis] % band;
        let len = band.min(axes.lens[axis] - first);
        let part = |(k, selected): (usize, &Axis)| match k.cmp(&axis) {
            std::cmp::Ordering::Less => Axis::stride(selected.index(position[k]), 1, 1),
            std::cmp::Ordering::Equal => selected.select(&Axis::stride(first, 1, len)).sorted(),
            std::cmp::Ordering::Greater => selected.sorted(),
        };
        let mut covered: Vec<Axis> = axes.selected.iter().enumerate().map(part).collect();
        if len * row == product(&axes.lens) {
            self.widen(chunks, &mut covered, len * row);
        }
        let start = offset - offset % row - (position[axis] - first) * row;
        let cover = Arc::new(self.cover(chunks, covered, start..start + len * row));
        self.recent.truncate(1);
        self.recent.insert(0, cover.clone());
        cover
    }

    /// Whoever reads a second frame is probably stepping through them, so its neighbours are kept too.
    fn widen(&self, chunks: &Chunks, covered: &mut [Axis], frame_bytes: u64) {
        let Some(axis) = (0..chunks.shape.len()).find(|&axis| covered[axis].len() == 1 && self.chunk[axis] > 1) else {
            return;
        };
        let (chunk, index) = (self.chunk[axis], covered[axis].index(0));
        let most = self.budget.saturating_sub(self.chunk_count().saturating_mul(ENTRY_OVERHEAD as u64)) / frame_bytes;
        if chunks.array.was_sliced.swap(true, Relaxed) && most > 1 {
            let (frames, within) = (chunk.div_ceil(chunk.div_ceil(most)), index % chunk);
            let first = within - within % frames;
            covered[axis] = Axis::stride(index - within + first, 1, frames.min(chunk - first));
        }
    }

    fn cover(&self, chunks: &Chunks, axes: Vec<Axis>, range: Range<u64>) -> Cover {
        let touched = |k: usize| chunks_touched(&axes[k], self.chunk[k]).min(self.touched[k]);
        let chunk_count = product(&Vec::from_iter((0..axes.len()).map(touched)));
        let key = chunks.key.derive((&chunks.pick, &axes));
        Cover { axes, is_whole: false, stream_lane: Lane::Wanted, range, key, chunk_count, loads: AtomicU64::new(0) }
    }
}
