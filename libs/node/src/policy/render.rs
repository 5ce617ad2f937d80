//! A merged policy, as the key command, sudo and `nsscache-kube` read it. A text without rules is `None`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use nsscache_common::access::rules::{self, Kind, Rule};
use nsscache_generation::policy::{Entry, Key, Labels, Merged, NOBODY, Subject};

use crate::state::policy::Kubernetes;
use crate::system::sudoers;

pub fn login(merged: &Merged<'_>, labels: &Labels) -> Result<Option<String>> {
    let node_names = node_names(labels)?;
    let (mut all, mut has_netgroups) = (Vec::new(), false);
    for (given, entry) in merged.winners.iter().filter_map(|it| Some((it, it.entry?))) {
        let is_everywhere = merged.denied_everywhere.contains(given.key);
        let mut add = |kind: Kind, value: &str| {
            all.push((kind, value.to_owned(), given.item(), is_everywhere && kind.denies()))
        };
        match entry {
            Entry::MaxAge(age) => add(Kind::MaxAge, &age.as_secs().to_string()),
            Entry::MaxAgeExempt(groups) => groups.iter().for_each(|group| add(Kind::Exempt, group)),
            Entry::HostAttribute => node_names.clone().for_each(|name| add(Kind::Host, name)),
            Entry::AccessMap => node_names.clone().for_each(|name| add(Kind::Access, name)),
            Entry::EveryDoor => add(Kind::EveryDoor, "on"),
            Entry::Login { subject: Subject::Netgroup(name), allow } => {
                add(if *allow { Kind::AllowNetgroup } else { Kind::DenyNetgroup }, name);
                if !std::mem::replace(&mut has_netgroups, true) {
                    node_names.clone().for_each(|name| add(Kind::Node, name));
                }
            }
            Entry::Login { subject: Subject::User(name), allow } => {
                add(if *allow { Kind::AllowUser } else { Kind::DenyUser }, name)
            }
            Entry::Login { subject: Subject::Group(name), allow } => {
                add(if *allow { Kind::AllowGroup } else { Kind::DenyGroup }, name)
            }
            Entry::Share(Subject::User(name)) => add(Kind::ShareUser, name),
            Entry::Share(subject) => add(Kind::ShareGroup, subject.name()),
            Entry::SshAuthority(key) => add(Kind::Authority, key),
            Entry::Sudo(..)
            | Entry::Issuer(_)
            | Entry::ApiServer(_)
            | Entry::OnRevoke(_)
            | Entry::MaxRevokedPercent(_)
            | Entry::SlurmAccount(_) => {}
        }
    }
    all.extend(merged.overruled.map(|item| (Kind::AllowUser, NOBODY.into(), item, false)));
    let all: Vec<_> = all
        .iter()
        .map(|&(kind, ref value, item, is_everywhere)| Rule {
            is_everywhere,
            ..Rule::new(kind, value, item)
        })
        .collect();
    Ok((!all.is_empty()).then(|| String::from_utf8(rules::to_text(&all))).transpose()?)
}

/// The file and line from which a login rule comes.
pub fn place_of(merged: &Merged<'_>, rule: &Rule<'_>) -> String {
    let gives_it = |key: &Key| match key {
        Key::MaxAge => rule.kind == Kind::MaxAge,
        Key::HostAttribute => rule.kind == Kind::Host,
        Key::AccessMap => rule.kind == Kind::Access,
        Key::Login(subject) => subject.name() == rule.value,
        Key::MaxAgeExempt
        | Key::EveryDoor
        | Key::Sudo(_)
        | Key::Share(_)
        | Key::SshAuthority(_)
        | Key::Issuer(_)
        | Key::ApiServer
        | Key::OnRevoke
        | Key::MaxRevokedPercent
        | Key::SlurmAccount(..) => false,
    };
    let entry = merged.winners.iter().find(|it| it.item() == rule.item && gives_it(it.key));
    entry.map_or(rule.item.into(), |it| it.place())
}

/// The label `host`, whole and up to its first dot.
fn node_names(labels: &Labels) -> Result<impl Iterator<Item = &str> + Clone> {
    let host = labels.get("host").context("this node has no label `host`")?;
    Ok([&**host].into_iter().chain(host.split_once('.').map(|(short, _)| short)))
}

pub fn sudo(merged: &Merged<'_>) -> Result<Option<String>> {
    let mut lines = Vec::new();
    for (entry, _) in merged.entries() {
        let Entry::Sudo(subject, rule) = entry else { continue };
        let (sigil, name) = match subject {
            Subject::User(name) => ("", name),
            Subject::Group(name) => ("%", name),
            Subject::Netgroup(name) => ("+", name),
        };
        let escaped_name = |name: &str| String::from_utf8(sudoers::escaped_name(name.as_bytes()));
        let (who, run_as) = (sigil.to_owned() + &escaped_name(name)?, escaped_name(&rule.run_as)?);
        let escaped = |words: &Vec<String>| {
            words.join(" ").replace(',', "\\,").replace(':', "\\:").replace('=', "\\=")
        };
        let commands = Vec::from_iter(rule.commands.iter().map(escaped)).join(", ");
        let commands = if commands.is_empty() { "ALL" } else { &commands };
        let tag = if rule.needs_password { "PASSWD" } else { "NOPASSWD" };
        lines.push((!rule.needs_password, format!("{who} ALL=({run_as}) {tag}: {commands}\n")));
    }
    // Of two rules that match, sudo takes the later. So one without a password always holds.
    lines.sort();
    let heading = "# Written by `nsscachectl policy apply`, which undoes any change here.\n";
    Ok((!lines.is_empty())
        .then(|| [heading].into_iter().chain(lines.iter().map(|(_, line)| &**line)).collect()))
}

pub fn kubernetes(merged: &Merged<'_>) -> Kubernetes {
    let mut all = Kubernetes::default();
    for (entry, _) in merged.entries() {
        match entry {
            Entry::Issuer(issuer) => all.issuers.push(issuer.clone()),
            Entry::ApiServer(server) => all.api_server = Some(server.clone()),
            Entry::Login { subject: Subject::User(name), allow: false } => {
                all.denied_users.insert(name.clone());
            }
            Entry::Login { subject: Subject::Group(name), allow: false } => {
                all.denied_groups.insert(name.clone());
            }
            Entry::Login { .. }
            | Entry::MaxAge(_)
            | Entry::MaxAgeExempt(_)
            | Entry::HostAttribute
            | Entry::AccessMap
            | Entry::EveryDoor
            | Entry::Sudo(..)
            | Entry::Share(_)
            | Entry::SshAuthority(_)
            | Entry::OnRevoke(_)
            | Entry::MaxRevokedPercent(_)
            | Entry::SlurmAccount(_) => {}
        }
    }
    all
}

pub fn grantees(merged: &Merged<'_>) -> BTreeSet<String> {
    let subjects =
        merged.winners.iter().filter(|it| !it.is_a_denial()).flat_map(|it| it.subjects());
    subjects
        .filter(|it| !matches!(it, Subject::Netgroup(_)))
        .map(|it| it.to_string().replacen(' ', ":", 1))
        .collect()
}
