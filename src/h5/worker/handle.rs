//! Owned libhdf5 identifiers, and its errors as ours.

use std::ffi::{CStr, c_char, c_uint, c_void};

use hdf5_metno_sys::h5::{H5free_memory, herr_t};
use hdf5_metno_sys::h5e::{H5E_DEFAULT, H5E_direction_t, H5E_error2_t, H5Ewalk2};
use hdf5_metno_sys::h5i::{H5Idec_ref, hid_t};

use crate::error::{Error, Result};

/// Calls libhdf5, and turns a negative result into its error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: only the worker's main thread calls libhdf5, which checks identifiers. Each use passes
        // pointers to live values, and buffers of the length that it states or that libhdf5 reported.
        $crate::h5::worker::handle::checked(unsafe { $function($($argument),*) })
    };
}

/// The same for a call that returns an enum, or whose result cannot tell an error.
macro_rules! query {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: as for `call!`.
        unsafe { $function($($argument),*) }
    };
}

pub(super) use {call, query};

pub struct Id(pub hid_t);

impl Drop for Id {
    fn drop(&mut self) {
        query!(H5Idec_ref(self.0));
    }
}

pub fn checked<T: Default + PartialOrd>(status: T) -> Result<T> {
    if status < T::default() { Err(last_error()) } else { Ok(status) }
}

/// The innermost entries of the error stack, which hold the cause.
pub fn last_error() -> Error {
    unsafe extern "C" fn note(_: c_uint, entry: *const H5E_error2_t, causes: *mut c_void) -> herr_t {
        // SAFETY: libhdf5 passes a live entry, and `causes` is the vector below.
        let (text, causes) = unsafe { (bytes((*entry).desc), &mut *causes.cast::<Vec<String>>()) };
        if causes.len() < 2 {
            causes.insert(0, String::from_utf8_lossy(text).into_owned());
        }
        0
    }
    let mut causes: Vec<String> = Vec::new();
    query!(H5Ewalk2(H5E_DEFAULT, H5E_direction_t::H5E_WALK_UPWARD, Some(note), (&raw mut causes).cast()));
    Error::damaged(if causes.is_empty() { "libhdf5 failed".into() } else { causes.join(": ") })
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: by the contract above.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `text` is null, or a C string that libhdf5 allocated for the caller.
pub unsafe fn take_string(text: *mut c_char) -> Vec<u8> {
    // SAFETY: by the contract above.
    let copy = unsafe { bytes(text) }.to_vec();
    query!(H5free_memory(text.cast()));
    copy
}

/// For calls that return the length of a name and fill a buffer with it.
pub fn sized_string(get: impl Fn(*mut c_char, usize) -> Result<isize>) -> Result<Vec<u8>> {
    let mut text = vec![0; get(std::ptr::null_mut(), 0)? as usize + 1];
    get(text.as_mut_ptr().cast(), text.len())?;
    Ok(until_nul(&text).to_vec())
}

pub fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}
