//! Our codecs, for the reads that libhdf5 does itself.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};

use hdf5_metno_sys::h5::{H5allocate_memory, H5free_memory, herr_t};
use hdf5_metno_sys::h5z::{H5Z_FLAG_REVERSE, H5Z_class2_t, H5Z_func_t};

use super::handle::{call, query};
use crate::codec;
use crate::error::{Error, Result, contain_panic};

/// For filtered metadata, whose size nobody tells us.
const USUAL_LIMIT: usize = 64 << 20;

thread_local! {
    /// The size of a decoded chunk of the dataset being read, or 0.
    pub static CHUNK_BYTES: Cell<usize> = const { Cell::new(0) };
    /// Why a codec last failed, which libhdf5 has no way to hear.
    pub static FAILURE: RefCell<Option<Error>> = const { RefCell::new(None) };
}

#[repr(C)]
struct Class3 {
    class: H5Z_class2_t,
    features: u64,
}

unsafe extern "C" {
    /// Unlike `H5Zregister`, it also takes the numbers below 256.
    fn H5Z_register(class: *const Class3) -> herr_t;
}

pub fn register() -> Result<()> {
    macro_rules! by_position {
        ($($position:literal)*) => { [$(Some(filter::<$position>)),*] };
    }
    let filters: [H5Z_func_t; codec::BUILT_IN.len()] = by_position!(0 1 2 3 4 5 6 7 8 9 10 11);
    for (&id, filter) in codec::BUILT_IN.iter().zip(filters) {
        let class = H5Z_class2_t {
            version: 3,
            id: id as c_int,
            encoder_present: 1,
            decoder_present: 1,
            name: c"h5mount".as_ptr(),
            can_apply: None,
            set_local: None,
            filter,
        };
        call!(H5Z_register(&Class3 { class, features: 0 }))?;
    }
    Ok(())
}

unsafe extern "C" fn filter<const POSITION: usize>(
    flags: c_uint,
    count: usize,
    parameters: *const c_uint,
    len: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    if flags & H5Z_FLAG_REVERSE == 0 {
        return 0;
    }
    // SAFETY: libhdf5 passes `count` parameters and a buffer that holds `len` bytes.
    let (parameters, input) = unsafe {
        let parameters = if count == 0 { &[] } else { std::slice::from_raw_parts(parameters, count) };
        (parameters, std::slice::from_raw_parts((*buffer).cast(), len))
    };
    let chunk = CHUNK_BYTES.get();
    let limit = if chunk == 0 { USUAL_LIMIT } else { codec::allowance(chunk) };
    let id = codec::BUILT_IN[POSITION];
    let decoded =
        match contain_panic(|| codec::decode_stage(id, parameters, input, chunk, limit).map_err(Error::damaged)) {
            Ok(decoded) => decoded,
            Err(error) => {
                FAILURE.set(Some(error));
                return 0;
            }
        };
    let output = query!(H5allocate_memory(decoded.len(), Default::default()));
    if output.is_null() {
        return 0;
    }
    // SAFETY: `output` has room for the copy, and libhdf5 lets a filter replace the buffer that it allocated.
    unsafe {
        output.copy_from(decoded.as_ptr().cast(), decoded.len());
        H5free_memory(buffer.replace(output));
        *capacity = decoded.len();
    }
    decoded.len()
}
