//! Numbers as text. A float gets the fewest digits that read back to the same value.

use std::sync::{LazyLock, OnceLock};

use num_bigint::BigUint;

use crate::dtype::float::{FloatLayout, Magnitude};
use crate::dtype::{ByteOrder, FloatFormat, integer};

pub fn write_integer(bytes: &[u8], signed: bool, out: &mut Vec<u8>) {
    let (value, mut buffer) = (integer(bytes, signed), itoa::Buffer::new());
    let text = match i64::try_from(value) {
        _ if !signed && value < 0 => buffer.format(value as u128),
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value),
    };
    out.extend_from_slice(text.as_bytes());
}

/// Returns whether the number is finite.
pub fn write_float(format: FloatFormat, bytes: &[u8], out: &mut Vec<u8>) -> bool {
    static HALVES: LazyLock<Vec<OnceLock<String>>> = LazyLock::new(|| vec![OnceLock::new(); 1 << 16]);
    let mut write = |text: &str| out.extend_from_slice(text.as_bytes());
    match (
        format,
        bytes.first_chunk().map(|bytes| f32::from_le_bytes(*bytes)),
        bytes.first_chunk().map(|bytes| f64::from_le_bytes(*bytes)),
    ) {
        (FloatFormat::Single, Some(value), _) if value.is_finite() => write(zmij::Buffer::new().format_finite(value)),
        (FloatFormat::Double, _, Some(value)) if value.is_finite() => write(zmij::Buffer::new().format_finite(value)),
        _ => {
            let bits = ByteOrder::Little.load(bytes);
            let text = || any_float(&format.layout(), bits);
            if format == FloatFormat::Half { write(HALVES[bits as usize].get_or_init(text)) } else { write(&text()) }
        }
    }
    out.last().is_some_and(u8::is_ascii_digit)
}

pub fn write_complex(format: FloatFormat, bytes: &[u8], out: &mut Vec<u8>) {
    for (number, part) in bytes.chunks(format.width()).enumerate() {
        let start = out.len();
        write_float(format, part, out);
        if out.ends_with(b".0") {
            out.truncate(out.len() - 2);
        }
        if number == 1 && out[start] != b'-' {
            out.insert(start, b'+');
        }
    }
    out.push(b'j');
}

/// Slow, for the formats that no library prints.
fn any_float(layout: &FloatLayout, bits: u128) -> String {
    let (negative, magnitude) = layout.decode(bits);
    let text = match magnitude {
        Magnitude::Nan => return "nan".into(),
        Magnitude::Infinite => "inf".into(),
        Magnitude::Finite { mantissa: 0, .. } => "0.0".into(),
        Magnitude::Finite { mantissa, exponent } => {
            let (digits, power) = shortest(layout, mantissa, exponent);
            let point = digits.len() as i64 + power;
            match point {
                1..=16 if power >= 0 => format!("{digits}{}.0", "0".repeat(power as usize)),
                1..=16 => format!("{}.{}", &digits[..point as usize], &digits[point as usize..]),
                -4..=0 => format!("0.{}{digits}", "0".repeat(-point as usize)),
                _ => format!("{}e{:+}", format!("{}.{}", &digits[..1], &digits[1..]).trim_end_matches('.'), point - 1),
            }
        }
    };
    if negative { format!("-{text}") } else { text }
}

/// The digits and the power of ten of the shortest decimal that is nearer to the number than to its neighbours.
fn shortest(layout: &FloatLayout, mantissa: u128, exponent: i64) -> (String, i64) {
    let has_near_neighbour = mantissa == 1 << (layout.precision() - 1) && exponent > layout.smallest_unit();
    let quarters = [4 * mantissa - if has_near_neighbour { 1 } else { 2 }, 4 * mantissa, 4 * mantissa + 2];
    let (twos, mut power) = (exponent - 2, ((exponent - 2) as f64 * std::f64::consts::LOG10_2).floor() as i64 - 1);
    let factor = |twos: i64, tens: i64| BigUint::from(10u8).pow(tens.max(0) as u32) << twos.max(0);
    let (above, mut below) = (factor(twos, -power), factor(-twos, power));
    let [low, value, high] = quarters.map(|quarters| BigUint::from(quarters) * &above);
    // A decimal halfway between two numbers reads as the even one.
    let excluded = (mantissa % 2) as u8;
    let candidates = |below: &BigUint| ((&low + excluded + below - 1u8) / below, (&high - excluded) / below);
    while let (first, last) = candidates(&(&below * 10u8))
        && first <= last
    {
        (below, power) = (below * 10u8, power + 1);
    }
    let (first, last) = candidates(&below);
    (((value + &below / 2u8) / below).clamp(first, last).to_string(), power)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(3000))]

        #[test]
        fn both_printers_are_equally_short_and_read_back(bits: u64, power_of_two: bool) {
            let value = f64::from_bits(if power_of_two { bits >> 52 << 52 } else { bits });
            prop_assume!(value.is_finite());
            let mut fast = Vec::new();
            write_float(FloatFormat::Double, &value.to_le_bytes(), &mut fast);
            let general = any_float(&FloatFormat::Double.layout(), value.to_bits().into());
            let texts = [String::from_utf8(fast).unwrap(), general];
            prop_assert_eq!(texts[0].len(), texts[1].len(), "{:?}", texts);
            prop_assert_eq!(texts.map(|text| text.parse::<f64>().unwrap().to_bits()), [value.to_bits(); 2]);
        }
    }
}
