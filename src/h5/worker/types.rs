//! libhdf5's datatypes as [`Dtype`]s. Every size and offset is checked, since plans trust them.

use std::ffi::{c_int, c_void};

use hdf5_metno_sys::h5d::H5Dget_type;
use hdf5_metno_sys::h5i::hid_t;
use hdf5_metno_sys::h5t::{H5T_class_t::*, H5T_norm_t::*, H5T_order_t::*, H5T_sign_t::*, H5T_str_t::*, *};

use super::handle::{Id, call, query, take_string};
use crate::dtype::float::FloatLayout;
use crate::dtype::{
    ByteOrder, Class, Dtype, Encoding, FloatFormat, Kind, Member, Pick, Plan, ReferenceKind, heap, integer,
};
use crate::error::{Error, Result, checked_size};
use crate::limits::{CHUNK_BYTES, TYPE_NESTING};

unsafe extern "C" {
    fn H5Tdecode2(encoded: *const u8, size: usize) -> hid_t;
    fn H5VLopen_lib_context(context: *mut *mut c_void) -> c_int;
    fn H5VLclose_lib_context(context: *mut c_void) -> c_int;
    fn H5VL_vol_object(file: hid_t) -> *mut c_void;
    fn H5I_object(id: hid_t) -> *mut c_void;
    fn H5T_set_loc(dtype: *mut c_void, file: *mut c_void, location: c_int) -> c_int;
}

/// The dataset's type as the file stores it, which no public call gives.
pub fn on_disk(file: &Id, dataset: &Id) -> Result<Id> {
    const H5T_LOC_DISK: c_int = 2;
    let (copy, mut context) = (Id(call!(H5Tcopy(dataset.0))?), std::ptr::null_mut());
    call!(H5VLopen_lib_context(&mut context))?;
    let placed = call!(H5T_set_loc(H5I_object(copy.0), H5VL_vol_object(file.0), H5T_LOC_DISK));
    call!(H5VLclose_lib_context(context))?;
    placed.map(|_| copy)
}

/// The encoded type if there is one, or else the dataset's own.
pub fn to_read(dataset: &Id, encoded: Option<&[u8]>) -> Result<Id> {
    match encoded {
        Some(encoded) => call!(H5Tdecode2(encoded.as_ptr(), encoded.len())).map(Id),
        None => call!(H5Dget_type(dataset.0)).map(Id),
    }
}

pub fn describe(type_id: &Id) -> Result<Dtype> {
    nested(type_id, 0)
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::damaged(format_args!("unsupported or damaged type: {what}"))
}

fn nested(id: &Id, depth: usize) -> Result<Dtype> {
    if depth > TYPE_NESTING {
        return Err(Error::damaged(format_args!("the type is nested deeper than the limit of {TYPE_NESTING}")));
    }
    let size = query!(H5Tget_size(id.0));
    if size == 0 || size as u64 > CHUNK_BYTES {
        return Err(unsupported(format_args!("an element of {size} bytes")));
    }
    let base = || nested(&Id(call!(H5Tget_super(id.0))?), depth + 1);
    let scalar = |class, width, encoding| Kind::Scalar { class, width, encoding };
    let variable = |class, native_size: usize| match size == native_size {
        true => Ok(scalar(class, heap::SLOT_BYTES, Encoding::Plain)),
        false => Err(unsupported("a pointer of the wrong size")),
    };
    let kind = match query!(H5Tget_class(id.0)) {
        H5T_INTEGER => whole_number(id, size, query!(H5Tget_sign(id.0)) == H5T_SGN_2)?,
        H5T_BITFIELD => whole_number(id, size, false)?,
        H5T_TIME => whole_number(id, size, true)?,
        H5T_FLOAT => float(id, size)?,
        H5T_OPAQUE => scalar(Class::Opaque, size, Encoding::Plain),
        H5T_STRING if call!(H5Tis_variable_str(id.0))? > 0 => variable(Class::VarString, size_of::<usize>())?,
        H5T_STRING => match query!(H5Tget_strpad(id.0)) {
            H5T_STR_NULLTERM => scalar(Class::FixedString, size, Encoding::NulTerminated),
            H5T_STR_SPACEPAD => scalar(Class::FixedString, size, Encoding::SpacePadded),
            _ => scalar(Class::FixedString, size, Encoding::Plain),
        },
        H5T_VLEN => variable(Class::Sequence(Box::new(base()?)), size_of::<hvl_t>())?,
        H5T_REFERENCE if call!(H5Tequal(id.0, *H5T_STD_REF_OBJ))? > 0 || size == 8 => {
            variable(Class::Reference(ReferenceKind::Object), 8)?
        }
        H5T_REFERENCE if size == 12 => variable(Class::Reference(ReferenceKind::Region), 12)?,
        H5T_REFERENCE => variable(Class::Reference(ReferenceKind::Any), 64)?,
        H5T_ENUM => enumeration(id, size, base()?)?,
        H5T_COMPLEX => match base()? {
            Dtype { size: part, kind: Kind::Scalar { class: Class::Float(format), encoding, .. } }
                if 2 * part == size =>
            {
                complex(format, part, encoding)
            }
            _ => return Err(unsupported("complex numbers of unusual parts")),
        },
        H5T_ARRAY => {
            let mut dims = vec![0; call!(H5Tget_array_ndims(id.0))? as usize];
            call!(H5Tget_array_dims2(id.0, dims.as_mut_ptr()))?;
            let element = base()?;
            if checked_size(dims.iter().copied().chain([element.size as u64])) != Ok(size as u64) {
                return Err(unsupported("an array whose size is not that of its elements"));
            }
            return Ok(Dtype::array(&dims, element));
        }
        H5T_COMPOUND => compound(id, size, depth)?,
        _ => return Err(unsupported("unknown class")),
    };
    Ok(Dtype { size, kind })
}

fn byte_order(id: &Id) -> ByteOrder {
    match query!(H5Tget_order(id.0)) {
        H5T_ORDER_BE => ByteOrder::Big,
        H5T_ORDER_VAX => ByteOrder::Vax,
        _ => ByteOrder::Little,
    }
}

fn whole_number(id: &Id, size: usize, signed: bool) -> Result<Kind> {
    let (order, precision, offset) = (byte_order(id), query!(H5Tget_precision(id.0)), call!(H5Tget_offset(id.0))?);
    if size > 16 || precision == 0 || precision + offset as usize > 8 * size {
        return Err(unsupported(format_args!("an integer of {precision} bits in {size} bytes")));
    }
    let width = if precision <= 64 { size.next_power_of_two().min(8) } else { 16 };
    let encoding = match order {
        _ if precision != 8 * size || width != size => {
            Encoding::Bits { order, offset: offset as u32, precision: precision as u32, signed }
        }
        ByteOrder::Big if size > 1 => Encoding::BigEndian,
        _ => Encoding::Plain,
    };
    Ok(Kind::Scalar { class: Class::Int { signed }, width, encoding })
}

fn float(id: &Id, size: usize) -> Result<Kind> {
    let [mut sign_at, mut exponent_at, mut exponent_bits, mut mantissa_at, mut mantissa_bits] = [0; 5];
    call!(H5Tget_fields(
        id.0,
        &mut sign_at,
        &mut exponent_at,
        &mut exponent_bits,
        &mut mantissa_at,
        &mut mantissa_bits
    ))?;
    let ends = [sign_at + 1, exponent_at + exponent_bits, mantissa_at + mantissa_bits];
    let unusual = || unsupported(format_args!("a float with {exponent_bits} and {mantissa_bits} bits in {size} bytes"));
    if size > 16 || ends.iter().any(|&end| end > 8 * size) || !(1..32).contains(&exponent_bits) || mantissa_bits == 0 {
        return Err(unusual());
    }
    let order = byte_order(id);
    let layout = FloatLayout {
        sign_at: sign_at as u32,
        exponent_at: exponent_at as u32,
        exponent_bits: exponent_bits as u32,
        mantissa_at: mantissa_at as u32,
        mantissa_bits: mantissa_bits as u32,
        bias: (query!(H5Tget_ebias(id.0)) as u32).into(),
        implied_one: query!(H5Tget_norm(id.0)) == H5T_NORM_IMPLIED,
        has_infinity: order != ByteOrder::Vax,
    };

    let format = FloatFormat::holding(&layout, size).ok_or_else(unusual)?;
    let is_usual = layout == format.layout() && size == format.width() && format != FloatFormat::Extended;
    let encoding = match order {
        ByteOrder::Little if is_usual => Encoding::Plain,
        ByteOrder::Big if is_usual => Encoding::BigEndian,
        _ => Encoding::Float { order, from: Box::new(layout), to: format },
    };
    Ok(Kind::Scalar { class: Class::Float(format), width: format.width(), encoding })
}

/// NumPy has no complex type of half precision.
fn complex(format: FloatFormat, part_size: usize, encoding: Encoding) -> Kind {
    let (format, encoding) = match (format, encoding) {
        (FloatFormat::Half, encoding) => {
            let (order, from) = match encoding {
                Encoding::Float { order, from, .. } => (order, from),
                Encoding::BigEndian if part_size > 1 => (ByteOrder::Big, Box::new(format.layout())),
                _ => (ByteOrder::Little, Box::new(format.layout())),
            };
            (FloatFormat::Single, Encoding::Float { order, from, to: FloatFormat::Single })
        }
        other => other,
    };
    Kind::Scalar { class: Class::Complex(format), width: 2 * format.width(), encoding }
}

fn member_name(id: &Id, number: u32) -> Vec<u8> {
    // SAFETY: the call allocates the name for us.
    unsafe { take_string(H5Tget_member_name(id.0, number)) }
}

fn enumeration(id: &Id, size: usize, base: Dtype) -> Result<Kind> {
    let plan = Plan::new(&base, &Pick::default());
    let (Kind::Scalar { class: Class::Int { signed }, width, encoding }, true) = (base.kind, base.size == size) else {
        return Err(unsupported("an enum that is not of integers"));
    };
    let (mut names, mut value) = (Vec::new(), vec![0u8; size]);
    for number in 0..call!(H5Tget_nmembers(id.0))? as u32 {
        call!(H5Tget_member_value(id.0, number, value.as_mut_ptr().cast()))?;
        names.push((integer(&plan.apply_to_vec(&value), signed), member_name(id, number)));
    }
    names.sort();
    let is_bool = width == 1 && names == [(0, b"FALSE".to_vec()), (1, b"TRUE".to_vec())];
    Ok(Kind::Scalar { class: if is_bool { Class::Bool } else { Class::Enum { signed, names } }, width, encoding })
}

fn compound(id: &Id, size: usize, depth: usize) -> Result<Kind> {
    let mut members = Vec::new();
    for number in 0..call!(H5Tget_nmembers(id.0))? as u32 {
        let dtype = nested(&Id(call!(H5Tget_member_type(id.0, number))?), depth + 1)?;
        members.push(Member {
            name: member_name(id, number),
            offset: query!(H5Tget_member_offset(id.0, number)),
            dtype,
        });
    }
    let mut spans: Vec<_> = members.iter().map(|member| (member.offset, member.dtype.size)).collect();
    spans.sort_unstable();
    let end = spans.iter().try_fold(0, |end, &(offset, size)| offset.checked_add(size).filter(|_| offset >= end));
    if members.is_empty() || end.is_none_or(|end| end > size) {
        return Err(unsupported("a compound whose members are missing, overlap or lie outside it"));
    }
    Ok(Kind::Compound(members))
}
