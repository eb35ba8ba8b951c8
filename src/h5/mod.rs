//! libhdf5, at arm's length: it runs in worker processes, so that its crashes and its global lock stay there.

pub mod protocol;
pub mod worker;

use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::sys::signal::Signal;
use parking_lot::{Condvar, Mutex};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::DeserializeOwned;

use crate::cache::fingerprint;
use crate::error::{At, Error, Result};
use crate::limits::SPIN_SECONDS;
use protocol::{Address, Elements, Query, Reply, Request};

/// The argument that makes this program a worker.
pub const WORKER_FLAG: &str = "--libhdf5-worker";

pub struct Workers {
    most: usize,
    state: Mutex<State>,
    returned: Condvar,
    /// What has ended a worker, by file version.
    fatal: Mutex<FxHashMap<(u64, u128), Error>>,
    crashes: AtomicU64,
}

#[derive(Default)]
struct State {
    idle: Vec<Worker>,
    pids: Vec<u32>,
}

struct Worker {
    process: Child,
    socket: BufReader<UnixStream>,
    last_version: u64,
}

impl Workers {
    pub fn new(most: usize) -> Self {
        Self { most, state: Mutex::default(), returned: Condvar::new(), fatal: Mutex::default(), crashes: 0.into() }
    }

    /// Starts a worker ahead of need.
    pub fn warm_up(&self) {
        if let Ok(worker) = self.take(0) {
            self.give_back(worker);
        }
    }

    /// An error means that a worker died of the request, or that none would start.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(Reply<T>, Elements)> {
        let subject = (request.file.version, subject(&request.objects, &request.query));
        if let Some(error) = self.fatal.lock().get(&subject) {
            return Err(error.clone());
        }
        let message = protocol::encode(request)?;
        let mut was_killed = false;
        loop {
            let mut worker = self.take(request.file.version)?;
            if let Ok(reply) = worker.exchange(&message) {
                self.give_back(worker);
                return Ok(reply);
            }
            let signal = self.bury(worker);
            self.crashes.fetch_add(1, Relaxed);
            // Someone else's signal says nothing about the object.
            if matches!(signal, Some(Signal::SIGKILL | Signal::SIGTERM)) && !std::mem::replace(&mut was_killed, true) {
                continue;
            }
            let error = Error::damaged(match signal {
                Some(Signal::SIGPROF) => format!("libhdf5 was spinning, and was ended after {SPIN_SECONDS} s"),
                Some(signal) => format!("libhdf5 crashed ({signal})"),
                None => "libhdf5 crashed".into(),
            });
            log::warn!("{}: a worker ended: {error}", request.file.path.display());
            self.fatal.lock().insert(subject, error.clone());
            return Err(error);
        }
    }

    /// Prefers a worker that has this version open.
    fn take(&self, version: u64) -> Result<Worker> {
        let mut state = self.state.lock();
        loop {
            self.returned.wait_while(&mut state, |state| state.idle.is_empty() && state.pids.len() >= self.most);
            let Some(last) = state.idle.len().checked_sub(1) else {
                let worker = Worker::start(version).at("cannot start a libhdf5 worker").map_err(Error::temporary)?;
                state.pids.push(worker.process.id());
                return Ok(worker);
            };
            let best = state.idle.iter().rposition(|worker| worker.last_version == version).unwrap_or(last);
            let mut worker = state.idle.remove(best);
            if matches!(worker.process.try_wait(), Ok(None)) {
                return Ok(Worker { last_version: version, ..worker });
            }
            state.pids.retain(|&pid| pid != worker.process.id());
        }
    }

    fn give_back(&self, worker: Worker) {
        self.state.lock().idle.push(worker);
        self.returned.notify_one();
    }

    /// Returns the signal that ended it.
    fn bury(&self, mut worker: Worker) -> Option<Signal> {
        // A worker that still lives exits when its socket closes.
        drop(worker.socket);
        let status = worker.process.wait();
        self.state.lock().pids.retain(|&pid| pid != worker.process.id());
        self.returned.notify_one();
        status.ok()?.signal()?.try_into().ok()
    }

    pub fn forget_versions(&self, versions: &FxHashSet<u64>) {
        self.fatal.lock().retain(|(version, _), _| !versions.contains(version));
    }

    pub fn pids(&self) -> Vec<u32> {
        self.state.lock().pids.clone()
    }

    pub fn crashes(&self) -> u64 {
        self.crashes.load(Relaxed)
    }
}

/// What a crash rules out. All the elements of a dataset count as one, so that it ends one worker, not thousands.
fn subject(objects: &[Address], query: &Query) -> u128 {
    fingerprint((objects, Some(query).filter(|query| !matches!(query, Query::Locate(_) | Query::Read(_)))))
}

impl Worker {
    fn start(last_version: u64) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let process = Command::new("/proc/self/exe")
            .arg0("h5mount")
            .arg(WORKER_FLAG)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .spawn()?;
        Ok(Self { process, socket: BufReader::with_capacity(32 << 10, ours), last_version })
    }

    fn exchange<T: DeserializeOwned>(&mut self, message: &[u8]) -> io::Result<(T, Elements)> {
        protocol::send(self.socket.get_ref(), message, &Elements::default())?;
        protocol::receive(&mut self.socket)
    }
}
