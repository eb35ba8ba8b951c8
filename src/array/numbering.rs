//! Gives each chunk one number, for cache keys and for locating neighbours together.

use crate::error::{Result, checked_size};
use crate::limits::SELECTION_INDICES;
use crate::select::{Axis, coordinates};

/// In C order over the whole grid. Where that has too many chunks to count, over those that a selection touches.
#[derive(Hash)]
pub struct Numbering {
    axes: Vec<Axis>,
    lens: Vec<u64>,
}

impl Numbering {
    pub fn new(grid: &[u64], chunk: &[u64], selected: &[Axis]) -> Result<Self> {
        let touched = |(axis, chunk): (&Axis, &u64)| match axis.sorted() {
            axis if axis.len() <= SELECTION_INDICES as u64 => {
                Axis::list(axis.indices().map(|index| index / chunk).collect()).sorted()
            }
            axis => {
                Axis::stride(axis.index(0) / chunk, 1, axis.index(axis.len() - 1) / chunk - axis.index(0) / chunk + 1)
            }
        };
        let axes: Vec<Axis> = match checked_size(grid.iter().copied()) {
            Ok(_) => grid.iter().copied().map(Axis::whole).collect(),
            Err(_) => selected.iter().zip(chunk).map(touched).collect(),
        };
        checked_size(axes.iter().map(Axis::len))?;
        Ok(Self { lens: axes.iter().map(Axis::len).collect(), axes })
    }

    pub fn count(&self) -> u64 {
        self.lens.iter().product()
    }

    pub fn number(&self, coordinates: impl Iterator<Item = u64>) -> u64 {
        self.axes.iter().zip(coordinates).fold(0, |number, (axis, at)| number * axis.len() + axis.rank(at))
    }

    pub fn coordinates(&self, number: u64) -> impl Iterator<Item = u64> {
        coordinates(&self.lens, number).into_iter().zip(&self.axes).map(|(at, axis)| axis.index(at))
    }
}
