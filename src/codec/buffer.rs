//! Where decoders write, and the bounds on how much.

use std::cell::RefCell;
use std::ops::Deref;

use super::Result;

/// Larger buffers are freed after use, so that one huge chunk does not pin memory in every thread.
const MAX_KEPT: usize = 16 << 20;

/// Room for the checksums and headers that an intermediate stage adds to a chunk of incompressible data.
const FRAMING: usize = 1024;

/// The most that a working buffer for `len` decoded bytes may hold. Padded blocks can double the data.
pub fn allowance(len: usize) -> usize {
    len.saturating_mul(2).saturating_add(64 << 10)
}

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A buffer borrowed from this thread's pool. It keeps its length and old contents, so reuse zeroes nothing.
pub struct Scratch(Vec<u8>);

impl Default for Scratch {
    fn default() -> Self {
        Self(POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }
}

impl Scratch {
    /// `len` bytes with arbitrary contents.
    pub fn sized(&mut self, len: usize) -> Result<&mut [u8]> {
        sized(&mut self.0, len)
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if (1..=MAX_KEPT).contains(&self.0.len()) {
            // The pool is gone only while the thread exits.
            let _ = POOL.try_with(|pool| pool.borrow_mut().push(std::mem::take(&mut self.0)));
        }
    }
}

fn sized(buffer: &mut Vec<u8>, len: usize) -> Result<&mut [u8]> {
    if buffer.len() < len {
        // Free first: growing would copy bytes that nobody wants.
        *buffer = Vec::new();
        *buffer = zeroed(len)?;
    }
    Ok(&mut buffer[..len])
}

/// Fresh pages from `calloc`, and an error instead of an abort when there are none.
pub fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| "there is not enough memory".into())
}

/// What a decompressor did with the room it was given.
pub enum Outcome {
    Wrote(usize),
    NoRoom,
}

/// A decompressor for one raw stream.
pub type Decompress = fn(input: &[u8], out: &mut [u8]) -> Result<Outcome>;

/// Decompresses a stream that must fill `out`.
pub fn decompress_exact(decompress: Decompress, input: &[u8], out: &mut [u8]) -> Result<()> {
    Sink::Exact(out).fill(None, |out| decompress(input, out)).map(drop)
}

/// The same, for containers that store a stream verbatim when compressing it gains nothing.
pub fn decompress_or_copy(decompress: Decompress, input: &[u8], out: &mut [u8]) -> Result<()> {
    if input.len() == out.len() {
        Sink::Exact(out).copy(input).map(drop)
    } else {
        decompress_exact(decompress, input, out)
    }
}

/// The destination of one stage. Its methods return the decoded length.
pub enum Sink<'a> {
    /// The stage must fill this.
    Exact(&'a mut [u8]),
    /// The stage may produce up to `limit` bytes at the start of `buffer`, probably `hint`.
    Growing { buffer: &'a mut Vec<u8>, hint: usize, limit: usize },
}

impl<'a> Sink<'a> {
    /// For a stage on the way to a chunk of `chunk_len` bytes.
    pub fn intermediate(scratch: &'a mut Scratch, chunk_len: usize) -> Self {
        Self::Growing { buffer: &mut scratch.0, hint: chunk_len.saturating_add(FRAMING), limit: allowance(chunk_len) }
    }

    /// For a format that states its size: `write` must fill `len` bytes.
    pub fn write(self, len: usize, write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<usize> {
        match self {
            Self::Exact(out) => expect_len(len, out.len()).and_then(|_| write(out))?,
            Self::Growing { limit, .. } if len > limit => return too_long(limit),
            Self::Growing { buffer, .. } => write(sized(buffer, len)?)?,
        }
        Ok(len)
    }

    pub fn copy(self, data: &[u8]) -> Result<usize> {
        self.write(data.len(), |out| {
            out.copy_from_slice(data);
            Ok(())
        })
    }

    /// For a format that does not: `decompress` is retried with more room. `likely` overrides the hint.
    pub fn fill(self, likely: Option<usize>, decompress: impl Fn(&mut [u8]) -> Result<Outcome>) -> Result<usize> {
        match self {
            Self::Exact(out) => match decompress(out)? {
                Outcome::Wrote(len) => expect_len(len, out.len()),
                Outcome::NoRoom => too_long(out.len()),
            },
            Self::Growing { buffer, hint, limit } => {
                let mut room = likely.unwrap_or(hint).max(buffer.len()).min(limit);
                loop {
                    match decompress(sized(buffer, room)?)? {
                        Outcome::Wrote(len) => return Ok(len),
                        Outcome::NoRoom if room == limit => return too_long(limit),
                        Outcome::NoRoom => room = room.saturating_mul(2).max(FRAMING).min(limit),
                    }
                }
            }
        }
    }
}

pub fn expect_len(len: usize, expected: usize) -> Result<usize> {
    if len == expected { Ok(len) } else { Err(format!("the data decodes to {len} bytes, not {expected}").into()) }
}

fn too_long(limit: usize) -> Result<usize> {
    Err(format!("the data decodes to more than {limit} bytes").into())
}
