//! One value as text, and any value as JSON.

use std::io::Write;

use super::number::{write_complex, write_float, write_integer};
use crate::dtype::{Class, Dtype, Kind, heap, integer, without_padding};
use crate::error::Result;

/// What [`write`] made of a value.
pub enum Written<'a> {
    /// It has been written, and needs no quoting in a table. In JSON it is a number.
    Number,
    /// The same, but in JSON it is a string.
    Word,
    /// It has been written as JSON.
    Json,
    /// Nothing has been written: this is text from the file, for the caller to escape.
    Text(&'a [u8]),
}

pub fn enum_position(names: &[(i128, Vec<u8>)], bytes: &[u8], signed: bool) -> Option<usize> {
    let value = integer(bytes, signed);
    names.binary_search_by_key(&value, |(value, _)| *value).ok()
}

#[inline]
pub fn write<'a>(class: &'a Class, bytes: &'a [u8], heap: &'a [u8], out: &mut Vec<u8>) -> Result<Written<'a>> {
    match class {
        Class::Int { signed } => write_integer(bytes, *signed, out),
        Class::Bool => write_integer(bytes, true, out),
        Class::Enum { signed, names } => match enum_position(names, bytes, *signed) {
            Some(position) => return Ok(Written::Text(&names[position].1)),
            None => write_integer(bytes, *signed, out),
        },
        Class::Float(format) => {
            return Ok(if write_float(*format, bytes, out) { Written::Number } else { Written::Word });
        }
        Class::Complex(format) => {
            write_complex(*format, bytes, out);
            return Ok(Written::Word);
        }
        Class::Opaque => {
            return Ok(bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")).map(|()| Written::Word)?);
        }
        Class::FixedString => return Ok(Written::Text(without_padding(bytes))),
        Class::VarString | Class::Reference(_) => return heap::payload(bytes, heap).map(Written::Text),
        Class::Sequence(item) => {
            let (items, heap) = heap::sequence(bytes, heap, item.size)?;
            return write_json_array(&[(items.len() / item.size) as u64], item, items, heap, out)
                .map(|()| Written::Json);
        }
    }
    Ok(Written::Number)
}

/// A byte that is not UTF-8 becomes the four characters `\xNN`.
pub fn as_unicode(text: &[u8]) -> String {
    text.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(serde_json::Value::String(as_unicode(text)).to_string().as_bytes());
}

/// Nested lists of packed elements; with no dimensions, the element alone.
pub fn write_json_array(dims: &[u64], element: &Dtype, bytes: &[u8], heap: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let Some((&len, inner)) = dims.split_first() else { return write_json(element, bytes, heap, out) };
    out.push(b'[');
    for (number, part) in bytes.chunks((bytes.len() / len.max(1) as usize).max(1)).enumerate() {
        out.extend((number > 0).then_some(b','));
        write_json_array(inner, element, part, heap, out)?;
    }
    out.push(b']');
    Ok(())
}

fn write_json(dtype: &Dtype, bytes: &[u8], heap: &[u8], out: &mut Vec<u8>) -> Result<()> {
    match &dtype.kind {
        Kind::Array { dims, element } => write_json_array(dims, element, bytes, heap, out)?,
        Kind::Compound(members) => {
            for (number, member) in members.iter().enumerate() {
                out.push(if number == 0 { b'{' } else { b',' });
                write_json_string(&member.name, out);
                out.push(b':');
                write_json(&member.dtype, &bytes[member.offset..][..member.dtype.size], heap, out)?;
            }
            out.push(b'}');
        }
        Kind::Scalar { class, .. } => {
            let start = out.len();
            match write(class, bytes, heap, out)? {
                Written::Number | Written::Json => {}
                Written::Word => write_json_string(&out.split_off(start), out),
                Written::Text([]) if matches!(class, Class::Reference(_)) => out.extend(b"null"),
                Written::Text(text) => write_json_string(text, out),
            }
        }
    }
    Ok(())
}

/// The text or number alone, without quotes or escapes; anything else as JSON.
pub fn bare(dtype: &Dtype, bytes: &[u8], heap: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    match dtype.class() {
        Some(class) => {
            if let Written::Text(text) = write(class, bytes, heap, &mut out)? {
                out.extend_from_slice(text);
            }
        }
        None => write_json(dtype, bytes, heap, &mut out)?,
    }
    Ok(out)
}
