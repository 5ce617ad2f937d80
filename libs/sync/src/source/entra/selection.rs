//! Which of a tenant's objects are synced, and as which entries.

use std::collections::BTreeSet;

use anyhow::{Error, Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::access::names::folded;
use nsscache_common::{Escaped, Map};
use nsscache_generation::identity::Match;

use super::objects::{self, Key, Object, Objects, OnPremises, key};
use crate::config::{ASSIGN_IDS, Settings};
use crate::progress::Progress;
use crate::source::directory::{
    Bytes, Claim, Directory, Group, Member, Members, Origin, USUAL_SHELL, User, lasting_id,
};
use crate::source::id_mapping::{IdMapping, binary_sid, is_a_domain, sid_text};
use crate::source::plan::Request;
use crate::source::reasons::{ACCOUNT_ENABLED, NOT_ENABLED, SHOWS_ACTIVE};

const MEMBERS_OF: &str = "entra_members_of";

/// Graph has no primary groups, and nearly every account of Active Directory has this one.
const DOMAIN_USERS: (&str, u32) = ("domain users", 513);

pub struct Selection {
    has_guests: bool,
    has_group_map: bool,
    keeps_sssd_ids: bool,
    /// The ids of the groups to whose members it is limited.
    members_of: Vec<String>,
    place_of_limit: String,
    shell: Bytes,
}

/// An account or group of Active Directory.
struct Synced<'a> {
    name: &'a str,
    domain: &'a str,
    rid: u32,
}

/// All of a tenant's keys are read with its users.
pub fn settings_of<'a>(request: &Request<'a>) -> Settings<'a> {
    request.users.unwrap_or(request.config.user_settings())
}

impl Selection {
    pub fn read(request: &Request<'_>) -> Result<Self> {
        let settings = settings_of(request);
        let (members_of, place_of_limit) = (settings.list(MEMBERS_OF), settings.place(MEMBERS_OF));
        let is_an_id =
            |it: &&&str| it.len() == 36 && it.chars().all(|it| it == '-' || it.is_ascii_hexdigit());
        if let Some(name) = members_of.iter().find(|it| !is_an_id(it)) {
            bail!("{place_of_limit}: {name:?} is no object id; a name is anybody's to take");
        }
        let keeps_sssd_ids = IdMapping::is_sssds_for_entra(&settings)?;
        ensure!(
            keeps_sssd_ids || request.config.assigns_ids() || !request.maps.contains(&Map::Passwd),
            "{}: Entra ID has no uids; set a range such as 2001000000-2099999999",
            settings.place(ASSIGN_IDS)
        );
        Ok(Self {
            has_guests: settings.switch("entra_guests", false)?,
            has_group_map: request.maps.contains(&Map::Group),
            keeps_sssd_ids,
            members_of: members_of.into_iter().map(String::from).collect(),
            place_of_limit,
            shell: settings.get("entra_default_shell").unwrap_or(USUAL_SHELL).as_bytes().into(),
        })
    }

    pub fn is_limited(&self) -> bool {
        !self.members_of.is_empty()
    }

    pub fn needs_groups(&self) -> bool {
        self.has_group_map || self.is_limited()
    }

    /// `failure` says why the groups are not current.
    pub fn directory(
        &self,
        users: &Objects<objects::User>,
        (groups, failure): (Option<&Objects<objects::Group>>, Option<&Error>),
        progress: &dyn Progress,
    ) -> Directory {
        // Nothing tells who is synced, so all stay as they were. But no lock waits for that.
        if let Some(failure) = failure.filter(|_| groups.is_none() && self.is_limited()) {
            let locked = users.iter().filter(|it| it.2.is_shut_out()).map(|it| it.1.clone());
            return Directory {
                locked_absentees: locked.collect(),
                ..Directory::failed([Map::Passwd, Map::Shadow, Map::Group], failure)
            };
        }
        let none = Objects::default();
        let groups = groups.unwrap_or(&none);
        let mut directory =
            failure.map_or_else(Directory::default, |it| Directory::failed([Map::Group], it));
        let within = self.is_limited().then(|| self.reached(groups, progress));
        let mut chosen = HashMap::default();
        for (key, id, user) in users.iter() {
            let is_wanted = (self.has_guests || !is_a_guest(user))
                && within.as_ref().is_none_or(|it| it.contains(&key));
            if is_wanted && !user.is_removed {
                directory.users.push(self.user(id, user));
                chosen.insert(key, id);
            } else if user.is_shut_out() {
                directory.locked_absentees.push(id.clone());
            }
        }
        if self.is_limited() {
            directory
                .hints
                .insert(Map::Passwd, format!("see whom the groups of {MEMBERS_OF} have"));
        }
        if self.has_group_map && failure.is_none() {
            let is_wanted = |it: &objects::Group| it.is_for_security && !it.is_removed;
            let entry = |(_, id, group): (_, _, &objects::Group)| {
                let mut members = Members::default();
                for &key in &group.members {
                    let inner = || groups.get(key).filter(|it| is_wanted(&it.1));
                    let user = chosen.get(&key).map(|id| Member::Entry(id));
                    let member = user.or_else(|| Some(Member::Group(&inner()?.0)));
                    member.into_iter().for_each(|it| members.push(it));
                }
                Group { members: members.shrunk(), ..self.group(id, group) }
            };
            directory.groups = groups.iter().filter(|it| is_wanted(it.2)).map(entry).collect();
            add_primary_groups(&mut directory);
        }
        directory
    }

    /// The members of the listed groups, at any depth.
    fn reached(&self, groups: &Objects<objects::Group>, progress: &dyn Progress) -> HashSet<Key> {
        let present = |key| groups.get(key).map(|it| &it.1).filter(|it| !it.is_removed);
        for id in self.members_of.iter().filter(|id| present(key(id)).is_none()) {
            let (place, id) = (&self.place_of_limit, Escaped(id.as_bytes()));
            progress.warn(&format!("{place}: the tenant has no group {id}"));
        }
        let mut to_visit = Vec::from_iter(self.members_of.iter().map(|id| key(id)));
        let mut reached = HashSet::default();
        while let Some(key) = to_visit.pop() {
            let members = present(key).into_iter().flat_map(|it| &it.members);
            to_visit.extend(members.filter(|&&it| reached.insert(it)));
        }
        reached
    }

    fn user(&self, id: &Origin, user: &objects::User) -> User {
        let synced = self.synced(&user.on_premises);
        let values = [
            (Match::Upn, user.principal.as_deref()),
            (Match::Mail, user.mail.as_deref()),
            (Match::Id, str::from_utf8(id).ok()),
            (Match::Id, user.on_premises.sid.as_deref()),
        ];
        User {
            claim: claim(id, user.principal.as_deref(), synced.as_ref()),
            gid: synced.as_ref().map(|_| DOMAIN_USERS.1.into()),
            primary_group: synced.and_then(|it| binary_sid(it.domain, DOMAIN_USERS.1)),
            gecos: user.full_name.as_deref().unwrap_or_default().as_bytes().into(),
            shell: self.shell.clone(),
            disabled: (user.is_enabled == Some(false)).then_some(NOT_ENABLED),
            shown_locks: if user.is_enabled.is_some() { SHOWS_ACTIVE } else { 0 },
            hidden_lock: user.is_enabled.is_none().then_some(ACCOUNT_ENABLED),
            identities: values
                .into_iter()
                .filter_map(|(kind, it)| Some(kind.key(it?.as_bytes())))
                .collect(),
            upn: user.principal.as_deref().map(|it| it.as_bytes().into()),
            ..User::default()
        }
    }

    fn group(&self, id: &Origin, group: &objects::Group) -> Group {
        let synced = self.synced(&group.on_premises);
        Group {
            claim: claim(id, group.name.as_deref(), synced.as_ref()),
            password: b"*".into(),
            sid: synced.and_then(|it| binary_sid(it.domain, it.rid)),
            ..Group::default()
        }
    }

    fn synced<'a>(&self, OnPremises { name, sid }: &'a OnPremises) -> Option<Synced<'a>> {
        let (domain, rid) = sid.as_deref().filter(|_| self.keeps_sssd_ids)?.rsplit_once('-')?;
        is_a_domain(domain).then_some(Synced {
            name: name.as_deref()?,
            domain,
            rid: rid.parse().ok()?,
        })
    }
}

/// Old accounts have no `userType`.
fn is_a_guest(user: &objects::User) -> bool {
    let is_external = || user.principal.as_deref().is_some_and(|it| it.contains("#EXT#"));
    user.kind.as_deref().map_or_else(is_external, |it| !it.eq_ignore_ascii_case("member"))
}

/// As from LDAP, a RID stands for the id until the ledger's slices move it.
fn claim(id: &Origin, name: Option<&str>, synced: Option<&Synced<'_>>) -> Claim {
    let name =
        synced.map_or_else(|| name.unwrap_or_default().into(), |it| folded(it.name.as_bytes()));
    Claim {
        origin: id.clone(),
        lasting_id: lasting_id("id", id),
        name: name.into(),
        id: synced.map(|it| it.rid.into()),
        ..Claim::default()
    }
}

/// Entra Connect leaves Domain Users out, and the users' gid would have no name.
fn add_primary_groups(Directory { users, groups, .. }: &mut Directory) {
    let mut lacking = BTreeSet::from_iter(users.iter().filter_map(|it| it.primary_group.as_ref()));
    groups.iter().filter_map(|it| it.sid.as_ref()).for_each(|sid| _ = lacking.remove(sid));
    for sid in lacking {
        let id = sid_text(sid).unwrap_or_default().as_bytes().into();
        let claim =
            Claim { id: Some(DOMAIN_USERS.1.into()), ..claim(&id, Some(DOMAIN_USERS.0), None) };
        groups.push(Group {
            claim,
            password: b"*".into(),
            sid: Some(sid.clone()),
            ..Group::default()
        });
    }
}
