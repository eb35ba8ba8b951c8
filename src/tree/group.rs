//! A group's links as nodes. Soft links and cycles become relative symlinks.

use std::sync::{Arc, OnceLock};

use super::{Kind, Node};
use crate::error::Result;
use crate::format::View;
use crate::h5::protocol::{Description, ROOT, SMALL_GROUP, Target};
use crate::names::legal;
use crate::object::{Listing, Object};

/// A listing this long is dear to make again, so it lasts as long as its directory.
const LARGE: usize = 4096;
/// The unlisted way to the root of a file of which an external link shows only a part.
const FILE_ROOT: &[u8] = b"%2F";

pub struct Group {
    pub object: Object,
    /// Among the links of its parent.
    position: u32,
    large: OnceLock<Arc<Listing>>,
}

impl Group {
    pub fn new(object: Object, position: usize) -> Self {
        Self { object, position: position as u32, large: OnceLock::new() }
    }

    /// `listing` may be that of an earlier version, which is of no use.
    pub fn expect_descriptions(&self, listing: &Arc<Listing>, position: usize) {
        if listing.names.len() > SMALL_GROUP && self.listing().is_ok_and(|current| Arc::ptr_eq(&current, listing)) {
            self.object.expect_descriptions(listing, position);
        }
    }

    pub fn listing(&self) -> Result<Arc<Listing>> {
        if let Some(listing) = self.large.get() {
            return Ok(listing.clone());
        }
        let listing = self.object.listing()?;
        Ok(if listing.names.len() < LARGE { listing } else { self.large.get_or_init(|| listing).clone() })
    }
}

fn upwards(levels: usize) -> Vec<Vec<u8>> {
    vec![b"..".to_vec(); levels]
}

fn symlink(components: &[Vec<u8>]) -> Kind {
    Kind::Symlink(if components.is_empty() { b"."[..].into() } else { components.join(&b'/').into() })
}

impl Node {
    /// Whoever lists one group is likely to list its siblings next.
    pub(super) fn expect_siblings(&self, group: &Group) {
        if let Some(Kind::Group(parent)) = self.parent.as_ref().map(|parent| &parent.kind)
            && let Ok(listing) = parent.listing()
        {
            parent.object.expect_listings(&listing, group.position as usize);
        }
    }

    /// So is whoever looks a name up in one group after another, as a glob does.
    pub fn expect_lookups_in_siblings(&self) {
        if let (Kind::Group(group), Some(Kind::Group(parent))) = (&self.kind, self.parent.as_ref().map(|up| &up.kind))
            && let Ok(listing) = parent.listing()
            && listing.names.len() > SMALL_GROUP
            && parent.object.has_listed_neighbour(&listing, group.position as usize)
        {
            self.expect_siblings(group);
        }
    }

    pub(super) fn group_child(
        self: &Arc<Self>,
        group: &Group,
        name: &[u8],
        follows: bool,
    ) -> Result<Option<Arc<Self>>> {
        let listing = group.listing()?;
        let Some(position) = listing.names.find(name) else {
            let is_file_root = name.strip_prefix(FILE_ROOT).is_some_and(|rest| rest.iter().all(|&byte| byte == b'~'));
            let root = || self.child(name, |_| Ok(Kind::Group(Group::new(group.object.at(ROOT), 0))));
            return (is_file_root && self.levels_up_to(&group.object.at(ROOT)).is_none()).then(root).transpose();
        };
        let make = |child: &Self| -> Result<Kind> {
            match &listing.targets[position] {
                Target::Soft(path) if !follows => Ok(self.soft_link(group, &listing, path)),
                target => {
                    let deps = if matches!(target, Target::Hard(_)) { child.deps() } else { child.own_deps() };
                    match group.object.follow(&listing, position, deps)? {
                        (object, Description::Group) => Ok(match self.levels_up_to(&object).filter(|_| !follows) {
                            Some(levels) => symlink(&upwards(levels)),
                            None => Kind::Group(Group::new(object, position)),
                        }),
                        (object, Description::Datatype(dtype)) => Ok(Kind::Datatype(object, dtype)),
                        (object, Description::Dataset(dataset)) => {
                            let view = View::new(object, dataset, || child.own_deps())?;
                            Ok(Kind::of_view(view, listing.names.stored(position), name))
                        }
                    }
                }
            }
        };
        self.child(name, |child| {
            make(child).or_else(|error| if error.is_transient() { Err(error) } else { Ok(Kind::Unreadable(error)) })
        })
        .map(Some)
    }

    /// How far above this directory a group is, if it is there.
    fn levels_up_to(&self, object: &Object) -> Option<usize> {
        self.ancestors().position(|node| matches!(&node.kind, Kind::Group(group) if group.object.is(object)))
    }

    fn soft_link(&self, group: &Group, listing: &Listing, path: &[u8]) -> Kind {
        let (mut components, mut walked) = (Vec::new(), b".".to_vec());
        if path.starts_with(b"/") {
            walked.clear();
            components = self.levels_up_to(&group.object.at(ROOT)).map(upwards).unwrap_or_else(|| {
                let names = (0..).map(|tildes| [FILE_ROOT, &b"~".repeat(tildes)].concat());
                names.filter(|name| listing.names.find(name).is_none()).take(1).collect()
            });
        }
        for name in Object::components(path) {
            walked.push(b'/');
            // A name that has to change may have collided, which only its own group knows.
            let in_its_group = || {
                let listing = group.object.resolve(&walked, &Default::default()).ok()?.0.listing().ok()?;
                listing.names.find_stored(name).map(|position| listing.names.shown(position).to_vec())
            };
            let usual = legal(name, 0);
            components.push((usual != name).then(in_its_group).flatten().unwrap_or(usual.into_owned()));
            walked.extend(name);
        }
        symlink(&components)
    }
}
