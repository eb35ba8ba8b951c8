//! Reads data that is addressed by its place in C order, joining nearby runs into one read.

use std::sync::Arc;

use super::chunks::Chunks;
use super::{Array, Axes, Gathered, Others, library, raw, virtual_dataset};
use crate::codec::Scratch;
use crate::dtype::{Dtype, Pick, Plan};
use crate::error::{Error, Result, checked_size};
use crate::h5::protocol::Layout;
use crate::select::{Axis, Block, blocks, cut, strides};

/// Reading over a gap of this size costs about as much as another system call.
const GAP: u64 = 4 << 10;
/// The most that is read at once for several runs.
const SPAN: u64 = 256 << 10;

pub struct Linear {
    array: Arc<Array>,
    axes: Axes,
    store: Store,
    /// Unfiltered ones that are read where they lie.
    chunks: Option<Box<Chunks>>,
    /// Of what is picked from one element of the dataset.
    cell: Dtype,
    /// Where the first byte lies in the store, and the distance between neighbours on each axis.
    base: u64,
    strides: Vec<u64>,
    gap: Option<u64>,
}

/// But for the first, each holds one packed cell after another.
enum Store {
    /// The bytes in the file, which need no conversion.
    Plain,
    Converted(Plan),
    Unwritten(crate::h5::protocol::Elements),
    Library(Arc<library::Blocks>),
    Virtual(virtual_dataset::Readers),
}

/// Runs that lie close together, and that follow one another in the result.
#[derive(Default)]
struct Batch {
    offsets: Vec<u64>,
    start: u64,
    end: u64,
}

impl Linear {
    pub fn new(array: &Arc<Array>, pick: &Pick, mut axes: Axes, chunks: Option<Chunks>) -> Result<Self> {
        let cell = Dtype::array(&pick.follow(array.dtype()).0, pick.element(array.dtype()));
        let (mut base, mut element_size) = (0, cell.size);
        let store = match (&array.storage.layout, array.disk_type(pick)) {
            (Layout::Virtual { .. }, _) => Store::Virtual(virtual_dataset::Readers::new(pick, array.fill(pick))),
            (Layout::Contiguous(None), _) if !array.dataset.dtype.is_variable() => Store::Unwritten(array.fill(pick)?),
            (layout, Some(dtype))
                if chunks.is_some() || matches!(layout, Layout::Contiguous(Some(_)) | Layout::External { .. }) =>
            {
                let plan = Plan::new(&dtype, pick);
                array.check_addressable(dtype.size)?;
                if let Some(offset) = plan.plain_offset() {
                    (base, element_size) = (offset as u64, dtype.size);
                    Store::Plain
                } else {
                    Store::Converted(plan)
                }
            }
            _ => Store::Library(Arc::new(library::Blocks::new(array, pick, cell.clone(), &mut axes))),
        };
        let shape = if let Store::Library(blocks) = &store { blocks.shape() } else { &array.shape };
        let outer = [shape, &[element_size as u64]].concat();
        let outer = match store {
            // Every element is the same one, however many there are.
            Store::Unwritten(_) if checked_size(outer.iter().copied()).is_err() => vec![0; outer.len()],
            _ => checked_size(outer.iter().copied()).map(|_| strides(&outer))?,
        };
        let strides = [&outer[..array.shape.len()], &strides(&axes.inner)].concat();
        let gap = match &store {
            Store::Plain | Store::Unwritten(_) => Some(GAP),
            Store::Converted(plan) => Some(GAP * plan.packed_size as u64 / plan.stored_size as u64),
            _ if cell.is_variable() => None,
            _ => Some(GAP / 16),
        };
        Ok(Self { array: array.clone(), axes, store, chunks: chunks.map(Box::new), cell, base, strides, gap })
    }

    pub fn read(&self, offset: u64, mut out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        for block in blocks(&self.axes.lens, offset..offset + out.len() as u64) {
            let (mut rank, mut base, mut size) = (block.len(), self.base, 1);
            while let Some(k) = rank.checked_sub(1) {
                let (axis, len) = (&self.axes.selected[k], block[k].end - block[k].start);
                if len > 1 && !(size == self.strides[k] && matches!(axis, Axis::Stride { step: 1, .. })) {
                    break;
                }
                (rank, base, size) = (k, base + axis.index(block[k].start) * self.strides[k], size * len);
            }
            let mut batch = Batch::default();
            let mut flush = |batch: &mut Batch| {
                let target = out.split_off_mut(..batch.offsets.len() * size as usize).unwrap_or_default();
                self.read_batch(batch, size as usize, target, gathered).map(|()| batch.offsets.clear())
            };
            self.for_each_run(&block, 0..rank, base, &mut |offset| {
                let (start, end) = (batch.start.min(offset), batch.end.max(offset + size));
                let grows_little = self.gap.is_some_and(|gap| end - start <= batch.end - batch.start + size + gap);
                if !batch.offsets.is_empty() && grows_little && end - start <= SPAN {
                    (batch.start, batch.end) = (start, end);
                } else {
                    flush(&mut batch)?;
                    (batch.start, batch.end) = (offset, offset + size);
                }
                batch.offsets.push(offset);
                Ok(())
            })?;
            flush(&mut batch)?;
        }
        Ok(())
    }

    fn for_each_run(
        &self,
        block: &Block,
        mut axes: std::ops::Range<usize>,
        base: u64,
        visit: &mut impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let Some(k) = axes.next() else { return visit(base) };
        let mut offsets =
            block[k].clone().map(|position| base + self.axes.selected[k].index(position) * self.strides[k]);
        if axes.is_empty() {
            offsets.try_for_each(visit)
        } else {
            offsets.try_for_each(|base| self.for_each_run(block, axes.clone(), base, visit))
        }
    }

    fn read_batch(&self, batch: &Batch, size: usize, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        let mut runs = batch.offsets.iter().zip(out.chunks_exact_mut(size));
        if batch.offsets.len() > 1 {
            let mut scratch = Scratch::default();
            let span = scratch.sized((batch.end - batch.start) as usize)?;
            // Damage in a gap must not fail the runs around it.
            if self.fetch(batch.start, span, gathered).is_ok() {
                runs.for_each(|(offset, run)| run.copy_from_slice(&span[(offset - batch.start) as usize..][..size]));
                return Ok(());
            }
        }
        runs.try_for_each(|(&offset, run)| self.fetch(offset, run, gathered))
    }

    fn fetch(&self, offset: u64, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        let size = self.cell.size as u64;
        if matches!(self.store, Store::Plain) {
            return self.stored_bytes(offset, out);
        }
        if offset.is_multiple_of(size) && out.len().is_multiple_of(self.cell.size) {
            return self.cells(offset / size, out, gathered);
        }
        let (first, skipped, mut scratch) = (offset / size, (offset % size) as usize, Scratch::default());
        let cells = scratch.sized((skipped + out.len()).next_multiple_of(self.cell.size))?;
        self.cells(first, cells, gathered)?;
        out.copy_from_slice(&cells[skipped..][..out.len()]);
        Ok(())
    }

    fn cells(&self, first: u64, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        match (&self.store, &self.array.others) {
            (Store::Converted(plan), _) => {
                let (mut scratch, size) = (Scratch::default(), plan.stored_size as u64);
                cut(0..(out.len() / plan.packed_size) as u64, SPAN.div_ceil(size)).try_for_each(|(_, part)| {
                    let stored = scratch.sized(((part.end - part.start) * size) as usize)?;
                    self.stored_bytes((first + part.start) * size, stored)?;
                    plan.apply(
                        stored,
                        &mut out[part.start as usize * plan.packed_size..part.end as usize * plan.packed_size],
                    );
                    Ok(())
                })
            }
            (Store::Unwritten(fill), _) => gathered.repeat(&self.cell, fill, out),
            (Store::Library(blocks), _) => blocks.read(first, out, gathered),
            (Store::Virtual(readers), Others::Virtual(parts)) => readers.read(parts, &self.cell, first, out, gathered),
            _ => Err(Error::damaged("internal error (no such store)")),
        }
    }

    fn stored_bytes(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if let Some(chunks) = &self.chunks {
            return chunks.read_in_place(offset, out);
        }
        match (&self.array.storage.layout, &self.array.others) {
            (Layout::Contiguous(Some(start)), _) => {
                self.array.object.file.source.read_at(start.saturating_add(offset), out)
            }
            (_, Others::Raw(extents)) => {
                raw::read_external(extents, offset, out, self.array.runtime().settings.fill_missing)
            }
            _ => Err(Error::damaged("internal error (no stored bytes)")),
        }
    }
}
