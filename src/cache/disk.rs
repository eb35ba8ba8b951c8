//! `--cache-dir`: a file of [`Columns`] for each chunk, named by its identity.
//!
//! Nothing in the folder is trusted. Whatever is missing, torn or foreign is a miss.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use parking_lot::{Condvar, Mutex};

use super::columns::Columns;
use crate::error::{At, Error, Result, contain_panic};

/// Part of every identity. Raise it when the layout of an entry, or what a codec gives, changes.
pub const FORMAT_VERSION: u32 = 1;

pub struct Disk {
    folder: PathBuf,
    owner: u32,
    limit: u64,
    /// How much may be written before the folder, which other mounts share, is measured again.
    allowance: Mutex<u64>,
    backlog: Mutex<Backlog>,
    changed: Condvar,
    writer: Once,
    warning: Once,
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<(Columns, Arc<Vec<u8>>)>,
    /// Of the chunks that wait or are being written.
    bytes: usize,
}

impl Disk {
    pub fn new(parent: &Path, limit: u64) -> Result<Self> {
        let owner = nix::unistd::geteuid().as_raw();
        let disk = Self {
            folder: parent.join(format!("h5mount-{owner}")),
            owner,
            limit,
            allowance: Mutex::new(0),
            backlog: Mutex::default(),
            changed: Condvar::new(),
            writer: Once::new(),
            warning: Once::new(),
        };
        fs::create_dir_all(parent).at(parent.display())?;
        disk.prepare().at(disk.folder.display())?;
        Ok(disk)
    }

    fn prepare(&self) -> Result<()> {
        let found = fs::symlink_metadata(&self.folder).or_else(|_| {
            let made = fs::DirBuilder::new().mode(0o700).create(&self.folder);
            fs::symlink_metadata(&self.folder).map_err(|error| made.err().unwrap_or(error))
        })?;
        if !found.is_dir() || found.uid() != self.owner {
            return Err(Error::new(
                libc::EACCES,
                "is not a folder of your own; remove it or choose another --cache-dir",
            ));
        }
        if found.mode() & 0o777 != 0o700 {
            fs::set_permissions(&self.folder, fs::Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    fn path(&self, columns: &Columns) -> PathBuf {
        self.folder.join(format!("{:032x}.chunk", columns.identity))
    }

    pub fn restore(&self, columns: &Columns, wanted: &[Range<usize>], chunk: &mut [u8]) -> Option<()> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(self.path(columns)).ok()?;
        file.metadata().ok().filter(|found| found.uid() == self.owner)?;
        columns.restore(|offset, out| file.read_exact_at(out, offset).ok(), wanted, chunk)
    }

    /// Leaves the work to an otherwise idle processor, if the backlog stays within `room` bytes.
    pub fn store(&'static self, columns: Columns, chunk: &Arc<Vec<u8>>, room: usize) {
        let mut backlog = self.backlog.lock();
        if backlog.bytes + chunk.len() > room {
            drop(backlog);
            return self.write(&columns, chunk);
        }
        backlog.bytes += chunk.len();
        backlog.waiting.push_back((columns, chunk.clone()));
        drop(backlog);
        self.changed.notify_all();
        self.writer
            .call_once(|| drop(std::thread::Builder::new().name("cache-writer".into()).spawn(|| self.write_forever())));
    }

    fn write_forever(&self) {
        // SAFETY: it takes no pointer. On Linux it affects only this thread.
        unsafe { libc::nice(19) };
        loop {
            self.changed.wait_while(&mut self.backlog.lock(), |backlog| backlog.waiting.is_empty());
            self.write_next();
        }
    }

    fn write_next(&self) -> bool {
        let Some((columns, chunk)) = self.backlog.lock().waiting.pop_front() else { return false };
        self.write(&columns, &chunk);
        self.backlog.lock().bytes -= chunk.len();
        self.changed.notify_all();
        true
    }

    pub fn pending_bytes(&self) -> usize {
        self.backlog.lock().bytes
    }

    pub fn flush(&self) {
        while self.write_next() {}
        self.changed.wait_while(&mut self.backlog.lock(), |backlog| backlog.bytes > 0);
    }

    fn write(&self, columns: &Columns, chunk: &[u8]) {
        let path = self.path(columns);
        let unfinished = path.with_extension(format!("{}.part", nix::unistd::gettid()));
        let written = contain_panic(|| {
            let Some(squeezed) = columns.squeeze(chunk) else { return Ok(()) };
            self.prepare()?;
            if self.make_room((squeezed.len() as u64).next_multiple_of(4096))? {
                File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?.write_all(&squeezed)?;
                fs::rename(&unfinished, &path)?;
            }
            Ok(())
        });
        if let Err(error) = written {
            let _ = fs::remove_file(&unfinished);
            self.warning.call_once(|| log::warn!("{}: cannot keep decoded data: {error}", self.folder.display()));
        }
    }

    /// Deletes the entries that were used longest ago.
    fn make_room(&self, size: u64) -> Result<bool> {
        let mut allowance = self.allowance.lock();
        if size > self.limit {
            return Ok(false);
        }
        if *allowance < size {
            *allowance = size.max(self.limit / 8);
            let is_ours = |path: &PathBuf| path.extension().is_some_and(|suffix| suffix == "chunk" || suffix == "part");
            let measure = |path: PathBuf| {
                let found = path.symlink_metadata().ok()?;
                Some((found.accessed().ok()?.max(found.modified().ok()?), found.blocks() * 512, path))
            };
            let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
            let mut entries: Vec<_> = paths.filter(is_ours).filter_map(measure).collect();
            entries.sort_unstable();
            let mut used = *allowance;
            for (_, size, path) in entries.iter().rev() {
                used += size;
                if used > self.limit {
                    let _ = fs::remove_file(path);
                }
            }
        }
        *allowance -= size;
        Ok(true)
    }
}
