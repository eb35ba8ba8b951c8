//! What all files of one mount share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::cache::Cache;
use crate::cache::disk::Disk;
use crate::error::Result;
use crate::h5::Workers;
use crate::pool::{Gate, Pool};
use crate::settings::Settings;
use crate::source::Sources;

/// For listings, descriptions and chunk addresses.
const METADATA_BYTES: usize = 32 << 20;

pub struct Runtime {
    pub settings: Settings,
    pub sources: Sources,
    pub workers: Workers,
    pub cache: Cache,
    pub metadata: Cache,
    pub disk: Option<Disk>,
    pub pool: Pool,
    pub decoding: Gate,
    pub counters: Counters,
}

#[derive(Default, Serialize)]
pub struct Counters {
    pub chunks_decoded: Counter,
    pub cache_hits: Counter,
    pub disk_cache_hits: Counter,
    pub failed_reads: Counter,
    pub inodes: Counter,
}

#[derive(Default, Serialize)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Runtime {
    /// It lasts as long as the process.
    pub fn start(settings: Settings) -> Result<&'static Self> {
        let disk = settings.cache_dir.as_ref().map(|folder| Disk::new(folder, settings.cache_dir_size)).transpose()?;
        let runtime: &'static Self = Box::leak(Box::new(Self {
            sources: Sources::new(&settings),
            workers: Workers::new(settings.threads.clamp(4, 16)),
            cache: Cache::new(settings.cache_size),
            metadata: Cache::new(METADATA_BYTES),
            disk,
            pool: Pool::new(settings.threads),
            decoding: Gate::new(settings.threads),
            counters: Counters::default(),
            settings,
        }));
        // Each takes milliseconds, mostly in waiting.
        std::thread::spawn(|| runtime.sources.warm_up());
        runtime.workers.warm_up();
        Ok(runtime)
    }

    /// Looks for changes in the background, and calls `after` each time.
    pub fn watch(&'static self, mut after: impl FnMut() + Send + 'static) {
        std::thread::spawn(move || {
            let mut spent = Duration::ZERO;
            loop {
                // Thousands of files get longer pauses, as far as the promise of 2 seconds allows.
                std::thread::sleep((10 * spent).clamp(Duration::from_millis(400), Duration::from_millis(1200)));
                let start = Instant::now();
                let retired = self.sources.poll();
                spent = start.elapsed();
                after();
                for cache in [&self.cache, &self.metadata] {
                    cache.tick();
                    if !retired.is_empty() {
                        cache.remove_versions(&retired);
                    }
                }
                self.workers.forget_versions(&retired);
            }
        });
    }

    pub fn finish(&self) {
        self.disk.iter().for_each(Disk::flush);
    }

    pub fn stats(&self) -> serde_json::Value {
        let mut stats = serde_json::json!(self.counters);
        stats["cache_bytes"] = self.cache.bytes().into();
        stats["cache_limit"] = self.cache.capacity().into();
        stats["disk_cache_pending"] = self.disk.as_ref().map_or(0, Disk::pending_bytes).into();
        stats["open_files"] = self.sources.open_files().into();
        stats["pid"] = std::process::id().into();
        stats["worker_pids"] = self.workers.pids().into();
        stats["worker_crashes"] = self.workers.crashes().into();
        stats
    }
}
