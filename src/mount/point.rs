//! The mount point: preparing it, finding it in the mount table, and unmounting it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};

use crate::error::{At, Error, Result};

pub const SUBTYPE: &str = "h5mount";

pub struct MountPoint {
    /// Without symlinks.
    pub path: PathBuf,
    pub was_created: bool,
}

/// Resolves symlinks on the way to a path, but does not touch a dead mount at its end.
fn real_path(given: &Path) -> Result<PathBuf> {
    let given = std::path::absolute(given)?;
    match (given.canonicalize(), given.parent(), given.file_name()) {
        (Err(_), Some(parent), Some(name)) => Ok(parent.canonicalize().at(parent.display())?.join(name)),
        (real, ..) => Ok(real?),
    }
}

impl MountPoint {
    pub fn prepare(given: &Path) -> Result<Self> {
        let prepare = || {
            let point = Self { path: real_path(given)?, was_created: false };
            if point.device().is_some() {
                return Err(Error::new(libc::EBUSY, "is mounted already; unmount it with h5mount -u"));
            }
            match std::fs::read_dir(&point.path).map(|mut entries| entries.next()) {
                Ok(None) => Ok(point),
                Ok(Some(_)) => Err(Error::new(libc::ENOTEMPTY, "is not empty; give an empty or a new directory")),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    std::fs::create_dir(&point.path)?;
                    Ok(Self { was_created: true, ..point })
                }
                Err(error) => Err(Error::new(
                    libc::ENOTDIR,
                    format_args!("{}; give an empty or a new directory", Error::from(error)),
                )),
            }
        };
        prepare().at(given.display())
    }

    pub fn mounted_at(given: &Path) -> Result<Self> {
        let point = Self { path: real_path(given).at(given.display())?, was_created: false };
        point
            .device()
            .map(|_| point)
            .ok_or_else(|| Error::new(libc::EINVAL, "is not mounted by h5mount").at(given.display()))
    }

    /// As `MAJOR:MINOR`, if the topmost mount here is one of ours.
    pub fn device(&self) -> Option<String> {
        let escape =
            |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
        let escaped: Vec<u8> = self.path.as_os_str().as_bytes().iter().flat_map(escape).collect();
        let table = std::fs::read("/proc/self/mountinfo").ok()?;
        let mut lines =
            table.rsplit(|&byte| byte == b'\n').map(|line| Vec::from_iter(line.split(|&byte| byte == b' ')));
        let fields = lines.find(|fields| fields.get(4) == Some(&&escaped[..]))?;
        let kind = fields.iter().skip_while(|&&field| field != b"-").nth(1)?;
        (kind.strip_prefix(b"fuse.") == Some(SUBTYPE.as_bytes()))
            .then(|| String::from_utf8_lossy(fields[2]).into_owned())
    }

    /// With `even_if_busy`, it vanishes now and ends when its last user does.
    pub fn unmount(&self, even_if_busy: bool) -> Result<()> {
        let busy = || Error::new(libc::EBUSY, "is busy; close its files and leave its directories first");
        let flags = MntFlags::UMOUNT_NOFOLLOW | if even_if_busy { MntFlags::MNT_DETACH } else { MntFlags::empty() };
        let outcome = match umount2(&self.path, flags) {
            Err(Errno::EBUSY) => Err(busy()),
            Err(Errno::EPERM) => {
                let mut command = Command::new("fusermount3");
                command.args([if even_if_busy { "-uz" } else { "-u" }, "--"]).arg(&self.path).env("LC_ALL", "C");
                let done = command.output().at("fusermount3 (of the fuse3 package)")?;
                match String::from_utf8_lossy(&done.stderr).trim_end() {
                    _ if done.status.success() => Ok(()),
                    message if message.ends_with("busy") => Err(busy()),
                    message => Err(Error::new(libc::EPERM, message)),
                }
            }
            outcome => outcome.map_err(Error::from),
        };
        outcome.at(self.path.display())
    }

    pub fn remove_if_created(&self) {
        if self.was_created {
            // If someone has put something there, it stays.
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}
