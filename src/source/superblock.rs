//! The little of the HDF5 format that must be known without libhdf5: is this such a file, and is it being written?

use xxhash_rust::xxh3::xxh3_64;

use crate::dtype::ByteOrder;
use crate::error::Result;

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const WRITING: u8 = 1;
const SWMR_WRITING: u8 = 4;

#[derive(Clone, Copy)]
pub struct Superblock {
    offset: u64,
    address_size: usize,
    flags: u8,
}

impl Superblock {
    /// It lies at the start, or after a user block of 512 bytes times a power of two.
    pub fn find(size: u64, read: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Option<Self>> {
        let mut start = [0; 12];
        for offset in [0].into_iter().chain((9..63).map(|power| 1 << power)).take_while(|at| at + 12 <= size) {
            read(offset, &mut start)?;
            if let Some(&[version, address_size, _, flags]) = start.strip_prefix(SIGNATURE) {
                let (address_size, flags) = if version >= 3 { (address_size.into(), flags) } else { (0, 0) };
                return Ok(Some(Self { offset, address_size, flags }));
            }
        }
        Ok(None)
    }

    pub fn has_writer(&self) -> bool {
        self.flags & WRITING != 0
    }

    pub fn has_swmr_writer(&self) -> bool {
        self.flags & SWMR_WRITING != 0
    }

    /// A hash of the root group's header, which a SWMR writer never changes. So it tells that writer's appends from
    /// another file copied over this one.
    pub fn root_hash(&self, read: impl Fn(u64, &mut [u8]) -> Result<()>) -> Option<u64> {
        let number = |offset: u64, size: usize| {
            let mut bytes = [0; 16];
            read(offset, bytes.get_mut(..size)?).ok().map(|()| ByteOrder::Little.load(&bytes) as u64)
        };
        // The root's address is the fourth after the flags.
        let root =
            number(self.offset + 12 + 3 * self.address_size as u64, self.address_size)?.checked_add(self.offset)?;
        let flags = number(root.checked_add(5)?, 1)?;
        // Times and attribute limits come before the length, if the flags say so.
        let (before, length_size) = (6 + (flags & 0x20) / 2 + (flags & 0x10) / 4, 1 << (flags & 3));
        let mut header = vec![0; number(root + before, length_size)?.min(1 << 16) as usize];
        read(root + before + length_size as u64, &mut header).ok().map(|()| xxh3_64(&header))
    }
}
