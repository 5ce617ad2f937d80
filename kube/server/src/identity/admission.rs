//! Whether a name is that of a user who may use the cluster. `why` asks the same code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nsscache_common::access::{self, Netgroups, can_know_netgroup};
use nsscache_common::record::{Group, Record, claimed_name};
use nsscache_common::{Error, Map, MapFile, Places};
use nsscache_generation::{is_in_the_future, now};
use nsscache_node::policy::Kubernetes;

use super::cache::{Account, Cache};

const DAY: u64 = 24 * 60 * 60;

/// What changes too seldom to be read for each request.
pub struct Machine {
    local_names: BTreeSet<Vec<u8>>,
    /// Of the groups in `/etc/group` that the policy denies.
    denied_gids: BTreeSet<u32>,
    denied_members: BTreeSet<Vec<u8>>,
    denied_lists: Vec<PathBuf>,
    read_at: Option<u64>,
}

/// The link of the chain that does not hold, and why.
pub enum Broken {
    Unreadable(String),
    Local,
    Unknown,
    Disabled(&'static str),
    DeniedByHand,
    DeniedByPolicy(String),
    Stale(String),
}

pub struct Member {
    /// `None` if the cache lacks her.
    pub uid: Option<u32>,
    /// In order, and without a prefix.
    pub groups: Vec<String>,
}

pub struct Judge<'a> {
    pub cache: &'a Cache<'a>,
    pub policy: &'a Kubernetes,
    pub machine: &'a Machine,
}

impl Machine {
    pub fn read(places: Places<'_>, policy: &Kubernetes) -> Result<Self, String> {
        let mut machine = Self {
            local_names: [b"root".into()].into(),
            denied_gids: BTreeSet::new(),
            denied_members: BTreeSet::new(),
            denied_lists: access::folders_for_services(places),
            read_at: access::read_at(places),
        };
        each_local_line(Map::Passwd, "/etc/passwd", &mut |line| {
            machine.local_names.insert(claimed_name(line).into());
        })?;
        each_local_line(Map::Group, "/etc/group", &mut |line| {
            if let Ok(group) = Group::parse(line)
                && str::from_utf8(group.name).is_ok_and(|it| policy.denied_groups.contains(it))
            {
                machine.denied_gids.insert(group.gid);
                machine.denied_members.extend(group.members.map(Vec::from));
            }
        })?;
        Ok(machine)
    }

    pub fn age_of_maps(&self) -> Option<u64> {
        self.read_at.filter(|&time| !is_in_the_future(time)).map(|time| now().saturating_sub(time))
    }
}

impl Judge<'_> {
    /// `groups` are those that her token brings.
    pub fn admit(
        &self,
        name: &str,
        mut groups: Vec<String>,
        admits_unknown: bool,
    ) -> Result<Member, Broken> {
        if self.machine.local_names.contains(name.as_bytes()) {
            return Err(Broken::Local);
        }
        let (account, mut gids) = (self.cache.account(name)?, Vec::new());
        match account {
            Some(Account { uid: 0, .. }) => return Err(Broken::Local),
            Some(Account { gid, .. }) => {
                self.check_enabled(name)?;
                let mut own;
                (gids, own) = self.cache.groups(name, gid)?;
                groups.append(&mut own);
            }
            None if admits_unknown => self.check_stranger(name)?,
            None => return Err(Broken::Unknown),
        }
        groups.sort_unstable();
        groups.dedup();
        self.check_not_denied(name, &groups, &gids)?;
        self.check_age(&groups)?;
        Ok(Member { uid: account.map(|account| account.uid), groups })
    }

    fn check_enabled(&self, name: &str) -> Result<(), Broken> {
        match self.cache.expiries()?.get(name.as_bytes()) {
            None => Err(Broken::Disabled("has no sound line in shadow, so may be disabled")),
            Some(Some(day)) if u64::from(day.unsigned_abs()) <= now() / DAY => {
                Err(Broken::Disabled("is disabled, or her account has expired"))
            }
            Some(_) => Ok(()),
        }
    }

    /// A faulty line or a capital letter must not turn a user who is shut out into a stranger.
    fn check_stranger(&self, name: &str) -> Result<(), Broken> {
        let (lower, expiries) = (name.to_lowercase(), self.cache.expiries()?);
        if [name, &lower].iter().any(|it| expiries.contains_key(it.as_bytes())) {
            return Err(Broken::Unknown);
        }
        self.check_not_denied(&lower, &[], &[])
    }

    fn check_not_denied(&self, name: &str, groups: &[String], gids: &[u32]) -> Result<(), Broken> {
        let Machine { denied_gids, denied_members, denied_lists, .. } = self.machine;
        if self.cache.denied(denied_lists)?.contains(name.as_bytes()) {
            Err(Broken::DeniedByHand)
        } else if self.policy.denied_users.contains(name) {
            Err(Broken::DeniedByPolicy("her".into()))
        } else if let Some(group) = groups.iter().find(|it| self.policy.denied_groups.contains(*it))
        {
            Err(Broken::DeniedByPolicy(format!("her group {group}")))
        } else if denied_members.contains(name.as_bytes())
            || gids.iter().any(|gid| denied_gids.contains(gid))
        {
            Err(Broken::DeniedByPolicy("a group of hers in /etc/group".into()))
        } else {
            self.check_netgroups(name)
        }
    }

    fn check_netgroups(&self, name: &str) -> Result<(), Broken> {
        let (Kubernetes { denied_netgroups, node_names, .. }, places) =
            (self.policy, self.cache.places);
        if denied_netgroups.is_empty() {
            return Ok(());
        }
        let node_names = node_names.iter().map(String::as_str).collect();
        let netgroups = Netgroups::new(places, name.as_bytes(), node_names);
        for netgroup in denied_netgroups {
            if !can_know_netgroup(places, netgroup) {
                let whom = "a netgroup, and there is no netgroup map";
                return Err(Broken::DeniedByPolicy(whom.into()));
            } else if netgroups.has_user(netgroup)? {
                return Err(Broken::DeniedByPolicy(format!("her netgroup {netgroup}")));
            }
        }
        Ok(())
    }

    fn check_age(&self, groups: &[String]) -> Result<(), Broken> {
        let is_exempt = || groups.iter().any(|group| self.policy.max_age_exempt.contains(group));
        let Some(limit) = self.policy.max_age_seconds.filter(|_| !is_exempt()) else {
            return Ok(());
        };
        match self.machine.age_of_maps() {
            None => Err(Broken::Stale("the age of the maps is unknown".into())),
            Some(age) if age <= limit => Ok(()),
            Some(age) => Err(Broken::Stale(format!(
                "the directory was last read {age} s ago, and the limit is {limit} s"
            ))),
        }
    }
}

impl From<String> for Broken {
    fn from(cause: String) -> Self {
        Self::Unreadable(cause)
    }
}

impl Broken {
    pub fn explain(&self, name: &str) -> String {
        match self {
            Self::Unreadable(cause) => cause.clone(),
            Self::Local => format!("{name} is a local account"),
            Self::Unknown => format!("{name} is not in the cache"),
            Self::Disabled(how) => format!("{name} {how}"),
            Self::DeniedByHand => format!("`nsscachectl deny` has shut {name} out"),
            Self::DeniedByPolicy(whom) => format!("{name} is shut out: the policy denies {whom}"),
            Self::Stale(why) => format!("the policy's max_age shuts {name} out: {why}"),
        }
    }
}

fn each_local_line(map: Map, path: &str, visit: &mut dyn FnMut(&[u8])) -> Result<(), String> {
    let file = MapFile::new(map, Places::File(Path::new(path))).even_untrusted();
    match file.read(|text| text.each_line(|_, line, _| visit(line))) {
        Ok(()) | Err(Error::Missing) => Ok(()),
        Err(error) => Err(file.describe(error)),
    }
}
