//! What a source has fetched, before anything decides which entries count.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use nsscache_common::{Escaped, Map};
use sha2::{Digest, Sha256};

use crate::source::list::List;

pub type Bytes = Box<[u8]>;

/// For a user whose directory knows no shells.
pub const USUAL_SHELL: &str = "/bin/bash";

/// Why a user is disabled.
pub type Reason = &'static str;

/// The attributes that can lock a user, and that her entry shows: a bit for each.
pub type ShownLocks = u16;

/// Where in the directory something comes from: a DN in normal form, or an id. An entry's
/// records share it.
pub type Origin = Arc<[u8]>;

#[derive(Clone, Default)]
pub struct Directory {
    pub users: Vec<User>,
    pub groups: Vec<Group>,
    pub shadows: Vec<Shadow>,
    pub keys: Vec<Keys>,
    /// The values of each entry's `host` attribute.
    pub hosts: Vec<(Origin, List)>,
    pub netgroups: Vec<Netgroup>,
    pub mounts: Vec<Mount>,
    pub sudo_roles: Vec<SudoRole>,
    pub subids: Vec<Subids>,
    pub hbac: Vec<HbacEntry>,
    /// Each user's Kerberos principal, where that checks her password.
    pub principals: Vec<(Origin, Bytes)>,
    /// The users who are left out, and of whom the directory says that they are disabled or deleted.
    pub locked_absentees: Vec<Origin>,
    /// The likely causes of an empty map.
    pub hints: BTreeMap<Map, String>,
    /// The directories, by rank, whose servers have not shown any group's members.
    pub withheld_members: BTreeMap<u8, WithheldMembers>,
    /// Where each map was read, if that is a place that can lag behind another.
    pub readings: BTreeMap<Map, Reading>,
    /// Why a map could not be read, though the users could.
    pub failures: BTreeMap<Map, String>,
}

#[derive(Clone, Default)]
pub struct Reading {
    pub server: String,
    /// Whether it was asked only because another server failed.
    pub is_standby: bool,
    /// The times up to which the server has each writer's changes, deletions too.
    pub marks: BTreeMap<String, u64>,
    /// Whether an entry's time is when this server got the change, and not when it was made.
    pub has_own_times: bool,
}

/// How an entry compares with the latest version of it that the ledger knows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Age {
    #[default]
    Unknown,
    Changed,
    Unchanged,
    Older,
    /// A standby server has given it, and does not tell when it changed.
    Unproven,
    /// The directory has not given it, and it is as the maps have it.
    Absent,
    /// Another group has taken its name, and stands in for it.
    Replaced,
}

/// How a server has left out the members of every group.
#[derive(Clone, Copy, PartialEq)]
pub enum WithheldMembers {
    /// It leaves the lists out, or will not show each group.
    NoLists,
    /// Every list is empty, which may also be the truth.
    EmptyLists,
}

/// Which entry this is, and what it asks for. Users and groups are alike in that.
#[derive(Clone, Default)]
pub struct Claim {
    pub origin: Origin,
    /// A digest of the id that stays with the entry through a rename.
    pub lasting_id: Option<u64>,
    pub name: Bytes,
    /// Whether `assign_ids` has made that name, so that no other setting shapes it.
    pub has_made_name: bool,
    /// The further values of the attribute that has its name.
    pub other_names: List,
    /// Its uid or gid. One that is there but makes no sense is negative.
    pub id: Option<i64>,
    /// The position of its directory among those that are merged. The lowest number wins.
    pub rank: u8,
    /// Why it is skipped, where the source already knows that.
    pub fault: Option<Box<str>>,
    /// In microseconds since 1970, or 0 if the server does not tell.
    pub changed_at: u64,
    pub age: Age,
    /// Its holder's position in the ledger, once it has been looked for there.
    pub holder: Option<u32>,
}

#[derive(Clone, Default)]
pub struct User {
    pub claim: Claim,
    /// `None` is written as `x`.
    pub password: Option<Bytes>,
    pub gid: Option<i64>,
    pub gecos: Bytes,
    pub home: Bytes,
    /// Whether `%u` in the home stands for her name.
    pub is_home_a_pattern: bool,
    pub shell: Bytes,
    /// Why she is disabled, if she is.
    pub disabled: Option<Reason>,
    /// Whether she is disabled only by a filter or an attribute that the site's settings name.
    pub is_lock_configured: bool,
    pub shown_locks: ShownLocks,
    /// An attribute that could lock her, and that we may not read.
    pub hidden_lock: Option<&'static str>,
    /// The day from which the account will be expired.
    pub expires: Option<i32>,
    /// The SID of a group that does not list her as a member, though she is one.
    pub primary_group: Option<Bytes>,
    /// Her addresses, principal names and lasting ids, as the identity map has them.
    pub identities: List,
    /// Her principal name as the directory spells it, where a home is made of that.
    pub upn: Option<Bytes>,
    /// Whether `ldap_access_filter` fails to match her.
    pub is_filtered_out: bool,
}

#[derive(Clone, Default)]
pub struct Group {
    pub claim: Claim,
    pub password: Cow<'static, [u8]>,
    pub sid: Option<Bytes>,
    pub members: Members,
    /// Members in attributes that we were not told to read, each after the advice that would help.
    pub unread: Vec<(&'static str, Members)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Member<'a> {
    Name(&'a [u8]),
    /// The origin of a user or a group.
    Entry(&'a [u8]),
    /// The origin of a group, where users can have the same.
    Group(&'a [u8]),
    /// A value that the site's expression makes no name of.
    Unmatched(&'a [u8]),
}

#[derive(Clone, Default)]
pub struct Members(List);

#[derive(Clone)]
pub struct Shadow {
    pub origin: Origin,
    pub password: Option<Bytes>,
    /// The seven fields after the password, or `None` if one of them is no number.
    pub numbers: Option<[Option<i32>; 7]>,
}

#[derive(Clone)]
pub struct Keys {
    pub origin: Origin,
    /// Each may hold several lines.
    pub values: List,
}

#[derive(Clone, Default)]
pub struct Netgroup {
    pub origin: Origin,
    pub name: Bytes,
    /// Triples and names, as they are written.
    pub members: List,
    pub changed_at: u64,
    pub age: Age,
}

/// An automount map, or one of its entries.
#[derive(Clone)]
pub struct Mount {
    pub origin: Origin,
    /// The origin of what it is in.
    pub parent: Origin,
    /// A map's name, or an entry's key.
    pub name: Bytes,
    /// Only an entry has one.
    pub value: Option<Bytes>,
}

#[derive(Clone, Default)]
pub struct SudoRole {
    pub origin: Origin,
    pub name: Bytes,
    pub users: List,
    pub hosts: List,
    pub commands: List,
    pub run_as_users: List,
    pub run_as_groups: List,
    pub options: List,
    pub not_before: List,
    pub not_after: List,
    pub order: Option<Bytes>,
    pub changed_at: u64,
    pub age: Age,
}

#[derive(Clone)]
pub struct Subids {
    /// subuid or subgid.
    pub map: Map,
    pub owner: Origin,
    pub start: Option<i64>,
    pub count: Option<i64>,
}

/// One of FreeIPA's host-based rules, or something that such a rule can name.
#[derive(Clone)]
pub struct HbacEntry {
    pub origin: Origin,
    pub kind: HbacKind,
}

#[derive(Clone)]
pub enum HbacKind {
    /// The origins of its users, hosts and services, or of their groups. `None` stands for all.
    Rule([Option<List>; 3]),
    Host(Bytes),
    Service(Bytes),
    /// The origins of its members.
    Group(List),
}

impl Directory {
    pub fn append(&mut self, other: Self) {
        fn take<T>(own: &mut Vec<T>, other: Vec<T>) {
            if own.is_empty() { *own = other } else { own.extend(other) }
        }
        take(&mut self.users, other.users);
        take(&mut self.groups, other.groups);
        take(&mut self.shadows, other.shadows);
        take(&mut self.keys, other.keys);
        take(&mut self.hosts, other.hosts);
        take(&mut self.netgroups, other.netgroups);
        take(&mut self.mounts, other.mounts);
        take(&mut self.sudo_roles, other.sudo_roles);
        take(&mut self.subids, other.subids);
        take(&mut self.hbac, other.hbac);
        take(&mut self.principals, other.principals);
        take(&mut self.locked_absentees, other.locked_absentees);
        self.hints.extend(other.hints);
        self.withheld_members.extend(other.withheld_members);
        self.failures.extend(other.failures);
        // A later part has users only in order to find its own map's.
        other.readings.into_iter().for_each(|(map, it)| _ = self.readings.entry(map).or_insert(it));
    }

    /// Stands for maps that could not be read. They hold up no news of the users.
    pub fn failed(maps: impl IntoIterator<Item = Map>, error: &anyhow::Error) -> Self {
        let failures = maps.into_iter().map(|map| (map, format!("{error:#}"))).collect();
        Self { failures, ..Self::default() }
    }

    /// How many records there are of the maps that can come as files.
    pub fn entries(&self) -> usize {
        let of_users = self.users.len() + self.shadows.len() + self.keys.len();
        of_users + self.groups.len() + self.netgroups.len() + self.mounts.len()
    }

    /// Gives each record that belongs to a user the origin that `new` makes of hers, or drops it.
    pub fn reassign_user_records(&mut self, new: impl Fn(&[u8]) -> Option<Origin>) {
        let moved = |origin: &mut Origin| new(origin).map(|new| *origin = new).is_some();
        self.shadows.retain_mut(|it| moved(&mut it.origin));
        self.keys.retain_mut(|it| moved(&mut it.origin));
        self.hosts.retain_mut(|it| moved(&mut it.0));
        self.principals.retain_mut(|it| moved(&mut it.0));
        self.locked_absentees.retain_mut(moved);
        self.subids.retain_mut(|it| moved(&mut it.owner));
    }
}

impl Claim {
    /// What tells its entry from every other, for as long as the directory allows that.
    pub fn entry_id(&self) -> u64 {
        self.lasting_id.unwrap_or_else(|| digest(&self.origin))
    }

    pub fn valid_id(&self) -> Option<u32> {
        valid_id(self.id)
    }

    pub fn label(&self, kind: &str) -> String {
        label(kind, &self.name, &self.origin)
    }
}

impl AsMut<Claim> for User {
    fn as_mut(&mut self) -> &mut Claim {
        &mut self.claim
    }
}

impl AsRef<Claim> for User {
    fn as_ref(&self) -> &Claim {
        &self.claim
    }
}

impl AsMut<Claim> for Group {
    fn as_mut(&mut self) -> &mut Claim {
        &mut self.claim
    }
}

impl AsRef<Claim> for Group {
    fn as_ref(&self) -> &Claim {
        &self.claim
    }
}

impl User {
    pub fn home(&self) -> Vec<u8> {
        match str::from_utf8(&self.home).ok().filter(|_| self.is_home_a_pattern) {
            Some(pattern) => {
                pattern.split("%u").map(str::as_bytes).collect::<Vec<_>>().join(&*self.claim.name)
            }
            None => self.home.to_vec(),
        }
    }
}

impl Group {
    /// Each value by which it can mean a user or a group.
    pub fn named(&self) -> impl Iterator<Item = &[u8]> {
        self.members.iter().map(Member::value).chain(self.sid.as_deref())
    }
}

impl<'a> Member<'a> {
    pub fn value(self) -> &'a [u8] {
        let (Self::Name(it) | Self::Entry(it) | Self::Group(it) | Self::Unmatched(it)) = self;
        it
    }
}

impl Members {
    pub fn named<'a>(names: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut members = Self::default();
        names.for_each(|name| members.push(Member::Name(name)));
        members.shrunk()
    }

    pub fn push(&mut self, member: Member<'_>) {
        let (tag, value) = match member {
            Member::Name(value) => (b"n", value),
            Member::Entry(value) => (b"e", value),
            Member::Group(value) => (b"g", value),
            Member::Unmatched(value) => (b"u", value),
        };
        self.0.push(&[tag, value]);
    }

    pub fn iter(&self) -> impl Iterator<Item = Member<'_>> {
        self.0.iter().map(|item| match item.split_at(1) {
            (b"n", value) => Member::Name(value),
            (b"e", value) => Member::Entry(value),
            (b"g", value) => Member::Group(value),
            (_, value) => Member::Unmatched(value),
        })
    }

    /// `push` adds to the new list what is to stand for each.
    pub fn rewritten(&self, push: impl Fn(Member<'_>, &mut Self)) -> Self {
        let mut new = Self::default();
        self.iter().for_each(|member| push(member, &mut new));
        new.shrunk()
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shrunk(self) -> Self {
        Self(self.0.shrunk())
    }
}

impl Shadow {
    /// A blank record gives the same line as none, so it is not worth its memory.
    pub fn unless_blank(self) -> Option<Self> {
        (self.password.is_some() || self.numbers != Some([None; 7])).then_some(self)
    }
}

impl Keys {
    /// Leaves out blank lines and comments.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.values.iter().flat_map(|value| value.split(|&byte| byte == b'\n'));
        lines.map(<[u8]>::trim_ascii).filter(|line| !matches!(line, [] | [b'#', ..]))
    }
}

/// `kind` is the attribute, so that one which users may write cannot pass for another.
pub fn lasting_id(kind: &str, value: &[u8]) -> Option<u64> {
    let digest = Sha256::new().chain_update(kind).chain_update(value).finalize();
    digest.first_chunk().copied().map(u64::from_be_bytes)
}

pub fn digest(bytes: &[u8]) -> u64 {
    lasting_id("", bytes).unwrap_or_default()
}

/// To `setuid` and `chown`, all ones means "leave as it is".
pub fn valid_id(id: Option<i64>) -> Option<u32> {
    u32::try_from(id?).ok().filter(|&id| id != u32::MAX)
}

pub fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

/// What nsscache calls the numbers of a shadow line.
pub const SHADOW_FIELDS: [&str; 7] = ["lstchg", "min", "max", "warn", "inact", "expire", "flag"];

/// Empty and -1 are both unset, and 0 stays 0.
pub fn shadow_numbers(fields: [&[u8]; 7]) -> Option<[Option<i32>; 7]> {
    let mut numbers = [None; 7];
    for (number, field) in numbers.iter_mut().zip(fields).filter(|(_, field)| !field.is_empty()) {
        let value = i32::try_from(integer(field)?).ok().filter(|&value| value >= -1)?;
        *number = (value >= 0).then_some(value);
    }
    Some(numbers)
}

/// Names an entry in a message.
pub fn label(kind: &str, name: &[u8], origin: &[u8]) -> String {
    format!("{kind} \"{}\" ({})", Escaped(name), Escaped(origin))
}
