//! The view as a tree of [`Node`]s, for FUSE and for `--cat` alike.
//!
//! A node is immutable, and belongs to one version of each file that it came from. Once one of those changes the
//! node is stale, and looking its name up again gives a new one.

mod derived;
mod file;
mod folder;
mod group;
mod listing;
mod outline;
mod selection_files;
mod trail;

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

pub use derived::readings;
pub use file::{Attributes, FileType};
pub use listing::Entries;

use crate::dtype::Dtype;
use crate::error::{At, Error, Result, lossy};
use crate::format::info::Subject;
use crate::format::{Content, Format, View};
use crate::limits::PATH_DEPTH;
use crate::names::Names;
use crate::object::Object;
use crate::runtime::Runtime;
use crate::source::{Deps, Source};

pub const OWN_FOLDER: &str = ".h5mount";

pub struct Tree {
    pub runtime: &'static Runtime,
    /// The formats that listings show.
    pub show: Vec<Format>,
}

pub struct Node {
    tree: &'static Tree,
    parent: Option<Arc<Node>>,
    pub name: Box<[u8]>,
    depth: u16,
    kind: Kind,
    /// The file or folder that gives it its owner and times.
    pub source: Arc<Source>,
    inherited: Arc<Deps>,
    /// Those, and files that only this node depends on.
    own: OnceLock<Arc<Deps>>,
    /// The content, if sizing had to make it.
    rendered: OnceLock<Box<Result<Arc<dyn Content>>>>,
}

enum Kind {
    Folder(Box<folder::Folder>),
    /// A file of a folder that is not HDF5.
    Plain,
    Symlink(Box<[u8]>),
    Group(group::Group),
    Datatype(Object, Arc<Dtype>),
    /// A dataset or a member that is a file, with its stored name if it shows another.
    Data(View, Option<Box<[u8]>>),
    Compound(Box<Compound>),
    /// Another node in a format.
    Formatted(Arc<Node>, Format),
    /// The `.tree` of its parent.
    Outline,
    Unreadable(Error),
    OwnFolder,
    Stats,
    Log,
}

struct Compound {
    view: View,
    stored_name: Box<[u8]>,
    members: OnceLock<Arc<Names>>,
}

impl Tree {
    pub fn new(runtime: &'static Runtime, show: Vec<Format>) -> &'static Self {
        Box::leak(Box::new(Self { runtime, show }))
    }

    /// The root as it is now. A source that cannot be read is a directory whose listing fails.
    pub fn root(&'static self) -> Arc<Node> {
        let source = self.runtime.sources.following(&self.runtime.settings.source);
        let kind = match source.stamp() {
            Ok(stamp) if stamp.is(libc::S_IFDIR) => Kind::Folder(Box::default()),
            _ => Kind::Group(group::Group::new(Object::root(self.runtime, source.clone()), 0)),
        };
        Arc::new(Node::new(self, None, b"", kind, &source, Deps::on(&source)))
    }

    /// The root, if the source can be read.
    pub fn checked_root(&'static self) -> Result<Arc<Node>> {
        retry_if_stale(|| {
            let root = self.root();
            match &root.kind {
                Kind::Group(group) => group.object.describe().map(drop),
                _ => root.source.open().map(drop).at(root.source.path.display()),
            }
            .map(|()| root)
        })
    }

    /// The node at a path, following symlinks as long as they stay in the view.
    pub fn walk(&'static self, path: &[u8]) -> Result<Arc<Node>> {
        retry_if_stale(|| self.checked_root()?.walk(path, &mut { crate::limits::LINK_CHAIN }))
    }
}

/// For work that starts by finding its nodes, and that a change of the source may overtake.
pub fn retry_if_stale<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..4 {
        match work() {
            Err(error) if error.errno() == libc::ESTALE => {}
            outcome => return outcome,
        }
    }
    work()
}

impl Node {
    fn new(
        tree: &'static Tree,
        parent: Option<&Arc<Self>>,
        name: &[u8],
        kind: Kind,
        source: &Arc<Source>,
        deps: Arc<Deps>,
    ) -> Self {
        Self {
            tree,
            parent: parent.cloned(),
            name: name.into(),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            kind,
            source: source.clone(),
            inherited: deps,
            own: OnceLock::new(),
            rendered: OnceLock::new(),
        }
    }

    /// A child in the same file. `make` may add to the child's own dependencies.
    fn child(self: &Arc<Self>, name: &[u8], make: impl FnOnce(&Self) -> Result<Kind>) -> Result<Arc<Self>> {
        let mut child = Self::new(self.tree, Some(self), name, Kind::Plain, &self.source, self.deps().clone());
        child.kind = make(&child)?;
        if child.is_directory() && usize::from(child.depth) > PATH_DEPTH {
            child.kind = Kind::Unreadable(Error::new(
                libc::ELOOP,
                format_args!("deeper than the limit of {PATH_DEPTH} directories"),
            ));
        }
        Ok(Arc::new(child))
    }

    fn deps(&self) -> &Arc<Deps> {
        self.own.get().unwrap_or(&self.inherited)
    }

    fn own_deps(&self) -> &Deps {
        self.own.get_or_init(|| Deps::extending(&self.inherited))
    }

    pub fn is_stale(&self) -> bool {
        self.deps().is_stale()
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Folder(_) | Kind::Group(_) | Kind::Compound(_) | Kind::OwnFolder)
    }

    pub fn link_target(&self) -> Option<&[u8]> {
        if let Kind::Symlink(target) = &self.kind { Some(target) } else { None }
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    /// With the stored name.
    fn view(&self) -> Option<(&View, &[u8])> {
        match &self.kind {
            Kind::Data(view, name) => Some((view, name.as_ref().unwrap_or(&self.name))),
            Kind::Compound(compound) => Some((&compound.view, &compound.stored_name)),
            _ => None,
        }
    }

    fn subject(&self) -> Option<Subject<'_>> {
        match &self.kind {
            Kind::Folder(_) => Some(Subject::Folder),
            Kind::Group(group) => Some(Subject::Group(&group.object)),
            Kind::Datatype(object, dtype) => Some(Subject::Datatype(object, dtype)),
            Kind::Unreadable(error) => Some(Subject::Unreadable(error)),
            Kind::Formatted(base, _) => base.subject(),
            _ => self.view().map(|(view, _)| Subject::Data(view)),
        }
    }

    pub fn lookup(self: &Arc<Self>, name: &[u8]) -> Result<Arc<Self>> {
        let stored = self.stored_child(name, false);
        if self.parent.is_none() && name == OWN_FOLDER.as_bytes() && !matches!(stored, Ok(Some(_))) {
            return Ok(Arc::new(Self::new(self.tree, Some(self), name, Kind::OwnFolder, &self.source, Arc::default())));
        }
        match stored {
            Ok(Some(child)) => Ok(child),
            Err(error) if name != Format::Info.suffix().as_bytes() || error.is_transient() => Err(error),
            _ => self.derived_child(name).inspect(|child| self.watch_for_stored(child)),
        }
    }

    /// With `follows`, a soft link is the object that it leads to.
    fn stored_child(self: &Arc<Self>, name: &[u8], follows: bool) -> Result<Option<Arc<Self>>> {
        match &self.kind {
            Kind::Folder(_) => self.folder_child(name),
            Kind::Group(group) => self.group_child(group, name, follows),
            Kind::Compound(compound) => {
                let members = compound.members(self.tree);
                let member = |number| {
                    self.child(name, |_| Ok(Kind::of_view(compound.view.member(number), members.stored(number), name)))
                };
                members.find(name).map(member).transpose()
            }
            Kind::OwnFolder if name == b"stats" => self.child(name, |_| Ok(Kind::Stats)).map(Some),
            Kind::OwnFolder if name == b"log" => self.child(name, |_| Ok(Kind::Log)).map(Some),
            Kind::OwnFolder => Err(Error::routine(libc::ENOENT)),
            _ => Err(Error::routine(libc::ENOTDIR)),
        }
    }

    fn walk(self: Arc<Self>, path: &[u8], hops: &mut usize) -> Result<Arc<Self>> {
        let leaves = || Error::new(libc::EXDEV, "leads out of the source");
        Object::components(path).try_fold(self, |directory, name| {
            let child =
                if name == b".." { directory.parent.clone().ok_or_else(leaves) } else { directory.lookup(name) }?;
            match child.link_target() {
                None => Ok(child),
                Some([b'/', ..]) => Err(leaves()),
                Some(target) => {
                    *hops = hops.checked_sub(1).ok_or_else(|| Error::routine(libc::ELOOP))?;
                    directory.walk(target, hops)
                }
            }
        })
    }
}

impl Kind {
    fn of_view(view: View, stored_name: &[u8], shown_name: &[u8]) -> Self {
        if view.members().is_some() {
            Self::Compound(Box::new(Compound { view, stored_name: stored_name.into(), members: OnceLock::new() }))
        } else {
            Self::Data(view, (stored_name != shown_name).then(|| stored_name.into()))
        }
    }
}

impl Compound {
    fn members(&self, tree: &Tree) -> &Arc<Names> {
        self.members.get_or_init(|| {
            let names = self.view.members().unwrap_or_default().iter().map(|member| member.name[..].into()).collect();
            Arc::new(Names::new(names, tree.runtime.settings.pad_numbers))
        })
    }
}

/// Its path, starting with the source's name.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = &self.tree.runtime.settings.source;
        let mut names: Vec<&[u8]> = self.ancestors().map(|node| &node.name[..]).collect();
        names.pop();
        names.push(source.file_name().unwrap_or_default().as_bytes());
        names.reverse();
        f.write_str(&lossy(&names.join(&b'/')))
    }
}
