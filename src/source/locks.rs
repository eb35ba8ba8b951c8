//! Sees libhdf5's exclusive lock in `/proc/locks`, since trying to take a lock would block a writer.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::Stamp;

/// Reading the table stalls for milliseconds, so one reading serves many files.
const FRESH: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Locks(Mutex<Option<Table>>);

struct Table {
    taken: SystemTime,
    /// Device and inode.
    exclusive: Vec<(u64, u64)>,
}

impl Locks {
    pub fn has_writer(&self, stamp: &Stamp) -> bool {
        let mut table = self.0.lock();
        let is_current = |table: &Table| {
            let has_changed_since = stamp.changed > table.taken && stamp.changed <= SystemTime::now();
            table.taken.elapsed().is_ok_and(|age| age < FRESH) && !has_changed_since
        };
        table.take_if(|table| !is_current(table));
        // Overlay and Btrfs give `stat` a made-up device, with major number 0, and the table another.
        let is_file = |&(device, inode): &(u64, u64)| {
            inode == stamp.inode && (device == stamp.device || libc::major(stamp.device) == 0)
        };
        table.get_or_insert_with(Table::read).exclusive.iter().any(is_file)
    }

    pub fn refresh(&self) {
        let mut table = self.0.lock();
        *table = Some(Table::read());
    }
}

impl Table {
    fn read() -> Self {
        let taken = SystemTime::now();
        Self {
            taken,
            exclusive: std::fs::read_to_string("/proc/locks").unwrap_or_default().lines().filter_map(parse).collect(),
        }
    }
}

fn parse(line: &str) -> Option<(u64, u64)> {
    let [_, "FLOCK", _, "WRITE", _, file, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let [major, minor, inode] = file.split(':').collect::<Vec<_>>()[..] else { return None };
    let device = libc::makedev(u32::from_str_radix(major, 16).ok()?, u32::from_str_radix(minor, 16).ok()?);
    Some((device, inode.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_held_exclusive_flock_counts() {
        assert_eq!(parse("1: FLOCK  ADVISORY  WRITE 7 fe:01:42 0 EOF"), Some((libc::makedev(254, 1), 42)));
        assert_eq!(parse("2: FLOCK  ADVISORY  READ 7 fe:01:42 0 EOF"), None);
        assert_eq!(parse("2: -> FLOCK  ADVISORY  WRITE 8 fe:01:42 0 EOF"), None);
    }
}
