//! LZF (32000): one raw stream of [`lz77`] tokens, with no header or checksum. The third parameter, if there is one
//! and it is not zero, is the size of the dataset's chunks.

use super::buffer::Sink;
use super::{Result, lz77};

pub fn decode(parameters: &[u32], input: &[u8], sink: Sink) -> Result<usize> {
    let likely = parameters.get(2).filter(|&&len| len != 0).map(|&len| len as usize);
    sink.fill(likely, |out| lz77::decompress::<false>(input, out))
}
