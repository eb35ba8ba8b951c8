//! Who has sent a request, for the few checks that the kernel leaves to us.

use fuser::Request;

use crate::source::Access;

#[derive(Clone, Copy)]
pub struct Caller {
    ids: Option<(u32, u32)>,
    pid: u32,
}

impl Caller {
    pub fn of(request: &Request) -> Self {
        Self { ids: request.uid().zip(request.gid()), pid: request.pid() }
    }

    pub fn may_read(&self, access: Access) -> bool {
        let Some((uid, gid)) = self.ids else { return false };
        let all_groups = || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
            let listed = status.lines().filter_map(|line| line.strip_prefix("Groups:")).flat_map(str::split_whitespace);
            Vec::from_iter(listed.flat_map(str::parse).chain([gid]))
        };
        access.admits(uid, &[gid]) || access.admits(uid, &all_groups())
    }
}
