//! The nodes that the kernel knows, by inode number.
//!
//! A directory's number comes from its path, and it is bound to a new node when its own is stale. A file's number
//! also depends on its version, and never comes to mean other bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cache::fingerprint;
use crate::error::{Error, Result};
use crate::tree::{Node, Tree};

pub const ROOT: u64 = 1;
const HASHED: u64 = 1 << 62;
/// The kernel forgets only under memory pressure, so beyond this it is asked to drop derived names.
const DERIVED_BYTES: usize = 16 << 20;
/// A reply that was under way may undo the first notice.
const NOTICES: u8 = 2;

pub struct Inodes {
    tree: &'static Tree,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    inodes: FxHashMap<u64, Inode>,
    /// Stored directories are numbered in the order in which they are first seen. `find` and `du` visit a large
    /// directory by number, and what we prepare ahead follows the listing.
    directories: FxHashMap<u64, u64>,
    /// Numbers of files that went stale through another file, and whose successors must not get them.
    spent: FxHashSet<u64>,
    /// How many more times the kernel must be told that an inode is out of date.
    owed: FxHashMap<u64, u8>,
    derived: VecDeque<(u64, usize)>,
    derived_bytes: usize,
    /// The count of changes at the last search for stale nodes.
    searched_at: u64,
}

struct Inode {
    node: Arc<Node>,
    parent: u64,
    lookups: u64,
    is_known_stale: bool,
}

/// Something that the kernel must drop.
pub struct Notice {
    pub number: u64,
    pub parent: u64,
    pub node: Arc<Node>,
}

impl Inodes {
    pub fn new(tree: &'static Tree, root: Arc<Node>) -> Self {
        let mut table = Table::default();
        table.inodes.insert(ROOT, Inode { node: root, parent: ROOT, lookups: 1, is_known_stale: false });
        Self { tree, table: Mutex::new(table) }
    }

    /// The node as it was last bound, and its parent's number.
    pub fn last_known(&self, number: u64) -> Result<(Arc<Node>, u64)> {
        let table = self.table.lock();
        table
            .inodes
            .get(&number)
            .map(|inode| (inode.node.clone(), inode.parent))
            .ok_or_else(|| Error::routine(libc::ESTALE))
    }

    /// A directory as it is now, or a file as it was.
    pub fn get(&self, number: u64) -> Result<Arc<Node>> {
        let (old, parent) = self.last_known(number)?;
        if !old.is_directory() || !old.is_stale() {
            return Ok(old);
        }
        let node = if number == ROOT { self.tree.root() } else { self.get(parent)?.lookup(&old.name)? };
        if !node.is_directory() {
            return Err(Error::routine(libc::ENOENT));
        }
        self.table.lock().rebind(number, &node);
        Ok(node)
    }

    /// The number of a child, and the node that already has that number, or else `node` itself.
    pub fn identify(&self, parent: u64, node: Arc<Node>) -> (u64, Arc<Node>) {
        let version = (!node.is_directory() && !node.is_live()).then(|| (node.source.version, node.reports_failure()));
        let (table, mut attempt) = (&mut *self.table.lock(), 0);
        loop {
            let mut number = fingerprint((parent, &node.name, node.file_type(), version, attempt)) as u64 >> 2 | HASHED;
            if node.is_directory() && node.derived_weight().is_none() {
                let next = ROOT + 1 + table.directories.len() as u64;
                number = *table.directories.entry(number).or_insert(next);
            }
            match table.inodes.get(&number) {
                None if !table.spent.contains(&number) => return (number, node),
                Some(inode) if inode.parent == parent && inode.node.name == node.name => match inode.node.is_stale() {
                    false => return (number, inode.node.clone()),
                    true if node.is_directory() => return (number, node),
                    true => {}
                },
                _ => {}
            }
            attempt += 1;
        }
    }

    /// Counts one reference by the kernel.
    pub fn remember(&self, number: u64, parent: u64, node: &Arc<Node>) {
        let mut table = self.table.lock();
        let inode = table.inodes.entry(number).or_insert_with(|| Inode {
            node: node.clone(),
            parent,
            lookups: 0,
            is_known_stale: false,
        });
        inode.lookups += 1;
        if inode.lookups == 1 {
            if let Some(weight) = node.derived_weight() {
                table.derived.push_back((number, weight));
                table.derived_bytes += weight;
            }
        } else if node.is_directory() && !Arc::ptr_eq(&inode.node, node) && inode.node.is_stale() {
            table.rebind(number, node);
        }
        if node.is_stale() {
            table.searched_at = 0;
            table.owed.insert(number, NOTICES);
        }
        self.tree.runtime.counters.inodes.set(table.inodes.len() as u64);
    }

    pub fn forget(&self, number: u64, lookups: u64) {
        let mut table = self.table.lock();
        let Some(inode) = table.inodes.get_mut(&number).filter(|_| number != ROOT) else { return };
        inode.lookups = inode.lookups.saturating_sub(lookups);
        let gone = (inode.lookups == 0).then(|| table.inodes.remove(&number)).flatten();
        if gone
            .as_ref()
            .is_some_and(|Inode { node, .. }| !node.is_directory() && node.is_stale() && !node.source.is_stale())
        {
            table.spent.insert(number);
        }
        self.tree.runtime.counters.inodes.set(table.inodes.len() as u64);
        drop(table);
    }

    pub fn mark_outdated(&self, number: u64) {
        self.table.lock().owed.insert(number, NOTICES);
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        let (table, changes) = (&mut *self.table.lock(), crate::source::changes());
        if std::mem::replace(&mut table.searched_at, changes) != changes {
            for (&number, inode) in
                table.inodes.iter_mut().filter(|(_, inode)| !inode.is_known_stale && inode.node.is_stale())
            {
                inode.is_known_stale = true;
                table.owed.insert(number, NOTICES);
            }
        }
        let mut numbers = Vec::from_iter(table.owed.keys().copied());
        table.owed.retain(|_, owed| {
            *owed -= 1;
            *owed > 0
        });
        // The newest stays, however large.
        while table.derived_bytes > DERIVED_BYTES
            && table.derived.len() > 1
            && let Some((number, weight)) = table.derived.pop_front()
        {
            table.derived_bytes -= weight;
            numbers.push(number);
        }
        let notice = |number| {
            table.inodes.get(&number).map(|inode| Notice { number, parent: inode.parent, node: inode.node.clone() })
        };
        numbers.into_iter().filter_map(notice).collect()
    }
}

impl Table {
    fn rebind(&mut self, number: u64, node: &Arc<Node>) {
        if let Some(inode) = self.inodes.get_mut(&number) {
            (inode.node, inode.is_known_stale, self.searched_at) = (node.clone(), false, 0);
            self.owed.insert(number, NOTICES);
        }
    }
}
