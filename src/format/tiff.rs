//! `.tif`: a header, the packed elements, and then a directory for each page. All of it is arithmetic, which no
//! TIFF crate offers: they write from start to end.

use std::sync::Arc;

use super::content::{Content, Generated, Index, join};
use super::values::Values;
use crate::dtype::{Class, Dtype};
use crate::error::{Error, Result};

const HEADER_BYTES: u64 = 16;
const PAGES_PER_BLOCK: u64 = 512;
const TAGS: usize = 10;
const SHORT: u16 = 3;
const LONG: u16 = 4;
const LONG8: u16 = 16;

pub fn sample_format(element: &Dtype) -> Option<u64> {
    match element.class()? {
        Class::Bool => Some(1),
        Class::Int { signed } | Class::Enum { signed, .. } if element.size <= 8 => Some(1 + u64::from(*signed)),
        Class::Float(format) if format.width() <= 8 => Some(3),
        Class::Complex(format) if format.width() <= 8 => Some(6),
        _ => None,
    }
}

/// A directory is a count, the tags, and where the next one lies. `word` is 4, or 8 in a BigTIFF.
fn directory_size(word: usize) -> u64 {
    (if word == 4 { 2 } else { 8 } + TAGS * (4 + 2 * word) + word) as u64
}

pub fn render(values: Arc<Values>) -> Result<Arc<dyn Content>> {
    let (&[.., height, width], Some(format)) = (&values.shape[..], sample_format(&values.element)) else {
        return Err(Error::routine(libc::ENOENT));
    };
    let (pages, bits) = (values.count / (height * width), 8 * values.element.size as u64);
    if height.max(width).max(pages) > u32::MAX.into() {
        return Err(Error::too_large("TIFF is limited to 2^32 rows, columns and pages; select less"));
    }
    let (page_bytes, first) = (values.size() / pages, HEADER_BYTES + values.size().next_multiple_of(8));
    let word = if first + pages * directory_size(4) <= u32::MAX.into() { 4 } else { 8 };
    let (size, offset_type) = (directory_size(word), if word == 4 { LONG } else { LONG8 });
    let mut header = [if word == 4 { &b"II\x2a\0"[..] } else { b"II\x2b\0\x08\0\0\0" }, &first.to_le_bytes()].concat();
    header.resize(HEADER_BYTES as usize, 0);

    let index = Index::Even { block: PAGES_PER_BLOCK * size, total: pages * size };
    let directories = Generated::new(values.object.runtime(), index, move |block| {
        let mut out = Vec::new();
        let mut put = |value: u64, bytes: usize| out.extend_from_slice(&value.to_le_bytes()[..bytes]);
        for page in (block * PAGES_PER_BLOCK..pages).take(PAGES_PER_BLOCK as usize) {
            let tags: [(u64, u16, u64); TAGS] = [
                (256, LONG, width),
                (257, LONG, height),
                (258, SHORT, bits),
                (259, SHORT, 1), // No compression.
                (262, SHORT, 1), // Zero is black.
                (273, offset_type, HEADER_BYTES + page * page_bytes),
                (277, SHORT, 1),     // Samples per pixel.
                (278, LONG, height), // Rows per strip.
                (279, offset_type, page_bytes),
                (339, SHORT, format),
            ];
            put(TAGS as u64, if word == 4 { 2 } else { 8 });
            for (tag, kind, value) in tags {
                [(tag, 2), (kind.into(), 2), (1, word), (value, word)]
                    .into_iter()
                    .for_each(|(value, bytes)| put(value, bytes));
            }
            put(if page + 1 < pages { first + (page + 1) * size } else { 0 }, word);
        }
        Ok(out)
    });
    let padding = vec![0; (first - HEADER_BYTES - values.size()) as usize];
    join(vec![Arc::new(header), values, Arc::new(padding), directories])
}
