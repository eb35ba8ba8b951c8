//! Open files, and which of their failed reads a program has seen.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::format::Content;

const REMEMBERED_FAILURES: usize = 1024;

#[derive(Default)]
pub struct Handles {
    open: Mutex<FxHashMap<u64, Arc<dyn Content>>>,
    next: AtomicU64,
    failures: Mutex<VecDeque<(u64, Range<u64>)>>,
}

impl Handles {
    pub fn add(&self, content: Arc<dyn Content>) -> u64 {
        let handle = self.next.fetch_add(1, Relaxed);
        self.open.lock().insert(handle, content);
        handle
    }

    pub fn get(&self, handle: u64) -> Result<Arc<dyn Content>> {
        self.open.lock().get(&handle).cloned().ok_or_else(|| Error::routine(libc::EBADF))
    }

    pub fn remove(&self, handle: u64) -> Option<Arc<dyn Content>> {
        self.open.lock().remove(&handle)
    }

    /// Readahead reaches damage that the program may never read. A page that it does need is tried again alone.
    pub fn is_second_failure(&self, inode: u64, range: Range<u64>) -> bool {
        let mut failures = self.failures.lock();
        let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64;
        if range.end - range.start <= page
            && failures.iter().any(|(failed, earlier)| *failed == inode && earlier.contains(&range.start))
        {
            return true;
        }
        failures.truncate(REMEMBERED_FAILURES);
        failures.push_front((inode, range));
        false
    }
}
