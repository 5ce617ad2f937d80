//! One file of a policy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use glob::Pattern;
use nsscache_common::key_line::{KeyLine, known_type};
use serde::Deserialize;
use toml::Spanned;

use super::entry::{Entry, Key, Subject, Sudo};
use super::kubernetes::{ApiServer, Issuer};
use super::leavers::{OnRevoke, ROOT_ACCOUNT, SlurmAccount};
use super::names;
use crate::keys;

pub type Labels = BTreeMap<String, String>;

pub struct Item {
    pub name: String,
    /// The name after its folder, for messages.
    pub file: String,
    pub priority: i64,
    pub select: BTreeMap<String, Pattern>,
    /// Each comes with the number of its line. An entry of `None` removes those of lower priority.
    pub entries: BTreeMap<Key, (usize, Option<Entry>)>,
}

/// An item as TOML has it, before any check.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawItem {
    priority: i64,
    select: BTreeMap<String, Spanned<String>>,
    max_age: Option<Spanned<String>>,
    max_age_exempt: Option<Spanned<BTreeSet<String>>>,
    host_attribute: Option<Spanned<bool>>,
    access_map: Option<Spanned<bool>>,
    every_door: Option<Spanned<bool>>,
    login: Vec<Spanned<RawLogin>>,
    sudo: Vec<Spanned<RawSudo>>,
    share: Vec<Spanned<RawShare>>,
    ssh_authority: Vec<Spanned<RawSshAuthority>>,
    issuer: Vec<Spanned<Issuer>>,
    api_server: Option<Spanned<ApiServer>>,
    on_revoke: Option<Spanned<OnRevoke>>,
    max_revoked_percent: Option<Spanned<u8>>,
    slurm_account: Vec<Spanned<RawSlurmAccount>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSlurmAccount {
    group: String,
    account: Option<String>,
    parent: Option<String>,
    adopt: Option<bool>,
    exist: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawLogin {
    user: Option<String>,
    group: Option<String>,
    netgroup: Option<String>,
    allow: Option<bool>,
    exist: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSudo {
    user: Option<String>,
    group: Option<String>,
    commands: Option<Vec<String>>,
    run_as: Option<String>,
    password: Option<bool>,
    exist: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawShare {
    user: Option<String>,
    group: Option<String>,
    exist: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSshAuthority {
    key: String,
    exist: Option<bool>,
}

type Parsed = Result<(Key, Option<Entry>)>;

impl RawItem {
    /// Each comes with its offset in the file. Those of one kind are in the order of the file.
    fn take_entries(&mut self) -> impl Iterator<Item = (usize, Parsed)> + use<> {
        fn each<T>(
            all: impl IntoIterator<Item = Spanned<T>>,
            parse: fn(T) -> Parsed,
        ) -> Vec<(usize, Parsed)> {
            all.into_iter().map(|it| (it.span().start, parse(it.into_inner()))).collect()
        }
        let host_attribute =
            |is_on: bool| Ok((Key::HostAttribute, is_on.then_some(Entry::HostAttribute)));
        let issuer =
            |it: Issuer| Ok((Key::Issuer(it.url.clone()), it.checked()?.map(Entry::Issuer)));
        let api_server = |it: ApiServer| Ok((Key::ApiServer, it.checked()?.map(Entry::ApiServer)));
        let kinds = [
            each(self.max_age.take(), max_age),
            each(self.max_age_exempt.take(), exempt),
            each(self.host_attribute.take(), host_attribute),
            each(self.access_map.take(), |it| Ok((Key::AccessMap, it.then_some(Entry::AccessMap)))),
            each(self.every_door.take(), |it| Ok((Key::EveryDoor, it.then_some(Entry::EveryDoor)))),
            each(self.login.drain(..), login),
            each(self.sudo.drain(..), sudo),
            each(self.share.drain(..), share),
            each(self.ssh_authority.drain(..), ssh_authority),
            each(self.issuer.drain(..), issuer),
            each(self.api_server.take(), api_server),
            each(self.on_revoke.take(), |it| Ok((Key::OnRevoke, Some(Entry::OnRevoke(it))))),
            each(self.max_revoked_percent.take(), max_revoked_percent),
            each(self.slurm_account.drain(..), slurm_account),
        ];
        kinds.into_iter().flatten()
    }
}

impl Item {
    pub fn parse(folder: &str, name: &str, text: &str) -> Result<Self> {
        let file = format!("{folder}{name}");
        ensure!(!name.contains(char::is_control), "{file:?}: its name holds a control character");
        let line_at =
            |offset: usize| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let mut raw: RawItem = toml::from_str(text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            anyhow!("{file}:{line}: {}", error.message().replace(char::is_control, " "))
        })?;
        let mut entries = BTreeMap::new();
        // Counting on from the last entry keeps the time linear in the size of the file.
        let (mut counted_to, mut line) = (0, 1);
        for (offset, parsed) in raw.take_entries() {
            line = match text.get(counted_to..offset) {
                Some(between) => line + between.matches('\n').count(),
                None => line_at(offset),
            };
            counted_to = offset;
            let (key, entry) = parsed.with_context(|| format!("{file}:{line}"))?;
            if let Some((first, _)) = entries.insert(key.clone(), (line, entry)) {
                bail!("{file}:{line}: {key} is already on line {first}");
            }
        }
        let pattern = |(label, glob): (String, Spanned<String>)| {
            let place = || format!("{file}:{}: select.{label}", line_at(glob.span().start));
            Pattern::new(&as_compared(&label, glob.get_ref()))
                .with_context(place)
                .map(|pattern| (label, pattern))
        };
        let select = raw.select.into_iter().map(pattern).collect::<Result<_>>()?;
        Ok(Self { name: name.into(), file, priority: raw.priority, select, entries })
    }

    pub fn selects_all(&self) -> bool {
        self.select.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.select.keys().all(|label| labels.contains_key(label)) && self.may_select(labels)
    }

    /// Whether none of these labels rules the node out. A host goes by its whole name, and by the
    /// first part of that.
    pub fn may_select(&self, labels: &Labels) -> bool {
        self.select.iter().all(|(label, pattern)| {
            let Some(value) = labels.get(label).map(|it| as_compared(label, it)) else {
                return true;
            };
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

    /// Whether there could be a node that both select.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let excludes = |a, b: &Pattern| literal(a).is_some_and(|value| !b.matches(value));
        let mut shared =
            self.select.iter().filter_map(|(label, a)| Some((a, other.select.get(label)?)));
        !shared.any(|(a, b)| excludes(a, b) || excludes(b, a))
    }
}

/// A host's name has no case.
fn as_compared(label: &str, value: &str) -> String {
    if label == "host" { value.to_ascii_lowercase() } else { value.into() }
}

pub fn literal(pattern: &Pattern) -> Option<&str> {
    Some(pattern.as_str()).filter(|text| !text.contains(['*', '?', '[']))
}

fn max_age(text: String) -> Parsed {
    let age = humantime::parse_duration(&text).ok().filter(|age| age.as_secs() > 0);
    ensure!(
        age.is_some() || text == "off",
        "max_age {text:?} is neither \"off\" nor a time such as \"3d\""
    );
    Ok((Key::MaxAge, age.map(Entry::MaxAge)))
}

fn max_revoked_percent(percent: u8) -> Parsed {
    ensure!(percent <= 100, "max_revoked_percent is above 100");
    Ok((Key::MaxRevokedPercent, Some(Entry::MaxRevokedPercent(percent))))
}

fn slurm_account(rule: RawSlurmAccount) -> Parsed {
    let RawSlurmAccount { group, account, parent, adopt, exist } = rule;
    let (key, parent) =
        (Key::SlurmAccount(group.clone(), account.clone()), parent.unwrap_or(ROOT_ACCOUNT.into()));
    let rule = SlurmAccount { group, account, parent, adopt: adopt == Some(true) };
    rule.check().map(|()| (key, (exist != Some(false)).then_some(Entry::SlurmAccount(rule))))
}

/// No message quotes the text, which may be a secret.
fn ssh_authority(RawSshAuthority { key, exist }: RawSshAuthority) -> Parsed {
    ensure!(
        !key.contains("PRIVATE KEY"),
        "`key` is a private key, which every node would get; give the .pub file's line"
    );
    let line = key.trim().as_bytes();
    keys::check(line).map_err(|fault| anyhow!("`key` is no public key of OpenSSH: {fault}"))?;
    let is_plain = |it: &KeyLine<'_>| {
        it.options.is_empty() && known_type(it.key_type).is_some() && !line.contains(&b'\n')
    };
    let parts = KeyLine::parse(line)
        .filter(is_plain)
        .context("`key` has to be one plain key, with no options")?;
    let key = String::from_utf8([parts.key_type, parts.blob].join(&b' '))?;
    Ok((Key::SshAuthority(key.clone()), (exist != Some(false)).then_some(Entry::SshAuthority(key))))
}

fn exempt(groups: BTreeSet<String>) -> Parsed {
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

fn login(rule: RawLogin) -> Parsed {
    let subject = subject(rule.user, rule.group, rule.netgroup)?;
    let key = Key::Login(subject.clone());
    if rule.exist == Some(false) {
        return Ok((key, None));
    }
    let allow = rule.allow.context("a login rule needs `allow = true` or `allow = false`")?;
    Ok((key, Some(Entry::Login { subject, allow })))
}

fn share(rule: RawShare) -> Parsed {
    let subject = subject(rule.user, rule.group, None)?;
    Ok((Key::Share(subject.clone()), (rule.exist != Some(false)).then_some(Entry::Share(subject))))
}

fn sudo(rule: RawSudo) -> Parsed {
    let subject = subject(rule.user, rule.group, None)?;
    names::check_for_sudo(&subject)?;
    ensure!(
        rule.commands.as_ref().is_none_or(|it| !it.is_empty()),
        "`commands` is empty; leave it out to allow all"
    );
    let run_as = rule.run_as.unwrap_or("root".into());
    if run_as != "ALL" {
        names::check_name(&run_as)?;
        names::check_for_sudo(&Subject::User(run_as.clone()))?;
    }
    let commands = rule.commands.iter().flatten().map(|it| names::words_of_command(it));
    let commands = commands.collect::<Result<_>>()?;
    let sudo = Sudo { commands, run_as, needs_password: rule.password == Some(true) };
    let key = Key::Sudo(subject.clone());
    Ok((key, (rule.exist != Some(false)).then_some(Entry::Sudo(subject, sudo))))
}

/// A value that the pattern matches.
pub fn example(pattern: &Pattern) -> String {
    let (mut rest, mut value) = (pattern.as_str(), String::new());
    while let Some((before, set)) = rest.split_once('[') {
        let end = set.char_indices().skip(1).find(|it| it.1 == ']').map_or(set.len(), |it| it.0);
        let fits = |it: &char| {
            Pattern::new(&format!("[{}]", &set[..end]))
                .is_ok_and(|set| set.matches(&it.to_string()))
        };
        value.extend(before.chars().chain(('0'..='z').chain(set.chars()).find(fits)));
        rest = set.get(end + 1..).unwrap_or_default();
    }
    (value + rest).replace(['*', '?'], "x")
}
