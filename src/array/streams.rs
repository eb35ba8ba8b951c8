//! Notices sequential reads, so that what follows them can be prepared.

use std::ops::Range;

use parking_lot::Mutex;

#[derive(Clone, Copy, Default)]
struct Stream {
    start: u64,
    end: u64,
    prepared: u64,
}

/// The most recent first. Threads that share a file each make one.
#[derive(Default)]
pub struct Streams(Mutex<[Stream; 8]>);

impl Streams {
    /// For a read that continues another or starts the file, returns what to prepare next, which may be nothing.
    /// The distance grows with the stream, within `window`.
    pub fn advance(&self, read: &Range<u64>, window: Range<u64>) -> Option<Range<u64>> {
        let mut streams = self.0.lock();
        // The kernel's reads of one stream arrive slightly out of order.
        let slack = 4 * (read.end - read.start);
        let continues = |stream: &Stream| stream.end > 0 && read.start.abs_diff(stream.end) <= slack;
        let found = streams.iter().position(continues);
        let last = found.unwrap_or(streams.len() - 1);
        streams[..=last].rotate_right(1);
        let stream = &mut streams[0];
        if found.is_none() {
            *stream = Stream { start: read.start, end: read.end, prepared: read.end };
            return (read.start == 0).then_some(0..0);
        }
        stream.end = stream.end.max(read.end);
        let distance = (stream.end - stream.start).saturating_mul(2).max(window.start).min(window.end);
        let next = stream.prepared.max(stream.end)..stream.end.saturating_add(distance);
        // In strides, since preparing has a cost of its own.
        if next.start.saturating_add(distance / 4) > next.end {
            return Some(0..0);
        }
        stream.prepared = next.end;
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_is_prepared_and_each_byte_once() {
        let (streams, mut prepared) = (Streams::default(), 20);
        for start in (0..1000).step_by(10) {
            let next = streams.advance(&(start..start + 10), 0..100).unwrap();
            assert!(next.is_empty() || next.start == prepared && next.end <= start + 110);
            prepared = prepared.max(next.end);
            assert_eq!(streams.advance(&(5000 + 100 * start..5010 + 100 * start), 0..100), None);
        }
        assert!(prepared > 1050);
    }
}
