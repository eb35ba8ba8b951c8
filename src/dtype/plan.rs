//! The copies and conversions that take some members of stored elements to packed form.

use std::ops::Range;

use super::encoding::{Encoding, Spacing};
use super::{Class, Dtype, Kind};

/// Which part of each element is wanted. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pick {
    /// Member numbers, from the outermost compound inwards.
    pub path: Vec<usize>,
    /// Some members of the compound at `path`, in this order.
    pub columns: Option<Vec<usize>>,
}

impl Pick {
    /// The dimensions of the array types on the way to the picked type, and that type as stored.
    pub fn follow<'a>(&self, stored: &'a Dtype) -> (Vec<u64>, &'a Dtype) {
        let (dims, mut element) = stored.unwrap_array();
        let mut dims = dims.to_vec();
        for &number in &self.path {
            let (inner_dims, inner) = member(element, number).dtype.unwrap_array();
            dims.extend(inner_dims);
            element = inner;
        }
        (dims, element)
    }

    /// The packed type of what is picked, without the array types around it.
    pub fn element(&self, stored: &Dtype) -> Dtype {
        let picked = self.follow(stored).1;
        let column = |&number| (member(picked, number).name.clone(), member(picked, number).dtype.packed());
        self.columns.as_ref().map_or_else(|| picked.packed(), |columns| Dtype::record(columns.iter().map(column)))
    }
}

fn member(compound: &Dtype, number: usize) -> &super::Member {
    &compound.members().unwrap_or_default()[number]
}

#[derive(Clone, Debug)]
pub struct Plan {
    steps: Vec<Step>,
    pub stored_size: usize,
    pub packed_size: usize,
}

/// `count` neighbours, each of `stored_size` bytes, that become neighbours of `packed_size` bytes.
#[derive(Clone, Debug)]
struct Step {
    from: usize,
    to: usize,
    count: usize,
    stored_size: usize,
    packed_size: usize,
    action: Action,
}

#[derive(Clone, Debug)]
enum Action {
    Convert(Encoding),
    Nested(Plan),
}

impl Step {
    fn is_copy(&self) -> bool {
        matches!(self.action, Action::Convert(Encoding::Plain)) && self.stored_size == self.packed_size
    }

    fn stored_range(&self) -> Range<usize> {
        self.from..self.from + self.count * self.stored_size
    }

    fn apply(&self, count: usize, stored: &[u8], from_stride: usize, packed: &mut [u8], to_stride: usize) {
        match &self.action {
            Action::Convert(encoding) => {
                let from = Spacing { size: self.stored_size, stride: from_stride };
                encoding.convert(count, stored, from, packed, Spacing { size: self.packed_size, stride: to_stride });
            }
            Action::Nested(plan) => plan.apply_strided(count, stored, from_stride, packed, to_stride),
        }
    }
}

impl Plan {
    pub fn new(stored: &Dtype, pick: &Pick) -> Self {
        Self::of(stored, &pick.path, pick.columns.as_deref())
    }

    fn of(stored: &Dtype, path: &[usize], columns: Option<&[usize]>) -> Self {
        let mut plan = Self { steps: Vec::new(), stored_size: stored.size, packed_size: 0 };
        plan.add(stored, 0, path, columns);
        plan
    }

    fn add(&mut self, stored: &Dtype, from: usize, path: &[usize], columns: Option<&[usize]>) {
        match &stored.kind {
            Kind::Scalar { class, width, encoding } => {
                let count = if matches!(class, Class::Complex(_)) { 2 } else { 1 };
                self.push(from, count, stored.size / count, width / count, Action::Convert(encoding.clone()));
            }
            Kind::Array { element, .. } => {
                let (inner, count) = (Self::of(element, path, columns), stored.size / element.size);
                match inner.only_step().filter(|step| step.stored_range() == (0..element.size)) {
                    Some(step) => {
                        self.push(from, count * step.count, step.stored_size, step.packed_size, step.action.clone());
                    }
                    None => self.push(from, count, element.size, inner.packed_size, Action::Nested(inner)),
                }
            }
            Kind::Compound(members) => {
                let mut add = |number: usize, path, columns| {
                    self.add(&members[number].dtype, from + members[number].offset, path, columns);
                };
                match (path.split_first(), columns) {
                    (Some((&number, rest)), _) => add(number, rest, columns),
                    (None, Some(columns)) => columns.iter().for_each(|&number| add(number, &[], None)),
                    (None, None) => (0..members.len()).for_each(|number| add(number, &[], None)),
                }
            }
        }
    }

    fn push(&mut self, from: usize, count: usize, stored_size: usize, packed_size: usize, action: Action) {
        let mut step = Step { from, to: self.packed_size, count, stored_size, packed_size, action };
        self.packed_size += count * packed_size;
        if step.is_copy() {
            let before = self.steps.pop_if(|last| last.is_copy() && last.stored_range().end == from);
            let (from, to) = before.map_or((step.from, step.to), |before| (before.from, before.to));
            let size = self.packed_size - to;
            step = Step { from, to, count: 1, stored_size: size, packed_size: size, ..step };
        }
        self.steps.push(step);
    }

    fn only_step(&self) -> Option<&Step> {
        if let [step] = &self.steps[..] { Some(step) } else { None }
    }

    /// Where in a stored element the packed form lies ready, if it does.
    pub fn plain_offset(&self) -> Option<usize> {
        self.only_step().filter(|step| step.is_copy()).map(|step| step.from)
    }

    pub fn is_identity(&self) -> bool {
        self.plain_offset().is_some() && self.packed_size == self.stored_size
    }

    /// The bytes of a stored element that are read.
    pub fn stored_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.steps.iter().map(Step::stored_range)
    }

    /// Fills `packed` from as many elements of `stored`.
    pub fn apply(&self, stored: &[u8], packed: &mut [u8]) {
        let count = packed.len() / self.packed_size;
        match self.only_step() {
            _ if count == 0 => {}
            _ if self.is_identity() => packed.copy_from_slice(&stored[..packed.len()]),
            Some(step) if step.stored_range() == (0..self.stored_size) => {
                step.apply(count * step.count, stored, step.stored_size, packed, step.packed_size);
            }
            _ => self.apply_strided(count, stored, self.stored_size, packed, self.packed_size),
        }
    }

    pub fn apply_to_vec(&self, stored: &[u8]) -> Vec<u8> {
        let mut packed = vec![0; stored.len() / self.stored_size * self.packed_size];
        self.apply(stored, &mut packed);
        packed
    }

    fn apply_strided(&self, count: usize, stored: &[u8], from_stride: usize, packed: &mut [u8], to_stride: usize) {
        // Every step visits the same few records while they are in the processor's cache.
        const RECORDS_AT_ONCE: usize = 128;
        for first in (0..count).step_by(RECORDS_AT_ONCE) {
            let records = RECORDS_AT_ONCE.min(count - first);
            for step in &self.steps {
                let (from, to) = (first * from_stride + step.from, first * to_stride + step.to);
                if step.count == 1 {
                    step.apply(records, &stored[from..], from_stride, &mut packed[to..], to_stride);
                    continue;
                }
                for i in 0..records {
                    let (stored, packed) = (&stored[from + i * from_stride..], &mut packed[to + i * to_stride..]);
                    step.apply(step.count, stored, step.stored_size, packed, step.packed_size);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn stored_types() -> impl Strategy<Value = Dtype> {
        let scalar = (0..4u32, any::<bool>()).prop_map(|(power, big)| {
            let (class, encoding) =
                (Class::Int { signed: true }, if big { Encoding::BigEndian } else { Encoding::Plain });
            Dtype { size: 1 << power, kind: Kind::Scalar { class, width: 1 << power, encoding } }
        });
        scalar.prop_recursive(3, 24, 4, |inner| {
            let compound = prop::collection::vec((inner.clone(), 0..2usize), 1..5).prop_map(|parts| {
                let mut size = 0;
                let members = parts.into_iter().map(|(dtype, gap)| {
                    size += gap + dtype.size;
                    super::super::Member { name: Vec::new(), offset: size - dtype.size, dtype }
                });
                let kind = Kind::Compound(members.collect());
                Dtype { size, kind }
            });
            prop_oneof![(inner, 1..4u64).prop_map(|(element, n)| Dtype::array(&[n], element)), compound]
        })
    }

    fn model(dtype: &Dtype, bytes: &[u8], path: &[usize]) -> Vec<u8> {
        match &dtype.kind {
            Kind::Scalar { encoding: Encoding::BigEndian, .. } => bytes[..dtype.size].iter().rev().copied().collect(),
            Kind::Scalar { .. } => bytes[..dtype.size].to_vec(),
            Kind::Array { element, .. } => {
                bytes[..dtype.size].chunks(element.size).flat_map(|bytes| model(element, bytes, path)).collect()
            }
            Kind::Compound(members) => match path.split_first() {
                Some((&i, rest)) => model(&members[i].dtype, &bytes[members[i].offset..], rest),
                None => members.iter().flat_map(|m| model(&m.dtype, &bytes[m.offset..], &[])).collect(),
            },
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn a_plan_equals_a_plain_walk(
            dtype in stored_types(), turns: [usize; 2], depth in 0..3usize, n in 0..200usize,
        ) {
            let mut pick = Pick::default();
            for turn in &turns[..depth] {
                let number = pick.follow(&dtype).1.members().map(|members| turn % members.len());
                pick.path.extend(number);
            }
            let stored: Vec<u8> = (0..n * dtype.size).map(|i| (i * 7 % 251) as u8).collect();
            let want: Vec<u8> = stored.chunks(dtype.size).flat_map(|bytes| model(&dtype, bytes, &pick.path)).collect();
            prop_assert_eq!(Plan::new(&dtype, &pick).apply_to_vec(&stored), want);
        }
    }
}
