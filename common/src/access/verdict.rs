//! Why a user is admitted or refused, and the words for that.

use std::fmt::{self, Display, Formatter};

use super::facts::{Account, Clash, Unreadable};
use super::rules::{Kind, Rule};
use crate::Escaped;

#[derive(Debug)]
pub struct Admission<'a> {
    pub permission: Permission<'a>,
    /// Her account and her groups are given only if a check at this door has read them.
    pub account: Option<Account>,
    pub groups: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub enum Permission<'a> {
    LocalAccount,
    NoRules,
    NotLimited,
    Rule(Rule<'a>),
}

#[derive(Debug, PartialEq)]
pub enum Refusal<'a> {
    /// A file that a check needs cannot be read, so nothing is known against her.
    Unreadable(String),
    /// The same, for a passwd file in which a clash is looked for.
    ClashUnknown(String),
    Clash(Clash),
    LocalAccount,
    NotInCache,
    NotInShadow,
    Disabled,
    DeniedByHand,
    Denied(Rule<'a>),
    DeniedLocalGroup(Rule<'a>),
    NoNetgroupMap,
    Stale(Staleness<'a>),
    OtherHost(Rule<'a>),
    NotAllowed,
}

#[derive(Debug, PartialEq)]
pub struct Staleness<'a> {
    pub rule: Rule<'a>,
    pub age: Option<u64>,
}

impl From<Unreadable> for Refusal<'_> {
    fn from(error: Unreadable) -> Self {
        Self::Unreadable(error.message)
    }
}

impl Display for Permission<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LocalAccount => "no rule shuts out a local account",
            Self::NoRules => "there is no login rule",
            Self::NotLimited => "no rule refuses, and none limits who may log in",
            Self::Rule(rule) => return rule.fmt(f),
        })
    }
}

impl Display for Refusal<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable(message) | Self::ClashUnknown(message) => message,
            Self::Clash(clash) => return clash.fmt(f),
            Self::LocalAccount => "this is a local account",
            Self::NotInCache => "this user is not in the cache",
            Self::NotInShadow => "this user has no sound line in shadow, so may be disabled",
            Self::Disabled => "this user is disabled, or her account has expired",
            Self::DeniedByHand => "`nsscachectl deny` has shut this user out",
            Self::Denied(rule) | Self::DeniedLocalGroup(rule) => return rule.fmt(f),
            Self::NoNetgroupMap => "a rule denies a netgroup, and there is no netgroup map",
            Self::Stale(stale) => return write!(f, "max_age, in {}: {stale}", stale.rule.item),
            Self::OtherHost(Rule { item, value, .. }) => {
                return write!(f, "host_attribute, in {item}: the user's does not name {value}");
            }
            Self::NotAllowed => "some rules allow, and none of them this user",
        })
    }
}

impl Refusal<'_> {
    /// The words for a service, whose lines do not otherwise name the user.
    pub fn about(&self, name: impl Display) -> String {
        let denies = |whom: &str| format!("{name} is shut out: the policy denies {whom}");
        match self {
            Self::LocalAccount => format!("{name} is a local account"),
            Self::NotInCache => format!("{name} is not in the cache"),
            Self::NotInShadow => format!("{name} has no sound line in shadow, so may be disabled"),
            Self::Disabled => format!("{name} is disabled, or her account has expired"),
            Self::DeniedByHand => format!("`nsscachectl deny` has shut {name} out"),
            Self::Denied(Rule { kind: Kind::DenyUser, .. }) => denies("her"),
            Self::Denied(Rule { kind: Kind::DenyGroup, value, .. }) => {
                denies(&format!("her group {value}"))
            }
            Self::Denied(rule) => denies(&format!("her netgroup {}", rule.value)),
            Self::DeniedLocalGroup(_) => denies("a group of hers in /etc/group"),
            Self::NoNetgroupMap => denies("a netgroup, and there is no netgroup map"),
            Self::Stale(why) => format!("the policy's max_age shuts {name} out: {why}"),
            Self::Unreadable(_)
            | Self::ClashUnknown(_)
            | Self::Clash(_)
            | Self::OtherHost(_)
            | Self::NotAllowed => self.to_string(),
        }
    }
}

impl Display for Rule<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, in {}", self.kind.name(), self.value, self.item)
    }
}

impl Display for Staleness<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(age) = self.age else { return f.write_str("the age of the maps is unknown") };
        write!(f, "the directory was last read {age} s ago, and the limit is {} s", self.rule.value)
    }
}

impl Display for Clash {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (user, map) = (Escaped(&self.user), Escaped::path(&self.passwd));
        let what = match &self.owner_of_uid {
            Some(owner) => format!("the uid of the local account {} in {map}", Escaped(owner)),
            None => format!("another uid in {map} than in /etc/passwd"),
        };
        write!(
            f,
            "{user} has {what}, so its keys are withheld; --allow-local {user} would print them"
        )
    }
}
