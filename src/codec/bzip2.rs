//! bzip2 (307): one bzip2 stream, which has checksums and does not state its decoded size.

use bzip2::{Decompress, Status};

use super::buffer::Outcome;
use super::{CORRUPT, Result, TRUNCATED};

pub fn decompress(input: &[u8], out: &mut [u8]) -> Result<Outcome> {
    let mut stream = Decompress::new(false);
    let progress = |stream: &Decompress| (stream.total_in() as usize, stream.total_out() as usize);
    // One call handles at most 4 GiB.
    loop {
        let (read, written) = progress(&stream);
        match stream.decompress(&input[read..], &mut out[written..]).map_err(|_| CORRUPT)? {
            Status::StreamEnd => return Ok(Outcome::Wrote(stream.total_out() as usize)),
            Status::MemNeeded => return Err("there is not enough memory".into()),
            _ if progress(&stream) != (read, written) => {}
            _ if read == input.len() => return Err(TRUNCATED.into()),
            _ => return Ok(Outcome::NoRoom),
        }
    }
}
