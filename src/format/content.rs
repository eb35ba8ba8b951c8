//! The bytes of a file, and the ways of putting them together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::array::streams::Streams;
use crate::cache::{Key, Lane};
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::source::Source;

pub trait Content: Send + Sync {
    fn size(&self) -> u64;

    /// Fills `out`, which must not reach past the end.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()>;
}

impl Content for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self[offset as usize..][..out.len()]);
        Ok(())
    }
}

/// A file of a folder, unchanged.
impl Content for Source {
    fn size(&self) -> u64 {
        self.stamp().map_or(0, |stamp| stamp.size)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.verified(|| Source::read_at(self, offset, out))
    }
}

struct Joined(Vec<Arc<dyn Content>>);

pub fn join(parts: Vec<Arc<dyn Content>>) -> Result<Arc<dyn Content>> {
    crate::error::checked_size([parts.iter().map(|part| part.size()).fold(0, u64::saturating_add)])?;
    Ok(Arc::new(Joined(parts)))
}

impl Content for Joined {
    fn size(&self) -> u64 {
        self.0.iter().map(|part| part.size()).sum()
    }

    fn read_at(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        for part in &self.0 {
            let len = part.size().saturating_sub(offset).min(out.len() as u64) as usize;
            if let Some(target) = out.split_off_mut(..len).filter(|_| len > 0) {
                part.read_at(offset, target)?;
            }
            offset = offset.saturating_sub(part.size());
        }
        Ok(())
    }
}

/// Where blocks end.
pub enum Index {
    Even { block: u64, total: u64 },
    Ends(Vec<u64>),
}

impl Index {
    pub fn of_sizes(sizes: impl IntoIterator<Item = u64>) -> Self {
        let running = |end: &mut u64, size| {
            *end += size;
            Some(*end)
        };
        Self::Ends(sizes.into_iter().scan(0, running).collect())
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Even { block, total } => total.div_ceil(*block),
            Self::Ends(ends) => ends.len() as u64,
        }
    }

    pub fn start(&self, number: u64) -> u64 {
        match self {
            Self::Even { block, total } => block.saturating_mul(number).min(*total),
            Self::Ends(ends) => number.checked_sub(1).map_or(0, |before| ends[before as usize]),
        }
    }

    fn holding(&self, offset: u64) -> u64 {
        match self {
            Self::Even { block, .. } => offset / block,
            Self::Ends(ends) => ends.partition_point(|&end| end <= offset) as u64,
        }
    }
}

/// Blocks that are made when they are read, and that the cache may drop.
pub struct Generated(Arc<Blocks>);

struct Blocks {
    runtime: &'static Runtime,
    key: Key,
    index: Index,
    make: Box<dyn Fn(u64) -> Result<Vec<u8>> + Send + Sync>,
    streams: Streams,
}

impl Generated {
    pub fn new(
        runtime: &'static Runtime,
        index: Index,
        make: impl Fn(u64) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        static FAMILIES: AtomicU64 = AtomicU64::new(0);
        let key = Key::new(0, ("generated", FAMILIES.fetch_add(1, Relaxed)));
        Arc::new(Self(Arc::new(Blocks { runtime, key, index, make: Box::new(make), streams: Streams::default() })))
    }

    /// One block, whose bytes are at hand. `remake` must give them again.
    pub fn whole(
        runtime: &'static Runtime,
        bytes: Vec<u8>,
        remake: impl Fn() -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let generated = Self::new(runtime, Index::of_sizes([bytes.size()]), move |_| remake());
        generated.keep(0, bytes);
        generated
    }

    /// Saves making a block again.
    pub fn keep(&self, number: u64, block: Vec<u8>) {
        self.0.runtime.cache.insert(self.0.key.nth(number), Lane::Scan, &Arc::new(block));
    }
}

impl Blocks {
    fn load(&self, number: u64) -> Result<Arc<Vec<u8>>> {
        self.runtime.cache.load(self.key.nth(number), Lane::Scan, || {
            let block = (self.make)(number)?;
            let is_same = block.size() == self.index.start(number + 1) - self.index.start(number);
            if is_same {
                Ok(block)
            } else {
                Err(Error::new(libc::ESTALE, "has changed since it was sized; open it again"))
            }
        })
    }
}

impl Content for Generated {
    fn size(&self) -> u64 {
        self.0.index.start(self.0.index.count())
    }

    fn read_at(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        let Blocks { runtime, index, streams, key, .. } = &*self.0;
        let block = self.size() / index.count().max(1);
        let most = (4 * runtime.pool.threads() as u64).saturating_mul(block).min(runtime.cache.capacity() as u64 / 16);
        let ahead = streams.advance(&(offset..offset + out.len() as u64), block..most).unwrap_or_default();
        if !ahead.is_empty() && most >= block {
            let numbers = index.holding(ahead.start)..index.count().min(index.holding(ahead.end) + 1);
            for number in numbers.filter(|&number| !runtime.cache.expects(key.nth(number))) {
                let blocks = self.0.clone();
                runtime.pool.offer(move || drop(blocks.load(number)));
            }
        }
        while !out.is_empty() {
            let number = index.holding(offset);
            let len = (index.start(number + 1) - offset).min(out.len() as u64);
            let target = out.split_off_mut(..len as usize).unwrap_or_default();
            self.0.load(number)?.read_at(offset - index.start(number), target)?;
            offset += len;
        }
        Ok(())
    }
}
