//! Asking the one decision with facts that are kept in memory.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use nsscache_common::access::rules::{Kind, Rule};
use nsscache_common::access::{self, Account, Clash, Door, Fact, Facts, Groups, Refusal, User};
use nsscache_common::record::claimed_name;
use nsscache_common::{Map, Places};
use nsscache_node::policy::Kubernetes;

use super::cache::Cache;

/// What changes too seldom to be read for each request.
pub struct Snapshot {
    policy: Kubernetes,
    /// The policy's `max_age`, as a rule has it.
    max_age: Option<String>,
    local_names: BTreeSet<Vec<u8>>,
    /// The lines of those groups in `/etc/group` that the policy names.
    local_groups: Vec<Vec<u8>>,
    denied_folders: Vec<PathBuf>,
    pub read_at: Option<u64>,
}

pub struct WarmFacts<'a> {
    pub cache: &'a Cache<'a>,
    pub snapshot: &'a Snapshot,
}

/// A user whom the decision admits.
pub struct Member {
    /// It is `None` if the cache lacks her.
    pub uid: Option<u32>,
    /// They are sorted, and have no prefix.
    pub groups: Vec<String>,
}

impl Snapshot {
    pub fn read(places: Places<'_>, policy: &Kubernetes) -> Result<Self, String> {
        let (mut local_names, mut local_groups) = (BTreeSet::from([b"root".into()]), Vec::new());
        access::each_local_line(Map::Passwd, &mut |line| {
            local_names.insert(claimed_name(line).into());
        })?;
        access::each_local_line(Map::Group, &mut |line| {
            let name = String::from_utf8_lossy(claimed_name(line));
            if policy.denied_groups.contains(&*name) || policy.max_age_exempt.contains(&*name) {
                local_groups.push(line.into());
            }
        })?;
        Ok(Self {
            policy: policy.clone(),
            max_age: policy.max_age_seconds.map(|seconds| seconds.to_string()),
            local_names,
            local_groups,
            denied_folders: access::folders_for_services(places),
            read_at: access::read_at(places),
        })
    }
}

impl WarmFacts<'_> {
    /// RBAC has no way to name a group that is not UTF-8, so such a group is left out.
    pub fn decide(&self, user: User<'_>) -> Result<Member, Refusal<'_>> {
        let admission = access::decide(user, Door::Kubectl, SystemTime::now(), self)?;
        let names = admission.groups.into_iter().filter_map(|name| String::from_utf8(name).ok());
        let mut groups = Vec::from_iter(names);
        groups.sort_unstable();
        groups.dedup();
        Ok(Member { uid: admission.account.map(|account| account.uid), groups })
    }
}

impl Facts for WarmFacts<'_> {
    fn is_local(&self, user: &[u8]) -> bool {
        self.snapshot.local_names.contains(user)
    }

    fn clash(&self, user: &[u8]) -> Result<Option<Clash>, String> {
        self.cache.files.clash(user)
    }

    fn account(&self, user: &[u8]) -> Fact<Option<Account>> {
        self.cache.files.account(user)
    }

    fn expiry(&self, user: &[u8]) -> Fact<Option<Option<i32>>> {
        Ok(self.cache.expiries()?.get(user).copied())
    }

    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups> {
        self.cache.files.groups(user, primary)
    }

    fn local_groups(&self, user: &[u8], gids: &[u32]) -> Fact<Vec<Vec<u8>>> {
        let lines = self.snapshot.local_groups.iter();
        Ok(lines.filter_map(|line| access::name_if_member(line, user, gids)).collect())
    }

    fn hosts(&self, user: &[u8]) -> Fact<Vec<Vec<u8>>> {
        self.cache.files.hosts(user)
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        self.cache.files.netgroup(name)
    }

    fn can_know_netgroup(&self, name: &str) -> bool {
        self.cache.files.can_know_netgroup(name)
    }

    fn is_denied(&self, user: &[u8]) -> Fact<bool> {
        Ok(self.cache.denied(&self.snapshot.denied_folders)?.contains(user))
    }

    /// The policy for Kubernetes does not keep the names of its items.
    fn rules(&self, user: &[u8]) -> Fact<Option<Vec<Rule<'_>>>> {
        fn add<'a>(
            all: &mut Vec<Rule<'a>>,
            kind: Kind,
            values: impl IntoIterator<Item = &'a String>,
        ) {
            all.extend(values.into_iter().map(|value| Rule { kind, value, item: "" }));
        }
        let Snapshot { policy, max_age, .. } = self.snapshot;
        let (name, mut all) = (str::from_utf8(user).ok(), Vec::new());
        add(&mut all, Kind::DenyUser, name.and_then(|name| policy.denied_users.get(name)));
        add(&mut all, Kind::DenyGroup, &policy.denied_groups);
        add(&mut all, Kind::DenyNetgroup, &policy.denied_netgroups);
        add(&mut all, Kind::Node, &policy.node_names);
        add(&mut all, Kind::MaxAge, max_age);
        add(&mut all, Kind::Exempt, &policy.max_age_exempt);
        Ok(Some(all))
    }

    fn read_at(&self) -> Option<u64> {
        self.snapshot.read_at
    }
}
