//! The packed elements of a view, and scans over all of them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::content::Content;
use crate::allocator::zeroed;
use crate::array::Reader;
use crate::dtype::{Dtype, heap};
use crate::error::{Error, Result, contain_panic};
use crate::h5::protocol::Elements;
use crate::object::Object;
use crate::select::cut;

/// Set when whoever asked for a scan has been interrupted.
pub type Cancel<'a> = &'a AtomicBool;

pub fn check(cancel: Cancel) -> Result<()> {
    if cancel.load(Relaxed) { Err(Error::routine(libc::EINTR)) } else { Ok(()) }
}

pub struct Values {
    pub object: Object,
    /// Several are the members of each record.
    readers: Vec<Reader>,
    pub element: Dtype,
    pub shape: Vec<u64>,
    pub count: u64,
}

impl Values {
    pub fn new(object: &Object, readers: Vec<Reader>, element: Dtype, shape: Vec<u64>) -> Self {
        let count = shape.iter().copied().fold(1, u64::saturating_mul);
        Self { object: object.clone(), readers, element, shape, count }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Elements> {
        let (count, size) = (range.end - range.start, self.element.size);
        let (mut bytes, mut heap) = (zeroed(count * size as u64)?, Vec::new());
        match &self.readers[..] {
            [reader] => reader.read(range.start * size as u64, &mut bytes, &mut heap)?,
            readers => {
                for (reader, member) in readers.iter().zip(self.element.members().unwrap_or_default()) {
                    let mut column = zeroed(count * member.dtype.size as u64)?;
                    reader.read(range.start * member.dtype.size as u64, &mut column, &mut heap)?;
                    for (record, value) in bytes.chunks_exact_mut(size).zip(column.chunks_exact(member.dtype.size)) {
                        record[member.offset..][..value.len()].copy_from_slice(value);
                    }
                }
            }
        }
        Ok(Elements { bytes, heap })
    }

    /// Reads `range` in as many parts as its variable-length data needs.
    pub fn read_in_parts(
        &self,
        range: Range<u64>,
        visit: &mut impl FnMut(Range<u64>, Elements) -> Result<()>,
    ) -> Result<()> {
        match self.read(range.clone()) {
            Err(error) if heap::is_over_budget(&error) && range.end - range.start > 1 => {
                let middle = range.start.midpoint(range.end);
                self.read_in_parts(range.start..middle, visit)
                    .and_then(|()| self.read_in_parts(middle..range.end, visit))
            }
            elements => visit(range, elements?),
        }
    }

    /// Examines all elements in parallel, in blocks of at most `block_len`, and returns the findings in order.
    pub fn scan<T: Send>(
        &self,
        block_len: u64,
        cancel: Cancel,
        examine: impl Fn(u64, &Elements) -> Result<T> + Sync,
    ) -> Result<Vec<(Range<u64>, T)>> {
        let next = AtomicU64::new(0);
        let work = || {
            let mut findings = Vec::new();
            let outcome = contain_panic(|| {
                while let Some((_, block)) = cut(next.fetch_add(block_len, Relaxed)..self.count, block_len).next() {
                    check(cancel)?;
                    self.read_in_parts(block, &mut |part, elements| {
                        examine(part.start, &elements).map(|finding| findings.push((part, finding)))
                    })?;
                }
                Ok(())
            });
            outcome.inspect_err(|_| next.store(self.count, Relaxed)).map(|()| findings)
        };
        // Threads of its own, since a scan in the pool would hold up everyone's prefetch.
        let helpers = (self.count / block_len / 2).min(self.object.runtime().pool.threads() as u64 - 1);
        std::thread::scope(|scope| {
            let helpers =
                Vec::from_iter((0..helpers).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)));
            let mut findings = work()?;
            for helper in helpers {
                findings.extend(helper.join().map_err(|_| Error::damaged("internal error (panic)"))??);
            }
            findings.sort_unstable_by_key(|(part, _)| part.start);
            Ok(findings)
        })
    }
}

/// The `.bin` format.
impl Content for Values {
    fn size(&self) -> u64 {
        self.count * self.element.size as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if let [reader] = &self.readers[..] {
            return reader.read(offset, out, &mut Vec::new());
        }
        let size = self.element.size as u64;
        let records = self.read(offset / size..(offset + out.len() as u64).div_ceil(size))?;
        records.bytes.read_at(offset % size, out)
    }
}
