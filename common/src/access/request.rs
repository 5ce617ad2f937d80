//! One user's request at one door. It reads a fact when a check first needs it, and only once.

use std::cell::OnceCell;
use std::time::SystemTime;

use super::facts::{Account, Fact, Facts, Groups, Unreadable, or_empty};
use super::names::{self, folded};
use super::rules::{Kind, Rule};
use super::shadow::End;
use super::verdict::{Admission, Permission};
use crate::Map;
use crate::record::{Host, Record};

#[derive(Clone, Copy)]
pub struct User<'a> {
    pub(super) name: &'a [u8],
    /// The groups that her token brings. They count beside those of the maps.
    pub(super) token_groups: &'a [String],
    /// Whether her token's issuer admits users whom the cache lacks.
    pub(super) may_be_guest: bool,
    /// Whether the site has said that her entry may share a local account's name or uid.
    pub(super) is_shared: bool,
    /// The PAM service that she asks for. With none, any will do.
    pub(super) service: Option<&'a [u8]>,
}

impl<'a> User<'a> {
    pub fn named(name: &'a [u8]) -> Self {
        Self { name, token_groups: &[], may_be_guest: false, is_shared: false, service: None }
    }

    pub fn with_token(name: &'a str, token_groups: &'a [String], may_be_guest: bool) -> Self {
        Self { token_groups, may_be_guest, ..Self::named(name.as_bytes()) }
    }

    pub fn asking_for(self, service: Option<&'a [u8]>) -> Self {
        Self { service, ..self }
    }

    pub fn shared_if(self, is_shared: bool) -> Self {
        Self { is_shared, ..self }
    }
}

pub struct Request<'a, 'u> {
    pub user: User<'u>,
    pub now: SystemTime,
    pub facts: &'a dyn Facts,
    is_for_cluster: bool,
    account: OnceCell<Fact<Option<Account>>>,
    shadow_end: OnceCell<Fact<End>>,
    groups: OnceCell<Fact<Groups>>,
    words: OnceCell<Fact<Vec<Vec<u8>>>>,
    rules: OnceCell<Fact<Option<Vec<Rule<'a>>>>>,
}

impl<'a, 'u> Request<'a, 'u> {
    pub fn new(
        user: User<'u>,
        now: SystemTime,
        facts: &'a dyn Facts,
        is_for_cluster: bool,
    ) -> Self {
        let (account, shadow_end, groups, words, rules) = Default::default();
        Self { user, now, facts, is_for_cluster, account, shadow_end, groups, words, rules }
    }

    pub fn admit(self, permission: Permission<'a>) -> Admission<'a> {
        let account = self.account.into_inner().and_then(Result::ok).flatten();
        let groups = self.groups.into_inner().and_then(Result::ok).filter(|_| account.is_some());
        let of_token = self.user.token_groups.iter().map(|it| it.clone().into_bytes());
        let groups = groups.unwrap_or_default().names.into_iter().chain(of_token).collect();
        Admission { permission, account, groups }
    }

    pub fn is_local(&self) -> bool {
        self.user.name == b"root" || self.facts.local().is_ok_and(|it| it.has_user(self.user.name))
    }

    pub fn account_in_required_map(&self) -> Fact<Option<Account>> {
        once(&self.account, || self.facts.account(self.user.name)).copied()
    }

    pub fn account(&self) -> Fact<Option<Account>> {
        or_empty(self.account_in_required_map())
    }

    /// The names under which the maps may have her. An issuer or another name service may ignore case.
    pub fn spellings(&self) -> Fact<Vec<Vec<u8>>> {
        let (name, is_known) = (self.user.name, self.account()?.is_some());
        let lower = (!is_known).then(|| folded(name)).filter(|lower| lower != name);
        Ok([name.into()].into_iter().chain(lower).collect())
    }

    /// `name` is one of her spellings.
    pub fn shadow_end(&self, name: &[u8]) -> Fact<End> {
        let read = || self.facts.shadow_end(name);
        if name == self.user.name { once(&self.shadow_end, read).copied() } else { read() }
    }

    /// Her groups in the cache. The gids include her primary one.
    pub fn groups(&self) -> Fact<&Groups> {
        once(&self.groups, || {
            let primary = self.account()?.map(|it| it.gid);
            let mut groups = self.facts.groups(self.user.name, primary)?;
            groups.gids.extend(primary);
            Ok(groups)
        })
    }

    pub fn gids(&self) -> Fact<Vec<u32>> {
        match self.groups() {
            Err(error) if error.is_missing => Ok(Vec::from_iter(self.account()?.map(|it| it.gid))),
            groups => Ok(groups?.gids.clone()),
        }
    }

    /// Those in the cache, those in `/etc/group`, and those of her token.
    pub fn group_names(&self) -> Fact<Vec<Vec<u8>>> {
        let mut names = or_empty(self.groups().map(|it| it.names.clone()))?;
        names.extend(self.facts.local()?.groups_of(self.user.name, &self.gids()?));
        names.extend(self.user.token_groups.iter().map(|it| it.clone().into_bytes()));
        Ok(names)
    }

    /// The list on one line of a map.
    pub fn list(&self, map: Map, name: &[u8]) -> Fact<Vec<Vec<u8>>> {
        let line = self.facts.line(map, name)?;
        Ok(Host::parse(&line).into_iter().flat_map(|it| it.hosts).map(Vec::from).collect())
    }

    /// What the names map says of her.
    pub fn words(&self) -> Fact<&Vec<Vec<u8>>> {
        once(&self.words, || {
            let lists =
                self.spellings()?.into_iter().map(|it| or_empty(self.list(Map::Names, &it)));
            Ok(lists.collect::<Fact<Vec<_>>>()?.concat())
        })
    }

    pub fn has_mark(&self, mark: &[u8]) -> Fact<bool> {
        Ok(self.words()?.iter().any(|word| word == mark))
    }

    pub fn group_has_mark(&self, group: &[u8], mark: &[u8]) -> Fact<bool> {
        Ok(or_empty(self.list(Map::Names, &[names::GROUP, group].concat()))?
            .iter()
            .any(|it| it == mark))
    }

    /// Her name, and her second and former ones.
    pub fn user_names(&self) -> Fact<Vec<Vec<u8>>> {
        let others = self
            .words()?
            .iter()
            .filter(|it| !it.starts_with(names::ENTRY) && !it.starts_with(b"+"));
        Ok([self.user.name.into()].into_iter().chain(others.cloned()).collect())
    }

    pub fn all_rules(&self) -> Fact<Option<&[Rule<'a>]>> {
        once(&self.rules, || self.facts.rules()).map(Option::as_deref)
    }

    pub fn rules(&self, kind: Kind) -> Fact<impl Iterator<Item = Rule<'a>>> {
        let is_limited = self.is_for_cluster && kind.denies();
        let counts =
            move |rule: &Rule<'_>| rule.kind == kind && (rule.is_everywhere || !is_limited);
        Ok(self.all_rules()?.into_iter().flatten().copied().filter(counts))
    }

    pub fn has_rule(&self, kind: Kind) -> Fact<bool> {
        Ok(self.rules(kind)?.next().is_some())
    }

    /// A rule that has the exact name of one of her groups.
    pub fn rule_for_group(&self, kind: Kind) -> Fact<Option<Rule<'a>>> {
        let names = if self.has_rule(kind)? { self.group_names()? } else { Vec::new() };
        Ok(self.rules(kind)?.find(|rule| names.iter().any(|name| name == rule.value.as_bytes())))
    }

    /// `kind` is that of the rules which have this node's names.
    pub fn node_names(&self, kind: Kind) -> Fact<Vec<&'a str>> {
        Ok(self.rules(kind)?.map(|rule| rule.value).collect())
    }
}

fn once<T>(cell: &OnceCell<Fact<T>>, read: impl FnOnce() -> Fact<T>) -> Fact<&T> {
    cell.get_or_init(read).as_ref().map_err(Unreadable::clone)
}
