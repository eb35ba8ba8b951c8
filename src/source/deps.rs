//! The files that something was made from, missing ones included.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::SystemTime;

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
    /// When any of them was last modified.
    modified: Option<SystemTime>,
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
        parts.modified =
            parts.modified.max(source.stamp().ok().filter(|stamp| stamp.is(libc::S_IFREG)).map(|stamp| stamp.modified));
        self.fresh_at.store(0, SeqCst);
    }

    /// `other` must not come to include this. Its restrictions and times count as they are now.
    pub fn include(&self, other: &Arc<Self>) {
        let (access, modified) = (other.access(), other.modified());
        access.into_iter().for_each(|access| self.restrict(access));
        let mut parts = self.parts.lock();
        parts.others.insert(Arc::as_ptr(other).addr(), other.clone());
        parts.modified = parts.modified.max(modified);
        self.fresh_at.store(0, SeqCst);
    }

    /// Records that only some users may see what came from these files.
    pub fn restrict(&self, access: Access) {
        let mut parts = self.parts.lock();
        parts.access = Some(parts.access.map_or(access, |so_far| so_far.narrow(access)));
    }

    pub fn access(&self) -> Option<Access> {
        self.parts.lock().access
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.parts.lock().modified
    }

    /// Fails if a file has changed, other than by what its SWMR writer appends.
    pub fn check(&self) -> Result<()> {
        if !self.is_stale() {
            return Ok(());
        }
        let parts = self.parts.lock();
        let (sources, others) =
            (Vec::from_iter(parts.sources.values().cloned()), Vec::from_iter(parts.others.values().cloned()));
        drop(parts);
        let has_expired = |source: &Arc<Source>| source.is_stale() && !(source.is_swmr() && source.verify().is_ok());
        if sources.iter().any(has_expired) {
            Err(Error::routine(libc::ESTALE))
        } else {
            others.iter().try_for_each(|other| other.check())
        }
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
