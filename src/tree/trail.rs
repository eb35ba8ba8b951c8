//! Notices a loop over the files of a folder, and opens the next ones ahead of it.

use std::ops::Range;
use std::sync::Arc;

use super::{Kind, Node};
use crate::limits::LINK_CHAIN;
use crate::names::Names;

/// Files prepared ahead, and how many of them in one task.
const AHEAD: usize = 48;
const TASK: usize = 8;

#[derive(Clone, Copy)]
enum Order {
    Listed,
    /// How bash expands a glob.
    Backwards,
    /// How `sorted` goes, and the names that a glob has given.
    Bytewise,
}

const ORDERS: [Order; 3] = [Order::Listed, Order::Backwards, Order::Bytewise];

impl Order {
    /// Where a position of the listing comes in this order.
    fn place(self, names: &Names, position: usize) -> usize {
        match self {
            Self::Listed => position,
            Self::Backwards => names.len() - 1 - position,
            Self::Bytewise => names.rank(names.stored(position)),
        }
    }

    fn position(self, names: &Names, place: usize) -> Option<usize> {
        match self {
            Self::Bytewise => names.position_of_rank(place),
            _ => (place < names.len()).then(|| self.place(names, place)),
        }
    }
}

/// Places are given for each of [`ORDERS`].
#[derive(Default)]
pub struct Trail {
    last: [usize; ORDERS.len()],
    /// The first place that is not prepared.
    prepared: [usize; ORDERS.len()],
    /// Orders often agree for a few files, so the one last followed is tried first.
    order: usize,
    /// What was last looked up inside a file.
    path: Arc<[u8]>,
}

impl Trail {
    /// For a file at these places: the order that the loop follows, and the places to prepare in it.
    fn advance(&mut self, places: [usize; ORDERS.len()]) -> Option<(usize, Range<usize>)> {
        let last = std::mem::replace(&mut self.last, places);
        let order = [self.order].into_iter().chain(0..ORDERS.len()).find(|&order| places[order] == last[order] + 1)?;
        self.order = order;
        let is_on_course = (places[order] + 1..=places[order] + AHEAD).contains(&self.prepared[order]);
        let start = if is_on_course { self.prepared[order] } else { places[order] + 1 };
        self.prepared[order] = start + (places[order] + AHEAD - start) / TASK * TASK;
        Some((order, start..self.prepared[order]))
    }
}

impl Node {
    /// Whoever looks into one HDF5 file of a folder after another will want from the next what the last one gave.
    pub fn expect_in_next_files(&self) -> Option<()> {
        let depth = self.ancestors().skip(1).position(|node| matches!(node.kind, Kind::Folder(_)));
        let depth = depth.filter(|&depth| depth > 0)?;
        let file = self.ancestors().nth(depth)?;
        let parent = file.parent.as_ref()?;
        let Kind::Folder(folder) = &parent.kind else { return None };
        let names = folder.names.get()?;
        let position = names.find(&file.name)?;
        let mut components = Vec::from_iter(self.ancestors().take(depth).map(|node| &node.name[..]));
        components.reverse();

        let mut trail = folder.trail.lock();
        let path = std::mem::replace(&mut trail.path, components.join(&b'/').into());
        let (order, places) = trail.advance(ORDERS.map(|order| order.place(names, position)))?;
        drop(trail);
        for positions in Vec::from_iter(places.filter_map(|place| ORDERS[order].position(names, place))).chunks(TASK) {
            let (parent, names, path, positions) = (parent.clone(), names.clone(), path.clone(), positions.to_vec());
            self.tree.runtime.pool.offer(move || {
                positions.iter().for_each(|&position| drop(parent.prepare(names.shown(position), &path)));
            });
        }
        Some(())
    }

    fn prepare(self: &Arc<Self>, file: &[u8], path: &[u8]) -> Option<Arc<Self>> {
        let node = self.folder_child(file).ok()??.walk(path, &mut { LINK_CHAIN }).ok()?;
        // A glob comes back for each further name, and by then the file is closed.
        if let Kind::Group(group) = &node.kind {
            group.object.list_if_small(&[group.object.address]);
        }
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_in_any_order_finds_its_files_prepared_with_little_waste() {
        let names = Names::new((0..300).map(|number| format!("run{number}").into_bytes().into()).collect(), false);
        for walked in ORDERS {
            let (mut trail, mut times, mut ready) = (Trail::default(), [0; 300], 0);
            for position in (0..).map_while(|place| walked.position(&names, place)) {
                ready += usize::from(times[position] > 0);
                let next = trail.advance(ORDERS.map(|order| order.place(&names, position)));
                for (order, place) in next.into_iter().flat_map(|(order, places)| places.map(move |at| (order, at))) {
                    ORDERS[order].position(&names, place).inspect(|&position| times[position] += 1);
                }
            }
            assert!(ready >= 295, "{ready}");
            assert!(times.iter().sum::<usize>() <= 300 + AHEAD, "{times:?}");
        }
    }

    #[test]
    fn jumping_about_prepares_nothing() {
        let mut trail = Trail::default();
        assert!((1..100).all(|step| trail.advance([step * 37 % 101; ORDERS.len()]).is_none()));
    }
}
