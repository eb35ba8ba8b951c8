//! Floating-point numbers of any bit layout, widened exactly to one that tools know.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FloatFormat {
    Half,
    Single,
    Double,
    /// The x87 `long double`: 80 bits in 16 bytes.
    Extended,
    /// IEEE binary128.
    Quad,
}

/// Bit positions and widths. Every field lies within 128 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FloatLayout {
    pub sign_at: u32,
    pub exponent_at: u32,
    pub exponent_bits: u32,
    pub mantissa_at: u32,
    pub mantissa_bits: u32,
    pub bias: i64,
    /// Whether the leading 1 of the mantissa is left out.
    pub implied_one: bool,
    /// Whether the largest exponent stands for infinity and NaN. On a VAX it does not.
    pub has_infinity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Magnitude {
    /// `mantissa * 2^exponent`
    Finite {
        mantissa: u128,
        exponent: i64,
    },
    Infinite,
    Nan,
}

impl FloatFormat {
    pub fn width(self) -> usize {
        match self {
            Self::Half => 2,
            Self::Single => 4,
            Self::Double => 8,
            Self::Extended | Self::Quad => 16,
        }
    }

    pub const fn layout(self) -> FloatLayout {
        match self {
            Self::Half => FloatLayout::ieee(5, 10),
            Self::Single => FloatLayout::ieee(8, 23),
            Self::Double => FloatLayout::ieee(11, 52),
            Self::Extended => FloatLayout { implied_one: false, ..FloatLayout::ieee(15, 64) },
            Self::Quad => FloatLayout::ieee(15, 112),
        }
    }

    /// The smallest format of at least `size` bytes that holds every value of `layout`.
    pub fn holding(layout: &FloatLayout, size: usize) -> Option<Self> {
        [Self::Half, Self::Single, Self::Double, Self::Extended, Self::Quad].into_iter().find(|format| {
            let wide = format.layout();
            format.width() >= size
                && wide.precision() >= layout.precision()
                && wide.largest_exponent() >= layout.largest_exponent()
                && wide.smallest_unit() <= layout.smallest_unit()
        })
    }
}

pub fn low_bits(count: u32) -> u128 {
    u128::MAX.checked_shr(128 - count).unwrap_or(0)
}

impl FloatLayout {
    pub const BFLOAT16: Self = Self::ieee(8, 7);

    const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> Self {
        Self {
            sign_at: exponent_bits + mantissa_bits,
            exponent_at: mantissa_bits,
            exponent_bits,
            mantissa_at: 0,
            mantissa_bits,
            bias: (1 << (exponent_bits - 1)) - 1,
            implied_one: true,
            has_infinity: true,
        }
    }

    pub fn precision(&self) -> u32 {
        self.mantissa_bits + u32::from(self.implied_one)
    }

    fn largest_exponent(&self) -> i64 {
        low_bits(self.exponent_bits) as i64 - i64::from(self.has_infinity) - self.bias
    }

    /// The exponent of the last mantissa bit of the smallest numbers.
    pub fn smallest_unit(&self) -> i64 {
        2 - self.bias - i64::from(self.precision())
    }

    /// Whether the number is negative, and its magnitude.
    pub fn decode(&self, bits: u128) -> (bool, Magnitude) {
        let field = (bits >> self.exponent_at) & low_bits(self.exponent_bits);
        let mantissa = (bits >> self.mantissa_at) & low_bits(self.mantissa_bits);
        let magnitude = if self.has_infinity && field == low_bits(self.exponent_bits) {
            if mantissa & low_bits(self.precision() - 1) == 0 { Magnitude::Infinite } else { Magnitude::Nan }
        } else {
            let leading = u128::from(self.implied_one && field != 0) << self.mantissa_bits;
            Magnitude::Finite { mantissa: leading | mantissa, exponent: self.smallest_unit() + field.max(1) as i64 - 1 }
        };
        ((bits >> self.sign_at) & 1 == 1, magnitude)
    }

    /// The bits of a number that this layout holds exactly.
    pub fn encode(&self, (negative, magnitude): (bool, Magnitude)) -> u128 {
        let leading = 1u128 << (self.precision() - 1);
        let (field, mantissa) = match magnitude {
            Magnitude::Infinite => (low_bits(self.exponent_bits), leading),
            Magnitude::Nan => (low_bits(self.exponent_bits), leading | leading >> 1),
            Magnitude::Finite { mantissa: 0, .. } => (0, 0),
            Magnitude::Finite { mantissa, exponent } => {
                let room = i64::from(self.precision()) - i64::from(mantissa.ilog2() + 1);
                let shift = room.min(exponent - self.smallest_unit());
                let field = if shift == room { exponent - shift - self.smallest_unit() + 1 } else { 0 };
                (field as u128, mantissa << shift)
            }
        };
        u128::from(negative) << self.sign_at | field << self.exponent_at | mantissa & low_bits(self.mantissa_bits)
    }

    /// The value, rounded.
    pub fn approximate(&self, bits: u128) -> f64 {
        let (negative, magnitude) = self.decode(bits);
        let value = match magnitude {
            Magnitude::Finite { mantissa: 0, .. } => 0.0,
            Magnitude::Finite { mantissa, exponent } => mantissa as f64 * (exponent as f64).exp2(),
            Magnitude::Infinite => f64::INFINITY,
            Magnitude::Nan => f64::NAN,
        };
        if negative { -value } else { value }
    }
}

#[cfg(test)]
mod tests {
    use super::FloatFormat::*;
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn widening_equals_the_processors(bits: u32, subnormal: bool) {
            let single = f32::from_bits(if subnormal { bits & 0x807f_ffff } else { bits });
            let wide = Double.layout().encode(Single.layout().decode(single.to_bits().into())) as u64;
            prop_assert!(wide == f64::from(single).to_bits() || single.is_nan() && f64::from_bits(wide).is_nan());
        }

        #[test]
        fn an_explicit_leading_bit_keeps_the_value(bits: u64) {
            let value = Double.layout().decode(bits.into());
            let through_extended = Extended.layout().decode(Extended.layout().encode(value));
            prop_assert_eq!(Quad.layout().encode(through_extended), Quad.layout().encode(value));
        }
    }

    #[test]
    fn the_smallest_format_is_chosen() {
        assert_eq!(FloatFormat::holding(&FloatLayout::BFLOAT16, 2), Some(Single));
        assert_eq!(FloatFormat::holding(&FloatLayout::ieee(4, 3), 1), Some(Half));
        assert_eq!(FloatFormat::holding(&Extended.layout(), 12), Some(Extended));
        assert_eq!(FloatFormat::holding(&FloatLayout::ieee(20, 11), 4), None);
    }
}
