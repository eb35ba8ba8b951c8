//! References as text: `FILE:/path`, then `@selection` for a region or `#name` for an attribute.

use std::ffi::c_void;
use std::rc::Rc;

use hdf5_metno_sys::h5i::{H5I_type_t, hid_t};
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use hdf5_metno_sys::h5r::{H5R_type_t::*, *};

use super::Files;
use super::file::{File, address_of};
use super::handle::{Id, call, query, sized_string};
use super::space;
use crate::dtype::ReferenceKind;
use crate::error::{Error, Result};
use crate::h5::protocol::{Address, References};
use crate::select::region::{Hyperslab, Pattern};

/// Stands for a target that no path leads to, or for a region that no selection can say.
const UNKNOWN: &str = "?";

pub struct OtherFiles<'a> {
    pub open: &'a mut Files,
    pub known: &'a References,
    /// A file that the daemon must find first.
    pub needed: Option<Vec<u8>>,
}

/// The start of an `H5R_ref_t`. The calls that give these would open other files behind our back.
#[repr(C)]
struct Decoded {
    token: [u64; 2],
    file_name: *const c_void,
    space: *const c_void,
    rest: [u64; 4],
}

unsafe extern "C" {
    fn H5S_copy(space: *const c_void, share_selection: bool, copy_maximum: bool) -> *mut c_void;
    fn H5I_register(kind: H5I_type_t, object: *mut c_void, for_application: bool) -> hid_t;
}

pub fn text(file: &File, others: &mut OtherFiles, kind: ReferenceKind, value: &[u8], destroy: bool) -> Result<Vec<u8>> {
    if value.iter().all(|&byte| byte == 0) {
        return Ok(Vec::new());
    }
    let prefix = &others.known.prefix;
    let mut aligned = [0u64; 8];
    bytemuck::cast_slice_mut(&mut aligned)[..value.len()].copy_from_slice(value);
    match kind {
        ReferenceKind::Object if aligned[0] == Address::MAX => Ok(Vec::new()),
        ReferenceKind::Object => Ok(path(Some(file), prefix, aligned[0])),
        ReferenceKind::Region => {
            let reference = aligned.as_ptr().cast();
            let target = Id(call!(H5Rdereference2(file.id.0, H5P_DEFAULT, H5R_DATASET_REGION1, reference))?);
            let region = Id(call!(H5Rget_region(file.id.0, H5R_DATASET_REGION1, reference))?);
            Ok([path(Some(file), prefix, super::file::object_address(&target)?), selection(&region)].concat())
        }
        ReferenceKind::Any => {
            let text = any(file, others, &aligned);
            if destroy {
                query!(H5Rdestroy(aligned.as_mut_ptr().cast()));
            }
            text
        }
    }
}

fn any(file: &File, others: &mut OtherFiles, value: &[u64; 8]) -> Result<Vec<u8>> {
    // SAFETY: `Decoded` is as large as `value`, and any bits are valid for it.
    let decoded = unsafe { &*value.as_ptr().cast::<Decoded>() };
    let (reference, address) = (value.as_ptr().cast::<H5R_ref_t>(), address_of(&decoded.token));
    let file_name = sized_string(|text, size| call!(H5Rget_file_name(reference, text, size)))?;
    let mut text = if file_name == file.name.as_bytes() {
        path(Some(file), &others.known.prefix, address)
    } else {
        let (other, prefix) = others.get(file_name)?;
        path(other.as_deref(), &prefix, address)
    };
    match query!(H5Rget_type(reference)) {
        H5R_DATASET_REGION2 => {
            let copy = query!(H5S_copy(decoded.space, false, true));
            text.extend(selection(&Id(call!(H5I_register(H5I_type_t::H5I_DATASPACE, copy, true))?)));
        }
        H5R_ATTR => {
            text.push(b'#');
            text.extend(sized_string(|text, size| call!(H5Rget_attr_name(reference, text, size)))?);
        }
        _ => {}
    }
    Ok(text)
}

impl OtherFiles<'_> {
    fn get(&mut self, name: Vec<u8>) -> Result<(Option<Rc<File>>, Vec<u8>)> {
        match self.known.files.iter().find(|known| known.name == name) {
            Some(known) => Ok((known.id.as_ref().and_then(|id| self.open.get(id).ok()), known.prefix.clone())),
            None => {
                self.needed = Some(name);
                Err(Error::damaged("a reference names another file"))
            }
        }
    }
}

fn path(file: Option<&File>, prefix: &[u8], address: Address) -> Vec<u8> {
    match file.and_then(|file| file.path_of(address)) {
        Some(path) => [prefix, b"/", path].concat(),
        None => [prefix, UNKNOWN.as_bytes()].concat(),
    }
}

fn selection(space: &Id) -> Vec<u8> {
    let axes = match space::selection(space) {
        Ok(Hyperslab::All) => Some(vec![":".into()]),
        Ok(Hyperslab::Regular(patterns)) => patterns.iter().map(axis).collect(),
        Ok(Hyperslab::Blocks(blocks)) => blocks_as_axes(&blocks),
        Err(_) => None,
    };
    format!("@{}", axes.map_or(UNKNOWN.into(), |axes| axes.join(","))).into_bytes()
}

/// A longer list would not fit in a name.
const MOST_RANGES: u64 = 64;

fn axis(pattern: &Pattern) -> Option<String> {
    let &Pattern { start, stride, count, block } = pattern;
    let end = stride.checked_mul(count.checked_sub(1)?)?.checked_add(start)?.checked_add(block)?;
    match () {
        () if count == 1 || stride == block => Some(format!("{start}:{end}")),
        () if block == 1 => Some(format!("{start}:{end}:{stride}")),
        () if count > MOST_RANGES => None,
        () => Some(
            Vec::from_iter((0..count).map(|n| start + n * stride).map(|at| format!("{at}:{}", at + block))).join("+"),
        ),
    }
}

/// Blocks that differ on one axis at most are a list on that axis.
fn blocks_as_axes(blocks: &[(Vec<u64>, Vec<u64>)]) -> Option<Vec<String>> {
    let ranges = |axis: usize| {
        let range = |(first, last): &(Vec<u64>, Vec<u64>)| format!("{}:{}", first[axis], last[axis].saturating_add(1));
        let mut ranges: Vec<String> = blocks.iter().map(range).collect();
        if ranges.iter().all(|range| *range == ranges[0]) {
            ranges.truncate(1);
        }
        ranges
    };
    let rank = blocks.first().filter(|_| blocks.len() as u64 <= MOST_RANGES)?.0.len();
    let axes: Vec<Vec<String>> = (0..rank).map(ranges).collect();
    (axes.iter().map(Vec::len).product::<usize>() == blocks.len())
        .then(|| axes.iter().map(|axis| axis.join("+")).collect())
}
