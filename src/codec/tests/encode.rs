//! Slow, plain encoders that share no logic with the decoders.

use std::io::Read;

use zfp_rs::{ZfpBitStream, ZfpConfig, ZfpField, ZfpHeaderMask};

use super::*;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Bytes in an element.
    pub size: usize,
    /// Groups of eight elements in a block.
    pub groups: usize,
    /// Picks among a filter's modes.
    pub variant: usize,
}

impl Options {
    fn block_len(self) -> usize {
        8 * self.groups * self.size
    }
}

pub fn stage(id: u32, data: &[u8], options: Options) -> (Filter, Vec<u8>) {
    let (parameters, stored) = match id {
        DEFLATE => (vec![6], deflate(data)),
        SHUFFLE => (vec![options.size as u32], shuffle(options.size, data)),
        FLETCHER32 => (vec![], fletcher32(data)),
        SZIP => szip(data, options),
        BZIP2 => (vec![1], bzip2(data)),
        LZF => (vec![4, 261, data.len() as u32], lzf(data)),
        BLOSC => (vec![], blosc(data, options.block_len(), false, options)),
        LZ4 => (vec![], sized_blocks(data, options.block_len(), |block| shorter(block, lz4(block)))),
        BITSHUFFLE => bitshuffle(data, options),
        ZFP => zfp(data),
        ZSTD => (vec![3], zstd(data)),
        BLOSC2 => (vec![], frame(data, 3 * options.block_len(), options.block_len(), None, options)),
        _ => unreachable!(),
    };
    (filter(id, &parameters), stored)
}

fn be32(value: usize) -> [u8; 4] {
    (value as u32).to_be_bytes()
}

fn le32(value: usize) -> [u8; 4] {
    (value as u32).to_le_bytes()
}

fn with_room(data: &[u8], compress: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
    let mut out = vec![0; 2 * data.len() + 100];
    let len = compress(&mut out);
    out[..len].to_vec()
}

fn shorter(data: &[u8], compressed: Vec<u8>) -> Vec<u8> {
    if compressed.len() < data.len() { compressed } else { data.to_vec() }
}

fn deflate(data: &[u8]) -> Vec<u8> {
    with_room(data, |out| libdeflater::Compressor::default().zlib_compress(data, out).unwrap())
}

fn zstd(data: &[u8]) -> Vec<u8> {
    with_room(data, |out| zstd_safe::compress(out, data, 1).unwrap())
}

fn lz4(data: &[u8]) -> Vec<u8> {
    with_room(data, |out| {
        let (from, to) = (data.as_ptr().cast(), out.as_mut_ptr().cast());
        // SAFETY: the lengths are those of the two slices.
        unsafe { lz4_sys::LZ4_compress_default(from, to, data.len() as i32, out.len() as i32) as usize }
    })
}

fn snappy(data: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(data).unwrap()
}

fn bzip2(data: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    ::bzip2::read::BzEncoder::new(data, ::bzip2::Compression::fast()).read_to_end(&mut out).unwrap();
    out
}

/// Its matches are short and near enough to be BloscLZ as well.
fn lzf(data: &[u8]) -> Vec<u8> {
    let (mut out, mut at) = (Vec::new(), 0);
    while at < data.len() {
        let matching =
            |back: usize| data[at..].iter().zip(&data[at - back..]).take(263).take_while(|(a, b)| a == b).count();
        match (1..=at.min(20)).map(|back| (matching(back), back as u8 - 1)).max() {
            Some((len @ 3.., back)) => {
                out.extend(if len < 9 { vec![(len as u8 - 2) << 5, back] } else { vec![0xe0, (len - 9) as u8, back] });
                at += len;
            }
            _ => {
                let len = (1 + at % 32).min(data.len() - at);
                out.push(len as u8 - 1);
                out.extend(&data[at..at + len]);
                at += len;
            }
        }
    }
    out
}

pub fn shuffle(size: usize, data: &[u8]) -> Vec<u8> {
    let count = data.len() / size;
    let planes = (0..size).flat_map(|byte| (0..count).map(move |element| data[element * size + byte]));
    planes.chain(data[count * size..].iter().copied()).collect()
}

pub fn shuffle_bits(size: usize, data: &[u8]) -> Vec<u8> {
    let count = data.len() / size / 8 * 8;
    let mut out = [&vec![0; count * size], &data[count * size..]].concat();
    for element in 0..count {
        for bit in 0..8 * size {
            out[(bit * count + element) / 8] |= (data[element * size + bit / 8] >> (bit % 8) & 1) << (element % 8);
        }
    }
    out
}

pub fn fletcher32(data: &[u8]) -> Vec<u8> {
    let add = |a: u16, b: u16| a.wrapping_add(b) + u16::from(a.checked_add(b).is_none());
    let (mut sum, mut running) = (0, 0);
    for word in data.chunks(2) {
        sum = add(sum, u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]));
        running = add(running, sum);
    }
    [data, &sum.to_le_bytes(), &running.to_le_bytes()].concat()
}

/// The framing of the LZ4 filter, which bitshuffle shares.
fn sized_blocks(data: &[u8], block_len: usize, compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let blocks = data.chunks(block_len).map(compress).flat_map(|block| [&be32(block.len())[..], &block].concat());
    data.len().to_be_bytes().into_iter().chain(be32(block_len)).chain(blocks).collect()
}

fn bitshuffle(data: &[u8], options @ Options { size, groups, variant }: Options) -> (Vec<u32>, Vec<u8>) {
    let compressor = [0, 2, 3][variant % 3];
    let (blocks, leftover) = data.split_at(data.len() / (8 * size) * 8 * size);
    let mut stored = if compressor == 0 {
        blocks.chunks(options.block_len()).flat_map(|block| shuffle_bits(size, block)).collect()
    } else {
        let compress = if compressor == 2 { lz4 } else { zstd };
        let mut stored = sized_blocks(blocks, options.block_len(), |block| compress(&shuffle_bits(size, block)));
        stored[..8].copy_from_slice(&data.len().to_be_bytes());
        stored
    };
    stored.extend(leftover);
    (vec![0, 5, size as u32, 8 * groups as u32, compressor], stored)
}

fn szip(data: &[u8], Options { size, groups, variant }: Options) -> (Vec<u32>, Vec<u8>) {
    let (block, line, predict, split) = (8, 7 * groups, variant % 2 == 1, variant % 7);
    let (width, option_bits, samples): (_, _, Vec<usize>) = match size {
        2 => (16, 4, data.chunks(2).map(|word| u16::from_be_bytes([word[0], word[1]]).into()).collect()),
        _ => (8, 3, shuffle(size, data).into_iter().map(usize::from).collect()),
    };
    let max = (1 << width) - 1;
    let mut bits = Vec::new();
    let mut put =
        |value: usize, count: usize| bits.extend((0..count).rev().map(|bit| bit < 32 && value >> bit & 1 == 1));
    for samples in samples.chunks(line) {
        let mut codes = samples.to_vec();
        for at in (1..samples.len()).filter(|_| predict) {
            let (previous, distance) = (samples[at - 1], samples[at].abs_diff(samples[at - 1]));
            let room = previous.min(max - previous);
            codes[at] =
                if distance > room { room + distance } else { 2 * distance - usize::from(samples[at] < previous) };
        }
        codes.resize(codes.len().next_multiple_of(block), 0);
        for (index, codes) in codes.chunks(block).enumerate() {
            if split == 6 || codes.iter().any(|code| code >> split > 100) {
                put(usize::MAX, option_bits);
                codes.iter().for_each(|&code| put(code, width));
                continue;
            }
            let (verbatim, codes) = codes.split_at(usize::from(predict && index == 0));
            put(split + 1, option_bits);
            verbatim.iter().for_each(|&code| put(code, width));
            codes.iter().for_each(|&code| put(1, (code >> split) + 1));
            codes.iter().for_each(|&code| put(code, split));
        }
    }
    let bytes = bits.chunks(8).map(|bits| (0..bits.len()).map(|at| u8::from(bits[at]) << (7 - at)).sum::<u8>());
    let parameters = vec![if predict { 48 } else { 16 }, block as u32, 8 * size as u32, line as u32];
    (parameters, le32(data.len()).into_iter().chain(bytes).collect())
}

fn zfp(data: &[u8]) -> (Vec<u32>, Vec<u8>) {
    let values: Vec<i64> = bytemuck::pod_collect_to_vec(data);
    let (field, config) = (ZfpField::new(&values, values.len()).unwrap(), ZfpConfig::reversible());
    let mut header = ZfpBitStream::new(24).unwrap();
    header.write_header(&config, &field.metadata(), ZfpHeaderMask::FULL).unwrap();
    header.flush();
    let parameters = [vec![0], bytemuck::pod_collect_to_vec(header.as_bytes())].concat();

    let mut stream = ZfpBitStream::new(2 * data.len() + 100).unwrap();
    stream.compress(&config, &field).unwrap();
    // The filter pads to a byte, not a word: keep the fewest bytes that decode.
    let stored = stream.as_bytes();
    let decodes = |len: &usize| decode_stage(ZFP, &parameters, &stored[..*len], 0, data.len()).is_ok();
    let len = (stored.len() - 7..=stored.len()).find(decodes).unwrap();
    (parameters, stored[..len].to_vec())
}

fn blosc(data: &[u8], block_len: usize, extended: bool, Options { size, variant, .. }: Options) -> Vec<u8> {
    let (codec, filter) = (variant % 5, variant / 5 % if extended { 4 } else { 3 });
    let split = variant % 2 == 0 && (extended || block_len / size >= 128);
    let offsets_end = if extended { 32 } else { 16 } + 4 * data.len().div_ceil(block_len);
    let (mut offsets, mut streams) = (Vec::new(), Vec::new());
    for (index, block) in data.chunks(block_len).enumerate() {
        let reference = |at: usize| if index > 0 { data[at] } else { at.checked_sub(size).map_or(0, |at| data[at]) };
        let filtered = match filter {
            1 => shuffle(size, block),
            2 if extended || (block.len() / size).is_multiple_of(8) => shuffle_bits(size, block),
            3 => block.iter().enumerate().map(|(at, byte)| byte ^ reference(at)).collect(),
            _ => block.to_vec(),
        };
        offsets.extend(le32(offsets_end + streams.len()));
        for stream in filtered.chunks(if split && block.len() == block_len { block_len / size } else { block_len }) {
            if extended && stream.iter().all(|&byte| byte == stream[0]) {
                streams.extend((-i32::from(stream[0])).to_le_bytes());
                streams.extend((stream[0] != 0).then_some(1));
            } else {
                let stream = shorter(stream, [lzf, lz4, snappy, deflate, zstd][codec](stream));
                streams.extend([&le32(stream.len())[..], &stream].concat());
            }
        }
    }
    let flags = (codec as u8) << 5 | u8::from(!split) << 4 | if extended { 5 } else { [0, 1, 4][filter] };
    let mut header = vec![if extended { 5 } else { 2 }, 1, flags, size as u8];
    header.extend([data.len(), block_len, offsets_end + streams.len()].into_iter().flat_map(le32));
    if extended {
        header.push(filter as u8);
        header.resize(32, 0);
    }
    [header, offsets, streams].concat()
}

fn frame(data: &[u8], chunk_len: usize, block_len: usize, metalayer: Option<&[u8]>, options: Options) -> Vec<u8> {
    let (mut offsets, mut chunks) = (Vec::new(), Vec::new());
    for chunk in data.chunks(chunk_len) {
        if chunk.iter().all(|&byte| byte == 0) {
            offsets.extend((0x81u64 << 56).to_le_bytes());
        } else {
            offsets.extend(chunks.len().to_le_bytes());
            chunks.extend(blosc(chunk, block_len, true, options));
        }
    }
    let index = blosc(&offsets, 64, true, Options { size: 8, ..options });
    let mut header = b"\x9e\xa8b2frame".to_vec();
    header.resize(0x5e, 0);
    if let Some(content) = metalayer {
        header[0x5d] = 1;
        header.extend([&b"\xa4b2nd\xd2"[..], &be32(0x6b), b"\xdc\0\x01\xc6", &be32(content.len()), content].concat());
    }
    let frame_len = header.len() + chunks.len() + index.len();
    for (at, value) in [(0x0b, header.len()), (0x30, options.size), (0x3a, chunk_len)] {
        header[at..at + 4].copy_from_slice(&be32(value));
    }
    for (at, value) in [(0x10, frame_len), (0x1e, data.len()), (0x27, chunks.len())] {
        header[at..at + 8].copy_from_slice(&value.to_be_bytes());
    }
    [header, chunks, index].concat()
}

/// Each axis is the length of the array, of a chunk and of a block.
pub fn b2nd(data: &[u8], axes: &[(usize, usize, usize)], options: Options) -> Vec<u8> {
    let count = |per_axis: fn(&(usize, usize, usize)) -> usize| axes.iter().map(per_axis).product::<usize>();
    let block_len = count(|axis| axis.2) * options.size;
    let chunk_len = count(|axis| axis.1.div_ceil(axis.2)) * block_len;
    let mut padded = vec![0; count(|axis| axis.0.div_ceil(axis.1)) * chunk_len];
    for (index, element) in data.chunks(options.size).enumerate() {
        let (mut stride, mut chunk_index, mut block_index, mut within) = (count(|axis| axis.0), 0, 0, 0);
        for &(len, chunk, block) in axes {
            stride /= len;
            let at = index / stride % len;
            chunk_index = chunk_index * len.div_ceil(chunk) + at / chunk;
            block_index = block_index * chunk.div_ceil(block) + at % chunk / block;
            within = within * block + at % chunk % block;
        }
        let at = chunk_index * chunk_len + block_index * block_len + within * options.size;
        padded[at..at + options.size].copy_from_slice(element);
    }
    let array = 0x90 + axes.len() as u8;
    let mut metalayer = vec![0x95, 0, axes.len() as u8, array];
    metalayer.extend(axes.iter().flat_map(|axis| [&[0xd3][..], &axis.0.to_be_bytes()].concat()));
    for lens in [axes.iter().map(|axis| axis.1).collect::<Vec<_>>(), axes.iter().map(|axis| axis.2).collect()] {
        metalayer.push(array);
        metalayer.extend(lens.into_iter().flat_map(|len| [&[0xd2][..], &be32(len)].concat()));
    }
    frame(&padded, chunk_len, block_len, Some(&metalayer), options)
}
