//! Elements that only libhdf5 can read: variable-length and compact data, conversions, and foreign filters.

use std::ops::Range;
use std::sync::Arc;

use super::streams::Streams;
use super::{Array, Axes, Gathered, Others, raw};
use crate::allocator::zeroed;
use crate::cache::{Key, Lane, Weigh};
use crate::codec;
use crate::dtype::{Dtype, Pick, Plan};
use crate::error::{Error, Result, checked_size};
use crate::h5::protocol::{Elements, Layout, Query, Slabs};
use crate::limits::CHUNK_BYTES;
use crate::select::{Axis, blocks, coordinates, cut};

const BLOCK_ELEMENTS: u64 = 16 << 10;
const SPARSE_ELEMENTS: u64 = 16;
const BLOCK_BYTES: u64 = 2 << 20;

pub fn chunk_size(shape: &[u64], element_size: usize) -> Result<u64> {
    let size =
        checked_size(shape.iter().copied().chain([element_size as u64])).ok().filter(|&size| size <= CHUNK_BYTES);
    size.ok_or_else(|| Error::too_large(format_args!("a chunk is over the limit of {CHUNK_BYTES} bytes")))
}

/// Stored elements, for slabs given by their start and lengths.
pub fn read(array: &Array, slabs: Vec<(Vec<u64>, Vec<u64>)>, padded: Option<Vec<u64>>) -> Result<Elements> {
    let chunk_bytes = match &array.storage.layout {
        // libhdf5 would open the sources itself, with no regard for the allowed folders.
        Layout::Virtual { .. } => return Err(Error::damaged("internal error (a virtual dataset went to libhdf5)")),
        Layout::Chunked { chunk, .. } => {
            chunk_size(chunk, array.dataset.dtype.on_disk().as_ref().unwrap_or(&array.dataset.dtype).size)?
        }
        _ => 0,
    };
    let as_type = array.conversion.as_ref().map(|conversion| conversion.1.clone());
    let mut request = Slabs { slabs, padded, as_type, chunk_bytes, external: None };
    request.external = external_elements(array, &request)?;
    let count = request.count();
    match array.object.ask::<()>(Query::Read(request), &array.deps) {
        Ok(((), elements)) if elements.bytes.len() as u64 == count * array.dtype().size as u64 => Ok(elements),
        Ok(_) => Err(Error::damaged("libhdf5 gave a wrong answer")),
        Err(error) => Err(match array.foreign_filter() {
            Some(filter) if error.to_string().contains("plugin") || error.to_string().contains("not registered") => {
                let name = codec::name(filter.id).unwrap_or(&filter.name);
                Error::damaged(format_args!(
                    "filter '{name}' ({}) is neither built in nor on HDF5_PLUGIN_PATH",
                    filter.id
                ))
            }
            _ => error,
        }),
    }
}

/// The stored bytes of slabs that are each one run in C order, if the dataset has external storage.
fn external_elements(array: &Array, request: &Slabs) -> Result<Option<Vec<u8>>> {
    let (&Layout::External { element_size, .. }, Others::Raw(extents)) = (&array.storage.layout, &array.others) else {
        return Ok(None);
    };
    array.check_addressable(element_size)?;
    let mut elements = zeroed(request.count() * element_size as u64)?;
    let mut rest = &mut elements[..];
    for (start, count) in &request.slabs {
        let first = start.iter().zip(&array.shape).fold(0, |first, (index, len)| first * len + index);
        let run = rest.split_off_mut(..count.iter().product::<u64>() as usize * element_size).unwrap_or_default();
        raw::read_external(extents, first * element_size as u64, run, array.runtime().settings.fill_missing)?;
    }
    Ok(Some(elements))
}

/// Runs of elements in C order, cached in blocks. A block that is damaged or too large is cut in two.
pub struct Blocks {
    array: Arc<Array>,
    plan: Plan,
    /// Of what is picked from one element.
    cell: Dtype,
    len: u64,
    key: Key,
    streams: Streams,
    /// The selected elements, if none is left out among them. Then blocks are large, and are prefetched.
    dense: Option<Range<u64>>,
    /// What is numbered in C order: the dataset, or the selection that `through` gives.
    shape: Vec<u64>,
    through: Option<Vec<Axis>>,
}

/// `None` if it must be read in halves.
struct Block(Option<Elements>);

impl Weigh for Block {
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, |elements| elements.bytes.len() + elements.heap.len())
    }
}

impl Blocks {
    /// If the dataset is too large to number, the selection takes its place, and `axes` then select all of that.
    pub fn new(array: &Arc<Array>, pick: &Pick, cell: Dtype, axes: &mut Axes) -> Self {
        let rank = array.shape.len();
        let (mut shape, mut through) = (array.shape.clone(), None);
        if array.check_addressable(cell.size).is_err() {
            shape = axes.lens[..rank].to_vec();
            through = Some(axes.selected.splice(..rank, shape.iter().copied().map(Axis::whole)).collect());
        }
        let dense = axes.dense_range(&shape);
        let is_sparse = axes.lens[..rank].iter().product::<u64>() < shape.iter().product::<u64>() / 256;
        let most = (BLOCK_BYTES / array.dtype().size as u64).clamp(1, BLOCK_ELEMENTS);
        let len = match (&array.storage.layout, rank) {
            _ if through.is_some() => most.min(SPARSE_ELEMENTS),
            (Layout::Chunked { chunk, .. }, 1) => match chunk.first().map_or(1, |&len| len.max(1)) {
                chunk if chunk > most => most,
                chunk if dense.is_some() => most - most % chunk,
                chunk => chunk,
            },
            _ if is_sparse && dense.is_none() => most.min(SPARSE_ELEMENTS),
            _ => most,
        };
        let key = array.key("block").derive((array.instance, pick, &through));
        Self {
            array: array.clone(),
            plan: Plan::new(array.dtype(), pick),
            cell,
            len,
            key,
            streams: Streams::default(),
            dense,
            shape,
            through,
        }
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn read(self: &Arc<Self>, first: u64, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        let wanted = first..first + (out.len() / self.cell.size) as u64;
        let runtime = self.array.runtime();
        let bounds = self.dense.clone().unwrap_or(0..self.shape.iter().product());
        let block = |number: u64| bounds.start.max(number * self.len)..bounds.end.min((number + 1) * self.len);
        if self.dense.is_some() && runtime.cache.capacity() as u64 > 16 * BLOCK_BYTES {
            let ahead = self.streams.advance(&wanted, self.len..2 * self.len).unwrap_or_default();
            for (number, _) in cut(ahead.start..ahead.end.min(bounds.end), self.len) {
                let (blocks, block) = (self.clone(), block(number));
                runtime.pool.offer(move || drop(blocks.load(block)));
            }
        }
        cut(wanted, self.len).try_for_each(|(number, part)| {
            let out = &mut out[(part.start - first) as usize * self.cell.size..];
            self.read_part(block(number), part, out, gathered)
        })
    }

    fn read_part(&self, block: Range<u64>, part: Range<u64>, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        if part.is_empty() {
            return Ok(());
        }
        let bytes = |count: u64| count as usize * self.cell.size;
        if let Some(elements) = &self.load(block.clone())?.0 {
            let out = &mut out[..bytes(part.end - part.start)];
            out.copy_from_slice(&elements.bytes[bytes(part.start - block.start)..bytes(part.end - block.start)]);
            return gathered.adopt(&self.cell, out, &elements.heap);
        }
        let middle = block.start.midpoint(block.end);
        let split = middle.clamp(part.start, part.end);
        self.read_part(block.start..middle, part.start..split, out, gathered)?;
        self.read_part(middle..block.end, split..part.end, &mut out[bytes(split - part.start)..], gathered)
    }

    fn slabs(&self, elements: Range<u64>) -> Vec<(Vec<u64>, Vec<u64>)> {
        let Some(through) = &self.through else {
            let slab =
                |block: crate::select::Block| block.iter().map(|range| (range.start, range.end - range.start)).unzip();
            return blocks(&self.shape, elements).into_iter().map(slab).collect();
        };
        let slab = |number| {
            coordinates(&self.shape, number).into_iter().zip(through).map(|(at, axis)| (axis.index(at), 1)).unzip()
        };
        elements.map(slab).collect()
    }

    fn load(&self, block: Range<u64>) -> Result<Arc<Block>> {
        let (array, runtime) = (&self.array, self.array.runtime());
        let key = self.key.derive(&block);
        if let Some(found) = runtime.cache.get(key, Lane::Scan) {
            runtime.counters.cache_hits.add(1);
            return Ok(found);
        }
        runtime.cache.load(key, if self.dense.is_some() { Lane::Scan } else { Lane::Wanted }, || {
            let slabs = self.slabs(block.clone());
            if let Layout::Chunked { chunk, .. } = &array.storage.layout {
                let along = |(start, count): &(Vec<u64>, Vec<u64>), k: usize| {
                    cut(start[k]..start[k] + count[k], chunk[k].max(1)).count()
                };
                let touched =
                    |slab| (0..chunk.len().min(array.shape.len())).map(|k| along(slab, k) as u64).product::<u64>();
                runtime.counters.chunks_decoded.add(slabs.iter().map(touched).sum());
            }
            match read(array, slabs, None) {
                Ok(stored) => Ok(Block(Some(Elements { bytes: self.plan.apply_to_vec(&stored.bytes), ..stored }))),
                Err(error) if error.is_transient() || block.end - block.start == 1 => Err(error),
                Err(_) => Ok(Block(None)),
            }
        })
    }
}
