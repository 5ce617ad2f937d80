//! What a source has fetched, before any of it is judged.

use std::collections::BTreeMap;

use nsscache_common::{Escaped, Map};

pub type Bytes = Box<[u8]>;

/// Which entry of the directory something comes from: a DN in normal form, or a SCIM id.
pub type Origin = Bytes;

#[derive(Default)]
pub struct Directory {
    pub(crate) users: Vec<User>,
    pub(crate) groups: Vec<Group>,
    pub(crate) shadows: Vec<Shadow>,
    pub(crate) keys: Vec<Keys>,
    /// The likely causes of an empty map.
    pub hints: BTreeMap<Map, String>,
    /// Whether the server told of no group who its members are.
    pub(crate) hides_members: bool,
    pub(crate) group_password: &'static str,
}

#[derive(Default)]
pub(crate) struct User {
    pub origin: Origin,
    pub name: Bytes,
    pub uid: Option<i64>,
    pub gid: Option<i64>,
    pub gecos: Bytes,
    pub home: Bytes,
    pub shell: Bytes,
    pub is_disabled: bool,
    /// The day from which the account will be expired.
    pub expires: Option<i32>,
    /// The SID of a group that does not list her as a member, though she is one.
    pub primary_group: Option<Bytes>,
    /// Why the source could not make sense of the entry.
    pub fault: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Group {
    pub origin: Origin,
    pub name: Bytes,
    pub gid: Option<i64>,
    pub sid: Option<Bytes>,
    pub members: Vec<Member>,
}

pub(crate) enum Member {
    Name(Bytes),
    /// A user or a group.
    Entry(Origin),
}

pub(crate) struct Shadow {
    pub origin: Origin,
    pub password: Option<Bytes>,
    /// The seven fields after the password, or `None` if one of them is no number.
    pub numbers: Option<[Option<i32>; 7]>,
}

pub(crate) struct Keys {
    pub origin: Origin,
    /// Each may hold several lines.
    pub values: Vec<Bytes>,
}

/// Where `Shadow::numbers` has the day of expiry.
pub(crate) const EXPIRE: usize = 5;

pub(crate) fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

/// Empty and -1 are both unset, and 0 stays 0.
pub(crate) fn shadow_numbers(fields: [&[u8]; 7]) -> Option<[Option<i32>; 7]> {
    let mut numbers = [None; 7];
    for (number, field) in numbers.iter_mut().zip(fields).filter(|(_, field)| !field.is_empty()) {
        let value = i32::try_from(integer(field)?).ok().filter(|&value| value >= -1)?;
        *number = (value >= 0).then_some(value);
    }
    Some(numbers)
}

impl User {
    /// Sets the home from a pattern in which `%u` is the name.
    pub fn set_home_from(&mut self, pattern: &str) {
        if pattern.contains("%u")
            && (self.name.contains(&b'/') || matches!(&*self.name, b"." | b".."))
        {
            self.fault = Some("its name would lead its home into another folder");
        }
        self.home =
            pattern.split("%u").map(str::as_bytes).collect::<Vec<_>>().join(&*self.name).into();
    }
}

/// An entry, for a message.
pub(crate) fn label(kind: &str, name: &[u8], origin: &[u8]) -> String {
    format!("{kind} \"{}\" ({})", Escaped(name), Escaped(origin))
}
