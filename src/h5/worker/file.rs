//! An open file, its objects and its groups' links.

use std::cell::OnceCell;
use std::ffi::{CString, c_char, c_void};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use hdf5_metno_sys::h5::{H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE, herr_t};
use hdf5_metno_sys::h5ac::{H5AC__CURR_CACHE_CONFIG_VERSION, H5AC_cache_config_t};
use hdf5_metno_sys::h5i::hid_t;
use hdf5_metno_sys::{h5f::*, h5l::*, h5o::*, h5p::*};
use rustc_hash::FxHashMap;

use super::driver;
use super::handle::{Id, bytes, call, until_nul};
use crate::error::{Error, Result};
use crate::h5::protocol::{Address, FileId, ROOT, SMALL_GROUP, Target};

/// We keep what we learn ourselves, so libhdf5 needs little.
const METADATA_CACHE: usize = 512 << 10;
/// But listing a group whose names do not fit the cache takes quadratic time.
const METADATA_CACHE_FOR_LISTING: usize = 128 << 20;
/// libhdf5 doubles its sleep after each bad checksum, so its own 100 never end. These take a quarter of a second.
const SWMR_ATTEMPTS: u32 = 28;
const CHUNK_CACHE: usize = 8 << 20;

pub struct File {
    pub id: Id,
    /// Made up, so that no reference can name it.
    pub name: CString,
    root: Address,
    paths: OnceCell<FxHashMap<Address, Box<[u8]>>>,
}

/// The properties that every file is opened with.
pub fn access_properties() -> Result<Id> {
    let list = Id(call!(H5Pcreate(*H5P_CLS_FILE_ACCESS))?);
    call!(H5Pset_driver(list.0, driver::register()?, std::ptr::null()))?;
    call!(H5Pset_cache(list.0, 0, 521, CHUNK_CACHE, 0.75))?;
    let config = cache_config(METADATA_CACHE, |config| call!(H5Pget_mdc_config(list.0, config)))?;
    call!(H5Pset_mdc_config(list.0, &config))?;
    // The daemon has decided whether a writer's mark matters.
    let mut ignore_mark = true;
    call!(H5Pset(list.0, c"clear_status_flags".as_ptr(), (&raw mut ignore_mark).cast()))?;
    call!(H5Pset_relax_file_integrity_checks(list.0, UNUSED_NUMERIC_BITS))?;
    Ok(list)
}

const UNUSED_NUMERIC_BITS: u64 = 1;

unsafe extern "C" {
    fn H5Pset_relax_file_integrity_checks(list: hid_t, flags: u64) -> herr_t;
}

fn cache_config(size: usize, get: impl Fn(*mut H5AC_cache_config_t) -> Result<herr_t>) -> Result<H5AC_cache_config_t> {
    // SAFETY: zero is a valid value of each field.
    let mut config: H5AC_cache_config_t = unsafe { std::mem::zeroed() };
    config.version = H5AC__CURR_CACHE_CONFIG_VERSION;
    get(&mut config)?;
    Ok(H5AC_cache_config_t {
        set_initial_size: true.into(),
        initial_size: size,
        min_size: size,
        max_size: size,
        ..config
    })
}

/// A token of the native format is an address and padding.
pub fn address_of<T>(token: &T) -> Address {
    const { assert!(size_of::<T>() >= size_of::<Address>()) };
    // SAFETY: by the assertion, and any bits are an address.
    unsafe { std::mem::transmute_copy(token) }
}

pub fn object_address(object: &Id) -> Result<Address> {
    let mut info = std::mem::MaybeUninit::<H5O_info2_t>::zeroed();
    call!(H5Oget_info3(object.0, info.as_mut_ptr(), H5O_INFO_BASIC))?;
    // SAFETY: the call has filled it.
    Ok(address_of(unsafe { &info.assume_init_ref().token }))
}

struct Walk {
    links: Vec<(Box<[u8]>, i32, u64)>,
    most: usize,
}

unsafe extern "C" fn note_link(_: hid_t, name: *const c_char, link: *const H5L_info2_t, walk: *mut c_void) -> herr_t {
    // SAFETY: libhdf5 passes a live name and link, and `walk` is ours. The class, which comes first, is read as a
    // number because a file can hold any.
    let (walk, name, class, value) = unsafe { (&mut *walk.cast::<Walk>(), bytes(name), *link.cast(), &(*link).u) };
    walk.links.push((name.into(), class, address_of(value)));
    (walk.links.len() > walk.most).into()
}

impl File {
    pub fn open(file: &FileId, access: &Id) -> Result<Self> {
        let opened = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&file.path)?;
        let found = opened.metadata()?;
        if (found.dev(), found.ino()) != file.identity {
            return Err(Error::new(libc::ESTALE, "the file was replaced"));
        }
        let name = CString::new(format!("/h5mount/{:x}", file.version)).map_err(Error::damaged)?;
        call!(H5Pset_metadata_read_attempts(access.0, if file.is_swmr { SWMR_ATTEMPTS } else { 1 }))?;
        driver::NEXT_FILE.set(Some(opened));
        let id = call!(H5Fopen(name.as_ptr(), if file.is_swmr { H5F_ACC_SWMR_READ } else { H5F_ACC_RDONLY }, access.0));
        driver::NEXT_FILE.take();
        let id = Id(id?);
        let root = object_address(&id)?;
        Ok(Self { id, name, root, paths: OnceCell::new() })
    }

    pub fn object(&self, address: Address) -> Result<Id> {
        let address = if address == ROOT { self.root } else { address };
        // SAFETY: a token is 16 plain bytes.
        let token = unsafe { std::mem::transmute::<[u64; 2], H5O_token_t>([address, 0]) };
        call!(H5Oopen_by_token(self.id.0, token)).map(Id)
    }

    fn with_large_cache<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let resize = |size| {
            let config = cache_config(size, |config| call!(H5Fget_mdc_config(self.id.0, config)))?;
            call!(H5Fset_mdc_config(self.id.0, &config))
        };
        resize(METADATA_CACHE_FOR_LISTING)?;
        let outcome = work();
        resize(METADATA_CACHE).map(|_| outcome)
    }

    pub fn links(&self, group: &Id, only_small: bool) -> Result<Vec<(Box<[u8]>, Target)>> {
        let walk = |most| {
            let mut walk = Walk { links: Vec::new(), most };
            call!(H5Literate2(
                group.0,
                H5_INDEX_NAME,
                H5_ITER_NATIVE,
                &mut 0,
                Some(note_link),
                (&raw mut walk).cast()
            ))?;
            Ok::<_, Error>(walk.links)
        };
        let links = walk(SMALL_GROUP)?;
        if links.len() > SMALL_GROUP {
            if only_small {
                return Err(Error::routine(libc::E2BIG));
            }
            return self.with_large_cache(|| {
                walk(usize::MAX)?.into_iter().map(|link| target(group, self.root, link)).collect()
            })?;
        }
        links.into_iter().map(|link| target(group, self.root, link)).collect()
    }

    /// The first path that leads to an object. libhdf5 would walk the whole file for each.
    pub fn path_of(&self, address: Address) -> Option<&[u8]> {
        let paths = self.paths.get_or_init(|| {
            let mut walk = Walk { links: Vec::new(), most: usize::MAX };
            // What lies before a damaged group is still of use.
            let _ = self.with_large_cache(|| {
                call!(H5Lvisit2(self.id.0, H5_INDEX_NAME, H5_ITER_NATIVE, Some(note_link), (&raw mut walk).cast()))
            });
            let hard = walk.links.into_iter().rev().filter(|&(_, class, _)| class == H5L_type_t::H5L_TYPE_HARD as i32);
            hard.map(|(path, _, address)| (address, path)).chain([(self.root, Box::default())]).collect()
        });
        paths.get(&address).map(|path| &path[..])
    }
}

fn target(group: &Id, root: Address, (name, class, value): (Box<[u8]>, i32, u64)) -> Result<(Box<[u8]>, Target)> {
    let text = || {
        let (name, mut text) = (CString::new(name.clone()).map_err(Error::damaged)?, vec![0u8; value as usize]);
        call!(H5Lget_val(group.0, name.as_ptr(), text.as_mut_ptr().cast(), text.len(), H5P_DEFAULT)).map(|_| text)
    };
    let target = match class {
        _ if class == H5L_type_t::H5L_TYPE_HARD as i32 => {
            Ok(Target::Hard(if value == root { ROOT } else { value.min(ROOT - 1) }))
        }
        _ if class == H5L_type_t::H5L_TYPE_SOFT as i32 => text().map(|text| Target::Soft(until_nul(&text).into())),
        _ if class == H5L_type_t::H5L_TYPE_EXTERNAL as i32 => text().map(|text| {
            let mut parts = text.get(1..).unwrap_or_default().split(|&byte| byte == 0).map(<[u8]>::to_vec);
            Target::External(Box::new((parts.next().unwrap_or_default(), parts.next().unwrap_or_default())))
        }),
        _ => Ok(Target::Unknown(class)),
    };
    Ok((name, target.unwrap_or(Target::Unknown(class))))
}
