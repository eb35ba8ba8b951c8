//! Memory that is quick to get and stays close to what the caches count.
//!
//! Small blocks come from mimalloc, which takes no lock. Buffers come from a single heap of the C library, so that
//! what one thread frees another reuses; with a heap each, 64 readers would hold several times the cache.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 8 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// From this size on, a buffer is mapped by itself and returned to the system when freed.
const MAPPED_BYTES: usize = 12 << 20;

pub struct Allocator;

fn heap_for(size: usize) -> &'static dyn GlobalAlloc {
    if size < BUFFER_BYTES { &MiMalloc } else { &System }
}

// SAFETY: a block's size chooses its heap, so each goes back to the heap that it came from.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe { heap_for(layout.size()).alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe { heap_for(layout.size()).alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on.
        unsafe { heap_for(layout.size()).dealloc(block, layout) }
    }
}

/// Call it before starting any thread.
pub fn configure() {
    // mimalloc, told to leave huge pages alone, has turned them off for the whole process.
    let _ = nix::sys::prctl::set_thp_disable(false);
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, MAPPED_BYTES),
        (libc::M_TOP_PAD, 16 * HUGE_PAGE),
        (libc::M_TRIM_THRESHOLD, 32 * HUGE_PAGE),
    ] {
        // SAFETY: it takes no pointer.
        unsafe { libc::mallopt(parameter, value as i32) };
    }
}

/// A buffer whose size a file has chosen, so that lack of memory is an error and not an abort.
pub fn zeroed(size: u64) -> Result<Vec<u8>> {
    /// How much has been asked for since the last advice. A mount that reads little gets none.
    static UNADVISED: AtomicUsize = AtomicUsize::new(0);
    let buffer: Vec<u8> = bytemuck::try_zeroed_vec(size as usize)
        .map_err(|()| Error::too_large(format_args!("no memory for {size} bytes")))?;
    // Huge pages make the first touch of a growing cache several times cheaper.
    if buffer.len() >= BUFFER_BYTES && UNADVISED.fetch_add(buffer.len(), Relaxed) + buffer.len() >= HUGE_PAGE / 2 {
        UNADVISED.store(0, Relaxed);
        let start = buffer.as_ptr().map_addr(|address| address & !(HUGE_PAGE - 1));
        let ahead = if buffer.len() < MAPPED_BYTES { 4 * HUGE_PAGE } else { 0 };
        let len = buffer.as_ptr().addr() - start.addr() + buffer.len() + ahead;
        // SAFETY: this advice changes no byte and no mapping, wherever it points.
        unsafe { libc::madvise(start.cast_mut().cast(), len, libc::MADV_HUGEPAGE) };
    }
    Ok(buffer)
}
