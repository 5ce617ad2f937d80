//! One user's request at one door. It reads a fact when a check first needs it, and only once.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::time::SystemTime;

use super::facts::{Account, Fact, Facts, Groups, Unreadable, or_empty};
use super::rules::{Kind, Rule};
use super::verdict::{Admission, Permission};

pub struct User<'a> {
    pub(super) name: &'a [u8],
    /// The groups that her token brings. They count beside those of the maps.
    token_groups: &'a [String],
    /// Her name in lower case, if her token's issuer admits users whom the cache lacks.
    pub(super) guest_name: Option<String>,
}

impl<'a> User<'a> {
    pub fn named(name: &'a [u8]) -> Self {
        Self { name, token_groups: &[], guest_name: None }
    }

    /// The case is folded here and not in a check, so that the key command links no Unicode tables.
    pub fn with_token(name: &'a str, token_groups: &'a [String], may_be_guest: bool) -> Self {
        let guest_name = may_be_guest.then(|| name.to_lowercase());
        Self { name: name.as_bytes(), token_groups, guest_name }
    }
}

/// The users to whom a row of the table applies.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Off,
    All,
    /// A local account that the check would refuse is admitted instead.
    NonLocal,
    /// As `NonLocal`, and the check passes over those whom `passwd.cache` lacks.
    Cached,
}

pub struct Request<'a, 'u> {
    pub user: User<'u>,
    pub now: SystemTime,
    pub facts: &'a dyn Facts,
    /// Whose groups count: those in the cache, and those in `/etc/group`.
    group_scopes: [Scope; 2],
    account: OnceCell<Fact<Option<Account>>>,
    groups: OnceCell<Fact<Groups>>,
    rules: OnceCell<Fact<Option<Vec<Rule<'a>>>>>,
    node_names: OnceCell<Fact<Vec<&'a str>>>,
    known_netgroups: RefCell<BTreeSet<Vec<u8>>>,
}

impl<'a, 'u> Request<'a, 'u> {
    pub fn new(user: User<'u>, now: SystemTime, facts: &'a dyn Facts, scopes: [Scope; 2]) -> Self {
        let (account, groups, rules, node_names, known_netgroups) = Default::default();
        let group_scopes = scopes;
        Self { user, now, facts, group_scopes, account, groups, rules, node_names, known_netgroups }
    }

    /// The same request by somebody who has no account and no groups.
    pub fn for_guest<'g>(&self, name: &'g [u8]) -> Request<'a, 'g> {
        let request = Request::new(User::named(name), self.now, self.facts, [Scope::Off; 2]);
        Request { account: Ok(None).into(), ..request }
    }

    pub fn admit(self, permission: Permission<'a>) -> Admission<'a> {
        let account = self.account.into_inner().and_then(Result::ok).flatten();
        let groups = self.groups.into_inner().and_then(Result::ok).unwrap_or_default().names;
        Admission { permission, account, groups }
    }

    pub fn is_in(&self, scope: Scope) -> Fact<bool> {
        Ok(scope != Scope::Off && (scope != Scope::Cached || self.account()?.is_some()))
    }

    pub fn account_in_required_map(&self) -> Fact<Option<Account>> {
        once(&self.account, || self.facts.account(self.user.name)).copied()
    }

    pub fn account(&self) -> Fact<Option<Account>> {
        or_empty(self.account_in_required_map())
    }

    /// Where a rule could deny one of her groups, a missing map never passes for an empty one.
    pub fn groups(&self, needs_map: bool) -> Fact<&Groups> {
        once(&self.groups, || {
            let ([of_cache, of_etc], name) = (self.group_scopes, self.user.name);
            let (primary, mut groups) = (self.account()?.map(|it| it.gid), Groups::default());
            if self.is_in(of_cache)? {
                let found = self.facts.groups(name, primary);
                let needs_map = needs_map
                    || (primary.is_some() && self.rules(Kind::DenyGroup)?.next().is_some());
                groups = if needs_map { found } else { or_empty(found) }?;
            }
            groups.gids.extend(primary);
            if self.is_in(of_etc)? {
                groups.names.extend(self.facts.local_groups(name, &groups.gids)?);
            }
            groups.names.extend(self.user.token_groups.iter().map(|it| it.clone().into_bytes()));
            Ok(groups)
        })
    }

    pub fn all_rules(&self) -> Fact<Option<&[Rule<'a>]>> {
        once(&self.rules, || self.facts.rules(self.user.name)).map(Option::as_deref)
    }

    pub fn rules(&self, kind: Kind) -> Fact<impl Iterator<Item = Rule<'a>>> {
        Ok(self.all_rules()?.into_iter().flatten().copied().filter(move |rule| rule.kind == kind))
    }

    pub fn rule_for_user(&self, kind: Kind) -> Fact<Option<Rule<'a>>> {
        Ok(self.rules(kind)?.find(|rule| rule.value.as_bytes() == self.user.name))
    }

    pub fn rule_for_group(&self, kind: Kind) -> Fact<Option<Rule<'a>>> {
        let Some(_) = self.rules(kind)?.next() else { return Ok(None) };
        self.rule_naming(kind, &self.groups(false)?.names)
    }

    pub fn rule_naming(&self, kind: Kind, names: &[Vec<u8>]) -> Fact<Option<Rule<'a>>> {
        Ok(self.rules(kind)?.find(|rule| names.iter().any(|name| name == rule.value.as_bytes())))
    }

    pub fn node_names(&self) -> Fact<&Vec<&'a str>> {
        once(&self.node_names, || Ok(self.rules(Kind::Node)?.map(|rule| rule.value).collect()))
    }

    pub fn can_know(&self, netgroup: &str) -> bool {
        let mut known = self.known_netgroups.borrow_mut();
        known.contains(netgroup.as_bytes())
            || (self.facts.can_know_netgroup(netgroup) && known.insert(netgroup.into()))
    }
}

fn once<T>(cell: &OnceCell<Fact<T>>, read: impl FnOnce() -> Fact<T>) -> Fact<&T> {
    cell.get_or_init(read).as_ref().map_err(Unreadable::clone)
}
