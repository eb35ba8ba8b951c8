//! `.arrow`: an Arrow IPC file, whose record batches are made as they are read.

mod batch;

use std::sync::Arc;

use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::DictionaryTracker;
use arrow_ipc::{self as ipc, Block};
use arrow_schema::{DataType, Field, Fields, Schema};
use flatbuffers::{FlatBufferBuilder, WIPOffset};

use super::content::{Content, Generated, Index, join};
use super::scalar::as_unicode;
use super::values::{Cancel, Values};
use crate::allocator::zeroed;
use crate::dtype::{Class, Dtype, FloatFormat, Kind};
use crate::error::{Error, Result};
use crate::h5::protocol::Elements;
use crate::limits::{ARROW_BATCHES, ARROW_CHECKED_BYTES};
use batch::{Batch, Message};

const MAGIC: &[u8] = b"ARROW1";
const BATCH_BYTES: u64 = 2 << 20;

fn complex(format: FloatFormat) -> Dtype {
    Dtype::record([b"r", b"i"].map(|name| (name.to_vec(), Dtype::scalar(Class::Float(format), format.width()))))
}

/// Whether the size or the schema depends on the values.
pub fn needs_scan(element: &Dtype, size: u64) -> bool {
    element.is_variable() || element.any(&Class::is_string) && size <= ARROW_CHECKED_BYTES
}

/// Walks a type in the order in which batches hold its columns.
struct Types<'a> {
    is_binary: std::slice::Iter<'a, bool>,
    /// The names of each enum.
    dictionaries: Vec<Vec<String>>,
}

impl Types<'_> {
    fn fields(&mut self, record: &Dtype) -> Fields {
        let members = record.members().unwrap_or_default();
        members.iter().map(|member| Field::new(as_unicode(&member.name), self.of(&member.dtype), true)).collect()
    }

    fn of(&mut self, dtype: &Dtype) -> DataType {
        use DataType::*;
        let class = match &dtype.kind {
            Kind::Compound(_) => return Struct(self.fields(dtype)),
            Kind::Array { dims, element } => {
                return dims
                    .iter()
                    .rfold(self.of(element), |item, &len| DataType::new_fixed_size_list(item, len as i32, true));
            }
            Kind::Scalar { class, .. } => class,
        };
        let power = dtype.size.ilog2() as usize;
        match class {
            Class::Int { signed: true } if power < 4 => [Int8, Int16, Int32, Int64][power].clone(),
            Class::Int { signed: false } if power < 4 => [UInt8, UInt16, UInt32, UInt64][power].clone(),
            Class::Float(_) if power < 4 => [Float16, Float32, Float64][power - 1].clone(),
            Class::Int { .. } | Class::Float(_) | Class::Opaque => FixedSizeBinary(dtype.size as i32),
            Class::Bool => Boolean,
            Class::Complex(format) => self.of(&complex(*format)),
            Class::Enum { names, .. } => {
                self.dictionaries.push(names.iter().map(|(_, name)| as_unicode(name)).collect());
                Dictionary(Box::new(Int32), Box::new(Utf8))
            }
            Class::FixedString | Class::VarString | Class::Reference(_) => {
                if self.is_binary.next() == Some(&true) {
                    Binary
                } else {
                    Utf8
                }
            }
            Class::Sequence(item) => DataType::new_list(self.of(item), true),
        }
    }
}

fn encode(record: &Dtype, elements: &Elements) -> Result<(Message, Vec<bool>)> {
    let mut batch = Batch::default();
    batch.add_members(record, &elements.bytes, &elements.heap)?;
    let is_binary = std::mem::take(&mut batch.is_binary);
    Ok((batch.finish(elements.bytes.len() / record.size, None), is_binary))
}

pub fn render(values: Arc<Values>, name: &[u8], cancel: Cancel) -> Result<Arc<dyn Content>> {
    let element = values.element.clone();
    let record = if element.members().is_some() { element } else { Dtype::record([(name.to_vec(), element)]) };
    let rows = BATCH_BYTES.div_ceil(record.size as u64);
    if values.count / rows > ARROW_BATCHES || record.size > i32::MAX as usize {
        return Err(Error::too_large("too large for one Arrow file; select less"));
    }
    let blank = |rows: u64| encode(&record, &Elements { bytes: zeroed(rows * record.size as u64)?, heap: Vec::new() });
    let (Message { header_size, .. }, mut is_binary) = blank(1)?;
    let (index, ranges) = if needs_scan(&record, values.size()) {
        let batches = values.scan(rows, cancel, |_, elements| {
            encode(&record, elements).map(|(message, found)| (message.bytes.size(), found))
        })?;
        for (_, (_, found)) in &batches {
            is_binary.iter_mut().zip(found).for_each(|(any, found)| *any |= found);
        }
        (
            Index::of_sizes(batches.iter().map(|(_, (size, _))| *size)),
            batches.into_iter().map(|(range, _)| range).collect(),
        )
    } else {
        let block = blank(rows.min(values.count))?.0.bytes.size();
        let rest = if values.count.is_multiple_of(rows) { 0 } else { blank(values.count % rows)?.0.bytes.size() };
        (Index::Even { block, total: values.count / rows * block + rest }, Vec::new())
    };

    let mut types = Types { is_binary: is_binary.iter(), dictionaries: Vec::new() };
    let schema = Schema::new(types.fields(&record));
    let (start, dictionaries) = start_of_file(&schema, &types.dictionaries)?;
    let block =
        |number| place(start.size() + index.start(number), header_size, index.start(number + 1) - index.start(number));
    let end = end_of_file(&schema, &dictionaries, &Vec::from_iter((0..index.count()).map(block)));
    let batches = Generated::new(values.object.runtime(), index, move |number| {
        let range =
            ranges.get(number as usize).cloned().unwrap_or(number * rows..values.count.min((number + 1) * rows));
        let (message, found) = encode(&record, &values.read(range)?)?;
        if found.iter().zip(&is_binary).any(|(found, declared)| found > declared) {
            let why = format!("a string is not UTF-8; select up to {ARROW_CHECKED_BYTES} bytes to get it as binary");
            return Err(Error::damaged(why));
        }
        Ok(message.bytes)
    });
    join(vec![Arc::new(start), batches, Arc::new(end)])
}

fn place(offset: u64, header_size: u64, size: u64) -> Block {
    Block::new(offset as i64, header_size as i32, (size - header_size) as i64)
}

fn add_schema<'a>(builder: &mut FlatBufferBuilder<'a>, schema: &Schema) -> WIPOffset<ipc::Schema<'a>> {
    IpcSchemaEncoder::new()
        .with_dictionary_tracker(&mut DictionaryTracker::new(true))
        .schema_to_fb_offset(builder, schema)
}

/// The magic, the schema and the dictionaries, and where those lie.
fn start_of_file(schema: &Schema, dictionaries: &[Vec<String>]) -> Result<(Vec<u8>, Vec<Block>)> {
    let mut builder = FlatBufferBuilder::new();
    let schema = add_schema(&mut builder, schema).as_union_value();
    let mut start = [MAGIC, &[0; 2], &Message::new(builder, ipc::MessageHeader::Schema, schema, &[]).bytes].concat();
    let mut places = Vec::new();
    for (id, names) in (0..).zip(dictionaries) {
        let mut batch = Batch::default();
        batch.add_strings(names.iter().map(|name| Ok(name.as_bytes())), 0)?;
        let message = batch.finish(names.len(), Some(id));
        places.push(place(start.size(), message.header_size, message.bytes.size()));
        start.extend(message.bytes);
    }
    Ok((start, places))
}

fn end_of_file(schema: &Schema, dictionaries: &[Block], batches: &[Block]) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let arguments = ipc::FooterArgs {
        version: ipc::MetadataVersion::V5,
        schema: Some(add_schema(&mut builder, schema)),
        dictionaries: Some(builder.create_vector(dictionaries)),
        recordBatches: Some(builder.create_vector(batches)),
        custom_metadata: None,
    };
    let footer = ipc::Footer::create(&mut builder, &arguments);
    builder.finish(footer, None);
    let footer = builder.finished_data();
    [&[0xff; 4], &[0; 4], footer, &(footer.len() as i32).to_le_bytes(), MAGIC].concat()
}
