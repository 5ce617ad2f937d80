//! The facts as this node's files have them. A `Files` reads the rules and the local accounts only once.

use std::path::Path;
use std::sync::OnceLock;

use super::clash::{Local, empty_if_missing};
use super::facts::{Account, Fact, Facts, Groups, Unreadable, or_empty};
use super::rules::{self, Rule};
use super::shadow::{self, End, Ends};
use super::state::{self, LoginFiles, RULES};
use crate::record::{Passwd, Record, claimed_name};
use crate::{Error, Map, MapFile, Places, Store};

pub struct Files<'a> {
    places: Places<'a>,
    /// A further passwd map in which to look for a clash.
    pub other_passwd: Option<&'a Path>,
    /// All of shadow, if it has been read ahead.
    pub ends: Option<Ends>,
    /// Lines that count as if the record of what is shared had them.
    pub also_shared: Option<Vec<u8>>,
    is_for_service: bool,
    login_files: OnceLock<Fact<LoginFiles>>,
    local: OnceLock<Result<Local, String>>,
    /// A store is large, and the key command pays for each page of stack that it touches.
    stores: [OnceLock<Box<Store>>; Map::ALL.len()],
    /// `files cache` asks it before the map. nsscache's example has the sync write it.
    etc_netgroup: OnceLock<Box<Store>>,
}

impl<'a> Files<'a> {
    pub fn new(places: Places<'a>) -> Self {
        let (
            other_passwd,
            ends,
            also_shared,
            is_for_service,
            login_files,
            local,
            stores,
            etc_netgroup,
        ) = Default::default();
        Self {
            places,
            other_passwd,
            ends,
            also_shared,
            is_for_service,
            login_files,
            local,
            stores,
            etc_netgroup,
        }
    }

    /// For a program that asks about many users, and so can afford to find the rules' folder by any name.
    pub fn for_service(places: Places<'a>) -> Self {
        Self { is_for_service: true, ..Self::new(places) }
    }

    /// With these login rules in place of the node's, and no list of `deny`.
    pub fn with_rules(self, rules: Vec<u8>) -> Self {
        Self {
            login_files: Ok(LoginFiles { denied: Vec::new(), rules: Some(rules) }).into(),
            ..self
        }
    }

    fn ask<T>(&self, map: Map, ask: impl FnOnce(&Store) -> crate::Result<T>) -> Fact<T> {
        // Even one decision asks a map again, and can read thousands of netgroups.
        let new = || Box::new(Store::for_server(map));
        let store = self.stores.get(map as usize).ok_or(Error::Missing);
        store
            .and_then(|it| ask(it.get_or_init(new)))
            .map_err(|it| Unreadable::of(MapFile::new(map, self.places), it))
    }

    fn login_files(&self) -> Fact<&LoginFiles> {
        let folder = if self.is_for_service { state::folder_of_rules } else { state::folder_for };
        let read = || Ok(state::read_login_files(self.places, folder(self.places))?);
        self.login_files.get_or_init(read).as_ref().map_err(Unreadable::clone)
    }
}

impl Facts for Files<'_> {
    fn local(&self) -> Result<&Local, String> {
        self.local.get_or_init(Local::read).as_ref().map_err(String::clone)
    }

    fn claimed_uids(&self, user: &[u8], is_local: bool) -> Result<Vec<Option<u32>>, String> {
        let mut uids = Vec::new();
        if !is_local {
            uids.extend(
                or_empty(self.account(user)).map_err(|it| it.message)?.map(|it| Some(it.uid)),
            );
        }
        let own = Some(self.places).filter(|_| is_local);
        for places in own.into_iter().chain(self.other_passwd.map(Places::File)) {
            let file = MapFile::new(Map::Passwd, places);
            uids.extend(empty_if_missing(&file, uids_on_lines(&file, user))?);
        }
        Ok(uids)
    }

    fn account(&self, user: &[u8]) -> Fact<Option<Account>> {
        self.ask(Map::Passwd, |store| Account::find(store, self.places, user))
    }

    fn shadow_end(&self, user: &[u8]) -> Fact<End> {
        match &self.ends {
            Some(Ends(all)) => Ok(all.get(user).copied()),
            None => shadow::end_of(self.places, user)
                .map_err(|it| Unreadable::of(MapFile::new(Map::Shadow, self.places), it)),
        }
    }

    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups> {
        let (gids, names) = self.ask(Map::Group, |it| it.groups_of(self.places, user, primary))?;
        Ok(Groups { gids, names })
    }

    fn line(&self, map: Map, name: &[u8]) -> Fact<Vec<u8>> {
        Ok(self.ask(map, |store| store.line_named(self.places, name))?.unwrap_or_default())
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        let file = MapFile::new(Map::Netgroup, Places::File(Path::new("/etc/netgroup")));
        let store = self.etc_netgroup.get_or_init(|| Box::new(Store::for_server(Map::Netgroup)));
        match empty_if_missing(&file, store.line_named(file.places, name))? {
            Some(line) => Ok(line),
            None => or_empty(self.line(Map::Netgroup, name)),
        }
    }

    /// An `/etc/netgroup` that lacks the name does not stand in for a map that is missing.
    fn can_know_netgroup(&self, name: &str) -> bool {
        MapFile::new(Map::Netgroup, self.places).stamp() != Err(Error::Missing)
            || self.netgroup(name.as_bytes()).is_ok_and(|line| !line.is_empty())
    }

    fn denied(&self) -> Fact<&[u8]> {
        Ok(&self.login_files()?.denied)
    }

    fn record(&self, name: &str) -> Fact<Option<Vec<u8>>> {
        let mut all = self.also_shared.clone().filter(|_| name == state::SHARED);
        for folder in state::folders_for_services(self.places) {
            state::read_file(&folder, name)?
                .into_iter()
                .for_each(|text| all.get_or_insert_default().extend(text));
        }
        Ok(all)
    }

    fn rules(&self) -> Fact<Option<Vec<Rule<'_>>>> {
        let damaged = || format!("{RULES} is damaged, or from a later release").into();
        let text = self.login_files()?.rules.as_ref();
        text.map(|text| rules::parse(text).ok_or_else(damaged)).transpose()
    }

    fn read_at(&self) -> Option<u64> {
        state::read_at(self.places)
    }
}

fn uids_on_lines(file: &MapFile<'_>, user: &[u8]) -> crate::Result<Vec<Option<u32>>> {
    file.read_consistently(|text| {
        let mut uids = Vec::new();
        text.each_line(|_, line, dropped| {
            if claimed_name(line) == user {
                let record = Passwd::parse(line).ok().filter(|_| dropped.is_none());
                uids.push(record.map(|record| record.uid));
            }
        })?;
        Ok(uids)
    })
}
