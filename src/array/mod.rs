//! Reads any selection of any members of a dataset as packed bytes.
//!
//! A [`Reader`] sees its result as one C-order array whose axes are the dataset's, then those of array types,
//! then the bytes of an element. Chunks that must be decoded go through `pieces`, everything else through `linear`.

mod chunks;
mod copy;
mod cover;
mod library;
mod linear;
mod numbering;
mod pieces;
mod raw;
pub mod streams;
mod virtual_dataset;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::cache::{Key, Lane, Weigh};
use crate::codec;
use crate::dtype::{Dtype, Pick, Plan, heap};
use crate::error::{Error, Result, checked_size};
use crate::h5::protocol::{Dataset, Elements, Layout, Query, Storage};
use crate::object::Object;
use crate::runtime::Runtime;
use crate::select::{Axis, Selection};
use crate::source::Deps;

/// A type that libhdf5 must convert to, and its encoding.
type Conversion = Arc<(Dtype, Vec<u8>)>;

/// A dataset, ready to be read.
pub struct Array {
    object: Object,
    dataset: Arc<Dataset>,
    conversion: Option<Conversion>,
    /// That of a virtual dataset may differ from what its own file says.
    pub shape: Vec<u64>,
    pub storage: Storage,
    /// The other files that it is read from.
    pub deps: Arc<Deps>,
    others: Others,
    /// Tells cache entries apart that depend on those files.
    instance: u64,
    /// Whether a thin slice across its chunks has been read, so that the next may be one of a series.
    was_sliced: AtomicBool,
}

enum Others {
    None,
    Raw(Vec<raw::Extent>),
    Virtual(virtual_dataset::Parts),
}

impl Weigh for Array {
    fn weight(&self) -> usize {
        let others = match &self.others {
            Others::None => 0,
            Others::Raw(extents) => extents.len(),
            Others::Virtual(parts) => parts.len(),
        };
        512 + 1024 * others
            + self.dtype().memory()
            + self.storage.fill.as_ref().map_or(0, |fill| fill.0.len() + fill.1.len())
    }
}

impl Array {
    /// If it fails, the files that it has tried join `tried`.
    pub fn open(object: &Object, dataset: &Arc<Dataset>, tried: &Deps) -> Result<Arc<Self>> {
        Self::open_nested(object, dataset, None, 0, tried)
    }

    /// `depth` counts the virtual datasets that led here.
    fn open_nested(
        object: &Object,
        dataset: &Arc<Dataset>,
        conversion: Option<&Conversion>,
        depth: usize,
        tried: &Deps,
    ) -> Result<Arc<Self>> {
        let (cache, file) = (&object.runtime().metadata, &object.file);
        let new = || Self::new(object, dataset, conversion.cloned(), depth, tried);
        if dataset.offset.is_some() {
            return new().map(Arc::new);
        }
        let key = object.key("array").derive((&file.source.named, file.prefix(), conversion.map(|to| &to.1), depth));
        let array = cache.load(key, Lane::Wanted, new)?;
        if array.deps.is_stale() || !Arc::ptr_eq(&array.object.file.source, &file.source) {
            cache.remove(key);
            return cache.load(key, Lane::Wanted, new);
        }
        Ok(array)
    }

    fn new(
        object: &Object,
        dataset: &Arc<Dataset>,
        conversion: Option<Conversion>,
        depth: usize,
        tried: &Deps,
    ) -> Result<Self> {
        static INSTANCES: AtomicU64 = AtomicU64::new(0);
        let deps = Arc::new(Deps::default());
        let mut storage = match dataset.offset {
            Some(offset) => Storage {
                layout: Layout::Contiguous(Some(offset)),
                filters: Vec::new(),
                fill: None,
                has_usual_addresses: true,
            },
            None => object.ask(Query::Storage(conversion.as_ref().map(|to| to.1.clone())), &deps)?.0,
        };
        let mut shape = dataset.shape.clone().unwrap_or_default();
        let others = match &mut storage.layout {
            Layout::External { segments, .. } => Others::Raw(raw::external_extents(&object.file, segments, &deps)),
            Layout::Virtual { mappings, encoded_type } => {
                let own = || Arc::new((dataset.dtype.clone(), std::mem::take(encoded_type)));
                let wanted = virtual_dataset::Wanted {
                    dtype: conversion.clone().unwrap_or_else(own),
                    depth,
                    fill_missing: object.runtime().settings.fill_missing,
                    deps: deps.clone(),
                };
                let parts = virtual_dataset::Parts::new(object, std::mem::take(mappings), &mut shape, wanted);
                Others::Virtual(parts.inspect_err(|_| tried.include(&deps))?)
            }
            _ => Others::None,
        };
        Ok(Self {
            object: object.clone(),
            dataset: dataset.clone(),
            conversion,
            shape,
            storage,
            deps,
            others,
            instance: INSTANCES.fetch_add(1, Relaxed),
            was_sliced: AtomicBool::new(false),
        })
    }

    fn runtime(&self) -> &'static Runtime {
        self.object.runtime()
    }

    fn dtype(&self) -> &Dtype {
        self.conversion.as_ref().map_or(&self.dataset.dtype, |conversion| &conversion.0)
    }

    /// Fails unless every element, at this size, has a byte offset.
    fn check_addressable(&self, element_size: usize) -> Result<()> {
        checked_size(self.shape.iter().copied().chain([element_size as u64])).map(drop)
    }

    fn key(&self, what: &str) -> Key {
        self.object.key(what).derive(self.conversion.as_ref().map(|conversion| &conversion.1))
    }

    /// The layout of elements in the file, if the picked members can be read from there without libhdf5.
    fn disk_type(&self, pick: &Pick) -> Option<Dtype> {
        let dtype = Some(self.dtype()).filter(|_| self.conversion.is_none())?;
        if !dtype.is_variable() {
            return Some(dtype.clone());
        }
        dtype.on_disk().filter(|_| self.storage.has_usual_addresses && !pick.element(dtype).is_variable())
    }

    fn foreign_filter(&self) -> Option<&codec::Filter> {
        self.storage.filters.iter().find(|filter| !codec::BUILT_IN.contains(&filter.id))
    }

    /// What is picked of one unwritten element.
    fn fill(&self, pick: &Pick) -> Result<Elements> {
        let plan = Plan::new(self.dtype(), pick);
        match &self.storage.fill {
            Some((bytes, heap)) if bytes.len() == plan.stored_size => {
                Ok(Elements { bytes: plan.apply_to_vec(bytes), heap: heap.clone() })
            }
            Some(_) => Err(Error::damaged("the fill value has the wrong size")),
            None => Ok(Elements { bytes: crate::allocator::zeroed(plan.packed_size as u64)?, heap: Vec::new() }),
        }
    }
}

pub struct Reader {
    array: Arc<Array>,
    element_size: usize,
    way: Way,
}

enum Way {
    Chunked(Arc<pieces::Pieces>),
    Linear(Box<linear::Linear>),
}

/// Every axis of a reader's result.
struct Axes {
    selected: Vec<Axis>,
    lens: Vec<u64>,
    /// The full lengths of the axes after the dataset's own.
    inner: Vec<u64>,
}

impl Axes {
    /// The selected elements of a dataset by their places in C order, if no other lies among them.
    fn dense_range(&self, shape: &[u64]) -> Option<std::ops::Range<u64>> {
        let Some((_, inner)) = shape.split_first() else { return Some(0..1) };
        let Axis::Stride { start, step: 1, len } = self.selected[0] else { return None };
        let row: u64 = inner.iter().product();
        self.selected[1..]
            .iter()
            .zip(inner)
            .all(|(axis, &len)| *axis == Axis::whole(len))
            .then(|| start * row..(start + len) * row)
    }
}

impl Reader {
    /// `selection` has the dataset's axes, and those of the array types on the way to the pick.
    pub fn new(array: &Arc<Array>, pick: &Pick, selection: &Selection) -> Result<Self> {
        let element = pick.element(array.dtype());
        let selected = [selection.axes(), &[Axis::whole(element.size as u64)]].concat();
        let inner = [pick.follow(array.dtype()).0, vec![element.size as u64]].concat();
        let axes = Axes { lens: selected.iter().map(Axis::len).collect(), selected, inner };
        checked_size(axes.lens.iter().copied())?;
        let chunks = match &array.storage.layout {
            Layout::Chunked { chunk, filters_edges } if !element.is_variable() => {
                chunks::Chunks::new(array, pick, &axes, chunk, *filters_edges)?
            }
            _ => None,
        };
        let is_addressable = array.check_addressable(array.dtype().size).is_ok();
        let way = match chunks {
            Some(chunks) if !(chunks.is_read_in_place() && is_addressable) => {
                Way::Chunked(Arc::new(pieces::Pieces::new(chunks, axes)))
            }
            chunks => Way::Linear(Box::new(linear::Linear::new(array, pick, axes, chunks)?)),
        };
        Ok(Self { array: array.clone(), element_size: element.size, way })
    }

    /// Fills `out` from a byte offset in the result, which must have that many bytes.
    /// Variable-length data is read in whole elements, and its values are added to `heap`.
    pub fn read(&self, offset: u64, out: &mut [u8], heap: &mut Vec<u8>) -> Result<()> {
        let is_several = out.len() > self.element_size;
        self.array.object.file.source.verified(|| match &self.way {
            Way::Chunked(pieces) => pieces.read(offset, out),
            Way::Linear(linear) => linear.read(offset, out, &mut Gathered { heap, is_several }),
        })
    }
}

/// The heap of a read in progress.
struct Gathered<'a> {
    heap: &'a mut Vec<u8>,
    /// Whether the read could be split.
    is_several: bool,
}

impl Gathered<'_> {
    /// Fills `out` with copies of one element.
    fn repeat(&mut self, dtype: &Dtype, element: &Elements, out: &mut [u8]) -> Result<()> {
        let mut bytes = element.bytes.clone();
        self.adopt(dtype, &mut bytes, &element.heap)?;
        if bytes.iter().all(|&byte| byte == bytes[0]) {
            out.fill(bytes[0]);
        } else {
            out.chunks_exact_mut(dtype.size).for_each(|copy| copy.copy_from_slice(&bytes));
        }
        Ok(())
    }

    /// Takes over the variable-length values that `elements` point to in `from`.
    fn adopt(&mut self, dtype: &Dtype, elements: &mut [u8], from: &[u8]) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        for element in elements.chunks_exact_mut(dtype.size) {
            heap::rehome(dtype, element, from, self.heap)?;
            if self.is_several && self.heap.len() > heap::BUDGET {
                return Err(heap::over_budget());
            }
        }
        Ok(())
    }
}
