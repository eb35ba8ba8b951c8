//! How a scalar is stored, and the conversion of each way to packed form.

use serde::{Deserialize, Serialize};

use super::float::{FloatFormat, FloatLayout, low_bits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ByteOrder {
    Little,
    Big,
    /// Little-endian 16-bit words, the most significant first.
    Vax,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Encoding {
    /// The packed form is the first bytes of the stored one.
    Plain,
    BigEndian,
    /// An integer in some of the bits of up to 16 bytes.
    Bits {
        order: ByteOrder,
        offset: u32,
        precision: u32,
        signed: bool,
    },
    Float {
        order: ByteOrder,
        from: Box<FloatLayout>,
        to: FloatFormat,
    },
    NulTerminated,
    SpacePadded,
}

impl ByteOrder {
    /// The bits of up to 16 bytes.
    pub fn load(self, bytes: &[u8]) -> u128 {
        let append = |bits: u128, byte: &u8| bits << 8 | u128::from(*byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append),
            Self::Big => bytes.iter().fold(0, append),
            Self::Vax => bytes.chunks(2).flat_map(|word| word.iter().rev()).fold(0, append),
        }
    }
}

/// The low `precision` bits, extended to 128.
pub fn extend(bits: u128, precision: u32, signed: bool) -> u128 {
    let unused = 128 - precision;
    if signed { ((bits << unused) as i128 >> unused) as u128 } else { bits & low_bits(precision) }
}

/// Where consecutive values lie in a buffer.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub size: usize,
    pub stride: usize,
}

impl Encoding {
    /// Converts `count` values.
    pub fn convert(&self, count: usize, stored: &[u8], from: Spacing, packed: &mut [u8], to: Spacing) {
        let values = Values { count, stored, from, packed, to };
        match self {
            Self::Plain => match to.size {
                1 => values.map_fixed::<1, 1>(|bytes| bytes),
                2 => values.map_fixed::<2, 2>(|bytes| bytes),
                4 => values.map_fixed::<4, 4>(|bytes| bytes),
                8 => values.map_fixed::<8, 8>(|bytes| bytes),
                _ => values.map(|stored, packed| packed.copy_from_slice(&stored[..packed.len()])),
            },
            Self::BigEndian => match to.size {
                2 => values.map_fixed(|bytes| u16::from_be_bytes(bytes).to_le_bytes()),
                4 => values.map_fixed(|bytes| u32::from_be_bytes(bytes).to_le_bytes()),
                8 => values.map_fixed(|bytes| u64::from_be_bytes(bytes).to_le_bytes()),
                _ => values.map(|stored, packed| {
                    packed.copy_from_slice(stored);
                    packed.reverse();
                }),
            },
            &Self::Bits { order, offset, precision, signed } => {
                let unpack = |bits: u128| extend(bits >> offset, precision, signed);
                match (order, from.size, to.size) {
                    (ByteOrder::Little, 2, 2) => {
                        values.map_fixed(|bytes| (unpack(u16::from_le_bytes(bytes).into()) as u16).to_le_bytes());
                    }
                    (ByteOrder::Little, 4, 4) => {
                        values.map_fixed(|bytes| (unpack(u32::from_le_bytes(bytes).into()) as u32).to_le_bytes());
                    }
                    _ => values.map_bits(order, unpack),
                }
            }
            Self::Float { order: ByteOrder::Little, from: layout, .. }
                if **layout == FloatLayout::BFLOAT16 && from.size == 2 =>
            {
                values.map_fixed(|[low, high]| [0, 0, low, high]);
            }
            Self::Float { order, from, to } => values.map_bits(*order, |bits| to.layout().encode(from.decode(bits))),
            Self::NulTerminated => {
                values.map_text(|text| text.iter().position(|&byte| byte == 0).unwrap_or(text.len()))
            }
            Self::SpacePadded => {
                values.map_text(|text| text.iter().rposition(|&byte| byte != b' ').map_or(0, |i| i + 1))
            }
        }
    }
}

struct Values<'a> {
    count: usize,
    stored: &'a [u8],
    from: Spacing,
    packed: &'a mut [u8],
    to: Spacing,
}

impl Values<'_> {
    fn map(self, convert: impl Fn(&[u8], &mut [u8])) {
        for i in 0..self.count {
            let stored = &self.stored[i * self.from.stride..][..self.from.size];
            convert(stored, &mut self.packed[i * self.to.stride..][..self.to.size]);
        }
    }

    /// Sizes known at compile time make each value one load and one store, and let dense runs vectorise.
    fn map_fixed<const FROM: usize, const TO: usize>(self, convert: impl Fn([u8; FROM]) -> [u8; TO]) {
        if self.from.stride == FROM && self.to.stride == TO {
            let stored = &self.stored.as_chunks::<FROM>().0[..self.count];
            for (packed, stored) in self.packed.as_chunks_mut::<TO>().0.iter_mut().zip(stored) {
                *packed = convert(*stored);
            }
        } else {
            for i in 0..self.count {
                let stored = self.stored[i * self.from.stride..][..FROM].as_chunks::<FROM>().0[0];
                self.packed[i * self.to.stride..][..TO].copy_from_slice(&convert(stored));
            }
        }
    }

    fn map_bits(self, order: ByteOrder, convert: impl Fn(u128) -> u128) {
        self.map(|stored, packed| packed.copy_from_slice(&convert(order.load(stored)).to_le_bytes()[..packed.len()]));
    }

    fn map_text(self, length: impl Fn(&[u8]) -> usize) {
        self.map(|stored, packed| {
            let (text, padding) = packed.split_at_mut(length(stored));
            text.copy_from_slice(&stored[..text.len()]);
            padding.fill(0);
        });
    }
}
