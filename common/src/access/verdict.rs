//! Why a user is admitted or refused, and the words for that.

use std::fmt::{self, Display, Formatter};

use super::clash::Clash;
use super::facts::{Account, Unreadable};
use super::rules::Rule;
use crate::Escaped;

/// A refusal or a permission ends the decision. `None` leaves it to the checks that follow.
pub type Outcome<'a> = Result<Option<Permission<'a>>, Refusal<'a>>;

pub fn refuse(refusal: Option<Refusal<'_>>) -> Outcome<'_> {
    refusal.map_or(Ok(None), Err)
}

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
    /// It has the kind and the name, as in `user:oncall`.
    GrantedToAnother(Vec<u8>),
    LocalAccount,
    NotInCache,
    NotInShadow,
    /// She is locked, has expired or has left. The maps do not tell which.
    ShutOut,
    DeniedByHand,
    Denied(Rule<'a>),
    NoNetgroupMap,
    PendingPolicy,
    Stale(Staleness<'a>),
    NoAccessRule(Rule<'a>),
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
            Self::GrantedToAnother(name) => {
                let name = Escaped(name).to_string().replacen(':', " ", 1);
                return write!(f, "a merged directory has made the {name} after this node granted rights to that name");
            }
            Self::ShutOut => "this user is disabled, has expired or has left",
            Self::PendingPolicy => "the feed's policy has not come into force here yet",
            Self::DeniedByHand => "`nsscachectl deny` has shut this user out",
            Self::Denied(rule) => return rule.fmt(f),
            Self::NoNetgroupMap => "a rule denies a netgroup, and there is no netgroup map",
            Self::Stale(stale) => return write!(f, "max_age, in {}: {stale}", stale.rule.item),
            Self::NoAccessRule(Rule { item, value, .. }) => {
                return write!(f, "access_map, in {item}: no rule of the directory admits this user to this service on {value}");
            }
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
        format!("{name} is refused: {self}")
    }

    /// Whether it says nothing of her, so that what she has already is to stay.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Unreadable(_)
                | Self::ClashUnknown(_)
                | Self::NoNetgroupMap
                | Self::PendingPolicy
                | Self::Stale(_)
        )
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
