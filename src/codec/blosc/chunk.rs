//! A Blosc chunk. Integers are little-endian.
//!
//! The header is a version, the codec's version, flags and the element size (a byte each), then the decoded size, the
//! block size and the stored size (32 bits each). Blosc2 adds 16 bytes: six filters, two codec bytes, a parameter for
//! each filter and two bytes of flags. Then come the offset of each block (32 bits), and the blocks. A block is
//! filtered, perhaps split into one stream for each byte of an element, and each stream follows its stored length.

use super::super::bitshuffle::unshuffle_bits;
use super::super::buffer::{Decompress, Outcome, Scratch, decompress_or_copy};
use super::super::bytes::Reader;
use super::super::shuffle::unshuffle;
use super::super::{CORRUPT, Result, TRUNCATED, deflate, lz4, lz77, zstd};

const SHUFFLED: u8 = 0x01;
const VERBATIM: u8 = 0x02;
const BITSHUFFLED: u8 = 0x04;
const DELTA: u8 = 0x08;
const UNSPLIT: u8 = 0x10;
/// Both shuffles at once announce the Blosc2 header.
const EXTENDED: u8 = SHUFFLED | BITSHUFFLED;

/// The last format version of Blosc 1.
const BLOSC1: u8 = 2;
const NEWEST_VERSION: u8 = 6;

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Shuffle(usize),
    Bitshuffle,
    Delta,
    ByteDelta(usize),
}

pub struct Chunk<'a> {
    /// The decoded size.
    pub len: usize,
    body: Body<'a>,
}

enum Body<'a> {
    Verbatim(&'a [u8]),
    /// One value throughout; never empty.
    Repeated(&'a [u8]),
    Blocks(Blocks<'a>),
}

struct Blocks<'a> {
    stored: &'a [u8],
    offsets: &'a [u8],
    version: u8,
    element: usize,
    block_len: usize,
    split: bool,
    decompress: Decompress,
    /// In write order.
    filters: Vec<Filter>,
}

impl<'a> Chunk<'a> {
    /// Reads the header of the chunk that starts `input`.
    pub fn parse(input: &'a [u8]) -> Result<Self> {
        let mut header = Reader(input);
        let [version, _, flags, element] = header.array()?;
        let (len, block_len, stored_len) = (header.le32()?, header.le32()?, header.le32()?);
        let element = usize::from(element);
        if !(1..=NEWEST_VERSION).contains(&version) {
            return Err(format!("format version {version} is not supported").into());
        }
        let stored = input.get(..stored_len).ok_or(TRUNCATED)?;
        let mut rest = Reader::at(stored, 16)?;

        let extension = if flags & EXTENDED == EXTENDED { Some(rest.array::<16>()?) } else { None };
        if let Some([.., more_flags, blosc2_flags]) = extension {
            match blosc2_flags >> 4 & 7 {
                0 => {}
                3 if !rest.0.is_empty() => return Self::repeated(rest.0, len),
                kind => return Self::special(kind, element, len),
            }
            if flags & VERBATIM == 0 && (blosc2_flags & 1 != 0 || more_flags & 1 != 0) {
                return Err("dictionaries and variable-length blocks are not supported".into());
            }
        }
        if flags & VERBATIM != 0 {
            return Ok(Self { len, body: Body::Verbatim(rest.take(len)?) });
        }
        if element == 0 || block_len == 0 {
            return Err(CORRUPT.into());
        }

        let filters = match extension {
            Some(extension) => listed_filters(&extension[..6], &extension[8..14], element)?,
            None => [(DELTA, Filter::Delta), (SHUFFLED, Filter::Shuffle(element)), (BITSHUFFLED, Filter::Bitshuffle)]
                .into_iter()
                .filter_map(|(flag, filter)| (flags & flag != 0).then_some(filter))
                .collect(),
        };
        let decompress = match flags >> 5 {
            0 => lz77::decompress::<true>,
            1 => lz4::decompress,
            2 => snappy,
            3 => deflate::decompress,
            4 => zstd::decompress,
            other => {
                let codec = extension.map_or(other, |extension| extension[6]);
                return Err(format!("inner codec {codec} is not supported").into());
            }
        };
        // Blosc 1 had this rule before it had the flag.
        let split = flags & UNSPLIT == 0 && (version > BLOSC1 || element <= 16 && block_len / element >= 128);
        let offsets = rest.take(len.div_ceil(block_len).saturating_mul(4))?;
        let blocks = Blocks { stored, offsets, version, element, block_len, split, decompress, filters };
        Ok(Self { len, body: Body::Blocks(blocks) })
    }

    /// A chunk that has no stored bytes, only a code for its one value.
    pub fn special(kind: u8, element: usize, len: usize) -> Result<Self> {
        match (kind, element) {
            // Zeros, or never initialised.
            (1 | 4, _) => Self::repeated(&[0], len),
            (2, 4) => Self::repeated(const { &f32::NAN.to_le_bytes() }, len),
            (2, 8) => Self::repeated(const { &f64::NAN.to_le_bytes() }, len),
            _ => Err(CORRUPT.into()),
        }
    }

    fn repeated(value: &'a [u8], len: usize) -> Result<Self> {
        if len.is_multiple_of(value.len()) {
            Ok(Self { len, body: Body::Repeated(value) })
        } else {
            Err(CORRUPT.into())
        }
    }

    /// `out` has `self.len` bytes.
    pub fn decode(&self, out: &mut [u8]) -> Result<()> {
        let Body::Blocks(blocks) = &self.body else { return self.decode_block(0, &[], out) };
        let (first, others) = out.split_at_mut(blocks.block_len.min(self.len));
        if !first.is_empty() {
            blocks.decode(0, &[], first)?;
        }
        (1..).zip(others.chunks_mut(blocks.block_len)).try_for_each(|(index, block)| blocks.decode(index, first, block))
    }

    /// Whether later blocks are decoded against the first.
    pub fn needs_first_block(&self) -> bool {
        matches!(&self.body, Body::Blocks(blocks) if blocks.filters.contains(&Filter::Delta))
    }

    /// Decodes one of the equal blocks, as long as `out`, that make up the chunk.
    pub fn decode_block(&self, index: usize, first: &[u8], out: &mut [u8]) -> Result<()> {
        match &self.body {
            Body::Verbatim(data) => out.copy_from_slice(Reader::at(data, index * out.len())?.take(out.len())?),
            Body::Repeated([byte]) => out.fill(*byte),
            Body::Repeated(value) if out.len().is_multiple_of(value.len()) => {
                out.chunks_exact_mut(value.len()).for_each(|out| out.copy_from_slice(value));
            }
            Body::Blocks(blocks) if blocks.block_len == out.len() => blocks.decode(index, first, out)?,
            _ => return Err(CORRUPT.into()),
        }
        Ok(())
    }
}

fn listed_filters(ids: &[u8], parameters: &[u8], element: usize) -> Result<Vec<Filter>> {
    let filters = ids.iter().zip(parameters).filter_map(|(id, &parameter)| {
        let size = if parameter == 0 { element } else { parameter.into() };
        Some(Ok(match id {
            // No filter, or one that only discards precision.
            0 | 4 | 36 => return None,
            1 => Filter::Shuffle(size),
            2 => Filter::Bitshuffle,
            3 => Filter::Delta,
            35 => Filter::ByteDelta(size),
            _ => return Some(Err(format!("inner filter {id} is not supported").into())),
        }))
    });
    filters.collect()
}

impl Blocks<'_> {
    fn decode(&self, index: usize, first: &[u8], out: &mut [u8]) -> Result<()> {
        // Each shuffle moves the block to the other buffer, so start in the one that ends in `out`.
        let moves = self.filters.iter().filter(|filter| self.moves(**filter, out.len())).count();
        let mut scratch = Scratch::default();
        let spare = scratch.sized(if moves == 0 { 0 } else { out.len() })?;
        let (mut data, mut other) = if moves % 2 == 0 { (out, spare) } else { (spare, out) };
        self.decompress(index, data)?;
        for &filter in self.filters.iter().rev() {
            let moves = self.moves(filter, data.len());
            match filter {
                Filter::Shuffle(size) if moves => unshuffle(size, data, other),
                Filter::Bitshuffle if moves => unshuffle_bits(self.element, data, other)?,
                Filter::Shuffle(_) | Filter::Bitshuffle => {}
                Filter::Delta => undo_delta(self.element, (index > 0).then_some(first), data),
                Filter::ByteDelta(planes) => undo_byte_delta(planes, data),
            }
            if moves {
                std::mem::swap(&mut data, &mut other);
            }
        }
        Ok(())
    }

    /// Whether `filter` is a shuffle that changes a block of `len` bytes.
    fn moves(&self, filter: Filter, len: usize) -> bool {
        match filter {
            Filter::Shuffle(size) => size > 1,
            // Blosc 1 leaves the whole block alone unless its elements come in eights.
            Filter::Bitshuffle => self.version > BLOSC1 || (len / self.element).is_multiple_of(8),
            Filter::Delta | Filter::ByteDelta(_) => false,
        }
    }

    /// `out` is not empty.
    fn decompress(&self, index: usize, out: &mut [u8]) -> Result<()> {
        let mut input = Reader::at(self.stored, Reader::at(self.offsets, 4 * index)?.le32()?)?;
        let streams = if self.split && out.len() == self.block_len { self.element } else { 1 };
        if !out.len().is_multiple_of(streams) {
            return Err(CORRUPT.into());
        }
        for stream in out.chunks_exact_mut(out.len() / streams) {
            match i32::from_le_bytes(input.array()?) {
                len @ 1.. => decompress_or_copy(self.decompress, input.take(len as usize)?, stream)?,
                // Blosc2 stores a run of one byte as that byte, negated, and unless it is zero a token.
                run @ -255..=0 if self.version > BLOSC1 && (run == 0 || input.byte()? & 1 == 1) => {
                    stream.fill(-run as u8);
                }
                _ => return Err(CORRUPT.into()),
            }
        }
        Ok(())
    }
}

/// Each word of the first block was XORed with the word before it, and each later block with the first.
fn undo_delta(element: usize, first: Option<&[u8]>, block: &mut [u8]) {
    fn chain<const N: usize>(block: &mut [u8]) {
        let mut previous = 0;
        for word in block.as_chunks_mut::<N>().0 {
            let mut padded = [0; 8];
            padded[..N].copy_from_slice(word);
            previous ^= u64::from_le_bytes(padded);
            word.copy_from_slice(&previous.to_le_bytes()[..N]);
        }
    }
    let (word, chain): (usize, fn(&mut [u8])) = match element {
        2 => (2, chain::<2>),
        4 => (4, chain::<4>),
        _ if element.is_multiple_of(8) => (8, chain::<8>),
        _ => (1, chain::<1>),
    };
    let len = block.len() / word * word;
    match first {
        Some(first) => block[..len].iter_mut().zip(first).for_each(|(byte, reference)| *byte ^= reference),
        None => chain(block),
    }
}

/// Each byte of a plane is stored as its difference from the one before.
fn undo_byte_delta(planes: usize, block: &mut [u8]) {
    let len = block.len() / planes;
    for plane in block[..len * planes].chunks_exact_mut(len.max(1)) {
        let mut sum = 0u8;
        for byte in plane {
            sum = sum.wrapping_add(*byte);
            *byte = sum;
        }
    }
}

fn snappy(input: &[u8], out: &mut [u8]) -> Result<Outcome> {
    snap::raw::Decoder::new().decompress(input, out).map(Outcome::Wrote).map_err(|_| CORRUPT.into())
}
