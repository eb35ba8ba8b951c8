//! Fletcher-32 (3): the data, then a little-endian checksum of its big-endian 16-bit words, with the plain sum in the
//! low half and the sum of running sums in the high half. Before 1.6.3, libhdf5 summed words in native order, which
//! swaps the bytes of each half.

use super::{Result, TRUNCATED};

const MODULUS: u64 = 65535;

/// Words summed side by side, which the compiler turns into vectors.
const LANES: usize = 16;

/// Rows of `LANES` words between reductions. More than 360 could overflow a lane's 32 bits.
const ROWS: usize = 256;

/// Checks the trailing checksum and returns the data before it.
pub fn verify(input: &[u8]) -> Result<&[u8]> {
    let (data, stored) = input.split_last_chunk::<4>().ok_or(TRUNCATED)?;
    let [a, b, c, d] = little_endian_checksum(data);
    if *stored == [b, a, d, c] || *stored == [a, b, c, d] {
        Ok(data)
    } else {
        Err("the checksum does not match".into())
    }
}

fn little_endian_checksum(data: &[u8]) -> [u8; 4] {
    let (rows, tail) = data.as_chunks::<{ 2 * LANES }>();
    let (mut sum, mut running) = (0, 0);
    for block in rows.chunks(ROWS) {
        // Reducing first keeps a sum that is not zero from becoming zero.
        (sum, running) = (reduce(sum), reduce(running));
        running += sum * (block.len() * LANES) as u64;
        let (sums, runnings) = sum_lanes(block);
        for lane in 0..LANES {
            sum += u64::from(sums[lane]);
            running += LANES as u64 * u64::from(runnings[lane]) - lane as u64 * u64::from(sums[lane]);
        }
    }
    for word in tail.chunks(2) {
        sum += u64::from(u16::from_le_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
        running += sum;
    }
    ((reduce(running) << 16 | reduce(sum)) as u32).to_le_bytes()
}

#[inline(never)] // Inlined, it is not vectorised.
fn sum_lanes(rows: &[[u8; 2 * LANES]]) -> ([u32; LANES], [u32; LANES]) {
    let (mut sums, mut runnings) = ([0; LANES], [0; LANES]);
    for row in rows {
        for (lane, word) in row.as_chunks().0.iter().enumerate() {
            sums[lane] += u32::from(u16::from_le_bytes(*word));
            runnings[lane] += sums[lane];
        }
    }
    (sums, runnings)
}

/// One's complement reduction: a positive multiple of the modulus becomes the modulus, not zero.
fn reduce(sum: u64) -> u64 {
    sum.checked_sub(1).map_or(0, |less| less % MODULUS + 1)
}
