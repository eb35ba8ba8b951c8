//! `.txt` and `.csv`. One scan finds where each block of elements ends; a read formats only its blocks.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::content::{Content, Generated, Index, join};
use super::scalar::{self, Written};
use super::values::{Cancel, Values, check};
use crate::dtype::{Dtype, Kind};
use crate::error::{Error, Result};
use crate::h5::protocol::Elements;
use crate::limits::TEXT_ELEMENTS;
use crate::select::{Axis, Selection, coordinates, cut};

const BLOCK_VALUES: u64 = 16 << 10;
const BLOCK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Txt,
    Csv,
    ExactCsv,
}

impl Style {
    fn separator(self) -> u8 {
        if self == Self::Txt { b'\t' } else { b',' }
    }

    pub fn write_field(self, text: &[u8], out: &mut Vec<u8>) {
        if self == Self::Txt {
            for part in text.split_inclusive(|byte| matches!(byte, b'\t' | b'\n' | b'\r' | b'\\')) {
                match part {
                    [plain @ .., special @ (b'\t' | b'\n' | b'\r' | b'\\')] => {
                        out.extend(plain.iter().copied().chain(special.escape_ascii()))
                    }
                    plain => out.extend_from_slice(plain),
                }
            }
            return;
        }
        let quote =
            (text.is_empty() || text.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r'))).then_some(b'"');
        out.extend(quote);
        out.extend((self == Self::Csv && is_formula(text)).then_some(b'\''));
        for part in text.split_inclusive(|&byte| byte == b'"') {
            out.extend_from_slice(part);
            out.extend(part.last().filter(|&&last| last == b'"'));
        }
        out.extend(quote);
    }
}

fn is_formula(text: &[u8]) -> bool {
    let is_number =
        || text.iter().any(u8::is_ascii_digit) && str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok());
    match text {
        [b'+' | b'-', _, ..] => !is_number(),
        [b'=' | b'@' | b'\t' | b'\r' | b'\n', ..] => true,
        _ => false,
    }
}

struct Lines {
    values: Arc<Values>,
    style: Style,
    /// Elements to a line.
    width: u64,
}

impl Lines {
    /// `first` is the number of the first element.
    fn format(&self, first: u64, elements: &Elements) -> Result<Vec<u8>> {
        let (dtype, separator) = (&self.values.element, self.style.separator());
        let mut out = Vec::with_capacity(3 * elements.bytes.len() + elements.heap.len());
        let mut column = first % self.width;
        for element in elements.bytes.chunks_exact(dtype.size) {
            dtype.for_each_scalar(0, &mut |class, at| {
                let start = out.len();
                match scalar::write(class, &element[at], &elements.heap, &mut out)? {
                    Written::Text(text) => self.style.write_field(text, &mut out),
                    Written::Json if self.style != Style::Txt => {
                        self.style.write_field(&out.split_off(start), &mut out)
                    }
                    _ => {}
                }
                out.push(separator);
                Ok::<(), Error>(())
            })?;
            column += 1;
            if column == self.width {
                out.pop();
                out.push(b'\n');
                column = 0;
            }
        }
        Ok(out)
    }
}

pub fn render(
    values: Arc<Values>,
    style: Style,
    name: &[u8],
    selection: &Selection,
    cancel: Cancel,
) -> Result<Arc<dyn Content>> {
    let (runtime, per_element) = (values.object.runtime(), values.element.scalar_count());
    let across = selection.kept_axes().last().filter(|_| values.shape.len() > 1 && values.element.members().is_none());
    let width = across.map_or(1, Axis::len);
    if values.count.max(width).saturating_mul(per_element) > TEXT_ELEMENTS {
        return Err(Error::too_large(format_args!("text is limited to {TEXT_ELEMENTS} elements; select less")));
    }
    let header = Header {
        values: values.clone(),
        style,
        name: name.to_vec(),
        across: across.cloned(),
        columns: width * per_element,
    };
    let mut parts = if style == Style::Txt { Vec::new() } else { vec![header.render(cancel)?] };

    let block_len = (BLOCK_VALUES / per_element).min(BLOCK_BYTES / values.element.size as u64).max(1);
    let (lines, kept) = (Lines { values, style, width }, AtomicUsize::new(0));
    let blocks = lines.values.scan(block_len, cancel, |first, elements| {
        let text = lines.format(first, elements)?;
        // Whoever sizes a file is about to read it.
        let has_room = kept.fetch_add(text.len(), Relaxed) + text.len() < runtime.cache.capacity() / 8;
        Ok((text.size(), has_room.then(|| text.as_slice().to_vec())))
    })?;
    let ranges: Vec<_> = blocks.iter().map(|(range, _)| range.clone()).collect();
    let body = Generated::new(runtime, Index::of_sizes(blocks.iter().map(|(_, (size, _))| *size)), move |number| {
        let mut text = Vec::new();
        lines.values.read_in_parts(ranges[number as usize].clone(), &mut |part, elements| {
            lines.format(part.start, &elements).map(|part| text.extend(part))
        })?;
        Ok(text)
    });
    for (number, (_, (_, text))) in (0..).zip(blocks) {
        text.into_iter().for_each(|text| body.keep(number, text));
    }
    parts.push(body);
    join(parts)
}

/// It can be as long as a line, and so is made in blocks too.
struct Header {
    values: Arc<Values>,
    style: Style,
    name: Vec<u8>,
    across: Option<Axis>,
    columns: u64,
}

impl Header {
    fn render(self, cancel: Cancel) -> Result<Arc<dyn Content>> {
        if self.columns == 0 {
            return Ok(Arc::new(b"\n".to_vec()));
        }
        let size = |(number, _)| check(cancel).and_then(|()| Ok(self.block(number)?.size()));
        let sizes: Vec<u64> = cut(0..self.columns, BLOCK_VALUES).map(size).collect::<Result<_>>()?;
        Ok(Generated::new(self.values.object.runtime(), Index::of_sizes(sizes), move |number| self.block(number)))
    }

    fn block(&self, number: u64) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for column in (number * BLOCK_VALUES..self.columns).take(BLOCK_VALUES as usize) {
            let mut name = if self.values.element.members().is_some() { Vec::new() } else { self.name.clone() };
            match &self.across {
                Some(axis) => write!(name, "[{}]", axis.index(column))?,
                None => name_column(&self.values.element, column, &mut name)?,
            }
            self.style.write_field(&name, &mut out);
            out.push(if column + 1 == self.columns { b'\n' } else { b',' });
        }
        Ok(out)
    }
}

/// Appends the way to one scalar of a type, as in `pos.x` and `m[0][1]`.
fn name_column(dtype: &Dtype, mut column: u64, name: &mut Vec<u8>) -> Result<()> {
    match &dtype.kind {
        Kind::Scalar { .. } => {}
        Kind::Array { dims, element } => {
            coordinates(dims, column / element.scalar_count())
                .iter()
                .try_for_each(|index| write!(name, "[{index}]"))?;
            name_column(element, column % element.scalar_count(), name)?;
        }
        Kind::Compound(members) => {
            for member in members {
                let Some(later) = column.checked_sub(member.dtype.scalar_count()) else {
                    name.extend((!name.is_empty()).then_some(b'.'));
                    name.extend(&member.name);
                    return name_column(&member.dtype, column, name);
                };
                column = later;
            }
        }
    }
    Ok(())
}
