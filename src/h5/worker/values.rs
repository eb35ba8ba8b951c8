//! Reads elements through libhdf5, and moves what their pointers lead to into a heap.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;

use hdf5_metno_sys::h5::{H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_INC, herr_t};
use hdf5_metno_sys::h5i::hid_t;
use hdf5_metno_sys::{h5a::*, h5d::*, h5p::*, h5t::*};

use super::file::File;
use super::handle::{Id, bytes, call, query};
use super::references::OtherFiles;
use super::{filters, references, space, types};
use crate::allocator::zeroed;
use crate::dtype::{Class, Dtype, Pick, Plan, heap};
use crate::error::{Error, Result, checked_size};
use crate::h5::protocol::{Attribute, Elements, Slabs};
use crate::limits::ATTRIBUTE_BYTES;

pub struct Reading<'a> {
    pub file: &'a File,
    pub others: OtherFiles<'a>,
}

/// Holds the variable-length values of one read, so that they cost no `malloc` each and can be capped.
struct Arena {
    blocks: Vec<Vec<u64>>,
    room: usize,
    is_spent: bool,
}

unsafe extern "C" fn allocate(size: usize, arena: *mut c_void) -> *mut c_void {
    const BLOCK_WORDS: usize = 1 << 14;
    // SAFETY: it is the arena of `Reading::slabs`, which outlives the read.
    let arena = unsafe { &mut *arena.cast::<Arena>() };
    let Some(room) = arena.room.checked_sub(size) else {
        arena.is_spent = true;
        return null_mut();
    };
    arena.room = room;
    let words = size.div_ceil(8).max(1);
    if arena.blocks.last().is_none_or(|block| block.capacity() - block.len() < words) {
        let mut block = Vec::new();
        if block.try_reserve_exact(words.max(BLOCK_WORDS)).is_err() {
            return null_mut();
        }
        arena.blocks.push(block);
    }
    let Some(block) = arena.blocks.last_mut() else { return null_mut() };
    let start = block.len();
    block.resize(start + words, 0);
    block.as_mut_ptr().wrapping_add(start).cast()
}

unsafe extern "C" fn keep(_: *mut c_void, _: *mut c_void) {}

impl Reading<'_> {
    pub fn slabs(&mut self, dataset: &Id, request: &Slabs) -> Result<Elements> {
        let type_id = types::to_read(dataset, request.as_type.as_deref())?;
        let dtype = types::describe(&type_id)?;
        let count = request.count();
        let mut stored = zeroed(checked_size([count, dtype.size as u64])?)?;

        let room = if count > 1 { heap::BUDGET } else { u32::MAX as usize };
        let mut arena = Arena { blocks: Vec::new(), room, is_spent: false };
        let transfer = Id(call!(H5Pcreate(*H5P_CLS_DATASET_XFER))?);
        call!(H5Pset_vlen_mem_manager(transfer.0, Some(allocate), (&raw mut arena).cast(), Some(keep), null_mut()))?;
        let read = match &request.external {
            Some(elements) => {
                convert(elements, &types::on_disk(&self.file.id, dataset)?, &type_id, &transfer, &mut stored)
            }
            None => read_slabs(dataset, request, &type_id, &transfer, &mut stored),
        };
        read.map_err(|error| if arena.is_spent { heap::over_budget() } else { error })?;
        let mut heap = Vec::new();
        self.fill_slots(&dtype, &mut stored, &mut heap, true)?;
        Ok(Elements { bytes: stored, heap })
    }

    /// For the calls that allocate variable-length values themselves. `read` gets room for `count` elements.
    pub fn with_library_memory(
        &mut self,
        type_id: &Id,
        count: u64,
        read: impl FnOnce(*mut c_void) -> Result<herr_t>,
    ) -> Result<(Dtype, Elements)> {
        let dtype = types::describe(type_id)?;
        let mut stored = zeroed(checked_size([count, dtype.size as u64])?)?;
        if count > 0 {
            read(stored.as_mut_ptr().cast())?;
        }
        let mut elements = Elements { bytes: stored.clone(), heap: Vec::new() };
        let filled = self.fill_slots(&dtype, &mut elements.bytes, &mut elements.heap, false);
        if dtype.is_variable() && count > 0 {
            query!(H5Treclaim(type_id.0, space::create(&[count])?.0, H5P_DEFAULT, stored.as_mut_ptr().cast()));
        }
        filled.map(|()| (dtype, elements))
    }

    pub fn attribute(&mut self, object: &Id, name: &[u8]) -> Result<(Attribute, Elements)> {
        let name = CString::new(name).map_err(Error::damaged)?;
        let attribute = Id(call!(H5Aopen(object.0, name.as_ptr(), H5P_DEFAULT))?);
        let type_id = Id(call!(H5Aget_type(attribute.0))?);
        let shape = space::shape(&Id(call!(H5Aget_space(attribute.0))?))?;
        let count = shape.as_ref().map_or(Ok(0), |shape| checked_size(shape.iter().copied()))?;
        let too_large = || Error::too_large(format_args!("over the limit of {ATTRIBUTE_BYTES} bytes for an attribute"));
        if count.saturating_mul(query!(H5Tget_size(type_id.0)) as u64) > ATTRIBUTE_BYTES as u64 {
            return Err(too_large());
        }
        let (dtype, stored) =
            self.with_library_memory(&type_id, count, |out| call!(H5Aread(attribute.0, type_id.0, out)))?;
        if stored.heap.len() > ATTRIBUTE_BYTES {
            return Err(too_large());
        }
        let bytes = Plan::new(&dtype, &Pick::default()).apply_to_vec(&stored.bytes);
        Ok((Attribute { shape, dtype: dtype.packed() }, Elements { bytes, ..stored }))
    }

    /// Replaces each pointer and reference that libhdf5 left in `stored` with a slot.
    fn fill_slots(
        &mut self,
        dtype: &Dtype,
        stored: &mut [u8],
        heap: &mut Vec<u8>,
        owns_references: bool,
    ) -> Result<()> {
        if !dtype.is_variable() {
            return Ok(());
        }
        stored.chunks_exact_mut(dtype.size).try_for_each(|element| {
            dtype.for_each_scalar(0, &mut |class, at| {
                let value = &mut element[at];
                let slot = match class {
                    // SAFETY: libhdf5 has left a null pointer or a string there.
                    Class::VarString => {
                        heap::push(heap, unsafe { bytes(value.as_ptr().cast::<*const c_char>().read_unaligned()) })
                    }
                    Class::Sequence(item) => {
                        // SAFETY: libhdf5 left a sequence there, whose pointer is null or leads to `len` items.
                        let mut items = unsafe {
                            let hvl_t { len, p } = value.as_ptr().cast::<hvl_t>().read_unaligned();
                            if p.is_null() { &[] } else { std::slice::from_raw_parts(p.cast::<u8>(), len * item.size) }
                                .to_vec()
                        };
                        let mut inner = Vec::new();
                        self.fill_slots(item, &mut items, &mut inner, owns_references)?;
                        let packed = Plan::new(item, &Pick::default()).apply_to_vec(&items);
                        heap::push(heap, &heap::sequence_payload(items.len() / item.size, &packed, &inner))
                    }
                    Class::Reference(kind) => {
                        heap::push(heap, &references::text(self.file, &mut self.others, *kind, value, owns_references)?)
                    }
                    _ => return Ok(()),
                }?;
                value[..heap::SLOT_BYTES].copy_from_slice(&slot);
                Ok(())
            })
        })
    }
}

fn read_slabs(dataset: &Id, request: &Slabs, type_id: &Id, transfer: &Id, mut out: &mut [u8]) -> Result<()> {
    let in_file = Id(call!(H5Dget_space(dataset.0))?);
    for (start, count) in &request.slabs {
        let shape = request.padded.as_ref().unwrap_or(count);
        let in_memory = space::create(shape)?;
        space::select(&in_file, start, count)?;
        space::select(&in_memory, &vec![0; count.len()], count)?;
        filters::CHUNK_BYTES.set(request.chunk_bytes as usize);
        filters::FAILURE.take();
        let read = call!(H5Dread(dataset.0, type_id.0, in_memory.0, in_file.0, transfer.0, out.as_mut_ptr().cast()));
        filters::CHUNK_BYTES.take();
        read.map_err(|error| filters::FAILURE.take().unwrap_or(error))?;
        out = &mut out[shape.iter().product::<u64>() as usize * query!(H5Tget_size(type_id.0))..];
    }
    Ok(())
}

fn convert(elements: &[u8], from: &Id, to: &Id, transfer: &Id, out: &mut [u8]) -> Result<()> {
    // libhdf5 converts in place, so both buffers have room for the larger type.
    let room = elements.len().max(out.len()) as u64;
    let (mut buffer, mut background) = (zeroed(room)?, zeroed(room)?);
    buffer[..elements.len()].copy_from_slice(elements);
    let count = elements.len().checked_div(query!(H5Tget_size(from.0)));
    let Some(count) = count.filter(|count| count * query!(H5Tget_size(to.0)) == out.len()) else {
        return Err(Error::damaged("the dataset has changed its type"));
    };
    call!(H5Tconvert(from.0, to.0, count, buffer.as_mut_ptr().cast(), background.as_mut_ptr().cast(), transfer.0))?;
    out.copy_from_slice(&buffer[..out.len()]);
    Ok(())
}

pub fn attribute_names(object: &Id) -> Result<Vec<Vec<u8>>> {
    unsafe extern "C" fn note(_: hid_t, name: *const c_char, _: *const H5A_info_t, names: *mut c_void) -> herr_t {
        // SAFETY: libhdf5 passes a live name, and `names` is the vector below.
        unsafe { (*names.cast::<Vec<Vec<u8>>>()).push(bytes(name).to_vec()) };
        0
    }
    let mut names = Vec::<Vec<u8>>::new();
    call!(H5Aiterate2(object.0, H5_INDEX_NAME, H5_ITER_INC, &mut 0, Some(note), (&raw mut names).cast()))?;
    Ok(names)
}
