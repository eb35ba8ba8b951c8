//! The limits that `docs/guarantees.md` states. Each is above what real files have.

pub const TYPE_NESTING: usize = 32;
pub const PATH_DEPTH: usize = 1024;
pub const LINK_CHAIN: usize = 32;
pub const VIRTUAL_NESTING: usize = 8;
/// Source datasets of one virtual dataset, and runs of one irregular selection.
pub const VIRTUAL_PARTS: usize = 1 << 20;
/// A decoded chunk, or one element.
pub const CHUNK_BYTES: u64 = 4 << 30;
pub const ATTRIBUTE_BYTES: usize = 64 << 20;
pub const SELECTION_INDICES: usize = 1 << 24;
pub const SELECTION_FILE_BYTES: u64 = 256 << 20;
pub const TEXT_ELEMENTS: u64 = 1 << 30;
pub const PNG_PIXELS: u64 = 1 << 26;
pub const TREE_BYTES: usize = 256 << 20;
/// Processor time, so that slow storage does not count.
pub const SPIN_SECONDS: i64 = 30;
/// Of 2 MiB each.
pub const ARROW_BATCHES: u64 = 1 << 20;
/// Up to this size, fixed-length strings are checked for UTF-8 before the type of their column is chosen.
pub const ARROW_CHECKED_BYTES: u64 = 64 << 20;
