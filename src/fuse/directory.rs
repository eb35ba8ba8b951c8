//! `readdirplus` without `opendir`: an offset alone says where a listing goes on.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Weak};

use fuser::{FileType, Generation, INodeNo, ReplyDirectoryPlus};
use lru::LruCache;

use super::{FOREVER, Filesystem, file_type, must_ask_each_time};
use crate::error::Result;
use crate::tree::{Entries, Node};

const UNFINISHED: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// An offset holds the number of its listing, the position of a stored name, and a count of that name's formats.
const FORMAT_BITS: u32 = 4;
const PLACE_BITS: u32 = 36;
const END: u64 = i64::MAX as u64;

/// Listings that took more than one reply. Each goes on with the names that it began with, so that a change
/// neither skips nor repeats any.
pub struct Unfinished {
    latest: u64,
    listings: LruCache<u64, Begun>,
}

#[derive(Clone)]
struct Begun {
    inode: u64,
    origin: Weak<Node>,
    entries: Entries,
}

impl Default for Unfinished {
    fn default() -> Self {
        Self { latest: 0, listings: LruCache::new(UNFINISHED) }
    }
}

impl Filesystem {
    pub(super) fn list(&self, number: u64, offset: u64, reply: &mut ReplyDirectoryPlus) -> Result<()> {
        if offset == END {
            return Ok(());
        }
        let directory = self.inodes.get(number)?;
        let (mut listing, place) = (offset >> PLACE_BITS, offset & ((1 << PLACE_BITS) - 1));
        let mut unfinished = self.unfinished.lock();
        let begun = unfinished.listings.get(&listing).filter(|begun| begun.inode == number && offset > 0).cloned();
        if begun.is_none() {
            unfinished.latest = unfinished.latest % ((END >> PLACE_BITS) - 1) + 1;
            listing = unfinished.latest;
        }
        drop(unfinished);
        let Begun { origin, entries, .. } = match begun {
            Some(begun) => begun,
            None => Begun { inode: number, origin: Arc::downgrade(&directory), entries: directory.entries()? },
        };
        if origin.as_ptr() != Arc::as_ptr(&directory) {
            self.inodes.mark_outdated(number);
        }

        let (first, mut skipped) = ((place >> FORMAT_BITS) as usize, (place & ((1 << FORMAT_BITS) - 1)) as usize);
        let mut is_empty = true;
        'full: for position in first..entries.positions() {
            let nodes = match directory.listed_at(&entries, position) {
                Ok(nodes) => nodes,
                Err(error) if is_empty => return Err(error),
                // The kernel has to learn of the inodes that were counted.
                Err(_) => break,
            };
            let dots = [(".", number), ("..", self.inodes.last_known(number).map_or(number, |(_, parent)| parent))];
            let dots = if position == 0 { &dots[..] } else { &[] };
            let count = dots.len() + nodes.len();
            for slot in std::mem::take(&mut skipped)..count {
                let is_last = position + 1 == entries.positions() && slot + 1 == count;
                let next =
                    if is_last { END } else { listing << PLACE_BITS | (position << FORMAT_BITS | (slot + 1)) as u64 };
                let is_full = match dots.get(slot) {
                    Some(&(name, number)) => reply.add_without_attr(INodeNo(number), next, FileType::Directory, name),
                    None => self.add(number, &nodes[slot - dots.len()], next, reply),
                };
                if is_full {
                    break 'full;
                }
                if is_last {
                    self.unfinished.lock().listings.pop(&listing);
                    return Ok(());
                }
                is_empty = false;
            }
        }
        self.unfinished.lock().listings.put(listing, Begun { inode: number, origin, entries });
        Ok(())
    }

    /// Returns whether the reply was full. Listing never scans, so some names go without attributes.
    fn add(&self, parent: u64, node: &Arc<Node>, next: u64, reply: &mut ReplyDirectoryPlus) -> bool {
        let (number, node) = self.inodes.identify(parent, node.clone());
        let name = OsStr::from_bytes(&node.name);
        let Some(attributes) = node.attributes().filter(|_| !must_ask_each_time(&node)) else {
            return reply.add_without_attr(INodeNo(number), next, file_type(&node), name);
        };
        let is_full = reply.add(next, name, &FOREVER, &self.translate(number, &node, attributes), Generation(0));
        if !is_full {
            self.inodes.remember(number, parent, &node);
        }
        is_full
    }
}
