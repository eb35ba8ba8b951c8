//! Bounds-checked reading of headers.

use super::{CORRUPT, Result, TRUNCATED};

/// The unread rest of some input. Integers come back as `usize`, since they are all sizes and offsets.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn at(input: &'a [u8], offset: usize) -> Result<Self> {
        Ok(Self(input.get(offset..).ok_or(TRUNCATED)?))
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        Ok(self.0.split_off(..len).ok_or(TRUNCATED)?)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    pub fn le32(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn be32(&mut self) -> Result<usize> {
        Ok(u32::from_be_bytes(self.array()?) as usize)
    }

    pub fn be64(&mut self) -> Result<usize> {
        usize::try_from(u64::from_be_bytes(self.array()?)).map_err(|_| CORRUPT.into())
    }

    /// A block that follows its big-endian 32-bit length.
    pub fn be32_block(&mut self) -> Result<&'a [u8]> {
        let len = self.be32()?;
        self.take(len)
    }
}

/// The product of stored sizes.
pub fn product(factors: impl IntoIterator<Item = usize>) -> Result<usize> {
    Ok(factors.into_iter().try_fold(1, usize::checked_mul).ok_or(CORRUPT)?)
}
