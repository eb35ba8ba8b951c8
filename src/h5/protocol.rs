//! What the daemon asks of a worker and what comes back. All of it is owned, plain data.

use std::ffi::OsString;
use std::io::{self, IoSlice, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::Filter;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::select::region::Hyperslab;

/// Where an object's header lies, which identifies it within one version of a file.
pub type Address = u64;

/// The root group, whatever its address.
pub const ROOT: Address = u64::MAX;
/// A group of up to this many links is listed together with its objects.
pub const SMALL_GROUP: usize = 64;

/// Enough to open a file again, and to know that it is the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileId {
    pub version: u64,
    pub path: OsString,
    pub identity: (u64, u64),
    pub is_swmr: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub file: FileId,
    /// The answer has one result for each.
    pub objects: Vec<Address>,
    pub query: Query,
    pub references: References,
}

/// How to write references.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct References {
    /// Goes before each path in the file itself.
    pub prefix: Vec<u8>,
    pub files: Vec<ReferencedFile>,
}

/// Another file that a reference has named.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReferencedFile {
    pub name: Vec<u8>,
    /// Absent if the daemon could not find it.
    pub id: Option<FileId>,
    pub prefix: Vec<u8>,
}

/// Each names the type of its results.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub enum Query {
    /// [`Description`]
    Describe,
    /// [`Links`]
    List(Effort),
    /// [`Storage`], with its fill value in an encoded type if one is given.
    Storage(Option<Vec<u8>>),
    /// [`Details`]
    Details,
    /// [`Attribute`], with its packed elements.
    Attribute(Vec<u8>),
    /// A `Vec<Result<Option<Location>>>` for the chunks that start at these indices.
    Locate(Vec<Vec<u64>>),
    /// `()`, with the stored elements.
    Read(Slabs),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effort {
    /// The links alone, in case one of the objects crashes libhdf5.
    Names,
    Usual,
    /// An error for a group that is not small.
    Guess,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Slabs {
    /// The start and the lengths of each.
    pub slabs: Vec<(Vec<u64>, Vec<u64>)>,
    /// The shape that the only slab is padded to.
    pub padded: Option<Vec<u64>>,
    /// An encoded type to convert to.
    pub as_type: Option<Vec<u8>>,
    /// The size of a decoded chunk, which bounds what filters may allocate.
    pub chunk_bytes: u64,
    /// The elements, if they lie in external storage. libhdf5 only converts them, since it would open any file.
    pub external: Option<Vec<u8>>,
}

impl Slabs {
    /// The elements of the answer.
    pub fn count(&self) -> u64 {
        self.slabs.iter().map(|slab| self.padded.as_ref().unwrap_or(&slab.1).iter().product::<u64>()).sum()
    }
}

#[derive(Serialize, Deserialize)]
pub enum Reply<T> {
    Results(Vec<Result<T>>),
    /// Ask again with this among [`References::files`].
    NeedsFile(Vec<u8>),
}

/// Elements and the heap of their variable-length values.
#[derive(Default)]
pub struct Elements {
    pub bytes: Vec<u8>,
    pub heap: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Links {
    pub links: Vec<(Box<[u8]>, Target)>,
    /// For a small group, what each hard link leads to.
    pub descriptions: Vec<Option<Result<Description>>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    Hard(Address),
    Soft(Box<[u8]>),
    /// The file and the path in it.
    External(Box<(Vec<u8>, Vec<u8>)>),
    Unknown(i32),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Description {
    Group,
    Datatype(std::sync::Arc<Dtype>),
    Dataset(std::sync::Arc<Dataset>),
}

#[derive(Serialize, Deserialize)]
pub struct Dataset {
    /// `None` for a null dataspace.
    pub shape: Option<Vec<u64>>,
    /// As libhdf5 lays it out in memory.
    pub dtype: Dtype,
    /// Whether it is virtual or has external storage.
    pub uses_other_files: bool,
    /// Where its elements lie, if they are of fixed size and in one piece.
    pub offset: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Storage {
    pub layout: Layout,
    pub filters: Vec<Filter>,
    /// One element and its heap, or nothing for zeros.
    pub fill: Option<(Vec<u8>, Vec<u8>)>,
    /// Whether addresses in the file take 8 bytes.
    pub has_usual_addresses: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Layout {
    Compact,
    /// Without an offset, it was never written.
    Contiguous(Option<u64>),
    Chunked {
        chunk: Vec<u64>,
        filters_edges: bool,
    },
    External {
        segments: Vec<Segment>,
        element_size: usize,
    },
    Virtual {
        mappings: Vec<Mapping>,
        encoded_type: Vec<u8>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub file: Vec<u8>,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mapping {
    pub file: Vec<u8>,
    pub dataset: Vec<u8>,
    pub from: Hyperslab,
    pub to: Hyperslab,
}

#[derive(Serialize, Deserialize)]
pub struct Details {
    pub stored_bytes: u64,
    pub attribute_names: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub struct Attribute {
    pub shape: Option<Vec<u64>>,
    /// Packed.
    pub dtype: Dtype,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Location {
    pub offset: u64,
    pub size: u64,
    pub skipped_filters: u32,
}

/// A message is three lengths, then the encoded value, the elements and their heap.
pub fn send(mut stream: impl Write, value: &[u8], elements: &Elements) -> io::Result<()> {
    let parts = [value, &elements.bytes, &elements.heap];
    let lengths = parts.map(|part| part.len().to_le_bytes());
    let mut slices = [lengths.as_flattened(), parts[0], parts[1], parts[2]].map(IoSlice::new);
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match stream.write_vectored(rest) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            written => IoSlice::advance_slices(&mut rest, written?),
        }
    }
    Ok(())
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}

pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<(T, Elements)> {
    let mut lengths = [[0; size_of::<usize>()]; 3];
    stream.read_exact(lengths.as_flattened_mut())?;
    let [value, bytes, heap] = lengths.map(|length| {
        let mut part = bytemuck::try_zeroed_vec(usize::from_le_bytes(length)).or(Err(io::ErrorKind::OutOfMemory))?;
        stream.read_exact(&mut part).map(|()| part)
    });
    Ok((postcard::from_bytes(&value?).map_err(io::Error::other)?, Elements { bytes: bytes?, heap: heap? }))
}
