//! Szip (4): the decoded size (32 bits, little-endian), then a CCSDS 121.0 adaptive Rice stream. The parameters are
//! the options, the samples in a block, the bits in a sample and the samples in a scanline.
//!
//! A scanline is padded to whole blocks. With the nearest-neighbour option it starts with a verbatim sample, and the
//! rest are mapped differences. Samples of 32 and 64 bits are shuffled and coded as bytes.
//!
//! Decoded here because the crate that bundles libaec needs libclang to build.

use std::hint::select_unpredictable;

use super::buffer::{Scratch, Sink};
use super::bytes::Reader;
use super::shuffle::unshuffle;
use super::{BAD_PARAMETERS, CORRUPT, Result, TRUNCATED};

const BIG_ENDIAN: u32 = 16;
const NEAREST_NEIGHBOUR: u32 = 32;

/// A run of zero blocks never crosses a multiple of this many blocks.
const SEGMENT: usize = 64;

pub fn decode(parameters: &[u32], input: &[u8], sink: Sink) -> Result<usize> {
    // libhdf5 writes at most 32 samples a block and 4096 a scanline.
    let &[options, block @ 2..=64, bits @ (1..=32 | 64), line @ 1..=65536, ..] = parameters else {
        return Err(BAD_PARAMETERS.into());
    };
    if block % 2 != 0 {
        return Err(BAD_PARAMETERS.into());
    }
    let mut input = Reader(input);
    let len = input.le32()?;
    let shuffled = bits >= 32;
    let coder = Coder { options, block: block as usize, line: line as usize, bits: if shuffled { 8 } else { bits } };
    sink.write(len, |out| {
        if shuffled {
            let mut scratch = Scratch::default();
            let planes = scratch.sized(len)?;
            coder.decode::<1>(input.0, planes)?;
            unshuffle(bits as usize / 8, planes, out);
            return Ok(());
        }
        match bits {
            ..=8 => coder.decode::<1>(input.0, out),
            9..=16 => coder.decode::<2>(input.0, out),
            _ => coder.decode::<4>(input.0, out),
        }
    })
}

struct Coder {
    options: u32,
    block: usize,
    line: usize,
    bits: u32,
}

impl Coder {
    /// Decodes samples of `N` bytes.
    fn decode<const N: usize>(&self, input: &[u8], out: &mut [u8]) -> Result<()> {
        let (out, []) = out.as_chunks_mut::<N>() else { return Err("the data is not in whole samples".into()) };
        let mut stream = Bits { input, position: 0 };
        let mut codes = vec![0; self.line.next_multiple_of(self.block)];
        let (max, big_endian) = ((1 << self.bits) - 1, self.options & BIG_ENDIAN != 0);
        let store = |out: &mut [u8; N], sample: u32| {
            let sample = if big_endian { sample.swap_bytes() >> (32 - 8 * N) } else { sample };
            out.copy_from_slice(&sample.to_le_bytes()[..N]);
        };
        for line in out.chunks_mut(self.line) {
            let read = self.read_line(&mut stream, &mut codes, line.len());
            // Reads past the end yield zeros, so one check a scanline is enough.
            if stream.position.div_ceil(8) > input.len() {
                return Err(TRUNCATED.into());
            }
            if read.is_none() || codes.iter().fold(0, |all, code| all | code) > max {
                return Err(CORRUPT.into());
            }
            if self.options & NEAREST_NEIGHBOUR == 0 {
                line.iter_mut().zip(&codes).for_each(|(out, &code)| store(out, code));
                continue;
            }
            // After a zero, a code stands for itself, as the verbatim first sample must.
            let mut sample = 0;
            for (out, &code) in line.iter_mut().zip(&codes) {
                sample = unmap(sample, code, max);
                store(out, sample);
            }
        }
        Ok(())
    }

    /// Reads blocks into `codes` until there are `wanted` codes.
    fn read_line(&self, stream: &mut Bits, codes: &mut [u32], wanted: usize) -> Option<()> {
        let option_bits = self.bits.next_power_of_two().ilog2().max(3);
        let blocks = codes.len() / self.block;
        let mut index = 0;
        while index * self.block < wanted {
            let option = stream.read(option_bits);
            let paired = option == 0 && stream.read(1) == 1;
            let mut start = index * self.block;
            if index == 0 && self.options & NEAREST_NEIGHBOUR != 0 {
                codes[0] = stream.read(self.bits);
                start = 1;
            }
            let block = &mut codes[start..(index + 1) * self.block];
            let mut covered = 1;
            if paired {
                read_pairs(stream, block)?;
            } else if option == 0 {
                covered = match stream.unary()? as usize {
                    run @ ..4 => run + 1,
                    4 => (blocks - index).min(SEGMENT - index % SEGMENT),
                    run => run,
                };
                codes.get_mut(start..(index + covered).checked_mul(self.block)?)?.fill(0);
            } else if option == (1 << option_bits) - 1 {
                block.fill(0);
                stream.append_to_each(block, self.bits);
            } else {
                stream.unary_each(block)?;
                stream.append_to_each(block, option - 1);
            }
            index += covered;
        }
        Some(())
    }
}

/// The second extension: one unary number for each pair of codes, counted along the diagonals of their table.
fn read_pairs(stream: &mut Bits, block: &mut [u32]) -> Option<()> {
    // After a verbatim sample the block is odd, and its first pair lacks its first half.
    for pair in block.rchunks_mut(2).rev() {
        let (mut second, mut sum) = (stream.unary()?, 0);
        while second > sum {
            sum += 1;
            second -= sum;
        }
        pair[0] = sum - second;
        pair[pair.len() - 1] = second;
    }
    Some(())
}

/// Codes alternate below and above `previous` while both fit in `0..=max`, then go on along the side that is left.
#[inline(always)]
fn unmap(previous: u32, code: u32, max: u32) -> u32 {
    let distance = code.div_ceil(2);
    let difference = (code >> 1) ^ (code & 1).wrapping_neg();
    let one_sided = select_unpredictable(previous <= max / 2, code, max - code);
    let both_fit = previous.wrapping_sub(distance) < max + 1 - 2 * distance;
    select_unpredictable(both_fit, previous.wrapping_add(difference), one_sided)
}

/// A stream of bits, most significant first.
struct Bits<'a> {
    input: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    /// Bits that `peek` has for certain, wherever in a byte it starts.
    const WINDOW: u32 = 56;

    #[inline(always)]
    fn peek(&self) -> u64 {
        #[cold]
        fn padded(input: &[u8], start: usize) -> [u8; 8] {
            std::array::from_fn(|at| input.get(start + at).copied().unwrap_or(0))
        }
        let start = self.position / 8;
        let bytes = self.input.get(start..start + 8).and_then(|bytes| bytes.try_into().ok());
        u64::from_be_bytes(bytes.unwrap_or_else(|| padded(self.input, start))) << (self.position % 8)
    }

    /// `count` is between 1 and 32.
    #[inline(always)]
    fn read(&mut self, count: u32) -> u32 {
        let value = self.peek() >> (64 - count);
        self.position += count as usize;
        value as u32
    }

    /// Shifts `count` more low bits into each code.
    #[inline(always)]
    fn append_to_each(&mut self, codes: &mut [u32], count: u32) {
        if count == 0 {
            return;
        }
        let (mut window, mut left) = (0, 0);
        for code in codes {
            if left < count {
                (window, left) = (self.peek(), Self::WINDOW);
            }
            window = window.rotate_left(count);
            *code = *code << count | window as u32 & ((1 << count) - 1);
            left -= count;
            self.position += count as usize;
        }
    }

    fn unary(&mut self) -> Option<u32> {
        let mut value = [0];
        self.unary_each(&mut value).map(|()| value[0])
    }

    /// Reads into each code the number of zeros before the next one.
    #[inline(always)]
    fn unary_each(&mut self, codes: &mut [u32]) -> Option<()> {
        // Reversed, because clearing the lowest set bit takes one cycle and clearing the highest several.
        let ones = |stream: &Self| stream.peek().reverse_bits() & ((1 << Self::WINDOW) - 1);
        let (mut window, mut start) = (ones(self), self.position);
        for code in codes {
            while window == 0 {
                self.position += Self::WINDOW as usize;
                if self.position / 8 >= self.input.len() {
                    self.position += 8;
                    return None;
                }
                window = ones(self);
            }
            let one = self.position + window.trailing_zeros() as usize;
            window &= window - 1;
            *code = (one - start) as u32;
            start = one + 1;
        }
        self.position = start;
        Some(())
    }
}
