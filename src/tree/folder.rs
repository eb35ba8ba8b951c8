//! A folder, mirrored. Its symlinks are never followed.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::group::Group;
use super::{Kind, Node};
use crate::error::{Error, Result};
use crate::limits::LINK_CHAIN;
use crate::names::{Names, sort_naturally};
use crate::object::Object;
use crate::source::{Deps, Stamp};

/// Files prepared ahead of a loop over a folder, and how many of them in one task.
const AHEAD: usize = 48;
const TASK: usize = 8;

#[derive(Default)]
pub struct Folder {
    names: OnceLock<Arc<Names>>,
    trail: Mutex<Trail>,
}

/// Places count in the listing's order and in that of bytes, which is how globs and `sorted` go.
#[derive(Default)]
struct Trail {
    last: [usize; 2],
    /// The first place that is not prepared.
    prepared: [usize; 2],
}

impl Trail {
    /// For a file at these places: the order that the loop follows, and the places to prepare in it.
    fn advance(&mut self, places: [usize; 2]) -> Option<(usize, Range<usize>)> {
        let last = std::mem::replace(&mut self.last, places);
        let order = (0..2).find(|&order| places[order] == last[order] + 1)?;
        let is_on_course = (places[order] + 1..=places[order] + AHEAD).contains(&self.prepared[order]);
        let start = if is_on_course { self.prepared[order] } else { places[order] + 1 };
        self.prepared[order] = start + (places[order] + AHEAD - start) / TASK * TASK;
        Some((order, start..self.prepared[order]))
    }
}

impl Node {
    /// Whoever looks up this file inside one HDF5 file of a folder after another will want it in the next ones too.
    pub fn expect_in_next_files(&self) -> Option<()> {
        let depth = self.ancestors().skip(1).position(|node| matches!(node.kind, Kind::Folder(_)));
        let depth = depth.filter(|&depth| depth > 0 && !self.is_directory())?;
        let file = self.ancestors().nth(depth)?;
        let parent = file.parent.as_ref()?;
        let Kind::Folder(folder) = &parent.kind else { return None };
        let names = folder.names.get()?;
        let position = names.find(&file.name)?;
        let (order, places) = folder.trail.lock().advance([position, names.rank(names.stored(position))])?;
        let at = |place| {
            if order == 0 { Some(place).filter(|&place| place < names.len()) } else { names.position_of_rank(place) }
        };
        for positions in Vec::from_iter(places.filter_map(at)).chunks(TASK) {
            let mut path = Vec::from_iter(self.ancestors().take(depth).map(|node| &node.name[..]));
            path.reverse();
            let (parent, names, path, positions) =
                (parent.clone(), names.clone(), path.join(&b'/'), positions.to_vec());
            self.tree.runtime.pool.offer(move || {
                for file in positions.iter().flat_map(|&position| parent.folder_child(names.shown(position))).flatten()
                {
                    let _ = file.walk(&path, &mut { LINK_CHAIN });
                }
            });
        }
        Some(())
    }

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
