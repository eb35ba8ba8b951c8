//! A file driver that reads one descriptor which we opened ourselves.
//!
//! Through it libhdf5 can neither write, lock, nor open any other file, and a read past the end fails
//! where its own driver would give zeros. It also shows where a chunk lies, which no call of libhdf5
//! tells both quickly and rightly.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use hdf5_metno_sys::h5::{haddr_t, herr_t};
use hdf5_metno_sys::h5f::H5F_ACC_SWMR_READ;
use hdf5_metno_sys::h5fd::H5FDregister;
use hdf5_metno_sys::h5i::hid_t;

use super::handle::call;
use crate::error::Result;

/// A read into this buffer reads nothing, and notes where it would have read.
pub const PROBE: *mut c_void = NonNull::<u8>::dangling().as_ptr().cast();

thread_local! {
    /// The file that the next `open` gets, whatever name it asks for.
    pub static NEXT_FILE: Cell<Option<File>> = const { Cell::new(None) };
    pub static PROBED_OFFSET: Cell<Option<u64>> = const { Cell::new(None) };
}

type Unused = usize;

/// `H5FD_class_t` of HDF5 2. The one in the bindings is older.
#[repr(C)]
struct Class {
    version: c_uint,
    value: c_int,
    name: *const c_char,
    maxaddr: haddr_t,
    close_degree: c_int,
    terminate_to_dxpl_free: [Unused; 11],
    open: extern "C" fn(*const c_char, c_uint, hid_t, haddr_t) -> Option<Box<Open>>,
    close: extern "C" fn(Box<Open>) -> herr_t,
    compare: Unused,
    query: extern "C" fn(*const Open, &mut c_ulong) -> herr_t,
    get_type_map_to_free: [Unused; 3],
    get_eoa: extern "C" fn(&Open, c_int) -> haddr_t,
    set_eoa: extern "C" fn(&mut Open, c_int, haddr_t) -> herr_t,
    get_eof: extern "C" fn(&Open, c_int) -> haddr_t,
    get_handle: Unused,
    read: unsafe extern "C" fn(&Open, c_int, hid_t, haddr_t, usize, *mut c_void) -> herr_t,
    write: extern "C" fn(&Open, c_int, hid_t, haddr_t, usize, *const c_void) -> herr_t,
    read_vector_to_ctl: [Unused; 10],
    free_list_map: [c_int; 7],
}

#[repr(C)]
struct Open {
    /// Room for `H5FD_t`, which libhdf5 fills.
    public: [u64; 16],
    file: File,
    end_of_allocation: haddr_t,
    /// The size and the first bytes of a file that does not change. Opening one asks for them dozens of times.
    fixed: Option<(u64, Vec<u8>)>,
}

const HEAD_BYTES: u64 = 8 << 10;

fn size_and_head(file: &File) -> Option<(u64, Vec<u8>)> {
    let size = file.metadata().ok()?.len();
    let mut head = vec![0; size.min(HEAD_BYTES) as usize];
    file.read_exact_at(&mut head, 0).ok().map(|()| (size, head))
}

pub fn register() -> Result<hid_t> {
    let class = Class {
        version: 1,
        value: 511,
        name: c"h5mount".as_ptr(),
        maxaddr: i64::MAX as u64,
        close_degree: 1,
        terminate_to_dxpl_free: [0; 11],
        open,
        close,
        compare: 0,
        query,
        get_type_map_to_free: [0; 3],
        get_eoa,
        set_eoa,
        get_eof,
        get_handle: 0,
        read,
        write,
        read_vector_to_ctl: [0; 10],
        free_list_map: [0; 7],
    };
    call!(H5FDregister((&raw const class).cast()))
}

extern "C" fn open(_: *const c_char, flags: c_uint, _: hid_t, _: haddr_t) -> Option<Box<Open>> {
    let file = NEXT_FILE.take()?;
    let fixed = if flags & H5F_ACC_SWMR_READ == 0 { size_and_head(&file) } else { None };
    Some(Box::new(Open { public: [0; 16], file, end_of_allocation: 0, fixed }))
}

extern "C" fn close(_: Box<Open>) -> herr_t {
    0
}

extern "C" fn query(_: *const Open, features: &mut c_ulong) -> herr_t {
    const DATA_SIEVE: c_ulong = 0x8;
    const IGNORE_DRIVER_INFO: c_ulong = 0x20;
    const SWMR: c_ulong = 0x1000;
    *features = DATA_SIEVE | IGNORE_DRIVER_INFO | SWMR;
    0
}

extern "C" fn get_eoa(open: &Open, _: c_int) -> haddr_t {
    open.end_of_allocation
}

extern "C" fn set_eoa(open: &mut Open, _: c_int, address: haddr_t) -> herr_t {
    open.end_of_allocation = address;
    0
}

extern "C" fn get_eof(open: &Open, _: c_int) -> haddr_t {
    open.fixed.as_ref().map_or_else(|| open.file.metadata().map_or(0, |metadata| metadata.len()), |fixed| fixed.0)
}

unsafe extern "C" fn read(open: &Open, kind: c_int, _: hid_t, at: haddr_t, size: usize, buffer: *mut c_void) -> herr_t {
    const RAW_DATA: c_int = 3;
    if buffer == PROBE {
        PROBED_OFFSET.set(Some(at));
        return 0;
    }
    if buffer.is_null() {
        return -1;
    }
    // SAFETY: libhdf5 passes a buffer of `size` bytes, which this initialises before borrowing it.
    let buffer = unsafe {
        buffer.write_bytes(0, size);
        std::slice::from_raw_parts_mut(buffer.cast(), size)
    };
    if let Some(known) = open.fixed.as_ref().and_then(|(_, head)| head.get(at as usize..)?.get(..size)) {
        buffer.copy_from_slice(known);
        return 0;
    }
    match open.file.read_exact_at(buffer, at) {
        Ok(()) => 0,
        // libhdf5 guesses the length of metadata, and then checks what it got.
        Err(error) if error.raw_os_error().is_none() && kind != RAW_DATA && at < get_eof(open, kind) => 0,
        Err(_) => -1,
    }
}

extern "C" fn write(_: &Open, _: c_int, _: hid_t, _: haddr_t, _: usize, _: *const c_void) -> herr_t {
    -1
}
