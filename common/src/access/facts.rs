//! What the decision may ask. `nsscache-kube` answers from memory, and the others from the files.

use std::path::PathBuf;
use std::time::SystemTime;

use super::rules::Rule;
use crate::clock::seconds;
use crate::record::{Passwd, Record};
use crate::{Key, Places, Store};

pub trait Facts {
    /// Whether this is root, or an account in `/etc/passwd`.
    fn is_local(&self, user: &[u8]) -> bool;
    fn clash(&self, user: &[u8]) -> Result<Option<Clash>, String>;
    fn account(&self, user: &[u8]) -> Fact<Option<Account>>;
    /// If she has a sound line in shadow, its day of expiry.
    fn expiry(&self, user: &[u8]) -> Fact<Option<Option<i32>>>;
    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups>;
    /// The names of the groups in `/etc/group` that list her or have one of these gids.
    fn local_groups(&self, user: &[u8], gids: &[u32]) -> Fact<Vec<Vec<u8>>>;
    fn hosts(&self, user: &[u8]) -> Fact<Vec<Vec<u8>>>;
    /// The netgroup's line, which is empty if there is no such netgroup.
    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>>;
    /// Whether anything could tell who is in this netgroup.
    fn can_know_netgroup(&self, name: &str) -> bool;
    /// Whether `nsscachectl deny` has shut her out.
    fn is_denied(&self, user: &[u8]) -> Fact<bool>;
    /// The login rules, if there are any. Those that deny other users may be left out.
    fn rules(&self, user: &[u8]) -> Fact<Option<Vec<Rule<'_>>>>;
    /// When the directory was last known to be as the maps have it, in seconds since 1970.
    fn read_at(&self) -> Option<u64>;
}

pub type Fact<T> = Result<T, Unreadable>;

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub message: String,
    /// Some checks take a missing map for an empty one.
    pub is_missing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Default)]
pub struct Groups {
    pub gids: Vec<u32>,
    pub names: Vec<Vec<u8>>,
}

/// A directory user who shares just one of her name and uid with a local account.
#[derive(Debug, PartialEq)]
pub struct Clash {
    pub user: Vec<u8>,
    /// The map that has her.
    pub passwd: PathBuf,
    /// The local account that has her uid, unless it is her name that one has.
    pub owner_of_uid: Option<Vec<u8>>,
}

impl From<String> for Unreadable {
    fn from(message: String) -> Self {
        Self { message, is_missing: false }
    }
}

impl Account {
    pub fn find(passwd: &Store, places: Places<'_>, user: &[u8]) -> crate::Result<Option<Self>> {
        passwd.first(places, Key::Name(user), &|line| {
            let entry = Passwd::parse(line).ok().filter(|entry| entry.name == user)?;
            Some(Self { uid: entry.uid, gid: entry.gid })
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
