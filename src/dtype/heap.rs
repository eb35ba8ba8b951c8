//! Variable-length values.
//!
//! An element holds a slot: 0 for an empty value, or one more than the position of an entry in the
//! heap beside it. An entry is a 4-byte length and a payload: the text of a string or reference, or
//! for a sequence an 8-byte count, its packed elements and their own heap. So an entry can be moved
//! without looking inside it.

use super::Dtype;
use crate::error::{Error, Result};

pub const SLOT_BYTES: usize = 8;
/// The most variable-length data that a read of several elements may gather.
pub const BUDGET: usize = 8 << 20;

/// The error by which a read of several elements asks to be split.
pub fn over_budget() -> Error {
    Error::new(libc::E2BIG, "too much variable-length data for one read")
}

pub fn is_over_budget(error: &Error) -> bool {
    error.errno() == libc::E2BIG
}

/// Adds an entry and returns its slot.
pub fn push(heap: &mut Vec<u8>, payload: &[u8]) -> Result<[u8; SLOT_BYTES]> {
    if payload.is_empty() {
        return Ok([0; SLOT_BYTES]);
    }
    let length = u32::try_from(payload.len()).map_err(|_| Error::too_large("an element holds 4 GiB or more"))?;
    let slot = heap.len() as u64 + 1;
    heap.extend_from_slice(&length.to_le_bytes());
    heap.extend_from_slice(payload);
    Ok(slot.to_le_bytes())
}

pub fn payload<'a>(slot: &[u8], heap: &'a [u8]) -> Result<&'a [u8]> {
    let slot = u64::from_le_bytes(*slot.first_chunk().ok_or_else(malformed)?);
    let Some(position) = slot.checked_sub(1) else { return Ok(&[]) };
    let (length, rest) = heap.get(position as usize..).and_then(<[u8]>::split_first_chunk).ok_or_else(malformed)?;
    rest.get(..u32::from_le_bytes(*length) as usize).ok_or_else(malformed)
}

/// Copies the entries of a packed element from one heap to another, and points its slots there.
pub fn rehome(dtype: &Dtype, element: &mut [u8], from: &[u8], to: &mut Vec<u8>) -> Result<()> {
    dtype.for_each_scalar(0, &mut |class, at| {
        if class.is_variable() {
            let slot = push(to, payload(&element[at.clone()], from)?)?;
            element[at].copy_from_slice(&slot);
        }
        Ok(())
    })
}

pub fn sequence_payload(count: usize, elements: &[u8], heap: &[u8]) -> Vec<u8> {
    if count == 0 { Vec::new() } else { [&(count as u64).to_le_bytes(), elements, heap].concat() }
}

/// The packed elements of the sequence in `slot`, and their heap.
pub fn sequence<'a>(slot: &[u8], heap: &'a [u8], element_size: usize) -> Result<(&'a [u8], &'a [u8])> {
    let Some((count, rest)) = payload(slot, heap)?.split_first_chunk() else { return Ok((&[], &[])) };
    rest.split_at_checked((u64::from_le_bytes(*count) as usize).saturating_mul(element_size)).ok_or_else(malformed)
}

fn malformed() -> Error {
    Error::damaged("malformed variable-length data")
}
