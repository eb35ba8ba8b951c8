//! A folder, mirrored. Its symlinks are never followed.

use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::group::Group;
use super::trail::Trail;
use super::{Kind, Node};
use crate::error::{Error, Result};
use crate::names::{Names, sort_naturally};
use crate::object::Object;
use crate::source::{Deps, Stamp};

#[derive(Default)]
pub struct Folder {
    pub names: OnceLock<Arc<Names>>,
    pub trail: Mutex<Trail>,
}

impl Node {
    pub(super) fn folder_names(&self) -> Result<Arc<Names>> {
        let Kind::Folder(folder) = &self.kind else { return Err(Error::routine(libc::ENOTDIR)) };
        let known = &folder.names;
        if let Some(names) = known.get() {
            return Ok(names.clone());
        }
        let (runtime, folder, mut names) = (self.tree.runtime, self.source.open()?, Vec::<Box<[u8]>>::new());
        for entry in std::fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()))? {
            let entry = entry?;
            let is_shown = || entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_dir() || kind.is_symlink());
            if !runtime.sources.is_mount_point(&self.source.path.join(entry.file_name())) && is_shown() {
                names.push(entry.file_name().into_vec().into());
            }
        }
        sort_naturally(&mut names, |name| name);
        Ok(known.get_or_init(|| Arc::new(Names::new(names, runtime.settings.pad_numbers))).clone())
    }

    pub(super) fn folder_child(self: &Arc<Self>, name: &[u8]) -> Result<Option<Arc<Self>>> {
        let runtime = self.tree.runtime;
        // Something else in the folder's place, such as a symlink, must not be looked into.
        let identity = self.source.stamp()?.identity();
        if !Stamp::of_path(&self.source.path).is_ok_and(|now| now.is(libc::S_IFDIR) && now.identity() == identity) {
            self.source.refresh();
            return Err(Error::routine(libc::ESTALE));
        }
        let padded = runtime.settings.pad_numbers.then(|| self.folder_names()).transpose()?;
        let stored = padded.as_ref().and_then(|names| Some(names.stored(names.find(name)?))).unwrap_or(name);
        let path = self.source.path.join(OsStr::from_bytes(stored));
        if runtime.sources.is_mount_point(&path) {
            return Ok(None);
        }
        let source = runtime.sources.exactly(&path);
        let kind = match source.stamp() {
            Err(error) if error.errno() == libc::ENOENT => return Ok(None),
            Err(error) => return Err(error),
            Ok(stamp) if stamp.is(libc::S_IFDIR) => Kind::Folder(Box::default()),
            Ok(stamp) if stamp.is(libc::S_IFLNK) => {
                Kind::Symlink(std::fs::read_link(&path)?.into_os_string().into_vec().into())
            }
            Ok(stamp) if !stamp.is(libc::S_IFREG) => return Ok(None),
            Ok(_) => match source.is_hdf5() {
                Ok(true) => Kind::Group(Group::new(Object::root(runtime, source.clone()), 0)),
                Ok(false) => Kind::Plain,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => Kind::Unreadable(error),
            },
        };
        // It depends on its own file alone, so that a new neighbour does not make it stale.
        let child = Self::new(self.tree, Some(self), name, kind, &source, Deps::on(&source));
        if stored != name {
            self.watch_for_stored(&child);
        }
        Ok(Some(Arc::new(child)))
    }

    /// A file that appears in a folder takes its name over from a padded or derived one.
    pub(super) fn watch_for_stored(&self, child: &Self) {
        if matches!(self.kind, Kind::Folder(_)) {
            child
                .own_deps()
                .add(&self.tree.runtime.sources.exactly(&self.source.path.join(OsStr::from_bytes(&child.name))));
        }
    }
}
