//! ZFP (32013): a bare ZFP stream in 8-bit words. The first parameter holds version numbers, and the others are the
//! stream's header: scalar type, shape and mode. A big-endian writer leaves those byte-swapped, and its values too.

use zfp_rs::{ZfpBitStreamRef, ZfpConfig, ZfpFieldMut, ZfpHeaderMask, ZfpScalar, ZfpScalarType};

use super::buffer::{Sink, zeroed};
use super::bytes::product;
use super::{BAD_PARAMETERS, Result, TRUNCATED};

pub fn decode(parameters: &[u32], input: &[u8], sink: Sink) -> Result<usize> {
    let header = parameters.get(1..).ok_or(BAD_PARAMETERS)?;
    let big_endian = header.first().is_some_and(|magic| magic.to_be_bytes().starts_with(b"zfp"));
    let header: Vec<u8> =
        header.iter().flat_map(|word| if big_endian { word.to_be_bytes() } else { word.to_le_bytes() }).collect();
    let header = read_stream(&header, |stream| {
        stream.read_header(ZfpHeaderMask::FULL).map_err(|error| format!("{BAD_PARAMETERS}: {error}").into())
    })?;
    let (field, config) = header.metadata.zip(header.config).ok_or(BAD_PARAMETERS)?;

    let size = field.scalar_type.size();
    let len = product(field.dims.into_iter().filter(|&dim| dim != 0).chain([size]))?;
    let decompress = match field.scalar_type {
        ZfpScalarType::I32 => decompress::<i32>,
        ZfpScalarType::I64 => decompress::<i64>,
        ZfpScalarType::F32 => decompress::<f32>,
        ZfpScalarType::F64 => decompress::<f64>,
    };
    sink.write(len, |out| {
        decompress(&config, field.dims, input, out)?;
        if big_endian {
            out.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(())
    })
}

fn decompress<T: ZfpScalar>(config: &ZfpConfig, dims: [usize; 4], input: &[u8], out: &mut [u8]) -> Result<()> {
    let fill = |values: &mut [T]| {
        let mut field = ZfpFieldMut::new(values, dims).map_err(|_| BAD_PARAMETERS)?;
        read_stream(input, |stream| stream.decompress(config, &mut field).map(drop).map_err(|_| TRUNCATED.into()))
    };
    if let Ok(values) = bytemuck::try_cast_slice_mut(out) {
        return fill(values);
    }
    let mut aligned = zeroed(out.len() / size_of::<T>())?;
    fill(&mut aligned)?;
    out.copy_from_slice(bytemuck::cast_slice(&aligned));
    Ok(())
}

/// Runs `read` on `bytes`, and fails if it goes past them.
fn read_stream<T>(bytes: &[u8], read: impl FnOnce(&mut ZfpBitStreamRef) -> Result<T>) -> Result<T> {
    // The library reads 64-bit words. Padding the front, not the end, lets it notice even one missing byte.
    let mut words = zeroed::<u64>(bytes.len().div_ceil(8))?;
    let padding = 8 * words.len() - bytes.len();
    bytemuck::cast_slice_mut(&mut words)[padding..].copy_from_slice(bytes);
    let mut stream = ZfpBitStreamRef::from_words(&words);
    stream.skip(8 * padding as u64);
    let value = read(&mut stream)?;
    if stream.read_pos() > 64 * words.len() as u64 { Err(TRUNCATED.into()) } else { Ok(value) }
}
