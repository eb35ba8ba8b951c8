//! The files that something was made from, missing ones included.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Access, Source};
use crate::error::{Error, Result};

/// Grows as more files are opened.
#[derive(Default)]
pub struct Deps {
    parts: Mutex<Parts>,
    /// The count of changes at which nothing was stale, so that thousands of files are not checked each time.
    fresh_at: AtomicU64,
}

#[derive(Default)]
struct Parts {
    /// By address, so that each is here once.
    sources: FxHashMap<usize, Arc<Source>>,
    others: FxHashMap<usize, Arc<Deps>>,
    access: Option<Access>,
}

impl Deps {
    pub fn on(source: &Arc<Source>) -> Arc<Self> {
        let deps = Arc::new(Self::default());
        deps.add(source);
        deps
    }

    pub fn extending(other: &Arc<Self>) -> Arc<Self> {
        let deps = Arc::new(Self::default());
        deps.include(other);
        deps
    }

    pub fn add(&self, source: &Arc<Source>) {
        let mut parts = self.parts.lock();
        parts.sources.insert(Arc::as_ptr(source).addr(), source.clone());
        self.fresh_at.store(0, SeqCst);
    }

    /// `other` must not come to include this.
    pub fn include(&self, other: &Arc<Self>) {
        let mut parts = self.parts.lock();
        parts.others.insert(Arc::as_ptr(other).addr(), other.clone());
        self.fresh_at.store(0, SeqCst);
    }

    /// Records that only some users may see what came from these files.
    pub fn restrict(&self, access: Access) {
        let mut parts = self.parts.lock();
        parts.access = Some(parts.access.map_or(access, |so_far| so_far.narrow(access)));
    }

    pub fn narrow(&self, access: Access) -> Access {
        let parts = self.parts.lock();
        parts
            .others
            .values()
            .fold(parts.access.map_or(access, |own| access.narrow(own)), |all, other| other.narrow(all))
    }

    pub fn check(&self) -> Result<()> {
        if self.is_stale() { Err(Error::routine(libc::ESTALE)) } else { Ok(()) }
    }

    pub fn is_stale(&self) -> bool {
        let (parts, changes) = (self.parts.lock(), super::changes());
        if self.fresh_at.load(SeqCst) == changes {
            return false;
        }
        let is_stale = parts.sources.values().any(|source| source.is_stale())
            || parts.others.values().any(|other| other.is_stale());
        self.fresh_at.store(if is_stale { 0 } else { changes }, SeqCst);
        is_stale
    }
}
