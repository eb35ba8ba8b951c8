//! The text after `@`: `5`, `a:b:c`, `1+100+121`, `at-NAME`, `at1-NAME` and `mask-NAME`, joined by commas.

use std::num::IntErrorKind;
use std::sync::Arc;

use super::index_file::IndexFile;
use super::{Axis, Selection};
use crate::error::{At, Error, Result, lossy};
use crate::limits::SELECTION_INDICES;

/// Finds the selection file of a `NAME`.
pub type IndexFiles<'a> = &'a dyn Fn(&str) -> Result<Arc<IndexFile>>;

impl Selection {
    /// Selects from the result of this selection.
    pub fn refine(&self, text: &[u8], files: IndexFiles) -> Result<Self> {
        let text = lossy(text);
        let mut refined = self.clone();
        let kept: Vec<usize> = (0..self.axes.len()).filter(|&axis| self.kept[axis]).collect();
        // A lone `:` selects all of anything, a scalar too.
        let words: Vec<&str> = if text == ":" { Vec::new() } else { text.split(',').collect() };
        if words.len() > kept.len() {
            return Err(Error::bad_name(format_args!("the selection has more axes than the shape {:?}", self.shape())));
        }
        for (number, (word, axis)) in words.into_iter().zip(kept).enumerate() {
            let positions = parse_axis(word, self.axes[axis].len(), files).at(format_args!("axis {number}"))?;
            refined.axes[axis] = self.axes[axis].select(&positions);
            refined.kept[axis] = integer(word).is_err();
        }
        Ok(refined)
    }
}

fn parse_axis(word: &str, len: u64, files: IndexFiles) -> Result<Axis> {
    match word.split_once('-') {
        Some(("at", name)) => files(name)?.indices(len, 0),
        Some(("at1", name)) => files(name)?.indices(len, 1),
        Some(("mask", name)) => files(name)?.mask(len),
        _ => {
            let mut parts = word.split('+').map(|part| parse_part(part, len)).collect::<Result<Vec<_>>>()?;
            if parts.len() == 1 {
                return Ok(parts.swap_remove(0));
            }
            if parts.iter().map(Axis::len).fold(0, u64::saturating_add) > SELECTION_INDICES as u64 {
                return Err(too_many_indices());
            }
            Ok(Axis::list(parts.iter().flat_map(Axis::indices).collect()))
        }
    }
}

pub(super) fn too_many_indices() -> Error {
    Error::bad_name(format_args!("the list is over the limit of {SELECTION_INDICES} indices"))
}

fn parse_part(part: &str, len: u64) -> Result<Axis> {
    let optional = |text: &str| if text.is_empty() { Ok(None) } else { integer(text).map(Some) };
    match *part.split(':').collect::<Vec<_>>() {
        [index] => Ok(Axis::stride(in_range(integer(index)?, len)?, 1, 1)),
        [start, stop] => slice(optional(start)?, optional(stop)?, 1, len),
        [start, stop, step] => slice(optional(start)?, optional(stop)?, optional(step)?.unwrap_or(1), len),
        _ => Err(Error::bad_name(format_args!("'{part}' is not start:stop:step"))),
    }
}

fn integer(text: &str) -> Result<i64> {
    match text.parse::<i64>() {
        Ok(value) if !text.starts_with('+') => Ok(value.max(-i64::MAX)),
        // Python clamps a bound of any size.
        Err(error) if *error.kind() == IntErrorKind::PosOverflow && is_digits(text) => Ok(i64::MAX),
        Err(error) if *error.kind() == IntErrorKind::NegOverflow && is_digits(&text[1..]) => Ok(-i64::MAX),
        _ => Err(Error::bad_name(format_args!("'{text}' is not a whole number"))),
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A negative index counts from the end.
pub(super) fn in_range(index: i64, len: u64) -> Result<u64> {
    let position = if index < 0 { len.checked_sub(index.unsigned_abs()) } else { Some(index as u64) };
    let out_of_range = || Error::bad_name(format_args!("index {index} is out of range for length {len}"));
    position.filter(|&position| position < len).ok_or_else(out_of_range)
}

fn slice(start: Option<i64>, stop: Option<i64>, step: i64, len: u64) -> Result<Axis> {
    if step == 0 {
        return Err(Error::bad_name("the step cannot be zero"));
    }
    let len = i128::from(len);
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let clamp = |bound: i64| (i128::from(bound) + if bound < 0 { len } else { 0 }).clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (start.map_or(from, clamp), stop.map_or(to, clamp));
    let distance = ((stop - start) * i128::from(step.signum())).max(0) as u64;
    Ok(Axis::stride(start.max(0) as u64, step, distance.div_ceil(step.unsigned_abs())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn refine(selection: &Selection, text: &str) -> Result<Selection> {
        selection.refine(text.as_bytes(), &|_| Err(Error::bad_name("no files")))
    }

    #[test]
    fn axes_select_as_in_python() {
        let cases: [(&str, &[u64]); 8] = [
            ("-1", &[9]),
            ("7:", &[7, 8, 9]),
            ("::4", &[0, 4, 8]),
            ("::-4", &[9, 5, 1]),
            ("-3:99999999999999999999", &[7, 8, 9]),
            ("2:-20:-1", &[2, 1, 0]),
            ("5:2", &[]),
            ("0:2+9+9", &[0, 1, 9, 9]),
        ];
        for (text, want) in cases {
            let got: Vec<u64> = refine(&Selection::whole(&[10]), text).unwrap().axes()[0].indices().collect();
            assert_eq!(got, want, "{text}");
        }
    }

    #[test]
    fn malformed_selections_are_refused() {
        for text in ["", "10", "-11", "1,1", "::0", "1:2:3:4", "+1", "1+", "1.0", "x", " 1"] {
            assert_eq!(refine(&Selection::whole(&[10]), text).unwrap_err().errno(), libc::ENOENT, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(3000))]

        #[test]
        fn whatever_parses_stays_in_range(first in "[-0-9:+,]{1,7}", second in "[-0-9:+]{1,5}", len in 0..30u64) {
            let once = refine(&Selection::whole(&[len, 7]), &first);
            for selection in once.iter().cloned().chain(once.iter().flat_map(|once| refine(once, &second))) {
                prop_assert!(selection.axes().iter().zip([len, 7]).all(|(axis, len)| axis.indices().all(|i| i < len)));
            }
        }
    }
}
