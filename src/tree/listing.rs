//! What a directory lists.

use std::sync::Arc;

use super::{Kind, Node};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::names::{LONGEST, Names};
use crate::object::Listing;

/// The stored names of a directory at one moment.
#[derive(Clone)]
pub enum Entries {
    Links(Arc<Listing>),
    Others(Arc<Names>),
}

impl Entries {
    fn names(&self) -> &Names {
        match self {
            Self::Links(listing) => &listing.names,
            Self::Others(names) => names,
        }
    }

    /// Position 0 is for what the directory lists of itself, and each later one for a stored name.
    pub fn positions(&self) -> usize {
        self.names().len() + 1
    }
}

impl Node {
    pub fn entries(&self) -> Result<Entries> {
        match &self.kind {
            Kind::Group(group) => {
                self.expect_siblings(group);
                group.listing().map(Entries::Links)
            }
            Kind::Compound(compound) => Ok(Entries::Others(compound.members(self.tree).clone())),
            Kind::OwnFolder => {
                Ok(Entries::Others(Arc::new(Names::new(vec![b"log"[..].into(), b"stats"[..].into()], false))))
            }
            _ => self.folder_names().map(Entries::Others),
        }
    }

    /// The child at a position of `entries`, unless it has vanished since.
    pub(super) fn stored_at(self: &Arc<Self>, entries: &Entries, position: usize) -> Result<Option<Arc<Self>>> {
        let Some(position) = position.checked_sub(1) else { return Ok(None) };
        if let (Kind::Group(group), Entries::Links(listing)) = (&self.kind, entries) {
            group.expect_descriptions(listing, position);
        }
        let name = entries.names().shown(position);
        self.stored_child(name, false).or_else(|error| {
            if error.is_transient() { Err(error) } else { self.child(name, |_| Ok(Kind::Unreadable(error))).map(Some) }
        })
    }

    /// That child, and its formats that `--show` lists.
    pub fn listed_at(self: &Arc<Self>, entries: &Entries, position: usize) -> Result<Vec<Arc<Self>>> {
        let mut nodes = Vec::from_iter(self.stored_at(entries, position)?);
        let stem = match nodes.first() {
            _ if self.tree.show.is_empty() => return Ok(nodes),
            None if position == 0 && matches!(self.kind, Kind::Group(_)) => Box::default(),
            Some(base) if base.view().is_some() || matches!(base.kind, Kind::Unreadable(_)) => base.name.clone(),
            _ => return Ok(nodes),
        };
        for format in self.tree.show.iter().filter(|&&format| position > 0 || format == Format::Info) {
            let name = [&stem, format.suffix().as_bytes()].concat();
            if name.len() <= LONGEST && entries.names().find(&name).is_none() {
                match self.lookup(&name) {
                    // `x.exact.csv` may be the `.csv` of a stored `x.exact`.
                    Ok(node) if matches!(&node.kind, Kind::Formatted(_, found) if found == format) => nodes.push(node),
                    Err(error) if Error::is_transient(&error) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(nodes)
    }
}
