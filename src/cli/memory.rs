//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::Path;

/// The least of the machine's memory and the limits of our cgroup and of those above it.
pub fn available() -> u64 {
    let mut least = nix::sys::sysinfo::sysinfo().map_or(1 << 30, |machine| machine.ram_total());
    for line in read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let limit = |group: &Path| read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        least = Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).fold(least, u64::min);
    }
    least
}
