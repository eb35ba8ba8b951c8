//! Groups: each is listed once, and its links are followed here rather than by libhdf5.

use std::sync::Arc;

use super::Object;
use crate::cache::{Lane, Weigh};
use crate::error::{At, Error, Result, lossy};
use crate::h5::protocol::{Address, Description, Effort, Links, Query, ROOT, Target};
use crate::limits::LINK_CHAIN;
use crate::names::{Names, sort_naturally};
use crate::source::{Deps, Purpose};

/// Objects described, or groups listed, in one request.
const BATCH: usize = 32;
/// Batches that a walk prepares ahead, on either side: bash expands a glob backwards.
const AHEAD: usize = 3;

/// In natural order.
pub struct Listing {
    pub names: Names,
    pub targets: Vec<Target>,
    /// Empty unless the group is small.
    descriptions: Descriptions,
}

/// Of the hard links among some links.
struct Descriptions(Vec<Option<Result<Description>>>);

impl Weigh for Descriptions {
    fn weight(&self) -> usize {
        let weigh = |description: &Option<_>| match description {
            Some(Ok(Description::Dataset(dataset))) => 128 + dataset.dtype.memory(),
            Some(Ok(Description::Datatype(dtype))) => dtype.memory(),
            _ => 64,
        };
        self.0.iter().map(weigh).sum()
    }
}

impl Weigh for Listing {
    fn weight(&self) -> usize {
        let weigh = |target: &Target| match target {
            Target::Soft(path) => path.len(),
            Target::External(both) => 64 + both.0.len() + both.1.len(),
            _ => 0,
        };
        let targets = size_of_val(&self.targets[..]) + self.targets.iter().map(weigh).sum::<usize>();
        self.names.memory() + targets + self.descriptions.weight()
    }
}

impl Listing {
    fn new(Links { links, descriptions }: Links, pad_numbers: bool) -> Self {
        let is_described = !descriptions.is_empty();
        let mut entries: Vec<_> =
            links.into_iter().zip(descriptions.into_iter().chain(std::iter::repeat(None))).collect();
        sort_naturally(&mut entries, |((name, _), _)| name);
        let ((names, targets), descriptions): ((Vec<_>, Vec<_>), Vec<_>) = entries.into_iter().unzip();
        let descriptions = Descriptions(if is_described { descriptions } else { Vec::new() });
        Self { names: Names::new(names, pad_numbers), targets, descriptions }
    }

    fn batch(&self, number: usize) -> &[Target] {
        self.targets.chunks(BATCH).nth(number).unwrap_or_default()
    }
}

fn hard(target: &Target) -> Option<Address> {
    if let Target::Hard(address) = target { Some(*address) } else { None }
}

impl Object {
    pub fn listing(&self) -> Result<Arc<Listing>> {
        // A listing that is cached must not hide a writer.
        self.file.source.check_hdf5()?;
        self.runtime().metadata.load(self.key("listing"), Lane::Wanted, || {
            let list = |effort| self.ask(Query::List(effort), &Deps::default());
            let (links, _) = list(Effort::Usual)
                .or_else(|error| if error.is_transient() { Err(error) } else { list(Effort::Names) })?;
            Ok(Listing::new(links, self.runtime().settings.pad_numbers))
        })
    }

    fn describe_batch(&self, listing: &Listing, number: usize) -> Result<Arc<Descriptions>> {
        self.runtime().metadata.load(self.key("descriptions").nth(number as u64), Lane::Wanted, || {
            let addresses: Vec<Address> = listing.batch(number).iter().filter_map(hard).collect();
            let mut results = self.file.ask_each(&addresses, &Query::Describe)?.into_iter();
            Ok(Descriptions(
                listing.batch(number).iter().map(|target| hard(target).and_then(|_| results.next())).collect(),
            ))
        })
    }

    /// For a listing that has reached `position`: describes the objects after it in the background.
    pub fn expect_descriptions(&self, listing: &Arc<Listing>, position: usize) {
        if listing.descriptions.0.is_empty() && position.is_multiple_of(BATCH) {
            self.ahead(listing, position / BATCH, "descriptions", |group, listing, number| {
                let _ = group.describe_batch(listing, number);
            });
        }
    }

    /// For a walk that enters the child at `position`: lists it together with the siblings after it.
    pub fn expect_listings(&self, listing: &Arc<Listing>, position: usize) {
        self.ahead(listing, position / BATCH, "listings", Self::list_batch);
        self.list_batch(listing, position / BATCH);
    }

    /// Whether a group beside the child at `position` has been listed.
    pub fn has_listed_neighbour(&self, listing: &Listing, position: usize) -> bool {
        let neighbours = [position.wrapping_sub(1), position + 1].into_iter();
        let mut addresses = neighbours.filter_map(|position| hard(listing.targets.get(position)?));
        addresses.any(|address| self.runtime().metadata.expects(self.at(address).key("listing")))
    }

    fn ahead(&self, listing: &Arc<Listing>, current: usize, what: &str, work: fn(&Self, &Listing, usize)) {
        let key = self.key(what);
        let near = (1..=AHEAD).flat_map(|distance| [Some(current + distance), current.checked_sub(distance)]).flatten();
        for number in near.filter(|number| number * BATCH < listing.targets.len()) {
            if !self.runtime().metadata.expects(key.nth(number as u64)) {
                let (group, listing) = (self.clone(), listing.clone());
                self.runtime().pool.offer(move || work(&group, &listing, number));
            }
        }
    }

    fn list_batch(&self, listing: &Listing, number: usize) {
        let _ = self.runtime().metadata.load(self.key("listings").nth(number as u64), Lane::Wanted, || {
            let is_group = |&position: &usize| matches!(self.describe_hard(listing, position), Ok(Description::Group));
            let positions = (number * BATCH..).take(listing.batch(number).len());
            let groups = positions.filter(is_group).filter_map(|position| hard(&listing.targets[position]));
            self.list_if_small(&Vec::from_iter(groups));
            Ok(Vec::<u8>::new())
        });
    }

    /// Lists groups of this file ahead of need. Whatever fails here is asked for again when it is needed.
    pub fn list_if_small(&self, groups: &[Address]) {
        let (runtime, key) = (self.runtime(), |address| self.at(address).key("listing"));
        let groups = Vec::from_iter(groups.iter().copied().filter(|&address| !runtime.metadata.expects(key(address))));
        if groups.is_empty() {
            return;
        }
        let results = self.file.ask(&groups, Query::List(Effort::Guess), &Deps::default());
        for (&address, links) in groups.iter().zip(results.map(|(results, _)| results).unwrap_or_default()) {
            if let Ok(links) = links {
                let listing = Arc::new(Listing::new(links, runtime.settings.pad_numbers));
                runtime.metadata.insert(key(address), Lane::Wanted, &listing);
            }
        }
    }

    fn describe_hard(&self, listing: &Listing, position: usize) -> Result<Description> {
        let description = match listing.descriptions.0.get(position) {
            Some(description) => description.clone(),
            None => self.describe_batch(listing, position / BATCH)?.0[position % BATCH].clone(),
        };
        description.unwrap_or_else(|| Err(Error::routine(libc::ENOENT)))
    }

    /// Where a link of this group leads. Other files on the way join `deps`.
    pub fn follow(&self, listing: &Listing, position: usize, deps: &Deps) -> Result<(Self, Description)> {
        self.follow_within(listing, position, deps, &mut { LINK_CHAIN })
    }

    fn follow_within(
        &self,
        listing: &Listing,
        position: usize,
        deps: &Deps,
        hops: &mut usize,
    ) -> Result<(Self, Description)> {
        let mut hop = || {
            let too_long =
                || Error::new(libc::ELOOP, format_args!("a cycle, or a chain of more than {LINK_CHAIN} links"));
            hops.checked_sub(1).map(|left| *hops = left).ok_or_else(too_long)
        };
        match &listing.targets[position] {
            Target::Hard(address) => Ok((self.at(*address), self.describe_hard(listing, position)?)),
            Target::Soft(path) => hop().and_then(|()| self.resolve_within(path, deps, hops)),
            Target::External(both) => {
                hop()?;
                let root = self.file.other(&both.0, Purpose::Link, deps)?;
                root.listing()?;
                root.resolve_within(&both.1, deps, hops).map_err(|error| match error.errno() {
                    libc::ENOENT => error.at(lossy(&both.0)),
                    _ => error,
                })
            }
            Target::Unknown(class) => Err(Error::damaged(format_args!("a link of the unknown class {class}"))),
        }
    }

    /// The object at a path, which starts from this group unless it is absolute.
    pub fn resolve(&self, path: &[u8], deps: &Deps) -> Result<(Self, Description)> {
        self.resolve_within(path, deps, &mut { LINK_CHAIN })
    }

    fn resolve_within(&self, path: &[u8], deps: &Deps, hops: &mut usize) -> Result<(Self, Description)> {
        let mut found = (if path.starts_with(b"/") { self.at(ROOT) } else { self.clone() }, Description::Group);
        for name in Self::components(path) {
            let absent = || Err(Error::bad_name("no such object")).at(lossy(path));
            let (group, Description::Group) = found else { return absent() };
            let listing = group.listing()?;
            let Some(position) = listing.names.find_stored(name) else { return absent() };
            found = group.follow_within(&listing, position, deps, hops)?;
        }
        Ok(found)
    }

    /// In HDF5, `..` is an ordinary name.
    pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
    }
}
