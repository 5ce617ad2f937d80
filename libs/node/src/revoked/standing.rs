//! Asking the decision about a uid, which is all that a process or a job has.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{Uid, User as Account};
use nsscache_common::access::rules::Kind;
use nsscache_common::access::{
    DENIED, Door, Facts, Files, REVOKED, RULES, Refusal, User, check_maps, decide,
    folders_for_services,
};
use nsscache_common::record::{Passwd, Shutout};
use nsscache_common::{Error, Key, Map, MapFile, Places, Stamp, Store, shown};

use crate::maps::entries::Entries;
use crate::state::{APPLIED_POLICY, StateFile};
use crate::system::nsswitch;

/// `nobody` in 16 and in 32 bits, and what stands for no uid. Much runs as these that is nobody's.
const SHARED_UIDS: [u32; 4] = [65_534, 65_535, u32::MAX - 1, u32::MAX];

#[derive(Clone, Debug, PartialEq)]
pub struct Revoked {
    pub uid: u32,
    pub name: Vec<u8>,
    pub reason: String,
    /// Whether an operator has named her, so that nobody else has to agree.
    pub is_by_hand: bool,
}

pub struct Standing<'a> {
    pub places: Places<'a>,
    pub files: Files<'a>,
    passwd: Store,
    door: Door,
    time: SystemTime,
}

impl<'a> Standing<'a> {
    /// It fails unless the maps tell who there is.
    pub fn new(places: Places<'a>, door: Door) -> Result<Self> {
        let files = Files::for_service(places);
        check_maps(&files).map_err(|it| anyhow!(it.message))?;
        let passwd = MapFile::new(Map::Passwd, places);
        ensure!(passwd.stamp().is_ok_and(|it| it.size > 0), "{} is empty", shown(&passwd.path()));
        files.local().map_err(anyhow::Error::msg)?;
        let time = last_trusted_time(&files);
        Ok(Self { places, files, passwd: Store::for_server(Map::Passwd), door, time })
    }

    /// Whether this uid is root's, a local account's or nobody's.
    pub fn is_protected(&self, uid: u32) -> bool {
        is_reserved(uid) || self.files.local().map_or(true, |it| it.has_uid(uid))
    }

    /// The first name that passwd has for it.
    pub fn holder_of(&self, uid: u32) -> Result<Option<Vec<u8>>> {
        let name = |line: &[u8]| {
            Map::Passwd.keys(line).ok().filter(|it| it.id == Some(uid)).map(|it| it.name.to_vec())
        };
        self.passwd.first(self.places, Key::Id(uid), &name).context("passwd")
    }

    /// What is known against her, if anything.
    pub fn against(&self, name: &[u8]) -> Option<Refusal<'_>> {
        let refusal = decide(User::named(name), self.door, self.time, &self.files).err();
        refusal.filter(|it| {
            matches!(it, Refusal::ShutOut | Refusal::DeniedByHand | Refusal::Denied(_))
        })
    }

    /// She counts only if everybody who has this uid is shut out.
    pub fn revoked(&self, uid: u32) -> Result<Option<Revoked>> {
        if self.is_protected(uid)
            || self.holder_of(uid)?.is_some_and(|it| self.against(&it).is_none())
        {
            return Ok(None);
        }
        let (names, resolved) = (self.names_of(uid)?, resolve(uid));
        let refusals = names.iter().chain(&resolved).map(|it| Some((it, self.against(it)?)));
        let Some((name, refusal)) =
            refusals.collect::<Option<Vec<_>>>().and_then(|it| it.into_iter().next())
        else {
            return Ok(None);
        };
        // The maps may be a trial's, or left over, on a machine that has another name service.
        let is_in_force = nsswitch::uses_the_cache() || StateFile::enabled().path.exists();
        let counts = is_in_force || resolved.is_none() || refusal != Refusal::ShutOut;
        Ok(counts.then(|| Revoked {
            uid,
            name: name.clone(),
            reason: refusal.to_string(),
            is_by_hand: refusal == Refusal::DeniedByHand,
        }))
    }

    /// Those of passwd, or else of the leavers.
    pub fn names_of(&self, uid: u32) -> Result<Vec<Vec<u8>>> {
        let lines = |map| {
            let file = MapFile::new(map, self.places);
            match Entries::containing(&file, format!(":{uid}:").as_bytes()) {
                Err(Error::Missing) => Ok(Entries::default()),
                found => found.with_context(|| shown(&file.path())),
            }
        };
        let (passwd, shutout) = (lines(Map::Passwd)?, lines(Map::Shutout)?);
        let holders =
            passwd.records().filter(|it: &Passwd<'_>| it.uid == uid).map(|it| it.name.into());
        let leavers = shutout.records().filter(|it: &Shutout<'_>| it.uid == Some(uid));
        let holders = Vec::from_iter(holders);
        Ok(if holders.is_empty() { leavers.map(|it| it.name.into()).collect() } else { holders })
    }
}

pub fn is_reserved(uid: u32) -> bool {
    uid == 0 || SHARED_UIDS.contains(&uid)
}

/// The name that this machine's name services give.
pub fn resolve(uid: u32) -> Option<Vec<u8>> {
    Some(Account::from_uid(Uid::from_raw(uid)).ok()??.name.into())
}

/// An account that ends by maps which are past `max_age` may have been extended since.
fn last_trusted_time(files: &Files<'_>) -> SystemTime {
    let (now, rules) = (SystemTime::now(), files.rules().ok().flatten().unwrap_or_default());
    let limit =
        rules.iter().find(|it| it.kind == Kind::MaxAge).and_then(|it| it.value.parse().ok());
    let end = files.read_at().zip(limit).and_then(|(read_at, limit): (u64, u64)| {
        UNIX_EPOCH.checked_add(Duration::from_secs(read_at.checked_add(limit)?))
    });
    end.map_or(now, |end| end.min(now))
}

/// Those of every file whose change can shut somebody out, or let her in again.
pub fn stamps(places: Places<'_>) -> Vec<Option<Stamp>> {
    let maps = [Map::Passwd, Map::Group, Map::Shadow, Map::Shutout, Map::Names, Map::Netgroup];
    let of_folder = |folder: PathBuf| {
        let lists = [DENIED, REVOKED, RULES].map(|name| folder.join(name));
        lists.into_iter().chain([APPLIED_POLICY.at(&folder).path])
    };
    let lists = folders_for_services(places).into_iter().flat_map(of_folder);
    let maps = maps.into_iter().map(|map| MapFile::new(map, places).stamp().ok());
    maps.chain(lists.map(|path| Stamp::of_path(&path).ok())).collect()
}
