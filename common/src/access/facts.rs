//! What the decision may ask. `nsscache-kube` answers from memory, and the others from the files.

use std::time::SystemTime;

use nix::errno::Errno;

use super::clash::Local;
use super::rules::Rule;
use super::shadow::End;
use crate::clock::seconds;
use crate::record::{Passwd, Record};
use crate::{Error, Key, Map, MapFile, Places, Store};

pub trait Facts {
    fn local(&self) -> Result<&Local, String>;
    /// The uid on each passwd line with her name, or `None` where the line is faulty. Those count only
    /// if `is_local`, since only then can the name resolve.
    fn claimed_uids(&self, user: &[u8], is_local: bool) -> Result<Vec<Option<u32>>, String>;
    fn account(&self, user: &[u8]) -> Fact<Option<Account>>;
    fn shadow_end(&self, user: &[u8]) -> Fact<End>;
    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups>;
    /// A map's line, which is empty if there is none of this name.
    fn line(&self, map: Map, name: &[u8]) -> Fact<Vec<u8>>;
    /// The same, of `/etc/netgroup` or else of the map.
    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>>;
    /// Whether anything could tell who is in this netgroup.
    fn can_know_netgroup(&self, name: &str) -> bool;
    /// The list of `nsscachectl deny`, and the feed's.
    fn denied(&self) -> Fact<&[u8]>;
    /// A state file of this node's.
    fn record(&self, name: &str) -> Fact<Option<Vec<u8>>>;
    /// The login rules, if there are any.
    fn rules(&self) -> Fact<Option<Vec<Rule<'_>>>>;
    /// When the directory was last known to be as the maps have it, in seconds since 1970.
    fn read_at(&self) -> Option<u64>;
}

pub type Fact<T> = Result<T, Unreadable>;

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub message: String,
    /// Some checks take a missing map for an empty one.
    pub is_missing: bool,
    pub is_forbidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// Whether her password is `x`, so that she needs a line in shadow.
    pub is_shadowed: bool,
}

#[derive(Default)]
pub struct Groups {
    pub gids: Vec<u32>,
    pub names: Vec<Vec<u8>>,
}

impl Unreadable {
    pub fn of(file: MapFile<'_>, error: Error) -> Self {
        let (is_missing, is_forbidden) =
            (error == Error::Missing, error == Error::System(Errno::EACCES));
        Self { message: file.describe(error), is_missing, is_forbidden }
    }
}

impl From<String> for Unreadable {
    fn from(message: String) -> Self {
        Self { message, is_missing: false, is_forbidden: false }
    }
}

impl Account {
    pub fn find(passwd: &Store, places: Places<'_>, user: &[u8]) -> crate::Result<Option<Self>> {
        passwd.first(places, Key::Name(user), &|line| {
            let entry = Passwd::parse(line).ok().filter(|entry| entry.name == user)?;
            Some(Self { uid: entry.uid, gid: entry.gid, is_shadowed: entry.password == b"x" })
        })
    }
}

/// A clock that is minutes off must shut nobody out, and one that is a year off must lift no limit.
const MAX_SKEW: u64 = 3600;

/// The seconds since the directory was last read, if that is known.
pub fn age_of_maps(read_at: Option<u64>, now: SystemTime) -> Option<u64> {
    let now = seconds(now);
    read_at.filter(|&time| time <= now + MAX_SKEW).map(|time| now.saturating_sub(time))
}

pub fn or_empty<T: Default>(fact: Fact<T>) -> Fact<T> {
    fact.or_else(|error| if error.is_missing { Ok(T::default()) } else { Err(error) })
}

/// Fails unless the maps tell who there is and who is shut out, as far as they have that at all.
pub fn check_maps(facts: &dyn Facts) -> Fact<()> {
    facts.account(b"root")?;
    or_empty(facts.groups(b"root", None))?;
    match facts.line(Map::Shutout, b"root") {
        Err(error) if error.is_missing => or_empty(facts.shadow_end(b"root")).map(drop),
        line => line.map(drop),
    }
}
