//! One entry of a mirror.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use nsscache_common::Map;
use nsscache_common::clock::now;

use crate::source::directory::{Bytes, Group, Origin, digest};
use crate::source::ldap::dn;
use crate::source::ldap::entry::Entry;
use crate::source::ldap::job::Job;
use crate::source::ldap::times::{CHANGED_AT, changed_at};
use crate::source::locks::generalized_time;

/// A group with this has the members that a search finds, so any change can change it.
pub const MEMBER_URL: &str = "memberURL";

/// No access depends on these.
const FULL_NAMES: [&str; 5] = ["gecos", "cn", "name", "displayName", "fullName"];

pub struct StoredEntry {
    /// It lacks its time of change, which also moves for attributes that we do not read.
    encoded: Bytes,
    pub changed_at: u64,
    /// A digest of the id by which notices name it.
    pub id: Option<u64>,
    /// For a group, the [`member_key`] of each that it names.
    pub named: Box<[u32]>,
    /// Whether `ldap_disabled_filter` matches it, whether the server shows that it is not locked, and
    /// whether `ldap_access_filter` matches it.
    pub matches: [Option<bool>; 3],
    pub is_dynamic: bool,
    /// When it starts or expires, in seconds since 1970.
    pub changes_at: Option<i64>,
}

impl PartialEq for StoredEntry {
    fn eq(&self, other: &Self) -> bool {
        (&self.encoded, self.matches, self.changes_at)
            == (&other.encoded, other.matches, other.changes_at)
    }
}

impl StoredEntry {
    pub fn of(entry: &Entry<'_>, job: &Job<'_>, id_attribute: &str) -> (Origin, Self) {
        let starts = entry
            .all("sudoNotBefore")
            .filter_map(generalized_time)
            .filter(|&it| !has_passed(Some(it)));
        let changes_at =
            job.schema(Map::Passwd).and_then(|it| it.lock_state(entry).changes_at).or(starts.min());
        let id = entry.first(id_attribute).map(digest);
        let is_a_time =
            |name: &[u8]| CHANGED_AT.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
        let attributes = entry.attributes.iter().copied().filter(|it| !is_a_time(it.0)).collect();
        let (encoded, changed_at) =
            (Entry { dn: entry.dn, attributes }.encode(), changed_at(entry));
        let is_dynamic = entry.first(MEMBER_URL).is_some();
        let group = job.schema(Map::Group).map(|it| it.group(entry, Origin::default()));
        let named = group.iter().flat_map(Group::named).map(member_key).collect();
        (
            dn::normal(entry.dn),
            Self { encoded, changed_at, id, named, matches: [None; 3], is_dynamic, changes_at },
        )
    }

    pub fn entry(&self) -> Entry<'_> {
        Entry::decode(&self.encoded).unwrap_or(Entry { dn: b"", attributes: Vec::new() })
    }

    /// Whether it differs from `old` only by its full name and by further keys.
    pub fn only_adds_to(&self, old: &Self) -> bool {
        let (new_entry, old_entry) = (self.entry(), old.entry());
        let is_harmless = |name: &str| {
            let [new, old] = [&new_entry, &old_entry].map(|it| Vec::from_iter(it.all(name)));
            new == old
                || FULL_NAMES.iter().any(|it| it.eq_ignore_ascii_case(name))
                || (name.to_ascii_lowercase().contains("ssh")
                    && old.iter().all(|it| new.contains(it)))
        };
        let mut names = new_entry.attributes.iter().chain(&old_entry.attributes);
        (self.matches, self.changes_at) == (old.matches, old.changes_at)
            && names.all(|it| str::from_utf8(it.0).is_ok_and(is_harmless))
    }

    pub fn dn(&self) -> Bytes {
        self.entry().dn.into()
    }
}

/// Two that share a key only cost a needless look at a group.
pub fn member_key(member: &[u8]) -> u32 {
    FixedState::default().hash_one(member) as u32
}

pub fn has_passed(time: Option<i64>) -> bool {
    time.is_some_and(|time| time <= now().cast_signed())
}
