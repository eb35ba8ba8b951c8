//! Where requests run, and how they are interrupted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use std::time::{Duration, Instant};

use fuser::RequestId;
use parking_lot::Mutex;

use crate::error::{Result, contain_panic};
use crate::format::Cancel;

/// An interrupt may overtake its request.
const EARLY_INTERRUPTS: usize = 64;

const SLOW: Duration = Duration::from_millis(2);

pub struct Requests {
    /// Threads that receive requests.
    pub threads: usize,
    busy: AtomicUsize,
    interrupts: Mutex<Interrupts>,
}

#[derive(Default)]
struct Interrupts {
    running: Vec<Running>,
    early: VecDeque<RequestId>,
}

struct Running {
    id: RequestId,
    directory: u64,
    start: Instant,
    cancel: Arc<AtomicBool>,
}

impl Requests {
    pub fn new(threads: usize) -> Self {
        Self { threads, busy: AtomicUsize::new(0), interrupts: Mutex::default() }
    }

    /// Runs `work` here, which saves waking a thread, unless that would leave nobody to receive requests.
    /// A reply that is dropped, as after a panic, answers `EIO`.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        let work = || drop(contain_panic(|| Ok(Some(work).map(|work| work()))));
        if self.busy.fetch_add(1, Relaxed) + 1 < self.threads {
            work();
        } else if let Err(error) = std::thread::Builder::new().spawn(work) {
            log::error!("cannot start a thread for a request: {error}");
        }
        self.busy.fetch_sub(1, Relaxed);
    }

    /// For a request during which the kernel holds the lock of a directory.
    pub fn in_directory<T>(&self, id: RequestId, directory: u64, work: impl FnOnce(Cancel) -> Result<T>) -> Result<T> {
        let mut interrupts = self.interrupts.lock();
        let cancel = Arc::new(AtomicBool::new(interrupts.early.contains(&id)));
        interrupts.running.push(Running { id, directory, start: Instant::now(), cancel: cancel.clone() });
        drop(interrupts);
        let outcome = contain_panic(|| work(&cancel));
        self.interrupts.lock().running.retain(|running| running.id != id);
        outcome
    }

    /// Whether a request has held a directory for a while, and may hold it much longer.
    pub fn is_held(&self, directory: u64) -> bool {
        self.interrupts
            .lock()
            .running
            .iter()
            .any(|running| running.directory == directory && running.start.elapsed() > SLOW)
    }

    pub fn interrupt(&self, id: RequestId) {
        let mut interrupts = self.interrupts.lock();
        if let Some(running) = interrupts.running.iter().find(|running| running.id == id) {
            return running.cancel.store(true, Relaxed);
        }
        interrupts.early.truncate(EARLY_INTERRUPTS);
        interrupts.early.push_front(id);
    }
}
