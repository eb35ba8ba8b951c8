//! Element types as plain data.
//!
//! A [`Dtype`] describes either *stored* elements, with the file's offsets and encodings, or *packed*
//! ones, which are what the mount shows: little-endian and without gaps. A [`Plan`] turns the first
//! into the second. A variable-length value is an 8-byte slot that points into a [`heap`].

mod encoding;
pub mod float;
pub mod heap;
mod plan;

use serde::{Deserialize, Serialize};

pub use encoding::{ByteOrder, Encoding};
pub use float::FloatFormat;
pub use plan::{Pick, Plan};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dtype {
    pub size: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// `width` is the packed size.
    Scalar {
        class: Class,
        width: usize,
        encoding: Encoding,
    },
    /// `element` is never an array: nested arrays are joined.
    Array {
        dims: Vec<u64>,
        element: Box<Dtype>,
    },
    Compound(Vec<Member>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub name: Vec<u8>,
    pub offset: usize,
    pub dtype: Dtype,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    Int {
        signed: bool,
    },
    Bool,
    /// `names` is sorted by value.
    Enum {
        signed: bool,
        names: Vec<(i128, Vec<u8>)>,
    },
    Float(FloatFormat),
    Complex(FloatFormat),
    Opaque,
    FixedString,
    VarString,
    Sequence(Box<Dtype>),
    Reference(ReferenceKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReferenceKind {
    Object,
    Region,
    /// The kind that HDF5 1.12 added: an object, a region or an attribute, in any file.
    Any,
}

impl Class {
    pub fn is_variable(&self) -> bool {
        matches!(self, Self::VarString | Self::Sequence(_) | Self::Reference(_))
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Self::FixedString | Self::VarString)
    }
}

impl Dtype {
    /// A packed scalar.
    pub fn scalar(class: Class, width: usize) -> Self {
        Self { size: width, kind: Kind::Scalar { class, width, encoding: Encoding::Plain } }
    }

    /// `element` itself if `dims` is empty.
    pub fn array(dims: &[u64], element: Self) -> Self {
        if dims.is_empty() {
            return element;
        }
        let size = element.size * dims.iter().product::<u64>() as usize;
        let (dims, element) = match element.kind {
            Kind::Array { dims: inner, element } => ([dims, &inner].concat(), element),
            _ => (dims.to_vec(), Box::new(element)),
        };
        Self { size, kind: Kind::Array { dims, element } }
    }

    /// A compound without gaps.
    pub fn record(members: impl IntoIterator<Item = (Vec<u8>, Self)>) -> Self {
        let mut size = 0;
        let place = |(name, dtype): (Vec<u8>, Self)| {
            size += dtype.size;
            Member { name, offset: size - dtype.size, dtype }
        };
        let members = members.into_iter().map(place).collect();
        Self { size, kind: Kind::Compound(members) }
    }

    /// The dimensions of this type if it is an array, and what it is an array of.
    pub fn unwrap_array(&self) -> (&[u64], &Self) {
        match &self.kind {
            Kind::Array { dims, element } => (dims, element),
            _ => (&[], self),
        }
    }

    pub fn members(&self) -> Option<&[Member]> {
        if let Kind::Compound(members) = &self.kind { Some(members) } else { None }
    }

    pub fn class(&self) -> Option<&Class> {
        if let Kind::Scalar { class, .. } = &self.kind { Some(class) } else { None }
    }

    /// Whether any scalar in this type passes `test`. The contents of sequences are not visited.
    pub fn any(&self, test: &impl Fn(&Class) -> bool) -> bool {
        match &self.kind {
            Kind::Scalar { class, .. } => test(class),
            Kind::Array { element, .. } => element.any(test),
            Kind::Compound(members) => members.iter().any(|member| member.dtype.any(test)),
        }
    }

    pub fn is_variable(&self) -> bool {
        self.any(&Class::is_variable)
    }

    pub fn scalar_count(&self) -> u64 {
        match &self.kind {
            Kind::Scalar { .. } => 1,
            Kind::Array { dims, element } => dims.iter().product::<u64>() * element.scalar_count(),
            Kind::Compound(members) => members.iter().map(|member| member.dtype.scalar_count()).sum(),
        }
    }

    /// Roughly what this description takes.
    pub fn memory(&self) -> usize {
        size_of::<Member>()
            + match &self.kind {
                Kind::Scalar { class: Class::Enum { names, .. }, .. } => {
                    names.iter().map(|(_, name)| 64 + name.len()).sum()
                }
                Kind::Scalar { class: Class::Sequence(element), .. } | Kind::Array { element, .. } => element.memory(),
                Kind::Scalar { .. } => 0,
                Kind::Compound(members) => members.iter().map(|member| member.name.len() + member.dtype.memory()).sum(),
            }
    }

    /// Calls `visit` with the class and the byte range of each scalar of an element that starts at `offset`.
    pub fn for_each_scalar<E>(
        &self,
        offset: usize,
        visit: &mut impl FnMut(&Class, std::ops::Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        match &self.kind {
            Kind::Scalar { class, .. } => visit(class, offset..offset + self.size),
            Kind::Array { element, .. } => {
                (offset..offset + self.size).step_by(element.size).try_for_each(|at| element.for_each_scalar(at, visit))
            }
            Kind::Compound(members) => members.iter().try_for_each(|member| match &member.dtype.kind {
                Kind::Scalar { class, .. } => {
                    visit(class, offset + member.offset..offset + member.offset + member.dtype.size)
                }
                _ => member.dtype.for_each_scalar(offset + member.offset, visit),
            }),
        }
    }

    /// The same structure without gaps, with each scalar replaced.
    pub fn map_scalars(&self, replace: &mut impl FnMut(&Class, usize) -> Self) -> Self {
        match &self.kind {
            Kind::Scalar { class, width, .. } => replace(class, *width),
            Kind::Array { dims, element } => Self::array(dims, element.map_scalars(replace)),
            Kind::Compound(members) => {
                Self::record(members.iter().map(|member| (member.name.clone(), member.dtype.map_scalars(replace))))
            }
        }
    }

    /// This memory layout as a file with 8-byte addresses stores it, where a string takes 16 bytes and not 8.
    /// Only the parts of fixed size are of use.
    pub fn on_disk(&self) -> Option<Self> {
        match &self.kind {
            Kind::Scalar { class: Class::VarString, .. } => Some(Self { size: 16, ..self.clone() }),
            Kind::Scalar { class: Class::Reference(ReferenceKind::Any), .. } => None,
            Kind::Scalar { .. } => Some(self.clone()),
            Kind::Array { dims, element } => Some(Self::array(dims, element.on_disk()?)),
            Kind::Compound(members) => {
                let (mut members, mut growth) = (members.clone(), 0);
                let mut by_offset: Vec<&mut Member> = members.iter_mut().collect();
                by_offset.sort_by_key(|member| member.offset);
                for member in by_offset {
                    let dtype = member.dtype.on_disk()?;
                    member.offset += growth;
                    growth += dtype.size - member.dtype.size;
                    member.dtype = dtype;
                }
                Some(Self { size: self.size + growth, kind: Kind::Compound(members) })
            }
        }
    }

    /// The type that the mount shows for this stored one.
    pub fn packed(&self) -> Self {
        match &self.kind {
            Kind::Scalar { class: Class::Sequence(element), width, .. } => {
                Self::scalar(Class::Sequence(Box::new(element.packed())), *width)
            }
            Kind::Scalar { class, width, .. } => Self::scalar(class.clone(), *width),
            Kind::Array { dims, element } => Self::array(dims, element.packed()),
            Kind::Compound(members) => complex_pair(members).unwrap_or_else(|| {
                Self::record(members.iter().map(|member| (member.name.clone(), member.dtype.packed())))
            }),
        }
    }
}

/// h5py stores a complex number as the compound `{r, i}`.
fn complex_pair(members: &[Member]) -> Option<Dtype> {
    let [real, imaginary] = members else { return None };
    let Some(&Class::Float(format)) = real.dtype.class() else { return None };
    let is_pair = real.name == b"r" && imaginary.name == b"i" && imaginary.dtype.class() == real.dtype.class();
    let numpy_has_it = !matches!(format, FloatFormat::Half | FloatFormat::Quad);
    (is_pair && numpy_has_it).then(|| Dtype::scalar(Class::Complex(format), 2 * format.width()))
}

/// The value of a packed integer of up to 16 bytes. An unsigned one of 16 bytes keeps its bits.
pub fn integer(bytes: &[u8], signed: bool) -> i128 {
    encoding::extend(ByteOrder::Little.load(bytes), 8 * bytes.len() as u32, signed) as i128
}

/// The text of a packed fixed-length string.
pub fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
