//! Virtual datasets, which we assemble ourselves: libhdf5 would open their sources unvetted, decode them on one
//! thread, and hide a missing one behind fill values.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;

use super::{Array, Conversion, Gathered, Reader, raw};
use crate::dtype::{Dtype, Pick};
use crate::error::{At, Error, Result, lossy};
use crate::h5::protocol::{Description, Elements, Mapping, ROOT};
use crate::limits::{VIRTUAL_NESTING, VIRTUAL_PARTS};
use crate::object::Object;
use crate::select::Selection;
use crate::select::region::{Hyperslab, Pattern, Region, UNLIMITED};
use crate::source::{Deps, Purpose};

const OPEN_READERS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// What the sources must deliver, and to whom.
pub struct Wanted {
    pub dtype: Conversion,
    pub depth: usize,
    pub fill_missing: bool,
    pub deps: Arc<Deps>,
}

pub struct Parts {
    wanted: Wanted,
    /// By their first offset.
    parts: Vec<Part>,
}

struct Part {
    source: Origin,
    to: Region,
    hull: Range<u64>,
    /// The furthest offset that this part or one before it reaches.
    reach: u64,
    /// A later mapping overrides an earlier one.
    priority: usize,
}

/// A source dataset. Its file is found at once, so that changes are seen, and opened when it is needed.
struct Origin {
    root: Result<Object>,
    file: Vec<u8>,
    dataset: Vec<u8>,
    from: Hyperslab,
    opened: OnceLock<Result<Arc<Array>>>,
}

/// The axis on which a selection has no end.
fn unlimited(slab: &Hyperslab) -> Option<(usize, Pattern)> {
    let Hyperslab::Regular(patterns) = slab else { return None };
    patterns.iter().copied().enumerate().find(|(_, pattern)| pattern.is_unlimited())
}

/// One block along the unlimited axis.
fn nth_block(slab: &Hyperslab, number: u64) -> Hyperslab {
    let Hyperslab::Regular(patterns) = slab else { return slab.clone() };
    let limit = |&pattern: &Pattern| match pattern.is_unlimited() {
        true => Pattern::span(pattern.index(number.saturating_mul(pattern.block)), pattern.block),
        false => pattern,
    };
    Hyperslab::Regular(patterns.iter().map(limit).collect())
}

/// Replaces `%b` with the number of a block, and `%%` with `%`.
fn expand(name: &[u8], block: u64) -> Vec<u8> {
    let (mut expanded, mut rest) = (Vec::new(), name);
    loop {
        match rest {
            [b'%', b'b', ..] => expanded.extend(block.to_string().bytes()),
            [first, ..] => expanded.push(*first),
            [] => return expanded,
        }
        rest = &rest[if matches!(rest, [b'%', b'b' | b'%', ..]) { 2 } else { 1 }..];
    }
}

impl Origin {
    fn new(object: &Object, mapping: &Mapping, block: u64, deps: &Deps) -> Self {
        let (file, dataset) = (expand(&mapping.file, block), expand(&mapping.dataset, block));
        let root = if file == b"." { Ok(object.at(ROOT)) } else { object.file.other(&file, Purpose::Virtual, deps) };
        Self { root, file, dataset, from: mapping.from.clone(), opened: OnceLock::new() }
    }

    /// `ENOENT` if it is missing.
    fn array(&self, wanted: &Wanted) -> Result<Arc<Array>> {
        if let Some(opened) = self.opened.get() {
            return opened.clone();
        }
        let found = self.root.clone()?.resolve(&self.dataset, &wanted.deps);
        let opened = found.at(lossy(&self.file)).and_then(|(object, description)| {
            let Description::Dataset(dataset) = description else {
                return Err(Error::damaged("a virtual source is not a dataset").at(lossy(&self.dataset)));
            };
            let differs = dataset.dtype.packed() != wanted.dtype.0.packed();
            let array = Array::open_nested(
                &object,
                &dataset,
                differs.then_some(&wanted.dtype),
                wanted.depth + 1,
                &wanted.deps,
            )?;
            wanted.deps.include(&array.deps);
            Ok(array)
        });
        if opened.as_ref().is_err_and(Error::is_transient) {
            opened
        } else {
            self.opened.get_or_init(|| opened).clone()
        }
    }

    /// `None` if it is missing.
    fn shape(&self, wanted: &Wanted) -> Result<Option<Vec<u64>>> {
        match self.array(wanted) {
            Ok(array) => Ok(Some(array.shape.clone())),
            Err(error) if error.errno() == libc::ENOENT => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Parts {
    /// Extends `shape` as far as unlimited mappings have data.
    pub fn new(object: &Object, mappings: Vec<Mapping>, shape: &mut [u64], wanted: Wanted) -> Result<Self> {
        if wanted.depth >= VIRTUAL_NESTING {
            return Err(Error::damaged(format_args!(
                "virtual datasets form a cycle, or nest deeper than {VIRTUAL_NESTING}"
            )));
        }
        // Each source, with its place and how many indices of an unlimited axis it fills, unless it is missing.
        let (mut placed, mut series) = (Vec::new(), Vec::new());
        for mapping in &mappings {
            let origin = |block| Origin::new(object, mapping, block, &wanted.deps);
            let Some((axis, pattern)) = unlimited(&mapping.to) else {
                placed.push((origin(0), mapping.to.clone(), Some(0)));
                continue;
            };
            let mut count = 0;
            if let Some((source_axis, source_pattern)) = unlimited(&mapping.from) {
                let source = origin(0);
                let len = source.shape(&wanted)?.map(|shape| shape.get(source_axis).copied().unwrap_or(0));
                count = len.map_or(0, |len| source_pattern.rank(len));
                placed.push((source, mapping.to.clone(), len.map(|_| count)));
            } else if pattern.block != UNLIMITED {
                let mut block = 0;
                while let source = origin(block)
                    && placed.len() <= VIRTUAL_PARTS
                    && source.shape(&wanted)?.is_some()
                {
                    placed.push((source, nth_block(&mapping.to, block), Some(0)));
                    block += 1;
                }
                count = pattern.block.saturating_mul(block);
                series.push((mapping, axis, pattern, block));
            }
            if let (Some(len), 1..) = (shape.get_mut(axis), count) {
                *len = pattern.index(count - 1).saturating_add(1).max(*len);
            }
        }
        // A series that ends before the others lacks a file, which must not pass for fill.
        for (mapping, axis, pattern, found) in series.into_iter().filter(|_| !wanted.fill_missing) {
            let needed = pattern.rank(shape.get(axis).copied().unwrap_or(0)) / pattern.block.max(1);
            for block in (found..needed).take((VIRTUAL_PARTS + 1).saturating_sub(placed.len())) {
                placed.push((
                    Origin::new(object, mapping, block, &wanted.deps),
                    nth_block(&mapping.to, block),
                    Some(0),
                ));
            }
        }
        if placed.len() > VIRTUAL_PARTS {
            return Err(Error::too_large(format_args!("a virtual dataset has more than {VIRTUAL_PARTS} sources")));
        }
        let mut parts = Vec::new();
        for (priority, (source, to, count)) in placed.into_iter().enumerate() {
            // Who may read it depends on every file behind it.
            if object.runtime().settings.allow_other {
                let _ = source.array(&wanted);
            }
            // A missing source fails as far as the others reach. Where they show nothing, it must not pass for empty.
            let extent = unlimited(&to).and_then(|(axis, pattern)| Some(pattern.rank(*shape.get(axis)?))).unwrap_or(0);
            if count.is_none() && extent == 0 && !wanted.fill_missing {
                source.array(&wanted).map_err(raw::missing)?;
            }
            let to = Region::new(&to, shape, count.unwrap_or(extent))?;
            parts.push(Part { source, hull: to.hull(), to, reach: 0, priority });
        }
        parts.sort_by_key(|part| part.hull.start);
        parts.iter_mut().fold(0, |reach, part| {
            part.reach = part.hull.end.max(reach);
            part.reach
        });
        Ok(Self { wanted, parts })
    }

    pub fn len(&self) -> usize {
        self.parts.len()
    }
}

/// One reader's way into the sources.
pub struct Readers {
    pick: Pick,
    fill: Result<Elements>,
    open: Mutex<LruCache<usize, Arc<(Reader, Region)>>>,
}

impl Readers {
    pub fn new(pick: &Pick, fill: Result<Elements>) -> Self {
        Self { pick: pick.clone(), fill, open: Mutex::new(LruCache::sparse(OPEN_READERS)) }
    }

    pub fn read(&self, parts: &Parts, cell: &Dtype, first: u64, out: &mut [u8], gathered: &mut Gathered) -> Result<()> {
        let wanted = first..first + (out.len() / cell.size) as u64;
        let from = parts.parts.partition_point(|part| part.reach <= first);
        let near = parts.parts[from..].iter().take_while(|part| part.hull.start < wanted.end);
        let mut touched: Vec<_> = near
            .filter(|part| part.hull.end > first)
            .map(|part| (part, part.to.ordinals(wanted.clone())))
            .filter(|(_, ordinals)| !ordinals.is_empty())
            .collect();
        touched.sort_by_key(|(part, _)| part.priority);
        let mut fill = |out: &mut [u8]| gathered.repeat(cell, self.fill.as_ref().map_err(Error::clone)?, out);
        let mut opened = Vec::new();
        for (part, ordinals) in touched {
            opened.extend(self.reader(parts, part)?.map(|reader| (part, ordinals, reader)));
        }
        if !opened.iter().any(|(_, ordinals, _)| ordinals.end - ordinals.start == wanted.end - first) {
            fill(out)?;
        }
        let bytes = |count: u64| count as usize * cell.size;
        for (part, ordinals, opened) in opened {
            let ((reader, from), mut ordinal) = (&*opened, ordinals.start);
            for (offset, len) in part.to.runs(ordinals) {
                let mut target = &mut out[bytes(offset - first)..];
                for (offset, len) in from.runs(ordinal..ordinal + len) {
                    let run = target.split_off_mut(..bytes(len)).unwrap_or_default();
                    reader.read(offset * cell.size as u64, run, gathered.heap).at(lossy(&part.source.file))?;
                }
                ordinal += len;
            }
        }
        Ok(())
    }

    /// `None` if fill stands in for it.
    fn reader(&self, parts: &Parts, part: &Part) -> Result<Option<Arc<(Reader, Region)>>> {
        if let Some(opened) = self.open.lock().get(&part.priority) {
            return Ok(Some(opened.clone()));
        }
        let array = match part.source.array(&parts.wanted) {
            Err(error) if error.errno() == libc::ENOENT => {
                return if parts.wanted.fill_missing { Ok(None) } else { Err(raw::missing(error)) };
            }
            array => array?,
        };
        let count = unlimited(&part.source.from)
            .map_or(0, |(axis, pattern)| pattern.rank(array.shape.get(axis).copied().unwrap_or(0)));
        let from = Region::new(&part.source.from, &array.shape, count).at(lossy(&part.source.file))?;
        if from.len() != part.to.len() || array.dataset.shape.is_none() {
            let why = format!("a virtual source has {} elements where {} are mapped", from.len(), part.to.len());
            return Err(Error::damaged(why).at(lossy(&part.source.file)));
        }
        let selection = Selection::whole(&[&array.shape[..], &self.pick.follow(array.dtype()).0].concat());
        let opened = Arc::new((Reader::new(&array, &self.pick, &selection)?, from));
        self.open.lock().put(part.priority, opened.clone());
        Ok(Some(opened))
    }
}
