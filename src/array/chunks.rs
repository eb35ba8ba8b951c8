//! Whole chunks: where they lie, decoding them, and keeping them for other members and later mounts.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::time::ClockId;

use super::numbering::Numbering;
use super::{Array, Axes, library};
use crate::allocator::zeroed;
use crate::cache::columns::Columns;
use crate::cache::disk::{Disk, FORMAT_VERSION};
use crate::cache::{Key, Lane, Weigh, fingerprint};
use crate::codec::{self, Scratch};
use crate::dtype::{Pick, Plan};
use crate::error::{At, Error, Result};
use crate::h5::protocol::{Location, Query};
use crate::limits::CHUNK_BYTES;
use crate::select::coordinates;

/// An unfiltered chunk this large is read where it lies, as long as that takes reads of at least a page.
const IN_PLACE_BYTES: usize = 4 << 20;
const SHARES: u64 = 16;
const LARGE_TABLE: u64 = 64 << 20;
/// About what squeezing costs for each byte of memory that it saves.
const SQUEEZE_NANOSECONDS: u64 = 1;
const OVERPAID_NANOSECONDS: u64 = 20_000_000;

pub type Bytes = Arc<Vec<u8>>;

pub struct Chunks {
    pub array: Arc<Array>,
    pub pick: Pick,
    pub plan: Plan,
    pub shape: Vec<u64>,
    /// Chunks along each axis.
    pub grid: Vec<u64>,
    pub numbering: Numbering,
    /// Of a decoded chunk.
    pub size: usize,
    pub key: Key,
    locations_key: Key,
    squeezed_key: Key,
    filters_edges: bool,
    needs_library: bool,
    /// Of every [`SHARES`] chunks, how many are squeezed so that the table fits.
    squeezed_share: u64,
    /// Chunks located in one request.
    page_len: u64,
    /// Whether squeezing its chunks would save much memory.
    is_large_table: bool,
    /// By how many nanoseconds fresh memory has so far been dearer than squeezing would have been.
    overpaid: AtomicU64,
    disk: Option<&'static Disk>,
    /// The bytes of an element that the plan reads.
    wanted: Vec<Range<usize>>,
}

/// What becomes of a decoded chunk once part of it has been taken.
#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    Nothing,
    Plain,
    Squeezed,
}

struct Locations(Vec<Result<Option<Location>>>);

impl Weigh for Locations {
    fn weight(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

impl Chunks {
    /// `None` if only libhdf5 can give the elements, and not chunk by chunk.
    pub fn new(
        array: &Arc<Array>,
        pick: &Pick,
        axes: &Axes,
        shape: &[u64],
        filters_edges: bool,
    ) -> Result<Option<Self>> {
        let disk_type = array.disk_type(pick).filter(|_| array.foreign_filter().is_none());
        let needs_library = disk_type.is_none();
        if needs_library && array.dtype().is_variable() {
            return Ok(None);
        }
        let dtype = disk_type.as_ref().unwrap_or(array.dtype());
        if shape.len() != array.shape.len() || shape.contains(&0) {
            return Err(Error::damaged("the chunks do not fit the shape"));
        }
        let plan = Plan::new(dtype, pick);
        let size = library::chunk_size(shape, dtype.size)? as usize;
        let grid: Vec<u64> = array.shape.iter().zip(shape).map(|(len, chunk)| len.div_ceil(*chunk)).collect();
        let numbering = Numbering::new(&grid, shape, &axes.selected)?;
        let total = numbering.count().saturating_mul(size as u64);

        let (runtime, source) = (array.runtime(), &array.object.file.source);
        let (is_filtered, is_table) = (!array.storage.filters.is_empty(), dtype.unwrap_array().1.members().is_some());
        let is_worth_squeezing = is_table && is_filtered && total <= 4 * runtime.cache.capacity() as u64;
        // Squeezing is counted on to halve a chunk.
        let excess = total.saturating_sub(runtime.cache.spare_room() as u64 / 8 * 7);
        let squeezed_share = if is_worth_squeezing { (2 * SHARES * excess).div_ceil(total.max(1)) } else { 0 };
        let key = array.key("chunk").derive(&numbering);
        Ok(Some(Self {
            array: array.clone(),
            pick: pick.clone(),
            wanted: plan.stored_ranges().collect(),
            plan,
            shape: shape.to_vec(),
            grid,
            numbering,
            size,
            key,
            locations_key: key.derive("locations"),
            squeezed_key: key.derive("squeezed"),
            filters_edges,
            needs_library,
            squeezed_share,
            page_len: (32 << 20) / (size as u64).clamp(64 << 10, 1 << 20),
            is_large_table: is_table && is_filtered && total > LARGE_TABLE,
            overpaid: AtomicU64::new(0),
            disk: runtime.disk.as_ref().filter(|_| is_filtered && !source.is_swmr()),
        }))
    }

    /// Whether decoding a chunk again costs less than finding memory to keep it.
    pub fn is_cheap(&self) -> bool {
        !self.needs_library && self.array.storage.filters.iter().all(codec::is_fast)
    }

    /// For a selection that leaves out most neighbours of each chunk that it touches.
    pub fn expect_scattered(&mut self) {
        self.page_len = 8;
        self.locations_key = self.locations_key.derive("scattered");
    }

    /// The first axis from which a chunk's elements follow one another in the dataset too.
    fn first_whole_axis(&self) -> usize {
        (0..self.shape.len()).rfind(|&axis| self.shape[axis] != self.array.shape[axis]).unwrap_or(0)
    }

    pub fn is_read_in_place(&self) -> bool {
        let run = self.shape[self.first_whole_axis()..].iter().product::<u64>() * self.plan.stored_size as u64;
        self.array.storage.filters.is_empty()
            && !self.needs_library
            && !self.array.dtype().is_variable()
            && self.size > IN_PLACE_BYTES
            && run >= 4096
    }

    /// Stored bytes, by their offset in the dataset as a whole.
    pub fn read_in_place(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        let (array, size, axis) = (&self.array, self.plan.stored_size as u64, self.first_whole_axis());
        let row = self.shape[axis + 1..].iter().product::<u64>() * size;
        while !out.is_empty() {
            let (at, mut number, mut within) = (coordinates(&array.shape, offset / size), 0, 0);
            for (k, (index, len)) in at.iter().zip(&self.shape).enumerate() {
                (number, within) = (number * self.grid[k] + index / len, within * len + index % len);
            }
            let rows = (self.shape[axis] - at[axis] % self.shape[axis]).min(array.shape[axis] - at[axis]);
            let len = (rows * row - offset % row).min(out.len() as u64);
            let run = out.split_off_mut(..len as usize).unwrap_or_default();
            match (self.locate(number)?, &array.storage.fill) {
                (Some(location), _) if location.size != self.size as u64 => {
                    return Err(
                        self.blame(number, Error::damaged(format_args!("cannot be {} bytes long", location.size)))
                    );
                }
                (Some(location), _) => {
                    array.object.file.source.read_at(location.offset + within * size + offset % size, run)?
                }
                (None, Some((fill, _))) => {
                    run.iter_mut()
                        .zip(fill.iter().cycle().skip((offset % size) as usize))
                        .for_each(|(to, from)| *to = *from);
                }
                (None, None) => run.fill(0),
            }
            offset += len;
        }
        Ok(())
    }

    pub fn packed_size(&self) -> usize {
        self.size / self.plan.stored_size * self.plan.packed_size
    }

    /// `None` for a chunk that was never written.
    pub fn locate(&self, number: u64) -> Result<Option<Location>> {
        let page_len = self.page_len;
        let (page, object) = (number / page_len, &self.array.object);
        let locations = object.runtime().metadata.load(self.locations_key.nth(page), Lane::Wanted, || {
            let numbers = (page * page_len..self.numbering.count()).take(page_len as usize);
            let query = Query::Locate(numbers.map(|number| self.start(number)).collect());
            Ok(Locations(object.ask(query, &self.array.deps)?.0))
        })?;
        let location = locations.0.get((number % page_len) as usize).cloned();
        location.unwrap_or_else(|| Err(Error::damaged("no address"))).map_err(|error| self.blame(number, error))
    }

    fn start(&self, number: u64) -> Vec<u64> {
        self.numbering.coordinates(number).zip(&self.shape).map(|(at, len)| at * len).collect()
    }

    fn blame(&self, number: u64, error: Error) -> Error {
        error.at(format_args!("chunk at {:?}", self.start(number)))
    }

    fn columns(&self, number: u64) -> Result<Columns> {
        let stamp = self.array.object.file.source.stamp()?;
        let file = (stamp.identity(), stamp.size, stamp.modified, stamp.changed);
        let identity = fingerprint((FORMAT_VERSION, file, self.key, number));
        Ok(Columns { identity, element_size: self.plan.stored_size, chunk_size: self.size })
    }

    /// Fills the wanted bytes of `chunk` from a squeezed copy in memory or on disk.
    fn restore(&self, number: u64, wanted: &[Range<usize>], chunk: &mut [u8]) -> Option<()> {
        let (runtime, columns) = (self.array.runtime(), self.columns(number).ok()?);
        if let Some(squeezed) = runtime.cache.get::<Vec<u8>>(self.squeezed_key.nth(number), Lane::Spare) {
            runtime.counters.cache_hits.add(1);
            return columns.restore_from(&squeezed, wanted, chunk);
        }
        self.disk?.restore(&columns, wanted, chunk).inspect(|()| runtime.counters.disk_cache_hits.add(1))
    }

    fn may_restore(&self, number: u64) -> bool {
        self.disk.is_some() || self.array.runtime().cache.expects(self.squeezed_key.nth(number))
    }

    /// A virtual machine that hands idle memory back to its host takes longer to touch it again than to inflate
    /// into it. There, squeezing is the cheaper way to keep a table.
    fn is_memory_dear(&self) -> bool {
        self.overpaid.load(Relaxed) > OVERPAID_NANOSECONDS
    }

    fn keeping(&self, number: u64) -> Keeping {
        match () {
            () if self.size > self.array.runtime().cache.capacity() / 2 => Keeping::Nothing,
            () if number % SHARES < self.squeezed_share || self.is_memory_dear() => Keeping::Squeezed,
            () => Keeping::Plain,
        }
    }

    fn allocate(&self) -> Result<Vec<u8>> {
        if !self.is_large_table || self.is_memory_dear() {
            return zeroed(self.size as u64);
        }
        // Time in which another thread had the processor does not count.
        let now = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        let (start, mut chunk) = (now()?, zeroed(self.size as u64)?);
        chunk.iter_mut().step_by(4096).for_each(|byte| *std::hint::black_box(byte) = 0);
        let (paid, fair) = ((now()? - start).as_nanos() as u64, SQUEEZE_NANOSECONDS * self.size as u64);
        let _ = self.overpaid.fetch_update(Relaxed, Relaxed, |sum| Some((sum + paid).saturating_sub(fair)));
        Ok(chunk)
    }

    /// The decoded chunk, which is kept in `lane`.
    pub fn decoded(&self, number: u64, location: Location, lane: Option<Lane>) -> Result<Bytes> {
        let runtime = self.array.runtime();
        let mut is_new = false;
        let chunk = runtime.cache.share(self.key.nth(number), lane, || {
            runtime.decoding.pass(self.size, || {
                let (mut chunk, everything) = (self.allocate()?, 0..self.plan.stored_size);
                is_new = !self.may_restore(number) || self.restore(number, &[everything], &mut chunk).is_none();
                if is_new {
                    self.decode(number, location, &mut chunk).map_err(|error| self.blame(number, error))?;
                    self.squeeze(number, &chunk, lane);
                }
                Ok(chunk)
            })
        })?;
        if let Some(disk) = self.disk.filter(|_| is_new) {
            self.array.object.file.source.verify()?;
            disk.store(self.columns(number)?, &chunk, runtime.cache.capacity().saturating_sub(runtime.cache.bytes()));
        }
        Ok(chunk)
    }

    fn squeeze(&self, number: u64, chunk: &[u8], lane: Option<Lane>) {
        let (cache, key) = (&self.array.runtime().cache, self.squeezed_key.nth(number));
        if self.keeping(number) == Keeping::Squeezed
            && lane.is_none()
            && !cache.would_evict_sibling(key, self.size / 2)
            && let Some(squeezed) = self.columns(number).ok().and_then(|columns| columns.squeeze(chunk))
        {
            cache.insert(key, Lane::Spare, &Arc::new(squeezed));
        }
    }

    /// The picked members of every element of a chunk. With `takes_all`, the caller keeps all of that.
    pub fn packed(&self, number: u64, location: Location, takes_all: bool) -> Result<Bytes> {
        let (runtime, key) = (self.array.runtime(), self.key.nth(number));
        let pack = |chunk: &[u8]| {
            let mut packed = zeroed(self.packed_size() as u64)?;
            self.plan.apply(chunk, &mut packed);
            Ok(Arc::new(packed))
        };
        let chunk = if let Some(chunk) = runtime.cache.get(key, Lane::Spare) {
            runtime.counters.cache_hits.add(1);
            chunk
        } else {
            if self.may_restore(number) {
                let mut scratch = Scratch::default();
                let chunk = scratch.sized(self.size)?;
                if self.restore(number, &self.wanted, chunk).is_some() {
                    return pack(chunk);
                }
            }
            let has_other_uses = !takes_all || self.array.dtype().unwrap_array().1.members().is_some();
            let is_kept = self.keeping(number) == Keeping::Plain
                && has_other_uses
                && !runtime.cache.would_evict_sibling(key, self.size);
            self.decoded(number, location, is_kept.then_some(Lane::Spare))?
        };
        if self.plan.is_identity() { Ok(chunk) } else { pack(&chunk) }
    }

    fn decode(&self, number: u64, location: Location, chunk: &mut Vec<u8>) -> Result<()> {
        let (array, source) = (&self.array, &self.array.object.file.source);
        let start = self.start(number);
        let inside = |((start, chunk), len): ((&u64, &u64), &u64)| (len - start).min(*chunk);
        let count: Vec<u64> = start.iter().zip(&self.shape).zip(&array.shape).map(inside).collect();
        array.runtime().counters.chunks_decoded.add(1);
        if self.needs_library {
            *chunk = library::read(array, vec![(start, count)], Some(self.shape.clone()))?.bytes;
            return Ok(());
        }
        let filters = if self.filters_edges || count == self.shape { &array.storage.filters[..] } else { &[] };
        if filters.is_empty() && location.size == self.size as u64 {
            return source.read_at(location.offset, chunk);
        }
        if location.size > (codec::allowance(self.size) as u64).max(source.stamp()?.size).min(2 * CHUNK_BYTES) {
            return Err(Error::damaged(format_args!("cannot be {} bytes long", location.size)));
        }
        let mut scratch = Scratch::default();
        let stored = scratch.sized(location.size as usize).at("stored bytes")?;
        source.read_at(location.offset, stored)?;
        codec::decode_chunk(filters, location.skipped_filters, stored, chunk).map_err(Error::damaged)
    }
}
