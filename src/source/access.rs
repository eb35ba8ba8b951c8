//! Who may read an entry.

use super::Stamp;

const EVERYONE: u32 = 0o444;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    /// The read bits of a mode.
    pub readers: u32,
}

impl Access {
    pub fn to_read(stamp: &Stamp) -> Self {
        Self { uid: stamp.uid, gid: stamp.gid, readers: stamp.mode & EVERYONE }
    }

    pub fn to_search(directory: &Stamp) -> Self {
        Self { readers: directory.mode << 2 & EVERYONE, ..Self::to_read(directory) }
    }

    /// Admits nobody whom either refuses. One owner and one group cannot say every such set, so it may admit fewer.
    pub fn narrow(self, other: Self) -> Self {
        if self.readers == EVERYONE && other.readers != EVERYONE {
            return other;
        }
        let [owner, group, rest] = [0o400, 0o040, 0o004].map(|bit| other.readers & bit != 0);
        let (same_owner, same_group) = (self.uid == other.uid, self.gid == other.gid);
        let admits_its_owner = same_owner || owner;
        let admitted = [
            (0o400, if same_owner { owner } else { self.uid == 0 || group && rest }),
            (0o040, admits_its_owner && group && (same_group || rest)),
            (0o004, admits_its_owner && rest && (same_group || group)),
        ];
        Self {
            readers: self.readers & admitted.iter().filter(|(_, yes)| *yes).map(|(bit, _)| bit).sum::<u32>(),
            ..self
        }
    }

    pub fn admits(&self, uid: u32, groups: &[u32]) -> bool {
        let bit = match () {
            () if uid == self.uid => 0o400,
            () if groups.contains(&self.gid) => 0o040,
            () => 0o004,
        };
        uid == 0 || self.readers & bit != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn accesses() -> impl Strategy<Value = Access> {
        (0..3u32, 1..3u32, 0..0o1000u32).prop_map(|(uid, gid, mode)| Access { uid, gid, readers: mode & EVERYONE })
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(5000))]

        #[test]
        fn narrowing_admits_nobody_new(a in accesses(), b in accesses(), uid in 1..4u32, gid in 1..4u32) {
            prop_assert!(!a.narrow(b).admits(uid, &[gid]) || a.admits(uid, &[gid]) && b.admits(uid, &[gid]));
            prop_assert_eq!(a.narrow(a), a);
        }
    }
}
