//! A node's attributes and content.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use super::{Kind, Node, outline};
use crate::error::{Error, Result};
use crate::format::content::Generated;
use crate::format::{Cancel, Content, Format, View};
use crate::journal;
use crate::source::{Access, Deps};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileType {
    Directory,
    File,
    Symlink,
}

/// An `.info` up to this size stays with its node, and a larger one in the cache.
const KEPT_BYTES: u64 = 64 << 10;

type Make = Box<dyn Fn(Cancel) -> Result<Vec<u8>> + Send + Sync>;

pub struct Attributes {
    pub size: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: SystemTime,
    pub changed: SystemTime,
}

impl Node {
    pub fn file_type(&self) -> FileType {
        match self.kind {
            Kind::Symlink(_) => FileType::Symlink,
            _ if self.is_directory() => FileType::Directory,
            _ => FileType::File,
        }
    }

    /// Whether it is one of the mount's own files, whose content is made anew each time it is opened.
    pub fn is_live(&self) -> bool {
        matches!(self.kind, Kind::Stats | Kind::Log | Kind::OwnFolder)
    }

    /// Roughly what it holds, if it is one of the endless names that no listing bounds.
    pub fn derived_weight(&self) -> Option<usize> {
        match &self.kind {
            Kind::Formatted(base, format) => {
                // The type is held several times over: in values, plans and a header.
                let types = base.view().map_or(0, |(view, _)| 4 * view.element().memory() + view.memory());
                let size = self.known_size().and_then(Result::ok).unwrap_or(0);
                let index = if *format == Format::Info { size.min(KEPT_BYTES) } else { (size >> 10).min(2 << 20) };
                Some(2048 + types + index as usize)
            }
            _ => self.view().filter(|_| self.name.contains(&b'@')).map(|(view, _)| 1024 + view.memory()),
        }
    }

    /// For an `.info` that learns of a failure only once the data has been sized, whether it has.
    pub fn reports_failure(&self) -> Option<bool> {
        let Kind::Formatted(base, Format::Info) = &self.kind else { return None };
        base.view().filter(|(view, _)| view.is_sized_by_reading()).map(|(view, _)| view.failure().is_some())
    }

    /// Whether its size could tell something to a user who may search its directory but not read it.
    pub fn has_private_size(&self) -> bool {
        self.tree.runtime.settings.allow_other
            && (self.derived_weight().is_some() || matches!(self.kind, Kind::Outline))
            && self
                .parent
                .as_ref()
                .is_some_and(|parent| parent.access() != self.access() || matches!(parent.kind, Kind::Folder(_)))
    }

    /// The view, if this file is its packed elements.
    fn packed_view(&self) -> Option<&View> {
        match &self.kind {
            Kind::Data(view, _) => Some(view).filter(|view| Format::bare(view) == Format::Bin),
            Kind::Formatted(base, Format::Bin) => Some(base.view()?.0),
            _ => None,
        }
    }

    /// The size, unless finding it takes work.
    fn known_size(&self) -> Option<Result<u64>> {
        match (&self.kind, self.packed_view()) {
            (_, Some(view)) => Some(view.packed_size()),
            (Kind::Data(..) | Kind::Formatted(..) | Kind::Datatype(..) | Kind::Outline, _) => {
                self.rendered.get().map(|content| (**content).clone().map(|content| content.size()))
            }
            (Kind::Plain, _) => Some(Ok(self.source.size())),
            (Kind::Symlink(target), _) => Some(Ok(target.len() as u64)),
            (Kind::Unreadable(error), _) => Some(Err(error.clone())),
            _ => Some(Ok(0)),
        }
    }

    /// Makes [`Self::attributes`] known, which may take a scan. A stored name that cannot be sized has mode 000;
    /// a derived one fails.
    pub fn measure(&self, cancel: Cancel) -> Result<Attributes> {
        if self.known_size().is_none() {
            let content = self.render(cancel);
            match (&content, &self.kind) {
                (Err(error), _) if error.is_transient() => return Err(error.clone()),
                (Err(error), Kind::Data(view, _)) => view.note_failure(error),
                (Ok(_), Kind::Data(view, _)) => view.forget_failure(),
                _ => {}
            }
            self.rendered.get_or_init(|| Box::new(content));
        }
        match self.known_size() {
            Some(Err(error)) if matches!(self.kind, Kind::Formatted(..) | Kind::Outline) => Err(error),
            _ => self.attributes().ok_or_else(|| Error::routine(libc::EIO)),
        }
    }

    pub fn access(&self) -> Access {
        let owner =
            |readers| Access { uid: nix::unistd::geteuid().as_raw(), gid: nix::unistd::getegid().as_raw(), readers };
        match (&self.kind, self.source.stamp()) {
            (Kind::Stats | Kind::OwnFolder, _) => owner(0o444),
            (Kind::Log, _) | (_, Err(_)) => owner(0o400),
            (_, Ok(stamp)) => self.deps().access().into_iter().fold(Access::to_read(stamp), Access::narrow),
        }
    }

    /// `None` until a file whose size takes work has been measured.
    pub fn attributes(&self) -> Option<Attributes> {
        let (size, Access { uid, gid, readers }) = (self.known_size()?, self.access());
        let stamp = self.source.stamp().ok();
        let mode = match self.kind {
            _ if size.is_err() => 0,
            Kind::Symlink(_) => 0o777,
            Kind::Folder(_) | Kind::Plain => stamp.map_or(0, |stamp| stamp.mode & 0o555),
            _ if self.is_directory() => readers | readers >> 2,
            _ => readers,
        };
        let (modified, changed) =
            stamp.map_or((SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH), |stamp| (stamp.modified, stamp.changed));
        // So that `make` and `rsync` see a change of a linked file.
        let modified = self.deps().modified().filter(|_| !matches!(self.kind, Kind::Folder(_))).unwrap_or(modified);
        Some(Attributes { size: size.unwrap_or(0), mode, uid, gid, modified, changed: changed.max(modified) })
    }

    fn render(&self, cancel: Cancel) -> Result<Arc<dyn Content>> {
        let deps = self.own.get_or_init(|| Deps::extending(&self.inherited)).clone();
        let make: Make = match (&self.kind, &self.parent) {
            (Kind::Data(view, name), _) => {
                return Format::bare(view).render(view, name.as_ref().unwrap_or(&self.name), &deps, cancel);
            }
            (Kind::Formatted(base, Format::Info), _) => {
                let base = base.clone();
                Box::new(move |_| base.subject().ok_or_else(|| Error::routine(libc::ENOENT))?.info(&deps))
            }
            (Kind::Formatted(base, format), _) => {
                let (view, name) = base.view().ok_or_else(|| Error::routine(libc::ENOENT))?;
                return format.render(view, name, &deps, cancel);
            }
            (Kind::Datatype(object, dtype), _) => {
                let (object, dtype) = (object.clone(), dtype.clone());
                Box::new(move |_| crate::format::info::Subject::Datatype(&object, &dtype).info(&deps))
            }
            (Kind::Outline, Some(directory)) => {
                let directory = directory.clone();
                Box::new(move |cancel| outline::render(&directory, &deps, cancel))
            }
            _ => return Err(Error::routine(libc::EISDIR)),
        };
        let deps = self.deps().clone();
        let bytes = make(cancel)?;
        if bytes.size() <= KEPT_BYTES && !matches!(self.kind, Kind::Outline) {
            return Ok(Arc::new(bytes));
        }
        // Made again after a change, it would describe the new version.
        let remake = move || make(&AtomicBool::new(false)).and_then(|bytes| deps.check().map(|()| bytes));
        Ok(Generated::whole(self.tree.runtime, bytes, remake))
    }

    /// The content of a file that has been measured.
    pub fn open(&self) -> Result<Arc<dyn Content>> {
        let content: Result<Arc<dyn Content>> = match (&self.kind, self.packed_view(), self.rendered.get()) {
            (Kind::Stats, ..) => return Ok(Arc::new(format!("{:#}\n", self.tree.runtime.stats()).into_bytes())),
            (Kind::Log, ..) => return Ok(Arc::new(journal::latest())),
            (Kind::Plain, ..) => Ok(self.source.clone()),
            (Kind::Unreadable(error), ..) => Err(error.clone()),
            (_, Some(view), _) => view.open(&Deps::default()).map(|values| values as _),
            (.., Some(content)) => (**content).clone(),
            _ => Err(Error::routine(libc::EISDIR)),
        };

        // The kernel may hold pages of this inode, so it must not be opened once a newer one is due.
        self.source.refresh();
        self.deps().check().and(content)
    }

    pub fn xattr_names(&self) -> Result<Vec<u8>> {
        self.subject().map_or(Ok(Vec::new()), |subject| subject.xattr_names())
    }

    pub fn xattr(&self, name: &[u8]) -> Result<Vec<u8>> {
        self.subject().ok_or_else(|| Error::routine(libc::ENODATA))?.xattr(name, &Deps::default())
    }
}
