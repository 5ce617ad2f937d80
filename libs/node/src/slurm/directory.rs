//! What the policy and the maps want of Slurm.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nsscache_common::access::names::is_alike;
use nsscache_common::access::{Door, Facts, User, decide};
use nsscache_common::record::{Group, Host, Passwd, Record};
use nsscache_common::{Escaped, Map, MapFile, shown};
use nsscache_generation::policy::{ROOT_ACCOUNT, SlurmAccount, is_slurm_name};

use crate::maps::entries::Entries;
use crate::revoked::{Standing, resolve};

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Admitted,
    /// The maps are too old or the rules unknown. That says nothing of her, so what she has stays.
    Waiting(String),
    Barred {
        reason: String,
        is_gone: bool,
    },
    /// The maps lack her: she is local, another service's, or skipped.
    Unknown,
}

/// What the plan may ask about a user.
pub trait People {
    fn status(&self, name: &str) -> Status;
    fn uid_of(&self, name: &str) -> Option<u32>;
    /// The present name of a user or a leaver.
    fn name_of(&self, uid: u32) -> Option<String>;
    /// Whether the maps allow that this user had that name. Another program's do not tell.
    fn may_have_been(&self, name: &str, former: &str) -> bool;
    /// Whether any name service of this machine has her.
    fn resolves(&self, name: &str) -> bool;
    /// Why Slurm could not take her as a new user, if it could not.
    fn obstacle(&self, name: &str) -> Option<Obstacle>;
}

pub enum Obstacle {
    /// slurmdbd would store her name as one that may be another's.
    Capitals,
    /// slurmctld would not know her uid.
    Unresolved,
}

#[derive(Default)]
pub struct Wanted {
    pub accounts: BTreeMap<String, Account>,
    /// Each user's accounts. The first is the one that she should have as her default.
    pub users: BTreeMap<String, Vec<String>>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Account {
    pub parent: String,
    pub adopt: bool,
    pub has_members: bool,
}

pub struct Directory<'a> {
    pub standing: Standing<'a>,
    /// The uid and the gid, by name.
    users: HashMap<Vec<u8>, (u32, u32)>,
    pub preserves_case: bool,
}

impl<'a> Directory<'a> {
    pub fn read(standing: Standing<'a>) -> Result<Self> {
        let mut users = HashMap::new();
        for Passwd { name, uid, gid, .. } in entries(&standing, Map::Passwd)?.records() {
            users.entry(name.to_vec()).or_insert((uid, gid));
        }
        Ok(Self { standing, users, preserves_case: false })
    }

    pub fn wanted(&self, rules: &[SlurmAccount]) -> Result<Wanted> {
        let groups = if rules.is_empty() {
            Entries::default()
        } else {
            entries(&self.standing, Map::Group)?
        };
        Ok(Wanted::of(rules, &Vec::from_iter(groups.records()), &self.users))
    }
}

fn entries(standing: &Standing<'_>, map: Map) -> Result<Entries> {
    let file = MapFile::new(map, standing.places);
    Entries::read(&file).with_context(|| shown(&file.path()))
}

impl People for Directory<'_> {
    fn status(&self, name: &str) -> Status {
        let (is_listed, files) = (self.users.contains_key(name.as_bytes()), &self.standing.files);
        match decide(User::named(name.as_bytes()), Door::Job, SystemTime::now(), files) {
            Ok(_) if is_listed => Status::Admitted,
            Err(refusal) if refusal.is_passing() => Status::Waiting(refusal.to_string()),
            Err(refusal) => Status::Barred { reason: refusal.to_string(), is_gone: !is_listed },
            Ok(_) => Status::Unknown,
        }
    }

    fn uid_of(&self, name: &str) -> Option<u32> {
        self.users.get(name.as_bytes()).map(|it| it.0)
    }

    fn name_of(&self, uid: u32) -> Option<String> {
        if self.standing.is_protected(uid) {
            return String::from_utf8(resolve(uid)?).ok();
        }
        let of_leaver = || self.standing.names_of(uid).ok()?.into_iter().next();
        String::from_utf8(
            self.standing.holder_of(uid).ok()?.or_else(of_leaver).or_else(|| resolve(uid))?,
        )
        .ok()
    }

    fn may_have_been(&self, name: &str, former: &str) -> bool {
        match self.standing.files.line(Map::Names, name.as_bytes()) {
            Ok(line) => Host::parse(&line)
                .is_ok_and(|mut it| it.hosts.any(|it| is_alike(it, former.as_bytes()))),
            Err(error) => error.is_missing,
        }
    }

    fn resolves(&self, name: &str) -> bool {
        resolved_uid(name).is_some()
    }

    fn obstacle(&self, name: &str) -> Option<Obstacle> {
        let lower = name.to_ascii_lowercase();
        let is_anothers = || {
            self.users.contains_key(lower.as_bytes())
                || self.standing.files.local().is_ok_and(|it| it.has_user(lower.as_bytes()))
        };
        if lower != name && (!self.preserves_case || is_anothers()) {
            return Some(Obstacle::Capitals);
        }
        (resolved_uid(name) != self.uid_of(name)).then_some(Obstacle::Unresolved)
    }
}

fn resolved_uid(name: &str) -> Option<u32> {
    Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw())
}

impl Wanted {
    pub fn of(
        rules: &[SlurmAccount],
        groups: &[Group<'_>],
        users: &HashMap<Vec<u8>, (u32, u32)>,
    ) -> Self {
        let (mut wanted, mut by_name) = (Self::default(), BTreeMap::new());
        // As for a lookup, the first line of a name counts.
        groups.iter().for_each(|group| _ = by_name.entry(group.name).or_insert(group));
        let mut by_gid = HashMap::<_, Vec<_>>::new();
        users.iter().for_each(|(name, (_, gid))| by_gid.entry(*gid).or_default().push(&name[..]));
        let mut spellings = HashMap::<_, usize>::new();
        by_name
            .keys()
            .for_each(|name| *spellings.entry(name.to_ascii_lowercase()).or_default() += 1);

        let mut members = BTreeMap::<&[u8], BTreeSet<(bool, String)>>::new();
        for (rule, pattern) in rules.iter().filter_map(|it| Some((it, it.pattern()?))) {
            let is_meant =
                |it: &&&Group<'_>| str::from_utf8(it.name).is_ok_and(|it| pattern.matches(it));
            for group in by_name.values().filter(is_meant) {
                let own = String::from_utf8_lossy(group.name).to_ascii_lowercase();
                let is_its_own =
                    own.as_bytes() == group.name || spellings.get(own.as_bytes()) == Some(&1);
                let is_usable = is_slurm_name(group.name)
                    && is_its_own
                    && ![ROOT_ACCOUNT, &rule.parent].contains(&&*own);
                let Some(name) = rule.account.clone().or(is_usable.then_some(own)) else {
                    let group = Escaped(group.name);
                    wanted.warnings.push(format!("the group {group} gets no account, since Slurm would take its name for another; give it an `account`"));
                    continue;
                };
                let new = || Account { parent: rule.parent.clone(), ..Account::default() };
                let account = wanted.accounts.entry(name.clone()).or_insert_with(new);
                account.adopt |= rule.adopt;
                let primary = by_gid.get(&group.gid).into_iter().flatten().copied();
                for user in group.members.clone().chain(primary) {
                    let Some((user, (_, gid))) = users.get_key_value(user) else { continue };
                    account.has_members = true;
                    members.entry(user).or_default().insert((*gid != group.gid, name.clone()));
                }
            }
        }
        for (user, accounts) in members {
            if !is_slurm_name(user) {
                wanted.warnings.push(format!(
                    "{} is left out, since Slurm would take her name for another",
                    Escaped(user)
                ));
                continue;
            }
            let mut seen = BTreeSet::new();
            let accounts = accounts.into_iter().map(|it| it.1).filter(|it| seen.insert(it.clone()));
            wanted.users.insert(String::from_utf8_lossy(user).into(), accounts.collect());
        }
        wanted
    }

    pub fn accounts_of(&self, user: &str) -> &[String] {
        self.users.get(user).map_or(&[], Vec::as_slice)
    }
}
