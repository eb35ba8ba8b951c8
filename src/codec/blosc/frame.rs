//! A contiguous Blosc2 frame: a header, the chunks, one more chunk that holds their 64-bit offsets, and a trailer.
//!
//! The header is MessagePack with fixed widths, so each field has a fixed place and is big-endian. It ends in the
//! metalayers: a map from names to offsets in the frame, then their contents.

use super::super::buffer::{allowance, expect_len, zeroed};
use super::super::bytes::{Reader, product};
use super::super::{CORRUPT, Result, TRUNCATED};
use super::chunk::Chunk;

const MAGIC: &[u8] = b"\xa8b2frame\0";

// Where the header's fields are.
const HEADER_LEN: usize = 0x0b;
const FRAME_LEN: usize = 0x10;
const DECODED_LEN: usize = 0x1e;
const CHUNKS_LEN: usize = 0x27;
const ELEMENT_SIZE: usize = 0x30;
const CHUNK_LEN: usize = 0x3a;
const METALAYER_COUNT: usize = 0x5c;

pub struct Frame<'a> {
    header: &'a [u8],
    chunks: &'a [u8],
    index: Chunk<'a>,
    /// The decoded size of all chunks.
    pub len: usize,
    /// The decoded size of each chunk but the last; not zero.
    pub chunk_len: usize,
    pub element: usize,
}

impl<'a> Frame<'a> {
    pub fn parse(input: &'a [u8]) -> Result<Self> {
        let field = |offset| Reader::at(input, offset);
        if field(1)?.take(MAGIC.len())? != MAGIC {
            return Err("the data is not a Blosc2 frame".into());
        }
        let mut frame = Reader(input.get(..field(FRAME_LEN)?.be64()?).ok_or(TRUNCATED)?);
        let header = frame.take(field(HEADER_LEN)?.be32()?)?;
        let chunks = frame.take(field(CHUNKS_LEN)?.be64()?)?;
        let index = Chunk::parse(frame.0)?;
        let (len, chunk_len) = (field(DECODED_LEN)?.be64()?, field(CHUNK_LEN)?.be32()?);
        if chunk_len == 0 || index.len != product([len.div_ceil(chunk_len), 8])? {
            return Err(CORRUPT.into());
        }
        Ok(Self { header, chunks, index, len, chunk_len, element: field(ELEMENT_SIZE)?.be32()? })
    }

    /// The content of the first metalayer that has one of `names`.
    pub fn metalayer(&self, names: &[&[u8]]) -> Result<Option<&'a [u8]>> {
        let mut map = Reader::at(self.header, METALAYER_COUNT)?;
        for _ in 0..u16::from_be_bytes(map.array()?) {
            let name_len = map.byte()? & 0x1f;
            let name = map.take(name_len.into())?;
            let offset = tagged(&mut map, 0xd2)?.be32()?;
            if names.contains(&name) {
                return tagged(&mut Reader::at(self.header, offset)?, 0xc6)?.be32_block().map(Some);
            }
        }
        Ok(None)
    }

    /// The chunks in order, each of the length that the header promises. `out_len` bounds the size of the index.
    pub fn chunks(&self, out_len: usize) -> Result<impl Iterator<Item = Result<Chunk<'a>>>> {
        if self.index.len > allowance(out_len) {
            return Err("the frame has too many chunks".into());
        }
        let mut offsets = zeroed::<[u8; 8]>(self.index.len / 8)?;
        self.index.decode(offsets.as_flattened_mut())?;
        Ok(offsets.into_iter().enumerate().map(|(index, offset)| {
            let len = self.chunk_len.min(self.len - index * self.chunk_len);
            let chunk = match usize::try_from(i64::from_le_bytes(offset)) {
                Ok(offset) => Chunk::parse(Reader::at(self.chunks, offset)?.0)?,
                // A negative offset has a code in its top byte.
                Err(_) => Chunk::special(offset[7] & 7, self.element, len)?,
            };
            expect_len(chunk.len, len).map(|_| chunk)
        }))
    }

    /// Concatenates the chunks into `out`, which has `self.len` bytes.
    pub fn decode(&self, out: &mut [u8]) -> Result<()> {
        self.chunks(out.len())?.zip(out.chunks_mut(self.chunk_len)).try_for_each(|(chunk, out)| chunk?.decode(out))
    }
}

/// Steps over the MessagePack type byte `tag`.
pub fn tagged<'r, 'a>(reader: &'r mut Reader<'a>, tag: u8) -> Result<&'r mut Reader<'a>> {
    if reader.byte()? == tag { Ok(reader) } else { Err(CORRUPT.into()) }
}
