//! What tells one version of a file from another.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::NixPath;
use nix::errno::Errno;

use crate::error::Result;

/// The change time is in it because no program can set that back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified: SystemTime,
    pub changed: SystemTime,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Stamp {
    /// Does not follow a final symlink.
    pub fn of_path(path: &Path) -> Result<Self> {
        Self::take(libc::AT_FDCWD, path, libc::AT_SYMLINK_NOFOLLOW)
    }

    pub fn of_file(file: &File) -> Result<Self> {
        Self::take(file.as_raw_fd(), Path::new(""), libc::AT_EMPTY_PATH)
    }

    /// Makes a network filesystem ask its server.
    fn take(directory: RawFd, path: &Path, flags: i32) -> Result<Self> {
        let flags = flags | libc::AT_STATX_FORCE_SYNC;
        // SAFETY: `statx` is plain data, and the call writes only that struct.
        let found = path.with_nix_path(|path| unsafe {
            let mut found: libc::statx = std::mem::zeroed();
            let status = libc::statx(directory, path.as_ptr(), flags, libc::STATX_BASIC_STATS, &mut found);
            Errno::result(status).map(|_| found)
        })??;
        let time = |time: libc::statx_timestamp| {
            let (epoch, seconds) = (SystemTime::UNIX_EPOCH, Duration::from_secs(time.tv_sec.unsigned_abs()));
            let whole = if time.tv_sec < 0 { epoch.checked_sub(seconds) } else { epoch.checked_add(seconds) };
            whole.and_then(|whole| whole.checked_add(Duration::from_nanos(time.tv_nsec.into()))).unwrap_or(epoch)
        };
        Ok(Self {
            device: libc::makedev(found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            size: found.stx_size,
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
            mode: found.stx_mode.into(),
            uid: found.stx_uid,
            gid: found.stx_gid,
        })
    }

    /// Waits out the tick of the filesystem's clock in which the file last changed, since a second write
    /// in that tick would leave the same stamp.
    pub fn settle(&self) {
        let nanoseconds = self.changed.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        let tick = Duration::from_millis(if nanoseconds == 0 { 1000 } else { 10 });
        if let Some(rest) = self.changed.elapsed().ok().and_then(|age| tick.checked_sub(age)) {
            std::thread::sleep(rest);
        }
    }

    pub fn is(&self, file_type: u32) -> bool {
        self.mode & libc::S_IFMT == file_type
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}
