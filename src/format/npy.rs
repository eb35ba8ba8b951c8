//! `.npy`: a header, then the packed elements. Variable-length strings are first measured, and get a fixed width.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::content::{Content, Generated, Index, join};
use super::values::{Cancel, Values};
use crate::allocator::zeroed;
use crate::dtype::{Class, Dtype, FloatFormat, Kind, heap};
use crate::error::{Error, Result, checked_size};
use crate::limits::TEXT_ELEMENTS;

const BLOCK_BYTES: u64 = 256 << 10;
const LONG_DOUBLE: FloatFormat = if cfg!(target_arch = "x86_64") { FloatFormat::Extended } else { FloatFormat::Quad };

/// NumPy's name for a scalar type. Here a `VarString` is one of UTF-32, `width` bytes long.
pub fn type_code(class: &Class, width: usize) -> String {
    let is_known = |format: &FloatFormat| format.width() < 16 || *format == LONG_DOUBLE;
    let order = if width == 1 { '|' } else { '<' };
    match class {
        Class::Int { signed } | Class::Enum { signed, .. } if width <= 8 => {
            format!("{order}{}{width}", if *signed { 'i' } else { 'u' })
        }
        Class::Bool => "|b1".into(),
        Class::Float(format) if is_known(format) => format!("<f{width}"),
        Class::Complex(format) if is_known(format) => format!("<c{width}"),
        Class::FixedString => format!("|S{width}"),
        Class::VarString => format!("<U{}", width / 4),
        _ => format!("|V{width}"),
    }
}

fn tuple(dims: &[u64]) -> String {
    format!(
        "({}{})",
        Vec::from_iter(dims.iter().map(u64::to_string)).join(", "),
        if dims.len() == 1 { "," } else { "" }
    )
}

/// A Python string in ASCII. Bytes that are not UTF-8 become surrogates, as in file names.
fn literal(name: &[u8]) -> String {
    let mut text = String::from("'");
    for chunk in name.utf8_chunks() {
        for code in
            chunk.valid().chars().map(u32::from).chain(chunk.invalid().iter().map(|&byte| 0xdc00 + u32::from(byte)))
        {
            let _ = match code {
                0x27 | 0x5c => write!(text, "\\{}", code as u8 as char),
                0x20..0x7f => write!(text, "{}", code as u8 as char),
                _ => write!(text, "\\U{code:08x}"),
            };
        }
    }
    text + "'"
}

fn describe(dtype: &Dtype) -> String {
    match &dtype.kind {
        Kind::Scalar { class, width, .. } => format!("'{}'", type_code(class, *width)),
        Kind::Array { dims, element } => format!("{}, {}", describe(element), tuple(dims)),
        Kind::Compound(members) => {
            let fields =
                members.iter().map(|member| format!("({}, {})", literal(&member.name), describe(&member.dtype)));
            format!("[{}]", Vec::from_iter(fields).join(", "))
        }
    }
}

fn header(dtype: &Dtype, shape: &[u64]) -> Arc<Vec<u8>> {
    let text = format!("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", describe(dtype), tuple(shape));
    let (version, length_bytes) = if text.len() + 64 <= u16::MAX.into() { (1, 2) } else { (2, 4) };
    let total = (8 + length_bytes + text.len() + 1).next_multiple_of(64);
    let length = (total - 8 - length_bytes).to_le_bytes();
    let mut header = [b"\x93NUMPY", &[version, 0][..], &length[..length_bytes], text.as_bytes()].concat();
    header.resize(total - 1, b' ');
    header.push(b'\n');
    Arc::new(header)
}

pub fn render(values: Arc<Values>, cancel: Cancel) -> Result<Arc<dyn Content>> {
    if !values.element.is_variable() {
        return join(vec![header(&values.element, &values.shape), values]);
    }
    let widened = measure_strings(&values, cancel)?;
    let (header, size) = (header(&widened, &values.shape), widened.size as u64);
    let block_len = BLOCK_BYTES.div_ceil(size);
    let index = Index::Even { block: block_len * size, total: checked_size([values.count, size])? };
    let places = places(&values.element, &widened);
    let body = Generated::new(values.object.runtime(), index, move |number| {
        let block = number * block_len..values.count.min((number + 1) * block_len);
        let mut out = zeroed((block.end - block.start) * size)?;
        let mut targets = out.chunks_exact_mut(widened.size);
        values.read_in_parts(block, &mut |_, elements| {
            for (element, target) in elements.bytes.chunks_exact(values.element.size).zip(&mut targets) {
                for Place { from, to, is_string, is_unicode } in &places {
                    let value = if *is_string {
                        heap::payload(&element[from.clone()], &elements.heap)?
                    } else {
                        &element[from.clone()]
                    };
                    let target = target[to.clone()].iter_mut();
                    if *is_unicode {
                        let text = String::from_utf8_lossy(value);
                        target
                            .zip(text.chars().flat_map(|c| u32::from(c).to_le_bytes()))
                            .for_each(|(to, from)| *to = from);
                    } else {
                        target.zip(value).for_each(|(to, from)| *to = *from);
                    }
                }
            }
            Ok(())
        })?;
        Ok(out)
    });
    join(vec![header, body])
}

/// A string, or a part without any, in two types that differ only in their strings.
struct Place {
    from: Range<usize>,
    to: Range<usize>,
    is_string: bool,
    is_unicode: bool,
}

fn places(from: &Dtype, to: &Dtype) -> Vec<Place> {
    fn add(from: &Dtype, to: &Dtype, at: (usize, usize), found: &mut Vec<Place>) {
        match (&from.kind, &to.kind, from.is_variable()) {
            (Kind::Array { element: a, .. }, Kind::Array { element: b, .. }, true) => {
                (0..from.size / a.size).for_each(|n| add(a, b, (at.0 + n * a.size, at.1 + n * b.size), found));
            }
            (Kind::Compound(a), Kind::Compound(b), true) => {
                a.iter().zip(b).for_each(|(a, b)| add(&a.dtype, &b.dtype, (at.0 + a.offset, at.1 + b.offset), found));
            }
            (.., is_string) => {
                found.push(Place {
                    from: at.0..at.0 + from.size,
                    to: at.1..at.1 + to.size,
                    is_string,
                    is_unicode: to.is_variable(),
                });
            }
        }
    }
    let mut found = Vec::new();
    add(from, to, (0, 0), &mut found);
    found
}

#[derive(Clone, Copy, Default)]
struct Longest {
    bytes: usize,
    characters: usize,
    is_binary: bool,
}

/// The element type with each string as wide as its longest value.
fn measure_strings(values: &Values, cancel: Cancel) -> Result<Dtype> {
    if values.count > TEXT_ELEMENTS {
        return Err(Error::too_large(format_args!("strings are limited to {TEXT_ELEMENTS} elements; select less")));
    }
    // The strings of an array member share one width. A type of the same structure, in which each string's size is
    // one more than its number, tells which.
    let mut count = 0;
    let numbered = values.element.map_scalars(&mut |class, width| {
        count += usize::from(*class == Class::VarString);
        Dtype::scalar(class.clone(), if *class == Class::VarString { count } else { width })
    });
    let strings = places(&values.element, &numbered).into_iter().filter(|place| place.is_string);
    let strings: Vec<_> = strings.map(|place| (place.from, place.to.len() - 1)).collect();
    let longest = Mutex::new(vec![Longest::default(); count]);
    values.scan(BLOCK_BYTES.div_ceil(values.element.size as u64), cancel, |_, elements| {
        let mut longest = longest.lock();
        for element in elements.bytes.chunks_exact(values.element.size) {
            for (at, number) in &strings {
                let (text, longest) = (heap::payload(&element[at.clone()], &elements.heap)?, &mut longest[*number]);
                longest.bytes = longest.bytes.max(text.len());
                match str::from_utf8(text) {
                    Ok(text) => longest.characters = longest.characters.max(text.chars().count()),
                    Err(_) => longest.is_binary = true,
                }
            }
        }
        Ok(())
    })?;
    let mut longest = longest.into_inner().into_iter();
    Ok(values.element.map_scalars(&mut |class, width| match (*class == Class::VarString)
        .then(|| longest.next())
        .flatten()
    {
        Some(Longest { bytes, is_binary: true, .. }) => Dtype::scalar(Class::FixedString, bytes),
        Some(Longest { characters, .. }) => Dtype::scalar(Class::VarString, 4 * characters.max(1)),
        None => Dtype::scalar(class.clone(), width),
    }))
}
