//! The facts as this node's files have them. One `Files` serves one decision.

use std::cell::OnceCell;
use std::path::Path;

use super::clash::{self, empty_if_missing};
use super::facts::{Account, Clash, Fact, Facts, Groups, Unreadable, once};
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
    login_files: OnceCell<Fact<LoginFiles>>,
    /// As `files cache` asks them. nsscache's example has the sync write the first.
    netgroups: [(Store, Places<'a>); 2],
}

impl<'a> Files<'a> {
    pub fn new(places: Places<'a>) -> Self {
        let netgroups = [Places::File(Path::new("/etc/netgroup")), places];
        let netgroups = netgroups.map(|places| (Store::new(Map::Netgroup), places));
        let login_files = OnceCell::new();
        Self { places, other_passwd: None, is_for_service: false, login_files, netgroups }
    }

    pub fn for_service(places: Places<'a>) -> Self {
        Self { is_for_service: true, ..Self::new(places) }
    }

    fn login_files(&self) -> Fact<&LoginFiles> {
        once(&self.login_files, || Ok(state::read_login_files(self.places)?))
    }

    fn first<T>(
        &self,
        map: Map,
        name: &[u8],
        take: &dyn Fn(&[u8]) -> Option<T>,
    ) -> Fact<Option<T>> {
        let found = Store::new(map).first(self.places, Key::Name(name), take);
        found.map_err(|error| Unreadable::map(map, self.places, error))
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
        let found = Account::find(&Store::new(Map::Passwd), self.places, user);
        found.map_err(|error| Unreadable::map(Map::Passwd, self.places, error))
    }

    fn expiry(&self, user: &[u8]) -> Fact<Option<Option<i32>>> {
        let take =
            |line: &[u8]| Some(Shadow::parse(line).ok().filter(|it| it.name == user)?.expire);
        self.first(Map::Shadow, user, &take).map_err(|Unreadable { message, is_missing }| {
            let hint = if is_missing { "; only it tells who is disabled" } else { "" };
            Unreadable { message: message + hint, is_missing }
        })
    }

    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups> {
        Groups::find(&Store::new(Map::Group), self.places, user, primary)
    }

    fn local_groups(&self, user: &[u8], gids: &[u32]) -> Fact<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        each_local_line(Map::Group, &mut |line| names.extend(name_if_member(line, user, gids)))?;
        Ok(names)
    }

    fn hosts(&self, user: &[u8]) -> Fact<Vec<Vec<u8>>> {
        let take = |line: &[u8]| {
            Some(
                Host::parse(line).ok().filter(|it| it.name == user)?.hosts.map(Vec::from).collect(),
            )
        };
        Ok(self.first(Map::Host, user, &take)?.unwrap_or_default())
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        let take = |line: &[u8]| Map::Netgroup.matches(line, Key::Name(name)).then(|| line.into());
        for (store, places) in &self.netgroups {
            let found = store.first(*places, Key::Name(name), &take);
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

pub fn can_know_netgroup(places: Places<'_>, name: &str) -> bool {
    Files::new(places).can_know_netgroup(name)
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
