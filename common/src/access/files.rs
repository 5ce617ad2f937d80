//! The facts as this node's files have them. A `Files` reads the login rules only once.

use std::path::Path;
use std::sync::OnceLock;

use super::clash::{self, empty_if_missing};
use super::facts::{Account, Clash, Fact, Facts, Groups, Unreadable};
use super::rules::{self, Rule};
use super::state::{self, LoginFiles, RULES};
use crate::record::{Group, Host, Record, Shadow};
use crate::{Error, Key, Map, MapFile, Places, Store, scan};

pub struct Files<'a> {
    places: Places<'a>,
    /// A further passwd map in which to look for a clash.
    pub other_passwd: Option<&'a Path>,
    /// Whether the deny lists are those of [`state::folders_for_services`].
    is_for_service: bool,
    login_files: OnceLock<Fact<LoginFiles>>,
    passwd: LazyStore,
    group: LazyStore,
    /// As `files cache` asks them. nsscache's example has the sync write the first.
    netgroups: [(LazyStore, Places<'a>); 2],
}

/// A store is large, and the key command pays for each page of stack that it touches.
#[derive(Default)]
struct LazyStore(OnceLock<Box<Store>>);

impl LazyStore {
    fn of(&self, map: Map) -> &Store {
        self.0.get_or_init(|| Box::new(Store::new(map)))
    }
}

impl<'a> Files<'a> {
    pub fn new(places: Places<'a>) -> Self {
        let netgroups = [Places::File(Path::new("/etc/netgroup")), places];
        let netgroups = netgroups.map(|places| (LazyStore::default(), places));
        let (other_passwd, is_for_service, login_files, passwd, group) = Default::default();
        Self { places, other_passwd, is_for_service, login_files, passwd, group, netgroups }
    }

    /// A service that keeps the result also keeps the indexes of passwd and group.
    pub fn for_service(places: Places<'a>) -> Self {
        let for_server = |map| LazyStore(Box::new(Store::for_server(map)).into());
        let [passwd, group] = [Map::Passwd, Map::Group].map(for_server);
        Self { is_for_service: true, passwd, group, ..Self::new(places) }
    }

    fn login_files(&self) -> Fact<&LoginFiles> {
        let read = || Ok(state::read_login_files(self.places)?);
        self.login_files.get_or_init(read).as_ref().map_err(Unreadable::clone)
    }

    fn unreadable(&self, map: Map, error: Error) -> Unreadable {
        let message = MapFile::new(map, self.places).describe(error);
        Unreadable { message, is_missing: error == Error::Missing }
    }
}

impl Facts for Files<'_> {
    fn is_local(&self, user: &[u8]) -> bool {
        is_local(user)
    }

    fn clash(&self, user: &[u8]) -> Result<Option<Clash>, String> {
        let directories = [self.places].into_iter().chain(self.other_passwd.map(Places::File));
        clash::find(user, &local_file(Map::Passwd), directories)
    }

    fn account(&self, user: &[u8]) -> Fact<Option<Account>> {
        Account::find(self.passwd.of(Map::Passwd), self.places, user)
            .map_err(|it| self.unreadable(Map::Passwd, it))
    }

    fn expiry(&self, user: &[u8]) -> Fact<Option<Option<i32>>> {
        let line = Store::new(Map::Shadow).line_named(self.places, user).map_err(|error| {
            let Unreadable { message, is_missing } = self.unreadable(Map::Shadow, error);
            let hint = if is_missing { "; only it tells who is disabled" } else { "" };
            Unreadable { message: message + hint, is_missing }
        })?;
        Ok(line.and_then(|line| Some(Shadow::parse(&line).ok()?.expire)))
    }

    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups> {
        let found = self.group.of(Map::Group).groups_of(self.places, user, primary);
        let (gids, names) = found.map_err(|error| self.unreadable(Map::Group, error))?;
        Ok(Groups { gids, names })
    }

    fn local_groups(&self, user: &[u8], gids: &[u32]) -> Fact<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        each_local_line(Map::Group, &mut |line| names.extend(name_if_member(line, user, gids)))?;
        Ok(names)
    }

    fn hosts(&self, user: &[u8]) -> Fact<Vec<Vec<u8>>> {
        let line = Store::new(Map::Host).line_named(self.places, user);
        let line = line.map_err(|error| self.unreadable(Map::Host, error))?.unwrap_or_default();
        Ok(Host::parse(&line).into_iter().flat_map(|it| it.hosts).map(Vec::from).collect())
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        for (store, places) in &self.netgroups {
            let found = store.of(Map::Netgroup).line_named(*places, name);
            if let Some(line) = empty_if_missing(&MapFile::new(Map::Netgroup, *places), found)? {
                return Ok(line);
            }
        }
        Ok(Vec::new())
    }

    /// An `/etc/netgroup` that lacks the name does not stand in for a map that is missing.
    fn can_know_netgroup(&self, name: &str) -> bool {
        MapFile::new(Map::Netgroup, self.places).stamp() != Err(Error::Missing)
            || self.netgroup(name.as_bytes()).is_ok_and(|line| !line.is_empty())
    }

    fn is_denied(&self, user: &[u8]) -> Fact<bool> {
        let list = match self.is_for_service {
            true => &state::read_denied(&state::folders_for_services(self.places))?,
            false => &self.login_files()?.denied,
        };
        Ok(state::denied_names(list).any(|name| name == user))
    }

    fn rules(&self, _: &[u8]) -> Fact<Option<Vec<Rule<'_>>>> {
        let damaged = || format!("{RULES} is damaged, or from a later release").into();
        let text = self.login_files()?.rules.as_ref();
        text.map(|text| rules::parse(text).ok_or_else(damaged)).transpose()
    }

    fn read_at(&self) -> Option<u64> {
        state::read_at(self.places)
    }
}

pub fn is_local(user: &[u8]) -> bool {
    let line = local_file(Map::Passwd).read(|text| scan::first(text, Key::Name(user)));
    user == b"root" || line.is_ok_and(|line| line.is_some())
}

/// Visits the lines of `/etc/passwd` or of `/etc/group`. A missing file has none.
pub fn each_local_line(map: Map, visit: &mut dyn FnMut(&[u8])) -> Result<(), String> {
    let file = local_file(map);
    empty_if_missing(&file, file.read(|text| text.each_line(|_, line, _| visit(line))))
}

/// The name of the group on this line, if it lists the user or has one of these gids.
pub fn name_if_member(line: &[u8], user: &[u8], gids: &[u32]) -> Option<Vec<u8>> {
    let Group { name, gid, mut members, .. } = Group::parse(line).ok()?;
    (gids.contains(&gid) || members.any(|member| member == user)).then(|| name.into())
}

fn local_file(map: Map) -> MapFile<'static> {
    let path = if map == Map::Group { "/etc/group" } else { "/etc/passwd" };
    MapFile::new(map, Places::File(Path::new(path))).even_untrusted()
}
