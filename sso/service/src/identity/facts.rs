//! Asking the one decision with facts that are kept in memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use nsscache_common::access::rules::{self, Rule};
use nsscache_common::access::{
    self, Account, Door, End, Fact, Facts, Files, GRANTED, Groups, Local, Refusal, SHARED, User,
};
use nsscache_common::{Map, Places};
use nsscache_node::policy::Rules;

use super::cache::Cache;

/// What changes too seldom to be read for each request.
pub struct Snapshot {
    /// The login rules, but for those that only allow a shell.
    rules: Vec<u8>,
    local: Local,
    records: [(&'static str, Fact<Option<Vec<u8>>>); 2],
    denied_folders: Vec<PathBuf>,
    pub read_at: Option<u64>,
}

pub struct WarmFacts<'a> {
    cache: &'a Cache<'a>,
    snapshot: &'a Snapshot,
    denied: Fact<Arc<Vec<u8>>>,
}

/// A user whom the decision admits.
pub struct Member {
    /// It is `None` if the cache lacks her.
    pub uid: Option<u32>,
    /// They are sorted, and have no prefix.
    pub groups: Vec<String>,
}

impl Snapshot {
    pub fn read(places: Places<'_>, Rules { login, .. }: &Rules) -> Result<Self, String> {
        let all = login
            .as_ref()
            .map(|text| rules::parse(text.as_bytes()).ok_or("the login rules are damaged"));
        let mut all = all.transpose()?.unwrap_or_default();
        all.retain(|rule| !rule.kind.allows());
        Ok(Self {
            rules: rules::to_text(&all),
            local: Local::read()?,
            records: [SHARED, GRANTED].map(|name| (name, Files::new(places).record(name))),
            denied_folders: access::folders_for_services(places),
            read_at: access::read_at(places),
        })
    }
}

impl<'a> WarmFacts<'a> {
    pub fn new(cache: &'a Cache<'a>, snapshot: &'a Snapshot) -> Self {
        Self { cache, snapshot, denied: cache.denied(&snapshot.denied_folders) }
    }

    /// RBAC has no way to name a group that is not UTF-8, so such a group is left out.
    pub fn decide(&self, user: User<'_>, door: Door) -> Result<Member, Refusal<'_>> {
        let admission = access::decide(user, door, SystemTime::now(), self)?;
        let names = admission.groups.into_iter().filter_map(|name| String::from_utf8(name).ok());
        let mut groups = Vec::from_iter(names);
        groups.sort_unstable();
        groups.dedup();
        Ok(Member { uid: admission.account.map(|account| account.uid), groups })
    }
}

impl Facts for WarmFacts<'_> {
    fn local(&self) -> Result<&Local, String> {
        Ok(&self.snapshot.local)
    }

    /// A faulty line gives no account here in any case.
    fn claimed_uids(&self, user: &[u8], _: bool) -> Result<Vec<Option<u32>>, String> {
        self.cache.files.claimed_uids(user, false)
    }

    fn account(&self, user: &[u8]) -> Fact<Option<Account>> {
        self.cache.files.account(user)
    }

    fn shadow_end(&self, user: &[u8]) -> Fact<End> {
        Ok(self.cache.ends()?.0.get(user).copied())
    }

    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups> {
        self.cache.files.groups(user, primary)
    }

    fn line(&self, map: Map, name: &[u8]) -> Fact<Vec<u8>> {
        self.cache.files.line(map, name)
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        self.cache.files.netgroup(name)
    }

    fn can_know_netgroup(&self, name: &str) -> bool {
        self.cache.files.can_know_netgroup(name)
    }

    fn denied(&self) -> Fact<&[u8]> {
        Ok(self.denied.as_ref().map_err(Clone::clone)?)
    }

    fn record(&self, name: &str) -> Fact<Option<Vec<u8>>> {
        self.snapshot.records.iter().find(|it| it.0 == name).map_or(Ok(None), |it| it.1.clone())
    }

    fn rules(&self) -> Fact<Option<Vec<Rule<'_>>>> {
        Ok(rules::parse(&self.snapshot.rules))
    }

    fn read_at(&self) -> Option<u64> {
        self.snapshot.read_at
    }
}
