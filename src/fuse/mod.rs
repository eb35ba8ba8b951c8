//! Translates between the kernel and the tree. The kernel may keep every answer until it is told of a change.

mod caller;
mod directory;
mod handles;
mod inodes;
mod requests;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use fuser::*;

use crate::codec::Scratch;
use crate::error::{Error, Result, contain_panic, lossy};
use crate::format::Cancel;
use crate::tree::{self, Attributes, Node, Tree, retry_if_stale};

use crate::source::Access;
use caller::Caller;

const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// The most that one request reads.
pub const REQUEST_BYTES: u32 = 1 << 20;

pub struct Filesystem {
    tree: &'static Tree,
    /// From `-o uid=` and `-o gid=`.
    owner: (Option<u32>, Option<u32>),
    inodes: inodes::Inodes,
    handles: handles::Handles,
    unfinished: parking_lot::Mutex<directory::Unfinished>,
    requests: requests::Requests,
}

fn file_type(node: &Node) -> FileType {
    match node.file_type() {
        tree::FileType::Directory => FileType::Directory,
        tree::FileType::File => FileType::RegularFile,
        tree::FileType::Symlink => FileType::Symlink,
    }
}

fn must_ask_each_time(node: &Node) -> bool {
    node.has_private_size() || node.reports_failure().is_some()
}

impl Filesystem {
    pub fn new(tree: &'static Tree, root: Arc<Node>, owner: (Option<u32>, Option<u32>)) -> &'static Self {
        let (inodes, requests) =
            (inodes::Inodes::new(tree, root), requests::Requests::new(tree.runtime.pool.threads().min(32) + 3));
        Box::leak(Box::new(Self {
            tree,
            owner,
            inodes,
            handles: Default::default(),
            unfinished: Default::default(),
            requests,
        }))
    }

    pub fn threads(&self) -> usize {
        self.requests.threads
    }

    /// Tells the kernel what is out of date. It may have dropped those already, so errors mean nothing.
    pub fn notify(&self, notifier: &Notifier) {
        for inodes::Notice { number, parent, node } in self.inodes.take_notices() {
            if node.is_directory() {
                let _ = notifier.inval_inode(INodeNo(number), 0, 0);
            }
            // Waiting behind a scan would hold up every other notice, and every lookup in that directory.
            if self.requests.is_held(parent) {
                self.inodes.mark_outdated(number);
                continue;
            }
            let (parent, name) = (INodeNo(parent), OsStr::from_bytes(&node.name));
            // A directory that has only expired stays someone's working directory.
            let is_unsupported = |error: std::io::Error| error.raw_os_error() == Some(libc::ENOTSUP);
            let must_go = !node.is_directory() || node.derived_weight().is_some() && !node.is_stale();
            if number != inodes::ROOT && (must_go || notifier.expire_entry(parent, name).is_err_and(is_unsupported)) {
                let _ = notifier.inval_entry(parent, name);
            }
        }
    }

    fn translate(&self, number: u64, node: &Node, attributes: Attributes) -> FileAttr {
        let (uid, gid) = if node.is_live() { (None, None) } else { self.owner };
        FileAttr {
            ino: INodeNo(number),
            size: attributes.size,
            blocks: attributes.size.div_ceil(512),
            atime: attributes.modified,
            mtime: attributes.modified,
            ctime: attributes.changed,
            crtime: attributes.changed,
            kind: file_type(node),
            perm: attributes.mode as u16,
            // For a directory, 1 tells `find` that its subdirectories are not counted.
            nlink: 1,
            uid: uid.unwrap_or(attributes.uid),
            gid: gid.unwrap_or(attributes.gid),
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }

    /// Logs an error with its path, and gives its number.
    fn refuse(&self, number: INodeNo, child: Option<&OsStr>, error: &Error) -> Errno {
        if let (false, Ok((node, _))) = (error.is_routine(), self.inodes.last_known(number.0)) {
            log::warn!("{node}{}: {error}", child.map_or(String::new(), |name| format!("/{}", lossy(name.as_bytes()))));
        }
        Errno::from_i32(if error.errno() == libc::EAGAIN { libc::EIO } else { error.errno() })
    }

    /// For a file that exists, and so must not seem absent.
    fn refuse_content(&self, number: INodeNo, error: Error) -> Errno {
        let is_telling = matches!(error.errno(), libc::EACCES | libc::EBUSY | libc::EFBIG | libc::ELOOP);
        self.refuse(number, None, &if is_telling { error } else { error.with_errno(libc::EIO) })
    }

    /// A file that could not be sized or opened has failed its reader as much as a failed read.
    fn count_failure(&self, errno: Errno) -> Errno {
        self.tree.runtime.counters.failed_reads.add((errno == Errno::EIO).into());
        errno
    }

    fn may_read(&self, caller: Caller, node: &Node) -> bool {
        let (access, (uid, gid)) = (node.access(), if node.is_live() { (None, None) } else { self.owner });
        caller.may_read(Access { uid: uid.unwrap_or(access.uid), gid: gid.unwrap_or(access.gid), ..access })
    }

    /// Also returns how long the kernel may keep the name.
    fn find(&self, caller: Caller, parent: u64, name: &[u8], cancel: Cancel) -> Result<(FileAttr, Duration)> {
        if name.len() > crate::names::LONGEST {
            return Err(Error::routine(libc::ENAMETOOLONG));
        }
        retry_if_stale(|| {
            let directory = self.inodes.get(parent)?;
            directory.expect_lookups_in_siblings();
            let (number, node) = self.inodes.identify(parent, directory.lookup(name)?);
            node.expect_in_next_files();
            let attributes = node.measure(cancel)?;
            if node.has_private_size() && !self.may_read(caller, &node) {
                return Err(Error::routine(libc::EACCES));
            }
            self.inodes.remember(number, parent, &node);
            Ok((
                self.translate(number, &node, attributes),
                if must_ask_each_time(&node) { Duration::ZERO } else { FOREVER },
            ))
        })
    }

    fn open_file(&self, number: u64, caller: Caller) -> Result<(FileHandle, FopenFlags)> {
        let node = self.inodes.get(number)?;
        // The mode says the same, but the kernel checks it only with `default_permissions`.
        if node.is_live() && !self.may_read(caller, &node) {
            return Err(Error::routine(libc::EACCES));
        }
        let content = node.open()?;
        if !node.is_live() {
            log::info!("{node}: opened");
        }
        let caching = if node.is_live() { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::FOPEN_KEEP_CACHE };
        Ok((FileHandle(self.handles.add(content)), caching | FopenFlags::FOPEN_NOFLUSH))
    }

    fn read_file<'a>(&self, handle: u64, offset: u64, size: u32, buffer: &'a mut Scratch) -> Result<&'a [u8]> {
        let content = self.handles.get(handle)?;
        let out = buffer.sized(content.size().saturating_sub(offset).min(size.into()) as usize)?;
        if !out.is_empty() {
            contain_panic(|| content.read_at(offset, out))?;
        }
        Ok(out)
    }

    fn reply_xattr(&self, number: INodeNo, size: u32, reply: ReplyXattr, get: impl Fn(&Node) -> Result<Vec<u8>>) {
        match retry_if_stale(|| get(&*self.inodes.get(number.0)?)) {
            Ok(value) if size == 0 => reply.size(value.len() as u32),
            Ok(value) if value.len() <= size as usize => reply.data(&value),
            Ok(_) => reply.error(Errno::ERANGE),
            Err(error) => reply.error(self.refuse(number, None, &error)),
        }
    }
}

impl fuser::Filesystem for &'static Filesystem {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        let wanted = InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_PARALLEL_DIROPS | InitFlags::FUSE_CACHE_SYMLINKS;
        // Each fails only by being more than this kernel has.
        let _ = config.add_capabilities(wanted & config.capabilities());
        let _ = config.set_max_write(REQUEST_BYTES);
        let _ = config.set_max_background(64);
        Ok(())
    }

    fn interrupt(&self, _: &Request, id: RequestId) -> std::result::Result<(), Errno> {
        self.requests.interrupt(id);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (this, id, caller, name) = (*self, request.request_id(), Caller::of(request), name.to_owned());
        self.requests.run(move || {
            match this
                .requests
                .in_directory(id, parent.0, |cancel| this.find(caller, parent.0, name.as_bytes(), cancel))
            {
                Ok((attributes, lifetime)) => reply.entry_with_ttls(&FOREVER, &lifetime, &attributes, Generation(0)),
                Err(error) => reply.error(this.count_failure(this.refuse(parent, Some(&name), &error))),
            }
        });
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        self.inodes.forget(number.0, lookups);
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let this = *self;
        self.requests.run(move || {
            let node = this.inodes.get(number.0).or_else(|_| this.inodes.last_known(number.0).map(|(node, _)| node));
            match node.ok().and_then(|node| Some(this.translate(number.0, &node, node.attributes()?))) {
                Some(attributes) => reply.attr(&FOREVER, &attributes),
                None => reply.error(Errno::ESTALE),
            }
        });
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        match self.inodes.last_known(number.0).as_ref().ok().and_then(|(node, _)| node.link_target()) {
            Some(target) => reply.data(target),
            None => reply.error(Errno::EINVAL),
        }
    }

    fn open(&self, request: &Request, number: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let (this, caller) = (*self, Caller::of(request));
        self.requests.run(move || match this.open_file(number.0, caller) {
            Ok((handle, flags)) => reply.opened(handle, flags),
            Err(error) => reply.error(this.count_failure(this.refuse_content(number, error))),
        });
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let this = *self;
        self.requests.run(move || match this.read_file(handle.0, offset, size, &mut Scratch::default()) {
            Ok(bytes) => reply.data(bytes),
            Err(error) => {
                if flags.0 & libc::O_DIRECT != 0
                    || this.handles.is_second_failure(number.0, offset..offset + u64::from(size))
                {
                    this.tree.runtime.counters.failed_reads.add(1);
                }
                reply.error(this.refuse_content(number, error));
            }
        });
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.error(Errno::ENOSYS);
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        reply.ok();
        self.handles.remove(handle.0);
    }

    /// The kernel then stops asking, and keeps listings.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn readdirplus(
        &self,
        request: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let (this, id) = (*self, request.request_id());
        self.requests.run(move || {
            match this
                .requests
                .in_directory(id, number.0, |_| retry_if_stale(|| this.list(number.0, offset, &mut reply)))
            {
                Ok(()) => reply.ok(),
                Err(error) => reply.error(this.refuse(number, None, &error)),
            }
        });
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let root = self.inodes.last_known(inodes::ROOT).ok();
        let blocks =
            root.and_then(|(root, _)| root.source.stamp().map(|stamp| stamp.size.div_ceil(4096)).ok()).unwrap_or(0);
        reply.statfs(
            blocks,
            0,
            0,
            self.tree.runtime.counters.inodes.get(),
            0,
            4096,
            crate::names::LONGEST as u32,
            4096,
        );
    }

    fn getxattr(&self, _: &Request, number: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        let (this, name) = (*self, name.to_owned());
        self.requests.run(move || this.reply_xattr(number, size, reply, |node| node.xattr(name.as_bytes())));
    }

    fn listxattr(&self, request: &Request, number: INodeNo, size: u32, reply: ReplyXattr) {
        let (this, caller) = (*self, Caller::of(request));
        // The kernel checks no permission for this.
        let may_list = move |node: &Node| !this.tree.runtime.settings.allow_other || this.may_read(caller, node);
        let list = move |node: &Node| if may_list(node) { node.xattr_names() } else { Ok(Vec::new()) };
        self.requests.run(move || this.reply_xattr(number, size, reply, list));
    }
}
