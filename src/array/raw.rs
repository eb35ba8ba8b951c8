//! Bytes that lie in files as they are: contiguous data and external raw storage.

use std::sync::Arc;

use crate::error::{Error, Result, lossy};
use crate::h5::protocol::Segment;
use crate::object::File;
use crate::source::{Deps, Purpose, Source};

pub struct Extent {
    source: Result<Arc<Source>>,
    name: Vec<u8>,
    offset: u64,
    size: u64,
}

pub fn external_extents(file: &File, segments: &[Segment], deps: &Deps) -> Vec<Extent> {
    let extent = |segment: &Segment| Extent {
        source: file.runtime.sources.find(&file.source, &segment.file, Purpose::Raw, deps),
        name: segment.file.clone(),
        offset: segment.offset,
        size: segment.size,
    };
    segments.iter().map(extent).collect()
}

pub fn read_external(extents: &[Extent], mut offset: u64, mut out: &mut [u8], fill_missing: bool) -> Result<()> {
    for extent in extents {
        let len = extent.size.saturating_sub(offset).min(out.len() as u64) as usize;
        if len > 0 {
            let part;
            (part, out) = out.split_at_mut(len);
            extent.read(extent.offset.saturating_add(offset), part, fill_missing)?;
        }
        offset = offset.saturating_sub(extent.size);
    }
    if out.is_empty() { Ok(()) } else { Err(Error::damaged("the external storage is smaller than the dataset")) }
}

impl Extent {
    fn read(&self, offset: u64, out: &mut [u8], fill_missing: bool) -> Result<()> {
        let present = match &self.source {
            Ok(source) => {
                let len = source.stamp()?.size.saturating_sub(offset).min(out.len() as u64) as usize;
                source.verified(|| source.read_at(offset, &mut out[..len])).map(|()| len)?
            }
            Err(error) if error.errno() != libc::ENOENT => return Err(error.clone()),
            Err(error) if !fill_missing => return Err(missing(error.clone())),
            Err(_) => 0,
        };
        if present < out.len() && !fill_missing {
            return Err(missing(Error::damaged("is too short").at(lossy(&self.name))));
        }
        out[present..].fill(0);
        Ok(())
    }
}

/// For data that another file should have held.
pub fn missing(cause: Error) -> Error {
    Error::damaged(format_args!("{cause} (--fill-missing reads fill values in its place)"))
}
