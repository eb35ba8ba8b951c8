//! Names that are not stored: `NAME[,NAME…][@SELECTION][.SUFFIX]`, `.info` and `.tree`.

use std::sync::Arc;

use clap::ValueEnum;

use super::{Kind, Node, selection_files};
use crate::error::{Error, Result, lossy};
use crate::format::{Format, View};

/// One way to read a name.
#[derive(Debug, PartialEq)]
pub struct Reading<'a> {
    base: &'a [u8],
    selection: Option<&'a [u8]>,
    format: Option<Format>,
}

/// The ways to read a name as derived, those with the longest base first.
pub fn readings(name: &[u8]) -> Vec<Reading<'_>> {
    let mut readings = Vec::new();
    for format in Format::value_variants().iter().copied().map(Some).chain([None]) {
        let Some(stem) = name.strip_suffix(format.map_or("", Format::suffix).as_bytes()) else { continue };
        if format.is_some() {
            readings.push(Reading { base: stem, selection: None, format });
        }
        if let Some(at) = stem.iter().rposition(|&byte| byte == b'@') {
            readings.push(Reading { base: &stem[..at], selection: Some(&stem[at + 1..]), format });
        }
    }
    readings.retain(|reading| !reading.base.is_empty());
    readings.sort_by_key(|reading| (std::cmp::Reverse(reading.base.len()), reading.selection.map(<[u8]>::len)));
    readings
}

impl Node {
    pub(super) fn derived_child(self: &Arc<Self>, name: &[u8]) -> Result<Arc<Self>> {
        match name {
            b".tree" => return self.child(name, |_| Ok(Kind::Outline)),
            b".info" => return self.child(name, |_| Ok(Kind::Formatted(self.clone(), Format::Info))),
            _ => {}
        }
        let readings = readings(name);
        for reading in &readings {
            if let Some(base) = self.stored_child(reading.base, true)? {
                return self.derive(name, base, reading);
            }
        }
        let mut refusal = self.absence(name);
        for reading in readings.iter().filter(|reading| reading.format.is_some()) {
            match self.table(reading.base) {
                Ok(Some(table)) => return self.derive(name, table, reading),
                Ok(None) => {}
                Err(error) if error.errno() == libc::ENOENT => refusal = error,
                Err(error) => return Err(error),
            }
        }
        Err(refusal)
    }

    /// Explains the grammar if the name starts with that of a dataset.
    fn absence(self: &Arc<Self>, name: &[u8]) -> Error {
        let is_dataset = |end: &usize| {
            self.stored_child(&name[..*end], true).is_ok_and(|child| child.is_some_and(|child| child.view().is_some()))
        };
        let Some(end) = (1..name.len()).filter(|&end| b".@[(".contains(&name[end])).rfind(is_dataset) else {
            return Error::routine(libc::ENOENT);
        };
        let suffixes = Vec::from_iter(Format::value_variants().iter().map(|format| format.suffix())).join(" ");
        Error::bad_name(format_args!(
            "after '{}' may come a selection such as @0:3, and then one of {suffixes}",
            lossy(&name[..end])
        ))
    }

    /// A sibling of `base`, which is a child of this directory, that shows it in a format.
    pub(super) fn formatted(self: &Arc<Self>, name: &[u8], base: Arc<Self>, format: Format) -> Result<Arc<Self>> {
        match (base.view(), &base.kind) {
            _ if format == Format::Info && base.subject().is_some() => {}
            (Some((view, _)), _) => format.check(view).and(view.packed_size()).map(drop)?,
            (_, Kind::Unreadable(error)) => return Err(error.clone()),
            (_, Kind::Group(_)) => {
                return Err(Error::bad_name(
                    "a group has only .info; for a table, name its datasets, as in GROUP/a,b.csv",
                ));
            }
            _ => return Err(Error::routine(libc::ENOENT)),
        }
        Ok(Arc::new(Self::new(
            self.tree,
            Some(self),
            name,
            Kind::Formatted(base.clone(), format),
            &base.source,
            base.deps().clone(),
        )))
    }

    fn derive(self: &Arc<Self>, name: &[u8], mut base: Arc<Self>, reading: &Reading) -> Result<Arc<Self>> {
        if let Some(text) = reading.selection {
            let (view, stored_name) = match (base.view(), &base.kind) {
                (Some(found), _) => found,
                (_, Kind::Unreadable(error)) => return Err(error.clone()),
                _ => return Err(Error::bad_name("only a dataset or a member takes a selection")),
            };
            base = self.child(name, |child| {
                if !Arc::ptr_eq(base.deps(), self.deps()) {
                    child.own_deps().include(base.deps());
                }
                let files = |file: &str| selection_files::load(self.tree.runtime, file, child.own_deps());
                Ok(Kind::of_view(view.select(text, &files)?, stored_name, name))
            })?;
        }
        match reading.format {
            Some(format) => self.formatted(name, base, format),
            None => Ok(base),
        }
    }

    /// The children that `list` names between commas, side by side. The longest stored name wins.
    fn table(self: &Arc<Self>, list: &[u8]) -> Result<Option<Arc<Self>>> {
        if !list.contains(&b',') || matches!(self.kind, Kind::Folder(_)) {
            return Ok(None);
        }
        let (words, mut columns) = (Vec::from_iter(list.split(|&byte| byte == b',')), Vec::new());
        let mut rest = &words[..];
        while !rest.is_empty() {
            let find = |len| self.stored_child(&rest[..len].join(&b','), true).transpose().map(|found| (len, found));
            let absent = || Error::bad_name(format_args!("there is no '{}' for the table", lossy(rest[0])));
            let (len, column) = (1..=rest.len()).rev().find_map(find).ok_or_else(absent)?;
            columns.push(column?);
            rest = &rest[len..];
        }
        let make = |table: &Self| {
            if let Kind::Compound(compound) = &self.kind {
                let numbers = columns.iter().filter_map(|column| compound.members(self.tree).find(&column.name));
                return Ok(compound.view.some_members(numbers.collect()));
            }
            let view = |column: &Arc<Self>| {
                table.own_deps().include(column.deps());
                let found = column.view().map(|(view, name)| (name.to_vec(), view.clone()));
                found.ok_or_else(|| Error::bad_name("is not a dataset that can be read").at(lossy(&column.name)))
            };
            View::table(columns.iter().map(view).collect::<Result<_>>()?)
        };
        self.child(list, |table| Ok(Kind::Data(make(table)?, None))).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(1000))]

        #[test]
        fn each_reading_spells_the_name(name in "(x|@|1|,|\\.|\\.csv|\\.exact){0,7}") {
            let readings = readings(name.as_bytes());
            prop_assert!(readings.is_sorted_by(|a, b| a.base.len() >= b.base.len()));
            for Reading { base, selection, format } in readings {
                let selection = selection.map_or(Vec::new(), |text| [b"@", text].concat());
                let suffix = format.map_or("", Format::suffix);
                prop_assert_eq!([base, &selection, suffix.as_bytes()].concat(), name.as_bytes());
            }
        }
    }
}
