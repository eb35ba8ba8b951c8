//! Elements that only libhdf5 can read: variable-length and compact data, and foreign filters.

use std::ops::Range;
use std::sync::Arc;

use super::streams::Streams;
use super::{Array, Axes, Gathered};
use crate::cache::{Key, Lane, Weigh};
use crate::codec;
use crate::dtype::{Dtype, Pick, Plan};
use crate::error::{Error, Result, checked_size};
use crate::h5::protocol::{Elements, Layout, Query, Slabs};
use crate::limits::CHUNK_BYTES;
use crate::select::{blocks, cut};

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
        // libhdf5 would open those files itself, with no regard for the allowed folders.
        Layout::External(_) | Layout::Virtual { .. } => {
            return Err(Error::damaged("this type cannot be read from external storage"));
        }
        Layout::Chunked { chunk, .. } => {
            chunk_size(chunk, array.dataset.dtype.on_disk().as_ref().unwrap_or(&array.dataset.dtype).size)?
        }
        _ => 0,
    };
    let count: u64 = slabs.iter().map(|slab| padded.as_ref().unwrap_or(&slab.1).iter().product::<u64>()).sum();
    let as_type = array.conversion.as_ref().map(|conversion| conversion.1.clone());
    match array.object.ask::<()>(Query::Read(Slabs { slabs, padded, as_type, chunk_bytes }), &array.deps) {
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
}

/// `None` if it must be read in halves.
struct Block(Option<Elements>);

impl Weigh for Block {
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, |elements| elements.bytes.len() + elements.heap.len())
    }
}

impl Blocks {
    pub fn new(array: &Arc<Array>, pick: &Pick, cell: Dtype, axes: &Axes) -> Self {
        let dense = axes.dense_range(&array.shape);
        let is_sparse =
            axes.lens[..array.shape.len()].iter().product::<u64>() < array.shape.iter().product::<u64>() / 256;
        let most = (BLOCK_BYTES / array.dtype().size as u64).clamp(1, BLOCK_ELEMENTS);
        let len = match (&array.storage.layout, array.shape.len()) {
            (Layout::Chunked { chunk, .. }, 1) => match chunk.first().map_or(1, |&len| len.max(1)) {
                chunk if chunk > most => most,
                chunk if dense.is_some() => most - most % chunk,
                chunk => chunk,
            },
            _ if is_sparse && dense.is_none() => most.min(SPARSE_ELEMENTS),
            _ => most,
        };
        let key = array.key("block").derive((array.instance, pick));
        Self {
            array: array.clone(),
            plan: Plan::new(array.dtype(), pick),
            cell,
            len,
            key,
            streams: Streams::default(),
            dense,
        }
    }

    pub fn read(self: &Arc<Self>, first: u64, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        let wanted = first..first + (out.len() / self.cell.size) as u64;
        let runtime = self.array.runtime();
        let bounds = self.dense.clone().unwrap_or(0..self.array.shape.iter().product());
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

    fn load(&self, block: Range<u64>) -> Result<Arc<Block>> {
        let (array, runtime) = (&self.array, self.array.runtime());
        let key = self.key.derive(&block);
        if let Some(found) = runtime.cache.get(key, Lane::Scan) {
            runtime.counters.cache_hits.add(1);
            return Ok(found);
        }
        runtime.cache.load(key, if self.dense.is_some() { Lane::Scan } else { Lane::Wanted }, || {
            let slab =
                |block: crate::select::Block| block.iter().map(|range| (range.start, range.end - range.start)).unzip();
            let slabs: Vec<(Vec<u64>, Vec<u64>)> = blocks(&array.shape, block.clone()).into_iter().map(slab).collect();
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
