//! `.png`: a quick look. Grey is scaled from the least finite value to the greatest, and NaN is black.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use png::{BitDepth, ColorType, Compression, Encoder};

use super::content::{Content, Generated};
use super::values::{Cancel, Values, check};
use crate::dtype::{ByteOrder, Class, Dtype, FloatFormat, integer};
use crate::error::{Error, Result};
use crate::limits::PNG_PIXELS;
use crate::select::cut;

const BLOCK_LEN: u64 = 256 << 10;

pub fn colour_type(element: &Dtype, shape: &[u64]) -> Option<ColorType> {
    match (element.class()?, element.size, shape) {
        (Class::Int { signed: false }, 1, [_, _, 3]) => Some(ColorType::Rgb),
        (Class::Int { signed: false }, 1, [_, _, 4]) => Some(ColorType::Rgba),
        (Class::Int { .. } | Class::Enum { .. } | Class::Bool | Class::Float(_), _, [_, _]) => {
            Some(ColorType::Grayscale)
        }
        _ => None,
    }
}

pub fn render(values: Arc<Values>, cancel: Cancel) -> Result<Arc<dyn Content>> {
    if values.shape[0] * values.shape[1] > PNG_PIXELS {
        return Err(Error::too_large(format_args!("a .png is limited to {PNG_PIXELS} pixels; select less")));
    }
    let bytes = encode(&values, cancel)?;
    Ok(Generated::whole(values.object.runtime(), bytes, move || encode(&values, &AtomicBool::new(false))))
}

fn numbers<'a>(element: &'a Dtype, bytes: &'a [u8]) -> impl Iterator<Item = f64> + 'a {
    bytes.chunks_exact(element.size).map(move |bytes| match element.class() {
        Some(Class::Float(FloatFormat::Single)) => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        Some(Class::Float(FloatFormat::Double)) => bytemuck::pod_read_unaligned(bytes),
        Some(Class::Float(format)) => format.layout().approximate(ByteOrder::Little.load(bytes)),
        Some(Class::Int { signed } | Class::Enum { signed, .. }) => integer(bytes, *signed) as f64,
        _ => bytes[0].into(),
    })
}

/// Half of the least and of the greatest finite value, so that their difference is finite too.
fn half_range(values: &Values, cancel: Cancel) -> Result<(f64, f64)> {
    const EMPTY: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);
    let widen = |(low, high): (f64, f64), (least, most): (f64, f64)| (low.min(least), high.max(most));
    let ranges = values.scan(BLOCK_LEN, cancel, |_, elements| {
        let finite = numbers(&values.element, &elements.bytes).filter(|value| value.is_finite());
        Ok(finite.map(|value| (value / 2.0, value / 2.0)).fold(EMPTY, widen))
    })?;
    Ok(ranges.into_iter().map(|(_, range)| range).fold(EMPTY, widen))
}

fn encode(values: &Values, cancel: Cancel) -> Result<Vec<u8>> {
    let colour = colour_type(&values.element, &values.shape).ok_or_else(|| Error::routine(libc::ENOENT))?;
    let range = (colour == ColorType::Grayscale).then(|| half_range(values, cancel)).transpose()?;
    let mut out = Vec::new();
    let mut encoder = Encoder::new(&mut out, values.shape[1] as u32, values.shape[0] as u32);
    encoder.set_color(colour);
    encoder.set_depth(BitDepth::Eight);
    encoder.set_compression(Compression::Fast);
    let mut writer = encoder.write_header().map_err(Error::damaged)?;
    let mut stream = writer.stream_writer().map_err(Error::damaged)?;
    for (_, block) in cut(0..values.count, BLOCK_LEN) {
        check(cancel)?;
        let mut bytes = values.read(block)?.bytes;
        if let Some((low, high)) = range {
            bytes = numbers(&values.element, &bytes)
                .map(|value| ((value / 2.0 - low) / (high - low) * 255.0 + 0.5) as u8)
                .collect();
        }
        stream.write_all(&bytes)?;
    }
    stream.finish().and_then(|()| writer.finish()).map_err(Error::damaged)?;
    Ok(out)
}
