//! `.info` and extended attributes. Neither reads a dataset's elements.

use serde_json::{Map, Value, json};

use super::scalar::{self, as_unicode, write_json_array, write_json_string};
use super::{View, npy};
use crate::codec;
use crate::dtype::{Class, Dtype, Kind};
use crate::error::{Error, Result};
use crate::h5::protocol::{Attribute, Elements, Layout};
use crate::object::Object;
use crate::source::Deps;

/// Linux's limits on the name and the value of an extended attribute, and on the list of names.
const XATTR_NAME_BYTES: usize = 255;
const XATTR_BYTES: usize = 64 << 10;
const XATTR_PREFIX: &[u8] = b"user.";
const OWN_XATTRS: [&[u8]; 2] = [b"hdf5.shape", b"hdf5.dtype"];

pub enum Subject<'a> {
    Folder,
    Group(&'a Object),
    Datatype(&'a Object, &'a Dtype),
    Data(&'a View),
    Unreadable(&'a Error),
}

fn type_name(dtype: &Dtype) -> String {
    match &dtype.kind {
        Kind::Compound(_) => "compound".into(),
        Kind::Array { element, .. } => type_name(element),
        Kind::Scalar { class: Class::VarString, .. } => "str".into(),
        Kind::Scalar { class: Class::Sequence(_), .. } => "sequence".into(),
        Kind::Scalar { class: Class::Reference(_), .. } => "reference".into(),
        Kind::Scalar { class, width, .. } => npy::type_code(class, *width),
    }
}

/// Adds `members` or `enum`, if the type has them.
fn add_parts(dtype: &Dtype, fields: &mut Map<String, Value>) {
    match &dtype.unwrap_array().1.kind {
        Kind::Compound(members) => {
            let describe = |member: &crate::dtype::Member| {
                let (name, shape) = (as_unicode(&member.name), member.dtype.unwrap_array().0);
                json!({"name": name, "dtype": type_name(&member.dtype), "shape": shape})
            };
            fields.insert("members".into(), members.iter().map(describe).collect());
        }
        Kind::Scalar { class: Class::Enum { names, .. }, .. } => {
            let number =
                |value: i128| serde_json::Number::from_i128(value).map_or(value.to_string().into(), Value::Number);
            fields
                .insert("enum".into(), names.iter().map(|(value, name)| (as_unicode(name), number(*value))).collect());
        }
        _ => {}
    }
}

impl Subject<'_> {
    /// The object whose attributes it has.
    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Group(object) | Self::Datatype(object, _) => Some(object),
            Self::Data(view) if !view.is_table_of_datasets() => Some(&view.object),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Folder | Self::Group(_) => "group",
            Self::Datatype(..) => "datatype",
            Self::Data(view) if view.failure().is_some() => "unreadable",
            Self::Data(view) if view.is_member() => "member",
            Self::Data(_) => "dataset",
            Self::Unreadable(_) => "unreadable",
        }
    }

    pub fn shape(&self) -> Option<Value> {
        match self {
            Self::Data(view) => Some(if view.is_null() { Value::Null } else { view.shape().into() }),
            Self::Datatype(_, dtype) => Some(dtype.unwrap_array().0.into()),
            _ => None,
        }
    }

    fn element(&self) -> Option<Dtype> {
        match self {
            Self::Data(view) => Some(view.element()),
            Self::Datatype(_, dtype) => Some(dtype.packed()),
            _ => None,
        }
    }

    pub fn dtype(&self) -> Option<String> {
        self.element().as_ref().map(type_name)
    }

    /// One line for each key, and for each member and attribute.
    pub fn info(&self, deps: &Deps) -> Result<Vec<u8>> {
        let (mut fields, mut attributes) = (Map::new(), Vec::new());
        fields.insert("kind".into(), self.kind().into());
        fields.extend(self.shape().map(|shape| ("shape".into(), shape)));
        fields.extend(self.dtype().map(|dtype| ("dtype".into(), dtype.into())));
        self.element().inspect(|element| add_parts(element, &mut fields));
        let outcomes = [self.add_attributes(&mut fields, &mut attributes, deps), self.add_storage(&mut fields, deps)];
        for error in outcomes.into_iter().filter_map(Result::err) {
            if error.is_transient() {
                return Err(error);
            }
            fields.insert("error".into(), error.to_string().into());
        }
        if matches!(self, Self::Group(group) if group.describe().is_err()) {
            fields["kind"] = "unreadable".into();
        }

        let mut out = b"{\n".to_vec();
        for (key, value) in fields {
            let text = match value {
                Value::Array(members) if key == "members" => {
                    format!("[\n    {}\n  ]", Vec::from_iter(members.iter().map(Value::to_string)).join(",\n    "))
                }
                value => value.to_string(),
            };
            out.extend(format!("  \"{key}\": {text},\n").into_bytes());
        }
        out.extend(b"  \"attributes\": {");
        if !attributes.is_empty() {
            out.extend([&b"\n    "[..], &attributes.join(&b",\n    "[..]), b"\n  "].concat());
        }
        out.extend(b"}\n}\n");
        Ok(out)
    }

    fn add_storage(&self, fields: &mut Map<String, Value>, deps: &Deps) -> Result<()> {
        let view = match self {
            Self::Data(view) if !view.is_table_of_datasets() => view,
            Self::Unreadable(error) => return Err((*error).clone()),
            _ => return Ok(()),
        };
        let array = view.array(deps)?;
        let (layout, chunks) = match &array.storage.layout {
            Layout::Compact => ("compact", None),
            Layout::Contiguous(_) => ("contiguous", None),
            Layout::Chunked { chunk, .. } => ("chunked", Some(chunk.clone())),
            Layout::External { .. } => ("external", None),
            Layout::Virtual { .. } => ("virtual", None),
        };
        let filter =
            |filter: &codec::Filter| json!({"id": filter.id, "name": codec::name(filter.id).unwrap_or(&filter.name)});
        let filters = array.storage.filters.iter().map(filter).collect();
        fields.extend(
            [("layout", layout.into()), ("chunks", chunks.into()), ("filters", filters)]
                .map(|(key, value)| (key.into(), value)),
        );
        view.failure().map_or(Ok(()), Err)
    }

    fn add_attributes(&self, fields: &mut Map<String, Value>, lines: &mut Vec<Vec<u8>>, deps: &Deps) -> Result<()> {
        let Some(object) = self.object() else { return Ok(()) };
        let details = object.details()?;
        if matches!(self, Self::Data(view) if view.is_whole()) {
            fields.insert("stored_bytes".into(), details.stored_bytes.into());
        }
        for name in details.attribute_names {
            let mut line = Vec::new();
            write_json_string(&name, &mut line);
            line.extend(b": ");
            line.extend(
                match object.attribute(&name, deps).and_then(|(attribute, elements)| as_json(&attribute, &elements)) {
                    Ok(value) => value,
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => json!({"error": error.to_string()}).to_string().into_bytes(),
                },
            );
            lines.push(line);
        }
        Ok(())
    }

    /// Each followed by NUL. What is beyond Linux's limits is only in `.info`.
    pub fn xattr_names(&self) -> Result<Vec<u8>> {
        let stored =
            self.object().map(Object::details).transpose()?.map(|details| details.attribute_names).unwrap_or_default();
        let own =
            OWN_XATTRS.into_iter().filter(|name| self.shape().is_some() && !stored.iter().any(|stored| stored == name));
        let mut names = Vec::new();
        for name in own.chain(stored.iter().map(Vec::as_slice)).map(|name| [XATTR_PREFIX, name, b"\0"].concat()) {
            if name.len() <= XATTR_NAME_BYTES + 1 && names.len() + name.len() <= XATTR_BYTES {
                names.extend(name);
            }
        }
        Ok(names)
    }

    pub fn xattr(&self, name: &[u8], deps: &Deps) -> Result<Vec<u8>> {
        let absent = || Error::routine(libc::ENODATA);
        let name = name.strip_prefix(XATTR_PREFIX).ok_or_else(absent)?;
        if let Some(object) = self.object()
            && object.details()?.attribute_names.iter().any(|stored| stored == name)
        {
            let (attribute, elements) = object.attribute(name, deps)?;
            let element = attribute.dtype.unwrap_array().1;
            let is_single = elements.bytes.len() == element.size;
            let value = if is_single {
                scalar::bare(element, &elements.bytes, &elements.heap)
            } else {
                as_json(&attribute, &elements)
            }?;
            let too_long = || Error::new(libc::E2BIG, "too large for an extended attribute; it is whole in .info");
            return if value.len() <= XATTR_BYTES { Ok(value) } else { Err(too_long()) };
        }
        let own = OWN_XATTRS.into_iter().zip([self.shape().map(|shape| shape.to_string()), self.dtype()]);
        own.filter(|(own, _)| *own == name).find_map(|(_, value)| value).map(String::into_bytes).ok_or_else(absent)
    }
}

fn as_json(attribute: &Attribute, elements: &Elements) -> Result<Vec<u8>> {
    let Some(shape) = &attribute.shape else { return Ok(b"null".to_vec()) };
    let mut out = Vec::new();
    write_json_array(shape, &attribute.dtype, &elements.bytes, &elements.heap, &mut out).map(|()| out)
}
