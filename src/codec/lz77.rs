//! The token stream that LZF and BloscLZ share.
//!
//! A control byte under 32 is followed by that many literals plus one. Any other starts a match: its top three bits
//! are the length minus two, where 7 means that length bytes follow, and its low five bits and one more byte are the
//! distance minus one.

use super::buffer::Outcome;
use super::{CORRUPT, Result, TRUNCATED};

/// The longest run of literals. Copying this much whatever the length avoids a call and a branch.
const WIDE: usize = 32;

/// The largest short distance. In BloscLZ it announces 16 more bits, to be added to it.
const FAR: usize = 8192;

/// LZF has one length byte. BloscLZ goes on adding them while they are 255, has far matches, and keeps a marker in
/// the top bits of its first byte.
pub fn decompress<const BLOSCLZ: bool>(input: &[u8], out: &mut [u8]) -> Result<Outcome> {
    let byte = |at: &mut usize| {
        *at += 1;
        input.get(*at - 1).map(|&byte| usize::from(byte)).ok_or(TRUNCATED)
    };
    let (mut read, mut written) = (0, 0);
    let mut control = byte(&mut read)? & if BLOSCLZ { 31 } else { 255 };
    loop {
        if control < 32 {
            let len = control + 1;
            if let (Some(from), Some(to)) = (input.get(read..read + WIDE), out.get_mut(written..written + WIDE)) {
                to.copy_from_slice(from);
            } else {
                let from = input.get(read..read + len).ok_or(TRUNCATED)?;
                let Some(to) = out.get_mut(written..written + len) else { return Ok(Outcome::NoRoom) };
                to.copy_from_slice(from);
            }
            read += len;
            written += len;
        } else {
            let mut len = (control >> 5) + 2;
            let mut more = control >> 5 == 7;
            while more {
                let extra = byte(&mut read)?;
                len = len.saturating_add(extra);
                more = BLOSCLZ && extra == 255;
            }
            let mut distance = ((control & 31) << 8) + byte(&mut read)? + 1;
            if BLOSCLZ && distance == FAR {
                distance += (byte(&mut read)? << 8) + byte(&mut read)?;
            }
            if distance > written {
                return Err(CORRUPT.into());
            }
            if len > out.len() - written {
                return Ok(Outcome::NoRoom);
            }
            repeat(&mut out[written - distance..], distance, len);
            written += len;
        }
        let Ok(next) = byte(&mut read) else { return Ok(Outcome::Wrote(written)) };
        control = next;
    }
}

/// Continues the first `distance` bytes of `window` for `len` more. May overwrite bytes after those.
#[inline(always)]
fn repeat(window: &mut [u8], distance: usize, len: usize) {
    const STEP: usize = 16;
    let spare = window.len() - distance;
    if len <= distance.min(STEP) && spare >= STEP {
        window.copy_within(..STEP, distance);
    } else if distance >= STEP && len <= 16 * STEP && spare >= len + STEP {
        for at in (0..len).step_by(STEP) {
            window.copy_within(at..at + STEP, distance + at);
        }
    } else if distance == 1 {
        let byte = window[0];
        window[1..=len].fill(byte);
    } else if len <= STEP {
        for at in 0..len {
            window[distance + at] = window[at];
        }
    } else {
        // Whole periods, doubling each time.
        let (mut done, end) = (distance, distance + len);
        while done < end {
            let step = done.min(end - done);
            window.copy_within(..step, done);
            done += step;
        }
    }
}
