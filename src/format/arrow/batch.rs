//! Packed elements as the body of an Arrow record batch.
//!
//! Arrow's own writer leaves out or trims buffers according to their contents. Here a batch of fixed-size types
//! has a size that its length alone decides, so that a file can be sized without being read.

use arrow_ipc as ipc;
use flatbuffers::FlatBufferBuilder;

use crate::dtype::{Class, Dtype, Kind, heap, without_padding};
use crate::error::{Error, Result};
use crate::format::scalar::enum_position;

#[derive(Default)]
pub struct Batch {
    nodes: Vec<ipc::FieldNode>,
    buffers: Vec<ipc::Buffer>,
    body: Vec<u8>,
    /// For each column of strings, in the schema's order, whether any is not UTF-8.
    pub is_binary: Vec<bool>,
}

fn bits(flags: impl Iterator<Item = bool>) -> Vec<u8> {
    Vec::from_iter(flags)
        .chunks(8)
        .map(|eight| eight.iter().rev().fold(0, |byte, &flag| byte << 1 | u8::from(flag)))
        .collect()
}

/// One part of each element.
fn column(bytes: &[u8], size: usize, offset: usize, width: usize) -> Vec<u8> {
    let mut column = Vec::with_capacity(bytes.len() / size * width);
    bytes.chunks_exact(size).for_each(|element| column.extend_from_slice(&element[offset..offset + width]));
    column
}

fn offset(value: usize) -> Result<[u8; 4]> {
    i32::try_from(value).map(i32::to_le_bytes).map_err(|_| Error::too_large("an element is too large for Arrow"))
}

impl Batch {
    fn buffer(&mut self, bytes: &[u8]) {
        self.buffers.push(ipc::Buffer::new(self.body.len() as i64, bytes.len() as i64));
        self.body.extend_from_slice(bytes);
        self.body.resize(self.body.len().next_multiple_of(8), 0);
    }

    /// Starts a column without nulls.
    fn node(&mut self, len: usize) {
        self.nodes.push(ipc::FieldNode::new(len as i64, 0));
        self.buffer(&[]);
    }

    pub fn add_members(&mut self, record: &Dtype, bytes: &[u8], heap: &[u8]) -> Result<()> {
        let members = record.members().unwrap_or_default();
        members.iter().try_for_each(|member| {
            self.add(&member.dtype, &column(bytes, record.size, member.offset, member.dtype.size), heap)
        })
    }

    /// The data buffer is padded to `least` bytes.
    pub fn add_strings<'a>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Result<&'a [u8]>>,
        least: usize,
    ) -> Result<()> {
        self.node(texts.len());
        let (mut offsets, mut data, mut is_binary) = (vec![[0; 4]], Vec::new(), false);
        for text in texts {
            let text = text?;
            is_binary |= str::from_utf8(text).is_err();
            data.extend_from_slice(text);
            offsets.push(offset(data.len())?);
        }
        data.resize(data.len().max(least), 0);
        self.buffer(offsets.as_flattened());
        self.buffer(&data);
        self.is_binary.push(is_binary);
        Ok(())
    }

    fn add(&mut self, dtype: &Dtype, bytes: &[u8], heap: &[u8]) -> Result<()> {
        let values = bytes.chunks_exact(dtype.size);
        let len = values.len();
        match &dtype.kind {
            Kind::Compound(_) => {
                self.node(len);
                self.add_members(dtype, bytes, heap)?;
            }
            Kind::Array { dims, element } => {
                dims.iter().fold(len, |len, &dim| {
                    self.node(len);
                    len * dim as usize
                });
                self.add(element, bytes, heap)?;
            }
            Kind::Scalar { class: Class::Complex(format), .. } => self.add(&super::complex(*format), bytes, heap)?,
            Kind::Scalar { class: Class::FixedString, .. } => {
                self.add_strings(values.map(|text| Ok(without_padding(text))), bytes.len())?
            }
            Kind::Scalar { class: Class::VarString | Class::Reference(_), .. } => {
                self.add_strings(values.map(|slot| heap::payload(slot, heap)), 0)?;
            }
            Kind::Scalar { class: Class::Enum { signed, names }, .. } => {
                let positions: Vec<_> = values.map(|value| enum_position(names, value, *signed)).collect();
                self.nodes
                    .push(ipc::FieldNode::new(len as i64, positions.iter().filter(|at| at.is_none()).count() as i64));
                self.buffer(&bits(positions.iter().map(Option::is_some)));
                self.buffer(&Vec::from_iter(positions.iter().flat_map(|at| (at.unwrap_or(0) as i32).to_le_bytes())));
            }
            Kind::Scalar { class: Class::Sequence(item), .. } => {
                let (mut offsets, mut items, mut joined) = (vec![[0; 4]], Vec::new(), Vec::new());
                for slot in values {
                    let ((own, own_heap), start) = (heap::sequence(slot, heap, item.size)?, items.len());
                    items.extend_from_slice(own);
                    if !own_heap.is_empty() {
                        items[start..]
                            .chunks_exact_mut(item.size)
                            .try_for_each(|each| heap::rehome(item, each, own_heap, &mut joined))?;
                    }
                    offsets.push(offset(items.len() / item.size)?);
                }
                self.node(len);
                self.buffer(offsets.as_flattened());
                self.add(item, &items, &joined)?;
            }
            Kind::Scalar { class, .. } => {
                self.node(len);
                if *class == Class::Bool {
                    self.buffer(&bits(bytes.iter().map(|&byte| byte != 0)))
                } else {
                    self.buffer(bytes)
                }
            }
        }
        Ok(())
    }

    /// The message, as a dictionary if that has a number.
    pub fn finish(self, rows: usize, dictionary: Option<i64>) -> Message {
        let mut builder = FlatBufferBuilder::new();
        let (nodes, buffers) = (Some(builder.create_vector(&self.nodes)), Some(builder.create_vector(&self.buffers)));
        let batch = ipc::RecordBatch::create(
            &mut builder,
            &ipc::RecordBatchArgs { length: rows as i64, nodes, buffers, ..Default::default() },
        );
        let Some(id) = dictionary else {
            return Message::new(builder, ipc::MessageHeader::RecordBatch, batch.as_union_value(), &self.body);
        };
        let batch = ipc::DictionaryBatch::create(
            &mut builder,
            &ipc::DictionaryBatchArgs { id, data: Some(batch), isDelta: false },
        );
        Message::new(builder, ipc::MessageHeader::DictionaryBatch, batch.as_union_value(), &self.body)
    }
}

pub struct Message {
    pub bytes: Vec<u8>,
    /// Of the part before the body.
    pub header_size: u64,
}

impl Message {
    pub fn new(
        mut builder: FlatBufferBuilder,
        header_type: ipc::MessageHeader,
        header: flatbuffers::WIPOffset<flatbuffers::UnionWIPOffset>,
        body: &[u8],
    ) -> Self {
        let (version, header) = (ipc::MetadataVersion::V5, Some(header));
        let arguments =
            ipc::MessageArgs { version, header_type, header, bodyLength: body.len() as i64, custom_metadata: None };
        let message = ipc::Message::create(&mut builder, &arguments);
        builder.finish(message, None);
        let metadata = builder.finished_data();
        let padded = metadata.len().next_multiple_of(8);
        let bytes =
            [&[0xff; 4], &(padded as i32).to_le_bytes(), metadata, &[0; 8][..padded - metadata.len()], body].concat();
        Self { bytes, header_size: 8 + padded as u64 }
    }
}
