//! Threads for work done ahead of need. Nobody waits for a queued task: whoever needs its result
//! first does the work, so a small read never stands behind a large one.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::error::{Result, contain_panic};

type Task = Box<dyn FnOnce() + Send>;

/// Beyond this the cores are saturated, and more guesses would only hold memory.
const MOST_QUEUED: usize = 256;

pub struct Pool {
    threads: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Task>,
    started: usize,
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        Self { threads, shared: Arc::default() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn is_saturated(&self) -> bool {
        self.shared.state.lock().queue.len() > 4 * self.threads
    }

    /// Runs `task` in the background, unless too much is waiting already.
    pub fn offer(&self, task: impl FnOnce() + Send + 'static) {
        let mut state = self.shared.state.lock();
        if state.queue.len() >= MOST_QUEUED.max(8 * self.threads) {
            return;
        }
        state.queue.push_back(Box::new(task));
        if !self.shared.arrived.notify_one() && state.started < self.threads {
            let shared = self.shared.clone();
            let spawned = std::thread::Builder::new().name("prefetch".into()).spawn(move || shared.serve());
            state.started += usize::from(spawned.is_ok());
        }
    }
}

impl Shared {
    fn serve(&self) {
        loop {
            let mut state = self.state.lock();
            self.arrived.wait_while(&mut state, |state| state.queue.is_empty());
            let task = state.queue.pop_front();
            drop(state);
            // The panic hook has logged it, and the task was only a guess.
            let _ = contain_panic(|| Ok(task.map(|task| task())));
        }
    }
}

/// Bounds the memory of chunks being decoded, however many readers there are. Chunks wait only for others of
/// their own size class.
pub struct Gate {
    most: usize,
    inside: Mutex<[usize; 2]>,
    left: Condvar,
}

impl Gate {
    pub fn new(threads: usize) -> Self {
        Self { most: threads, inside: Mutex::default(), left: Condvar::new() }
    }

    pub fn pass<T>(&self, bytes: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (class, most) = match bytes >> 10 {
            ..256 => return work(),
            256..8192 => (0, self.most + 1),
            _ => (1, self.most),
        };
        let mut inside = self.inside.lock();
        self.left.wait_while(&mut inside, |inside| inside[class] >= most);
        inside[class] += 1;
        drop(inside);
        let outcome = contain_panic(work);
        self.inside.lock()[class] -= 1;
        self.left.notify_all();
        outcome
    }
}
