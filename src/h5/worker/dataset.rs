//! What a dataset is, and where its bytes lie.

use std::ffi::c_int;
use std::sync::Arc;

use hdf5_metno_sys::h5::HADDR_UNDEF;
use hdf5_metno_sys::h5d::{H5D_fill_time_t::*, H5D_fill_value_t::*, H5D_layout_t::*, H5D_space_status_t::*, *};
use hdf5_metno_sys::h5f::H5Fget_create_plist;
use hdf5_metno_sys::h5i::{H5I_type_t::*, H5Iget_type, hid_t};
use hdf5_metno_sys::h5p::*;
use hdf5_metno_sys::h5t::{H5Tencode, H5Tget_size};

use super::file::File;
use super::handle::{Id, call, query, sized_string, until_nul};
use super::values::Reading;
use super::{driver, space, types};
use crate::codec::Filter;
use crate::error::{Error, Result};
use crate::h5::protocol::{Dataset, Description, Layout, Location, Mapping, Segment, Storage};

pub fn describe(object: &Id) -> Result<Description> {
    match query!(H5Iget_type(object.0)) {
        H5I_GROUP => Ok(Description::Group),
        H5I_DATATYPE => Ok(Description::Datatype(Arc::new(types::describe(object)?))),
        _ => {
            let dtype = types::describe(&Id(call!(H5Dget_type(object.0))?))?;
            let (shape, offset) = (space::shape(&Id(call!(H5Dget_space(object.0))?))?, offset(object)?);
            // Copying the properties takes longer than all the rest, so the usual layouts go without.
            let is_usual = offset.is_some() || call!(H5Dget_chunk_index_type(object.0, &mut 0)).is_ok();
            let list = (!is_usual).then(|| properties(object)).transpose()?;
            let uses_other_files = list.is_some_and(|list| {
                query!(H5Pget_layout(list.0)) == H5D_VIRTUAL || query!(H5Pget_external_count(list.0)) > 0
            });
            let offset = offset.filter(|_| !dtype.is_variable());
            Ok(Description::Dataset(Arc::new(Dataset { shape, dtype, uses_other_files, offset })))
        }
    }
}

unsafe extern "C" {
    fn H5Dget_chunk_index_type(dataset: hid_t, index: *mut c_int) -> c_int;
}

fn properties(dataset: &Id) -> Result<Id> {
    call!(H5Dget_create_plist(dataset.0)).map(Id)
}

fn offset(dataset: &Id) -> Result<Option<u64>> {
    let (offset, mut status) = (query!(H5Dget_offset(dataset.0)), H5D_SPACE_STATUS_ERROR);
    // After a user block, the undefined address wraps to one less than a power of two.
    if offset != HADDR_UNDEF && (offset + 1).is_power_of_two() {
        call!(H5Dget_space_status(dataset.0, &mut status))?;
        return Ok((status == H5D_SPACE_STATUS_ALLOCATED
            && query!(H5Pget_external_count(properties(dataset)?.0)) == 0)
            .then_some(offset));
    }
    Ok((offset != HADDR_UNDEF).then_some(offset))
}

pub fn storage(reading: &mut Reading, dataset: &Id, as_type: Option<&[u8]>) -> Result<Storage> {
    let (list, type_id) = (properties(dataset)?, types::to_read(dataset, as_type)?);
    let segments = call!(H5Pget_external_count(list.0))? as u32;
    let layout = match query!(H5Pget_layout(list.0)) {
        H5D_COMPACT => Layout::Compact,
        H5D_CONTIGUOUS if segments > 0 => Layout::External {
            segments: (0..segments).map(|number| segment(&list, number)).collect::<Result<_>>()?,
            element_size: query!(H5Tget_size(types::on_disk(&reading.file.id, dataset)?.0)),
        },
        H5D_CONTIGUOUS => Layout::Contiguous(offset(dataset)?),
        H5D_CHUNKED => {
            let (mut chunk, mut options) = (vec![0; 33], 0);
            let rank = call!(H5Pget_chunk(list.0, chunk.len() as i32, chunk.as_mut_ptr()))?;
            chunk.truncate(rank as usize);
            call!(H5Pget_chunk_opts(list.0, &mut options))?;
            Layout::Chunked { chunk, filters_edges: options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS == 0 }
        }
        H5D_VIRTUAL => {
            let (mut count, mut size) = (0, 0);
            call!(H5Pget_virtual_count(list.0, &mut count))?;
            call!(H5Tencode(type_id.0, std::ptr::null_mut(), &mut size))?;
            let mut encoded_type = vec![0u8; size];
            call!(H5Tencode(type_id.0, encoded_type.as_mut_ptr().cast(), &mut size))?;
            Layout::Virtual { mappings: (0..count).map(|n| mapping(&list, n)).collect::<Result<_>>()?, encoded_type }
        }
        _ => return Err(Error::damaged("unknown layout")),
    };
    let filters = (0..call!(H5Pget_nfilters(list.0))? as u32).map(|n| filter(&list, n)).collect::<Result<_>>()?;

    let (mut defined, mut time) = (H5D_FILL_VALUE_UNDEFINED, H5D_FILL_TIME_IFSET);
    call!(H5Pfill_value_defined(list.0, &mut defined))?;
    call!(H5Pget_fill_time(list.0, &mut time))?;
    let is_filled = time != H5D_FILL_TIME_NEVER || matches!(layout, Layout::Virtual { .. });
    let fill = (defined == H5D_FILL_VALUE_USER_DEFINED && is_filled)
        .then(|| reading.with_library_memory(&type_id, 1, |out| call!(H5Pget_fill_value(list.0, type_id.0, out))))
        .transpose()?
        .map(|(_, elements)| (elements.bytes, elements.heap));
    Ok(Storage { layout, filters, fill, has_usual_addresses: address_size(reading.file)? == 8 })
}

fn address_size(file: &File) -> Result<usize> {
    let (list, mut size) = (Id(call!(H5Fget_create_plist(file.id.0))?), 0);
    call!(H5Pget_sizes(list.0, &mut size, &mut 0)).map(|_| size)
}

fn segment(list: &Id, number: u32) -> Result<Segment> {
    let (mut name, mut offset, mut size) = (vec![0u8; libc::PATH_MAX as usize], 0, 0);
    call!(H5Pget_external(list.0, number, name.len(), name.as_mut_ptr().cast(), &mut offset, &mut size))?;
    Ok(Segment { file: until_nul(&name).to_vec(), offset: offset as u64, size })
}

fn mapping(list: &Id, number: usize) -> Result<Mapping> {
    Ok(Mapping {
        file: sized_string(|text, size| call!(H5Pget_virtual_filename(list.0, number, text, size)))?,
        dataset: sized_string(|text, size| call!(H5Pget_virtual_dsetname(list.0, number, text, size)))?,
        from: space::selection(&Id(call!(H5Pget_virtual_srcspace(list.0, number))?))?,
        to: space::selection(&Id(call!(H5Pget_virtual_vspace(list.0, number))?))?,
    })
}

fn filter(list: &Id, number: u32) -> Result<Filter> {
    // libhdf5 refuses to give more parameters than this.
    let (mut parameters, mut name) = (vec![0; 256], [0u8; 256]);
    let (mut count, values, text) = (parameters.len(), parameters.as_mut_ptr(), name.as_mut_ptr().cast());
    let id = call!(H5Pget_filter2(list.0, number, &mut 0, &mut count, values, name.len(), text, std::ptr::null_mut()))?;
    parameters.truncate(count);
    parameters.shrink_to_fit();
    Ok(Filter { id: id as u32, name: String::from_utf8_lossy(until_nul(&name)).into_owned(), parameters })
}

/// `None` for a chunk that was never written.
pub fn locate(dataset: &Id, start: &[u64]) -> Result<Option<Location>> {
    // Long enough for any rank.
    let mut start = start.to_vec();
    start.resize(33, 0);
    let (mut skipped_filters, mut size) = (0, usize::MAX);
    driver::PROBED_OFFSET.take();
    match call!(H5Dread_chunk2(dataset.0, H5P_DEFAULT, start.as_ptr(), &mut skipped_filters, driver::PROBE, &mut size))
    {
        Ok(_) => {
            let offset = driver::PROBED_OFFSET.take().ok_or_else(|| Error::damaged("the chunk is empty"))?;
            Ok(Some(Location { offset, size: size as u64, skipped_filters }))
        }
        Err(error) => {
            let text = error.to_string();
            let is_absent =
                ["chunk address isn't defined", "storage is not initialized"].iter().any(|s| text.ends_with(s));
            if is_absent { Ok(None) } else { Err(error) }
        }
    }
}
