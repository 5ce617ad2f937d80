//! What a run may ask of a follower's copy of the directories.

use std::collections::BTreeSet;

use super::directory::{Directory, Origin};
use super::snapshot::Snapshot;
use crate::progress::Progress;

/// All but the first two are only for a site that merges no directories.
pub trait Mirrored {
    /// Every change from before this is in it. Seconds since 1970.
    fn read_at(&self) -> u64;

    fn snapshot(&self, progress: &dyn Progress) -> Snapshot;

    /// It is `None` unless all that has changed since the last generation is within a few users and groups.
    fn edited(&self) -> Option<Edited>;

    fn entries_at(&self, origins: &BTreeSet<Origin>, progress: &dyn Progress) -> Directory;

    fn has_group(&self, origin: &[u8]) -> bool;

    /// Each group that has one of these among what it names, and perhaps others.
    fn groups_naming(&self, members: &[&[u8]]) -> Vec<Origin>;
}

#[derive(Default)]
pub struct Edited {
    pub origins: BTreeSet<Origin>,
    /// The records that they had, if they were there.
    pub before: Directory,
}
