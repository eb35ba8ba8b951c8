//! Files on disk, one version at a time.
//!
//! A [`Source`] is a path as it was at one moment, and never changes but to become stale. Whatever was
//! read from it may be cached under its version, but reaches a user only after [`Source::verify`].

mod access;
mod deps;
mod locks;
mod search;
mod stamp;
mod superblock;

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

pub use access::Access;
pub use deps::Deps;
pub use search::Purpose;
pub use stamp::Stamp;

use crate::cache::fingerprint;
use crate::error::{At, Error, Result};
use crate::settings::Settings;
use superblock::Superblock;

const OPEN_FILES: NonZeroUsize = NonZeroUsize::new(128).unwrap();

static CHANGES: AtomicU64 = AtomicU64::new(1);

/// Rises whenever a source becomes stale.
pub fn changes() -> u64 {
    CHANGES.load(SeqCst)
}

pub struct Sources {
    settings: Settings,
    /// The source if it is a folder, or else the folder that holds it.
    folder: PathBuf,
    watched: Mutex<Watched>,
    descriptors: Mutex<LruCache<u64, Arc<File>>>,
    locks: locks::Locks,
}

#[derive(Default)]
struct Watched {
    current: FxHashMap<(PathBuf, bool), Weak<Source>>,
    /// Stale, but still read because a SWMR writer only appended.
    appended: Vec<Weak<Source>>,
    /// Versions that became stale since the last poll.
    retired: FxHashSet<u64>,
}

pub struct Source {
    sources: &'static Sources,
    pub named: PathBuf,
    /// Without symlinks.
    pub path: PathBuf,
    follows: bool,
    stamp: Result<Stamp>,
    pub version: u64,
    stale: AtomicBool,
    superblock: OnceLock<Option<Superblock>>,
    locked: OnceLock<bool>,
    appended: Mutex<Option<Appended>>,
}

/// The latest state in which a SWMR writer has left a file.
#[derive(Clone, Copy)]
struct Appended {
    stamp: Stamp,
    is_writing: bool,
    root_hash: Option<u64>,
}

impl Sources {
    pub fn new(settings: &Settings) -> Self {
        let real = settings.source.canonicalize().unwrap_or_else(|_| settings.source.clone());
        let folder = if real.is_dir() { &real } else { real.parent().unwrap_or(&real) }.to_owned();
        let descriptors = Mutex::new(LruCache::new(OPEN_FILES));
        Self { settings: settings.clone(), folder, watched: Mutex::default(), descriptors, locks: Default::default() }
    }

    /// The present version of what `path` leads to.
    pub fn following(&'static self, path: &Path) -> Arc<Source> {
        self.get(path, true)
    }

    /// The present version of `path`, whose folder has no symlinks. A symlink is itself the source.
    pub fn exactly(&'static self, path: &Path) -> Arc<Source> {
        self.get(path, false)
    }

    fn get(&'static self, named: &Path, follows: bool) -> Arc<Source> {
        let (path, stamp) = self.look(named, follows);
        stamp.iter().for_each(Stamp::settle);
        let mut watched = self.watched.lock();
        let slot = watched.current.entry((named.to_owned(), follows)).or_default();
        let known = slot.upgrade();
        if let Some(known) = known.as_ref().filter(|known| !known.is_stale() && known.matches(&path, &stamp)) {
            return known.clone();
        }
        let source = Arc::new(Source {
            sources: self,
            named: named.to_owned(),
            path,
            follows,
            version: fingerprint(stamp.as_ref().ok()) as u64,
            stamp,
            stale: AtomicBool::new(false),
            superblock: OnceLock::new(),
            locked: OnceLock::new(),
            appended: Mutex::new(None),
        });
        *slot = Arc::downgrade(&source);
        watched.appended.extend(known.iter().filter(|known| known.is_swmr()).map(Arc::downgrade));
        drop(watched);
        known.inspect(|known| known.retire());
        source
    }

    fn look(&self, named: &Path, follows: bool) -> (PathBuf, Result<Stamp>) {
        let (path, resolved) = if follows { self.resolve(named) } else { (named.to_owned(), Ok(())) };
        let stamp = resolved.and_then(|()| Stamp::of_path(&path));
        (path, stamp)
    }

    /// Looks at every file in use, and returns the versions that have become stale since the last call.
    pub fn poll(&self) -> FxHashSet<u64> {
        let mut watched = self.watched.lock();
        watched.current.retain(|_, source| source.strong_count() > 0);
        watched.appended.retain(|source| source.strong_count() > 0);
        let sources: Vec<_> = watched.current.values().chain(&watched.appended).filter_map(Weak::upgrade).collect();
        drop(watched);
        for source in sources {
            source.refresh();
            if let (Some(&was_locked), Ok(stamp)) = (source.locked.get(), &source.stamp)
                && self.locks.has_writer(stamp) != was_locked
            {
                source.retire();
            }
            if source.is_stale() && source.appended.lock().is_some() {
                // So that the stamp at which the writer stops is seen before another writer starts.
                let _ = source.verify();
            }
        }
        let retired = std::mem::take(&mut self.watched.lock().retired);
        retired.iter().for_each(|version| drop(self.descriptors.lock().pop(version)));
        retired
    }

    /// Reads the table of locks ahead of need.
    pub fn warm_up(&self) {
        if !self.settings.ignore_writer {
            self.locks.refresh();
        }
    }

    pub fn open_files(&self) -> usize {
        self.descriptors.lock().len()
    }
}

impl Source {
    pub fn stamp(&self) -> Result<&Stamp> {
        self.stamp.as_ref().map_err(Error::clone)
    }

    pub fn is_stale(&self) -> bool {
        self.stale.load(SeqCst)
    }

    fn matches(&self, path: &Path, stamp: &Result<Stamp>) -> bool {
        self.path == path && self.stamp == *stamp
    }

    /// Becomes stale if the path has changed.
    pub fn refresh(&self) {
        let (path, stamp) = self.sources.look(&self.named, self.follows);
        if !self.matches(&path, &stamp) {
            self.retire();
        }
    }

    fn retire(&self) {
        if !self.stale.swap(true, SeqCst) {
            CHANGES.fetch_add(1, SeqCst);
            self.sources.watched.lock().retired.insert(self.version);
        }
    }

    fn changed(&self) -> Error {
        self.retire();
        Error::new(libc::ESTALE, "has changed; open it again").at(self.path.display())
    }

    /// Opens the very file or folder that was stamped, never through a symlink.
    pub fn open(&self) -> Result<File> {
        let stamp = self.stamp()?;
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(&self.path);
        let file = opened.map_err(|error| {
            self.refresh();
            if self.is_stale() { self.changed() } else { error.into() }
        })?;
        let is_same = Stamp::of_file(&file)?.identity() == stamp.identity()
            && std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))? == self.path;
        if is_same { Ok(file) } else { Err(self.changed()) }
    }

    fn descriptor(&self) -> Result<Arc<File>> {
        if let Some(file) = self.sources.descriptors.lock().get(&self.version) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.open()?);
        self.sources.descriptors.lock().put(self.version, file.clone());
        Ok(file)
    }

    /// The bytes count only once [`Self::verify`] has passed.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.descriptor()?.read_exact_at(out, offset).map_err(|error| match error.raw_os_error() {
            Some(_) => Error::from(error).with_errno(libc::EIO).at(self.path.display()),
            None => {
                Error::damaged(format_args!("truncated: no {} bytes at {offset}", out.len())).at(self.path.display())
            }
        })
    }

    /// Fails unless everything read so far belongs to this version.
    pub fn verify(&self) -> Result<()> {
        if self.is_stale() && !self.is_swmr() {
            return Err(self.changed());
        }
        let now = Stamp::of_file(&*self.descriptor()?)?;
        if now == *self.stamp()? {
            return Ok(());
        }
        self.retire();
        let mut appended = self.appended.lock();
        match *appended {
            Some(known) if known.stamp == now => return Ok(()),
            Some(known) if known.is_writing && known.stamp.size <= now.size => {
                let found = Superblock::find(now.size, |offset, out| self.read_at(offset, out))?;
                *appended =
                    found.map(|found| self.appended(now, &found)).filter(|new| new.root_hash == known.root_hash);
            }
            _ => *appended = None,
        }
        appended.map(drop).ok_or_else(|| self.changed())
    }

    /// Runs `read`, and lets a change of the file explain or overrule its outcome.
    pub fn verified<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = read();
        self.verify().and(outcome)
    }

    fn appended(&self, stamp: Stamp, superblock: &Superblock) -> Appended {
        let root_hash = superblock.root_hash(|offset, out| self.read_at(offset, out));
        Appended { stamp, is_writing: superblock.has_swmr_writer(), root_hash }
    }

    pub fn is_hdf5(&self) -> Result<bool> {
        if self.superblock.get().is_none() {
            let stamp = self.stamp()?;
            let size = if stamp.is(libc::S_IFREG) { stamp.size } else { 0 };
            let found = Superblock::find(size, |offset, out| self.read_at(offset, out))?;
            let appended = found.filter(Superblock::has_swmr_writer).map(|found| self.appended(*stamp, &found));
            self.superblock.get_or_init(|| {
                *self.appended.lock() = appended;
                found
            });
        }
        Ok(self.superblock().is_some())
    }

    fn superblock(&self) -> Option<&Superblock> {
        self.superblock.get()?.as_ref()
    }

    pub fn is_swmr(&self) -> bool {
        self.superblock().is_some_and(Superblock::has_swmr_writer)
    }

    /// Fails unless this is an HDF5 file that no ordinary writer holds.
    pub fn check_hdf5(&self) -> Result<()> {
        let check = || {
            let is_hdf5 = self.is_hdf5()?;
            let stamp = self.stamp()?;
            if !self.sources.settings.ignore_writer && !self.is_swmr() {
                let is_locked = *self.locked.get_or_init(|| self.sources.locks.has_writer(stamp));
                if is_locked || self.superblock().is_some_and(Superblock::has_writer) {
                    let why = "a writer has it open or never closed it; wait for that, or use --ignore-writer";
                    return Err(Error::new(libc::EBUSY, why));
                }
            }
            if is_hdf5 { Ok(()) } else { Err(Error::damaged("not an HDF5 file; give one, or a folder")) }
        };
        check().at(self.path.display())
    }
}
