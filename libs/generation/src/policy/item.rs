//! One file of a policy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use glob::Pattern;
use serde::Deserialize;
use toml::Spanned;

use super::{ApiServer, Issuer, Labels, names};

pub struct Item {
    pub name: String,
    /// With its folder, for messages.
    pub file: String,
    pub priority: i64,
    select: BTreeMap<String, Pattern>,
    /// Each with its line. An entry of `None` removes those of lower priority.
    pub entries: BTreeMap<Key, (usize, Option<Entry>)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    MaxAge,
    MaxAgeExempt,
    HostAttribute,
    Login(Subject),
    Sudo(Subject),
    Issuer(String),
    ApiServer,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    User(String),
    Group(String),
    Netgroup(String),
}

#[derive(PartialEq)]
pub enum Entry {
    MaxAge(Duration),
    MaxAgeExempt(BTreeSet<String>),
    HostAttribute,
    Login { subject: Subject, allow: bool },
    Sudo(Subject, Sudo),
    Issuer(Issuer),
    ApiServer(ApiServer),
}

#[derive(PartialEq)]
pub struct Sudo {
    /// Each is its words. With none, every command.
    pub commands: BTreeSet<Vec<String>>,
    pub run_as: String,
    pub needs_password: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    priority: i64,
    #[serde(default)]
    select: BTreeMap<String, Spanned<String>>,
    max_age: Option<Spanned<String>>,
    max_age_exempt: Option<Spanned<BTreeSet<String>>>,
    host_attribute: Option<Spanned<bool>>,
    #[serde(default)]
    login: Vec<Spanned<WrittenLogin>>,
    #[serde(default)]
    sudo: Vec<Spanned<WrittenSudo>>,
    #[serde(default)]
    issuer: Vec<Spanned<Issuer>>,
    api_server: Option<Spanned<ApiServer>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenLogin {
    user: Option<String>,
    group: Option<String>,
    netgroup: Option<String>,
    allow: Option<bool>,
    exist: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSudo {
    user: Option<String>,
    group: Option<String>,
    commands: Option<Vec<String>>,
    run_as: Option<String>,
    password: Option<bool>,
    exist: Option<bool>,
}

type Keyed = Result<(Key, Option<Entry>)>;

impl Item {
    pub fn parse(folder: &str, name: &str, text: &str) -> Result<Self> {
        let file = format!("{folder}{name}");
        ensure!(!name.contains(char::is_control), "{file:?}: its name holds a control character");
        let line_at =
            |offset: usize| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let written: Written = toml::from_str(text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            anyhow!("{file}:{line}: {}", error.message().replace(char::is_control, " "))
        })?;
        fn each<T>(
            all: impl IntoIterator<Item = Spanned<T>>,
            read: fn(T) -> Keyed,
        ) -> Vec<(usize, Keyed)> {
            all.into_iter().map(|it| (it.span().start, read(it.into_inner()))).collect()
        }
        let keyed = [
            each(written.max_age, max_age),
            each(written.max_age_exempt, exempt),
            each(written.host_attribute, |is_on| {
                Ok((Key::HostAttribute, is_on.then_some(Entry::HostAttribute)))
            }),
            each(written.login, login),
            each(written.sudo, sudo),
            each(written.issuer, issuer),
            each(written.api_server, |it| {
                Ok((Key::ApiServer, it.checked()?.map(Entry::ApiServer)))
            }),
        ];
        let mut entries = BTreeMap::new();
        // The entries are in the order of the file within each kind.
        let (mut counted_to, mut line) = (0, 1);
        for (offset, keyed) in keyed.into_iter().flatten() {
            line = match text.get(counted_to..offset) {
                Some(between) => line + between.matches('\n').count(),
                None => line_at(offset),
            };
            counted_to = offset;
            let (key, entry) = keyed.with_context(|| format!("{file}:{line}"))?;
            if let Some((first, _)) = entries.insert(key.clone(), (line, entry)) {
                bail!("{file}:{line}: {key} is already on line {first}");
            }
        }
        let pattern = |(label, glob): (String, Spanned<String>)| {
            let place = || format!("{file}:{}: select.{label}", line_at(glob.span().start));
            Pattern::new(glob.get_ref()).with_context(place).map(|pattern| (label, pattern))
        };
        let select = written.select.into_iter().map(pattern).collect::<Result<_>>()?;
        Ok(Self { name: name.into(), file, priority: written.priority, select, entries })
    }

    /// A host goes by its whole name, and by the first part of that.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.select.iter().all(|(label, pattern)| {
            let Some(value) = labels.get(label) else { return false };
            let short = value.split('.').next().filter(|_| label == "host");
            [value.as_str()].into_iter().chain(short).any(|value| pattern.matches(value))
        })
    }

    /// Whether it selects every node that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let is_as_wide = |(label, ours): (&String, &Pattern)| {
            other.select.get(label).is_some_and(|theirs| {
                theirs == ours || literal(theirs).is_some_and(|it| ours.matches(it))
            })
        };
        self.select.iter().all(is_as_wide)
    }

    pub fn may_meet(&self, other: &Self) -> bool {
        let excludes = |a, b: &Pattern| literal(a).is_some_and(|value| !b.matches(value));
        let mut shared =
            self.select.iter().filter_map(|(label, a)| Some((a, other.select.get(label)?)));
        !shared.any(|(a, b)| excludes(a, b) || excludes(b, a))
    }
}

fn literal(pattern: &Pattern) -> Option<&str> {
    Some(pattern.as_str()).filter(|text| !text.contains(['*', '?', '[']))
}

fn max_age(text: String) -> Keyed {
    let parse = || {
        let age = humantime::parse_duration(&text).ok().filter(|age| age.as_secs() > 0);
        age.with_context(|| {
            format!("max_age {text:?} is neither \"off\" nor a time such as \"3d\"")
        })
    };
    Ok((Key::MaxAge, (text != "off").then(parse).transpose()?.map(Entry::MaxAge)))
}

fn exempt(groups: BTreeSet<String>) -> Keyed {
    groups.iter().try_for_each(|group| names::check_name(group))?;
    Ok((Key::MaxAgeExempt, (!groups.is_empty()).then_some(Entry::MaxAgeExempt(groups))))
}

fn subject(
    user: Option<String>,
    group: Option<String>,
    netgroup: Option<String>,
) -> Result<Subject> {
    let subject = match (user, group, netgroup) {
        (Some(user), None, None) => Subject::User(user),
        (None, Some(group), None) => Subject::Group(group),
        (None, None, Some(netgroup)) => Subject::Netgroup(netgroup),
        _ => bail!("a rule needs either `user` or `group`, or for a login `netgroup`"),
    };
    names::check_name(subject.name()).map(|()| subject)
}

fn login(rule: WrittenLogin) -> Keyed {
    let subject = subject(rule.user, rule.group, rule.netgroup)?;
    let entry = || {
        let allow = rule.allow.context("a login rule needs `allow = true` or `allow = false`")?;
        anyhow::Ok(Entry::Login { subject: subject.clone(), allow })
    };
    Ok((Key::Login(subject.clone()), (rule.exist != Some(false)).then(entry).transpose()?))
}

fn sudo(rule: WrittenSudo) -> Keyed {
    let subject = subject(rule.user, rule.group, None)?;
    names::check_for_sudo(&subject)?;
    ensure!(
        rule.commands.as_ref().is_none_or(|it| !it.is_empty()),
        "`commands` is empty; leave it out to allow all"
    );
    let run_as = rule.run_as.unwrap_or("root".into());
    if run_as != "ALL" {
        names::check_name(&run_as)
            .and_then(|()| names::check_for_sudo(&Subject::User(run_as.clone())))?;
    }
    let commands = rule.commands.iter().flatten().map(|it| names::words_of_command(it));
    let sudo = Sudo {
        commands: commands.collect::<Result<_>>()?,
        run_as,
        needs_password: rule.password == Some(true),
    };
    Ok((
        Key::Sudo(subject.clone()),
        (rule.exist != Some(false)).then_some(Entry::Sudo(subject, sudo)),
    ))
}

fn issuer(issuer: Issuer) -> Keyed {
    Ok((Key::Issuer(issuer.url.clone()), issuer.checked()?.map(Entry::Issuer)))
}

impl Subject {
    pub fn name(&self) -> &str {
        let (Self::User(name) | Self::Group(name) | Self::Netgroup(name)) = self;
        name
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name}"),
            Self::Group(name) => write!(f, "group {name}"),
            Self::Netgroup(name) => write!(f, "netgroup {name}"),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MaxAge => f.write_str("max_age"),
            Self::MaxAgeExempt => f.write_str("max_age_exempt"),
            Self::HostAttribute => f.write_str("host_attribute"),
            Self::Login(subject) => write!(f, "login {subject}"),
            Self::Sudo(subject) => write!(f, "sudo {subject}"),
            Self::Issuer(url) => write!(f, "issuer {url}"),
            Self::ApiServer => f.write_str("api_server"),
        }
    }
}
