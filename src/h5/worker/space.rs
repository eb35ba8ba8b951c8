//! Dataspaces: shapes and the selections in them.

use std::ptr::{null, null_mut};

use hdf5_metno_sys::h5s::{H5S_class_t::*, H5S_sel_type::*, H5S_seloper_t::*, *};

use super::handle::{Id, call, query};
use crate::error::{Error, Result};
use crate::limits::VIRTUAL_PARTS;
use crate::select::region::{Hyperslab, Pattern};

fn rank(space: &Id) -> Result<usize> {
    Ok(call!(H5Sget_simple_extent_ndims(space.0))? as usize)
}

/// `None` for a null dataspace.
pub fn shape(space: &Id) -> Result<Option<Vec<u64>>> {
    let mut shape = vec![0; rank(space)?];
    call!(H5Sget_simple_extent_dims(space.0, shape.as_mut_ptr(), null_mut()))?;
    Ok((query!(H5Sget_simple_extent_type(space.0)) != H5S_NULL).then_some(shape))
}

pub fn create(shape: &[u64]) -> Result<Id> {
    call!(H5Screate_simple(shape.len() as i32, shape.as_ptr(), null_mut())).map(Id)
}

pub fn select(space: &Id, start: &[u64], count: &[u64]) -> Result<()> {
    if rank(space)? != start.len() || count.len() != start.len() {
        return Err(Error::damaged("the dataset has changed its rank"));
    }
    if !start.is_empty() {
        call!(H5Sselect_hyperslab(space.0, H5S_SELECT_SET, start.as_ptr(), null(), count.as_ptr(), null()))?;
    }
    Ok(())
}

/// Points become blocks of one element, in their stored order.
pub fn selection(space: &Id) -> Result<Hyperslab> {
    let rank = rank(space)?;
    let corners = |count: i64, per_part: usize| match count as usize {
        count @ ..=VIRTUAL_PARTS => Ok(vec![0; count * per_part * rank]),
        _ => Err(Error::too_large("an irregular selection has too many parts")),
    };
    match query!(H5Sget_select_type(space.0)) {
        H5S_SEL_NONE => Ok(Hyperslab::Blocks(Vec::new())),
        H5S_SEL_POINTS if rank > 0 => {
            let count = call!(H5Sget_select_elem_npoints(space.0))?;
            let mut points = corners(count, 1)?;
            call!(H5Sget_select_elem_pointlist(space.0, 0, count as u64, points.as_mut_ptr()))?;
            Ok(Hyperslab::Blocks(points.chunks(rank).map(|point| (point.to_vec(), point.to_vec())).collect()))
        }
        H5S_SEL_HYPERSLABS if call!(H5Sis_regular_hyperslab(space.0))? > 0 => {
            let [mut start, mut stride, mut count, mut block] = [(); 4].map(|()| vec![0; rank]);
            let [a, b, c, d] = [&mut start, &mut stride, &mut count, &mut block].map(|list| list.as_mut_ptr());
            call!(H5Sget_regular_hyperslab(space.0, a, b, c, d))?;
            let pattern = |k: usize| Pattern { start: start[k], stride: stride[k], count: count[k], block: block[k] };
            Ok(Hyperslab::Regular((0..rank).map(pattern).collect()))
        }
        H5S_SEL_HYPERSLABS if rank > 0 => {
            let count = call!(H5Sget_select_hyper_nblocks(space.0))?;
            let mut blocks = corners(count, 2)?;
            call!(H5Sget_select_hyper_blocklist(space.0, 0, count as u64, blocks.as_mut_ptr()))?;
            Ok(Hyperslab::Blocks(
                blocks.chunks(2 * rank).map(|both| (both[..rank].to_vec(), both[rank..].to_vec())).collect(),
            ))
        }
        H5S_SEL_ALL => Ok(Hyperslab::All),
        _ => Err(Error::damaged("a damaged selection")),
    }
}
