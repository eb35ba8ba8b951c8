//! A cache weighed in bytes, in which concurrent misses of one key load once.
//!
//! Each entry is in a [`Lane`], and each lane is an LRU list. What users asked for outlasts what a
//! scan passed over and what was only decoded along with it.

pub mod columns;
pub mod disk;

use std::any::Any;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::error::{Error, Result, contain_panic};

/// What an entry costs beyond its payload: its key, list links and allocations.
pub const ENTRY_OVERHEAD: usize = 256;
/// Room that scans get even in a small cache, for the reads that the kernel has under way.
const SCAN_BYTES: usize = 32 << 20;
/// Small enough to stay in the processor's cache.
pub const PASSING_BYTES: usize = 16 << 20;
/// Wanted entries that nobody has read for this long no longer keep others out.
const IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The version of the file that the entry belongs to.
    version: u64,
    family: [u64; 2],
    index: u64,
}

impl Key {
    /// The first key of the family that `what` identifies.
    pub fn new(version: u64, what: impl Hash) -> Self {
        let family = fingerprint(what);
        Self { version, family: [family as u64, (family >> 64) as u64], index: 0 }
    }

    /// A family that depends on this one.
    pub fn derive(self, what: impl Hash) -> Self {
        Self::new(self.version, (self, what))
    }

    pub fn nth(self, index: u64) -> Self {
        Self { index, ..self }
    }
}

/// A hash so wide that it can stand for the value.
pub fn fingerprint(what: impl Hash) -> u128 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    what.hash(&mut hasher);
    hasher.digest128()
}

pub trait Weigh: Any + Send + Sync {
    fn weight(&self) -> usize;
}

impl<T: Copy + Send + Sync + 'static> Weigh for Vec<T> {
    fn weight(&self) -> usize {
        self.capacity() * size_of::<T>()
    }
}

/// In order of worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Decoded along with something wanted.
    Spare,
    /// Part of a long sequential read, and so quickly made again that only the latest few are kept.
    Passing,
    /// Part of a long sequential read, and unlikely to be read again.
    Scan,
    Wanted,
}

type Value = Arc<dyn Any + Send + Sync>;
type Flight = Arc<OnceLock<Result<Value>>>;

struct Entry {
    value: Value,
    weight: usize,
    used: Instant,
}

pub struct Cache {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    lanes: [LruCache<Key, Entry, FxBuildHasher>; 4],
    bytes: [usize; 4],
    flights: FxHashMap<Key, Flight>,
    /// The latest value too large for the cache, which would otherwise be loaded again for every page.
    oversize: Option<(Key, Entry)>,
    /// A coarse clock, so that a hit makes no system call.
    now: Instant,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        let lanes = std::array::from_fn(|_| LruCache::unbounded_with_hasher(FxBuildHasher));
        let state = State { lanes, bytes: [0; 4], flights: FxHashMap::default(), oversize: None, now: Instant::now() };
        Self { capacity, state: Mutex::new(state) }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes.iter().sum()
    }

    /// How much spare data could be kept.
    pub fn spare_room(&self) -> usize {
        self.capacity - self.state.lock().protected_bytes(self.capacity)
    }

    /// A hit raises the entry to `lane`.
    pub fn get<T: Weigh>(&self, key: Key, lane: Lane) -> Option<Arc<T>> {
        self.state.lock().get(key, lane)?.downcast().ok()
    }

    /// Whether the value is here or on its way.
    pub fn expects(&self, key: Key) -> bool {
        let state = self.state.lock();
        state.lanes.iter().rev().any(|lane| lane.contains(&key)) || state.flights.contains_key(&key)
    }

    /// The cached value, or that of `make`, which is then kept in `lane`. Errors are never kept.
    pub fn load<T: Weigh>(&self, key: Key, lane: Lane, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        self.share(key, Some(lane), make)
    }

    /// As [`Self::load`], but without a lane the value is shared only with concurrent callers.
    pub fn share<T: Weigh>(&self, key: Key, lane: Option<Lane>, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let typed = |value: Value| value.downcast().map_err(|_| Error::damaged("internal error (cache key reused)"));
        let mut state = self.state.lock();
        if let Some(value) = state.get(key, lane.unwrap_or(Lane::Spare)) {
            return typed(value);
        }
        if let Some(flight) = state.flights.get(&key).cloned() {
            drop(state);
            return typed(flight.wait().clone()?);
        }
        let flight = Flight::default();
        state.flights.insert(key, flight.clone());
        drop(state);

        let made = contain_panic(make).map(Arc::new);
        let mut state = self.state.lock();
        state.flights.remove(&key);
        let evicted = made.as_ref().ok().zip(lane).map(|(value, lane)| state.insert(key, lane, value, self.capacity));
        drop(state);
        flight.get_or_init(|| made.clone().map(|value| value as Value));
        drop(evicted);
        made
    }

    pub fn insert<T: Weigh>(&self, key: Key, lane: Lane, value: &Arc<T>) {
        let evicted = self.state.lock().insert(key, lane, value, self.capacity);
        drop(evicted);
    }

    /// Whether keeping `weight` more spare bytes would evict an entry of the same family. A loop over more
    /// than fits would evict each entry just before its turn, so it is better to keep those that are here.
    pub fn would_evict_sibling(&self, key: Key, weight: usize) -> bool {
        let state = self.state.lock();
        let oldest = state.lanes[Lane::Spare as usize].peek_lru().map(|(oldest, _)| oldest.nth(0));
        state.bytes.iter().sum::<usize>() + weight > self.capacity && oldest == Some(key.nth(0))
    }

    pub fn remove(&self, key: Key) {
        self.state.lock().remove(key);
    }

    pub fn remove_versions(&self, versions: &FxHashSet<u64>) {
        let mut state = self.state.lock();
        let keys = state.lanes.iter().flat_map(LruCache::iter).map(|(key, _)| *key);
        for key in keys.filter(|key| versions.contains(&key.version)).collect::<Vec<_>>() {
            state.remove(key);
        }
    }

    /// Advances the clock, and lets go of an oversize value that is no longer being read.
    pub fn tick(&self) {
        let mut state = self.state.lock();
        state.now = Instant::now();
        state.oversize.take_if(|(_, entry)| entry.used.elapsed() > Duration::from_secs(3));
    }
}

impl State {
    fn get(&mut self, key: Key, at_least: Lane) -> Option<Value> {
        for lane in [Lane::Wanted, Lane::Scan, Lane::Passing, Lane::Spare] {
            let Some(entry) = self.lanes[lane as usize].get_mut(&key) else { continue };
            entry.used = self.now;
            let value = entry.value.clone();
            if lane < at_least {
                let entry = self.remove(key)?;
                self.put(key, at_least, entry);
            }
            return Some(value);
        }
        let (_, entry) = self.oversize.as_mut().filter(|(oversize, _)| *oversize == key)?;
        entry.used = self.now;
        Some(entry.value.clone())
    }

    fn put(&mut self, key: Key, lane: Lane, entry: Entry) {
        self.bytes[lane as usize] += entry.weight;
        self.lanes[lane as usize].put(key, entry);
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        let (lane, entry) = self.lanes.iter_mut().enumerate().find_map(|(i, lane)| Some((i, lane.pop(&key)?)))?;
        self.bytes[lane] -= entry.weight;
        Some(entry)
    }

    /// Returns what it evicted, to be freed outside the lock.
    fn insert<T: Weigh>(&mut self, key: Key, lane: Lane, value: &Arc<T>, capacity: usize) -> Vec<Entry> {
        let entry = Entry { value: value.clone(), weight: value.weight() + ENTRY_OVERHEAD, used: self.now };
        if entry.weight > capacity {
            return self.oversize.replace((key, entry)).map(|(_, entry)| entry).into_iter().collect();
        }
        let mut evicted: Vec<Entry> = self.remove(key).into_iter().collect();
        let weight = entry.weight;
        self.put(key, lane, entry);
        while let Some(victim) =
            self.victim(capacity, if matches!(lane, Lane::Scan | Lane::Passing) { weight } else { 0 })
        {
            let Some((_, entry)) = self.lanes[victim as usize].pop_lru() else { break };
            self.bytes[victim as usize] -= entry.weight;
            evicted.push(entry);
        }
        evicted
    }

    /// The lane that must give way, if any. A scan keeps room for its prefetch and for `scan_needs`.
    fn victim(&self, capacity: usize, scan_needs: usize) -> Option<Lane> {
        let [spare, passing, scan, wanted] = self.bytes;
        // Reusing a scan's buffers is faster than touching fresh memory for data that is read once.
        if passing > PASSING_BYTES.min(capacity / 2).max(scan_needs) {
            Some(Lane::Passing)
        } else if scan > (capacity / 4).max(SCAN_BYTES.min(capacity / 2)).max(scan_needs) {
            Some(Lane::Scan)
        } else if spare + passing + scan + wanted <= capacity {
            None
        } else if wanted > self.protected_bytes(capacity) {
            Some(Lane::Wanted)
        } else if let Some(idle) = [Lane::Passing, Lane::Scan].into_iter().find(|&lane| self.is_idle(lane)) {
            Some(idle)
        } else if spare > 0 {
            Some(Lane::Spare)
        } else if wanted > 0 && (scan_needs > 0 || passing + scan == 0) {
            Some(Lane::Wanted)
        } else {
            Some(if passing > 0 { Lane::Passing } else { Lane::Scan })
        }
    }

    fn protected_bytes(&self, capacity: usize) -> usize {
        self.bytes[Lane::Wanted as usize].min(if self.is_idle(Lane::Wanted) { capacity / 4 } else { capacity })
    }

    fn is_idle(&self, lane: Lane) -> bool {
        self.lanes[lane as usize].peek_lru().is_some_and(|(_, entry)| self.now.duration_since(entry.used) > IDLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    fn fill(cache: &Cache, family: &str, lane: Lane, count: u64) {
        for index in 0..count {
            cache.insert(Key::new(0, family).nth(index), lane, &Arc::new(vec![0u8; 1000 - ENTRY_OVERHEAD]));
            assert!(cache.bytes() <= cache.capacity());
        }
    }

    #[test]
    fn scans_and_spare_data_do_not_flush_what_was_wanted() {
        let cache = Cache::new(100_000);
        fill(&cache, "field", Lane::Wanted, 50);
        fill(&cache, "scan", Lane::Scan, 1000);
        fill(&cache, "other members", Lane::Spare, 1000);
        assert!((0..50).all(|index| cache.expects(Key::new(0, "field").nth(index))));
    }

    #[test]
    fn a_scan_finds_room_in_a_full_cache() {
        let cache = Cache::new(100_000);
        fill(&cache, "field", Lane::Wanted, 100);
        fill(&cache, "scan", Lane::Scan, 1000);
        assert!((980..1000).all(|index| cache.expects(Key::new(0, "scan").nth(index))));
    }

    #[test]
    fn concurrent_misses_load_once() {
        let (cache, loads) = (Cache::new(100_000), AtomicUsize::new(0));
        let make = || {
            loads.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(20));
            Ok(vec![7u8])
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(*cache.load(Key::new(0, ()), Lane::Wanted, make).unwrap(), [7]));
            }
        });
        assert_eq!(loads.into_inner(), 1);
    }

    #[test]
    fn a_failed_load_is_tried_again() {
        let (cache, key) = (Cache::new(100_000), Key::new(0, ()));
        assert!(cache.load::<Vec<u8>>(key, Lane::Wanted, || panic!("on purpose")).is_err());
        assert_eq!(*cache.load(key, Lane::Wanted, || Ok(vec![1u8])).unwrap(), [1]);
    }
}
