//! Reads chunked data: finds the pieces that a byte range needs, loads them in parallel, and prefetches.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Axes;
use super::chunks::{Bytes, Chunks};
use super::copy::{Level, Runs, by_chunk, copy};
use super::cover::{Cover, Covering};
use super::streams::Streams;
use crate::allocator::zeroed;
use crate::cache::{ENTRY_OVERHEAD, Lane, PASSING_BYTES};
use crate::error::{Error, Result, contain_panic};
use crate::select::{Axis, Block, blocks, coordinates};

/// Decoded bytes that make a task worth handing to another thread.
const TASK_BYTES: usize = 128 << 10;
/// Decoded bytes that prefetch runs ahead at most, unless that is less than a few chunks.
const AHEAD_BYTES: usize = 16 << 20;
/// A chunk costs at least as much as decoding this many bytes.
const CHUNK_COST: usize = 4 << 10;

pub struct Pieces {
    chunks: Chunks,
    axes: Axes,
    /// The chunk's length on every axis of the result.
    chunk: Vec<u64>,
    covering: Mutex<Covering>,
    streams: Streams,
    /// How far to prefetch, in bytes of the result.
    window: Range<u64>,
}

/// A block of the result, and for each of its axes the runs in each chunk along it.
struct Crossing {
    block: Block,
    axes: Vec<Vec<(u64, Runs)>>,
    counts: SmallVec<[u64; 4]>,
}

impl Crossing {
    fn len(&self) -> u64 {
        self.counts.iter().product()
    }

    /// For the `nth` chunk that the block crosses, its coordinate and runs on each axis.
    fn part(&self, nth: u64) -> SmallVec<[&(u64, Runs); 4]> {
        coordinates(&self.counts, nth).iter().zip(&self.axes).map(|(&at, axis)| &axis[at as usize]).collect()
    }
}

impl Pieces {
    pub fn new(mut chunks: Chunks, axes: Axes) -> Self {
        let (covering, runtime) = (Covering::new(&chunks, &axes), chunks.array.runtime());
        if covering.is_scattered(&chunks.grid) {
            chunks.expect_scattered();
        }
        let per_chunk = (axes.lens.iter().product::<u64>() / covering.chunk_count().max(1)).max(1);
        let room =
            (runtime.cache.capacity() / 8).min(if covering.is_passing() { PASSING_BYTES / 3 } else { usize::MAX });
        let fitting = room / (chunks.packed_size() + ENTRY_OVERHEAD);
        let threads = runtime.pool.threads();
        let most = (AHEAD_BYTES / chunks.size.max(CHUNK_COST)).max(2 * threads).min(fitting) as u64;
        let window = per_chunk.saturating_mul(threads as u64)..per_chunk.saturating_mul(most);
        Self {
            chunk: covering.chunk.clone(),
            covering: Mutex::new(covering),
            chunks,
            axes,
            streams: Streams::default(),
            window,
        }
    }

    pub fn read(self: &Arc<Self>, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        let mut ahead = self.streams.advance(&(offset..offset + out.len() as u64), self.window.clone());
        let is_sequential = ahead.is_some();
        while !out.is_empty() {
            let cover = self.covering.lock().at(&self.chunks, &self.axes, offset);
            let lane = if is_sequential { cover.stream_lane } else { Lane::Wanted };
            let end = cover.range.end.min(offset + out.len() as u64);
            // The next band would evict this one.
            if let Some(ahead) = ahead.take() {
                self.prefetch(&cover, ahead.start..ahead.end.min(cover.range.end), lane);
            }
            for crossing in self.crossings(&cover, offset..end) {
                let size = crossing.block.iter().map(|range| (range.end - range.start) as usize).product();
                let target;
                (target, out) = out.split_at_mut(size);
                self.gather(&cover, &crossing, lane, target)?;
            }
            offset = end;
        }
        Ok(())
    }

    fn crossings(&self, cover: &Cover, range: Range<u64>) -> impl Iterator<Item = Crossing> {
        blocks(&self.axes.lens, range).into_iter().map(move |block| {
            let along = |(k, positions): (usize, &Range<u64>)| {
                by_chunk(&self.axes.selected[k], positions.clone(), self.chunk[k], |index| cover.axes[k].rank(index))
            };
            let axes: Vec<_> = block.iter().enumerate().map(along).collect();
            Crossing { counts: axes.iter().map(|axis| axis.len() as u64).collect(), axes, block }
        })
    }

    fn number(&self, part: &[&(u64, Runs)]) -> u64 {
        self.chunks.numbering.number(part.iter().map(|along| along.0))
    }

    /// The positions in the cover that lie in a chunk, along one axis.
    fn covered(&self, cover: &Cover, axis: usize, coordinate: u64) -> Range<u64> {
        let start = coordinate * self.chunk[axis];
        cover.axes[axis].rank(start)..cover.axes[axis].rank(start.saturating_add(self.chunk[axis]))
    }

    fn gather(self: &Arc<Self>, cover: &Arc<Cover>, crossing: &Crossing, lane: Lane, target: &mut [u8]) -> Result<()> {
        let mut place = |part: &[&(u64, Runs)], piece: &[u8]| {
            let levels = part.iter().zip(&crossing.block).enumerate().map(|(k, (along, positions))| {
                let covered = self.covered(cover, k, along.0);
                Level {
                    runs: &along.1,
                    source_len: covered.end - covered.start,
                    target_len: positions.end - positions.start,
                }
            });
            copy(levels, piece, target);
        };
        let (runtime, mut missing) = (self.chunks.array.runtime(), Vec::new());
        for nth in 0..crossing.len() {
            let part = crossing.part(nth);
            let number = self.number(&part);
            match runtime.cache.get::<Vec<u8>>(cover.key.nth(number), lane) {
                Some(piece) => place(&part, &piece),
                None => missing.push((nth, number)),
            }
        }
        runtime.counters.cache_hits.add(crossing.len() - missing.len() as u64);
        self.load_all(cover, lane, missing, |nth, piece| place(&crossing.part(nth), piece))
    }

    /// Loads chunks, each given with a tag for `deliver`. This thread works too, so it never waits for the pool.
    fn load_all(
        self: &Arc<Self>,
        cover: &Arc<Cover>,
        lane: Lane,
        chunks: Vec<(u64, u64)>,
        mut deliver: impl FnMut(u64, &[u8]),
    ) -> Result<()> {
        let (pool, mut left) = (&self.chunks.array.runtime().pool, chunks.len());
        let helpers = (left / self.chunks_per_task()).min(pool.threads()).saturating_sub(1);
        if helpers == 0 {
            return chunks
                .iter()
                .try_for_each(|&(tag, number)| self.load(cover, number, lane).map(|piece| deliver(tag, &piece)));
        }
        let work = Arc::new((chunks, AtomicUsize::new(0)));
        let (pieces, cover) = (self.clone(), cover.clone());
        let load_next = move || {
            let &(tag, number) = work.0.get(work.1.fetch_add(1, Relaxed))?;
            Some((tag, contain_panic(|| pieces.load(&cover, number, lane))))
        };
        let (sender, receiver) = mpsc::sync_channel(self.chunks_per_task() * 2 * helpers);
        for (load_next, sender) in std::iter::repeat_n((load_next.clone(), sender), helpers) {
            pool.offer(move || while load_next().is_some_and(|loaded| sender.send(loaded).is_ok()) {});
        }
        while left > 0 {
            let loaded = receiver.try_recv().ok().or_else(&load_next).or_else(|| receiver.recv().ok());
            let (tag, piece) = loaded.ok_or_else(|| Error::damaged("internal error (a chunk was lost)"))?;
            deliver(tag, &piece?);
            left -= 1;
        }
        Ok(())
    }

    fn chunks_per_task(&self) -> usize {
        TASK_BYTES.div_ceil(self.chunks.size.max(CHUNK_COST))
    }

    fn prefetch(self: &Arc<Self>, cover: &Arc<Cover>, range: Range<u64>, lane: Lane) {
        let runtime = self.chunks.array.runtime();
        if range.is_empty() {
            return;
        }
        let mut numbers = Vec::new();
        for crossing in self.crossings(cover, range) {
            let all =
                (0..crossing.len().min((AHEAD_BYTES / CHUNK_COST) as u64)).map(|nth| self.number(&crossing.part(nth)));
            numbers.extend(all.filter(|&number| !runtime.cache.expects(cover.key.nth(number))));
        }
        numbers.dedup();
        for task in numbers.chunks(self.chunks_per_task()) {
            // Once the file is closed, nobody wants the rest.
            let (pieces, cover, task) = (Arc::downgrade(self), cover.clone(), task.to_vec());
            runtime.pool.offer(move || {
                let Some(pieces) = pieces.upgrade() else { return };
                for number in task.into_iter().filter(|&number| !runtime.cache.expects(cover.key.nth(number))) {
                    let _ = pieces.load(&cover, number, lane);
                }
            });
        }
    }

    fn load(&self, cover: &Cover, number: u64, lane: Lane) -> Result<Bytes> {
        let (chunks, cache) = (&self.chunks, &self.chunks.array.runtime().cache);
        let key = cover.key.nth(number);
        let covered = || {
            let coordinates = chunks.numbering.coordinates(number).chain(std::iter::repeat(0));
            Vec::from_iter((0..self.chunk.len()).zip(coordinates).map(|(k, at)| self.covered(cover, k, at)))
        };
        let Some(location) = chunks.locate(number)? else { return self.unwritten(cover, covered()) };
        if let Some(piece) = cache.get(key, lane) {
            return Ok(piece);
        }
        if !cache.expects(key) {
            cover.note_load();
        }
        if cover.is_whole && chunks.plan.is_identity() {
            return chunks.decoded(number, location, Some(lane));
        }
        cache.load(key, lane, || {
            let packed = chunks.packed(number, location, cover.is_whole)?;
            if cover.is_whole {
                Ok(Arc::unwrap_or_clone(packed))
            } else {
                extract(&cover.axes, &covered(), &self.chunk, &packed)
            }
        })
    }

    /// All unwritten chunks share one piece for each shape.
    fn unwritten(&self, cover: &Cover, covered: Vec<Range<u64>>) -> Result<Bytes> {
        let (array, rank) = (&self.chunks.array, self.chunks.shape.len());
        let count: u64 = covered[..rank].iter().map(|range| range.end - range.start).product();
        array.runtime().cache.load(cover.key.derive(("fill", count)), Lane::Wanted, || {
            let fill = extract(
                &cover.axes[rank..],
                &covered[rank..],
                &self.chunk[rank..],
                &array.fill(&self.chunks.pick)?.bytes,
            )?;
            let mut piece = zeroed(count * fill.len() as u64)?;
            if fill.iter().any(|&byte| byte != 0) {
                piece.chunks_exact_mut(fill.len()).for_each(|element| element.copy_from_slice(&fill));
            }
            Ok(piece)
        })
    }
}

/// The `covered` positions of `axes`, all of which lie in the one chunk that `packed` holds.
fn extract(axes: &[Axis], covered: &[Range<u64>], chunk: &[u64], packed: &[u8]) -> Result<Vec<u8>> {
    let len = |k: usize| covered[k].end - covered[k].start;
    let runs =
        Vec::from_iter((0..axes.len()).flat_map(|k| by_chunk(&axes[k], covered[k].clone(), chunk[k], |index| index)));
    let mut piece = zeroed((0..axes.len()).map(len).product())?;
    copy(
        runs.iter().enumerate().map(|(k, along)| Level { runs: &along.1, source_len: chunk[k], target_len: len(k) }),
        packed,
        &mut piece,
    );
    Ok(piece)
}
