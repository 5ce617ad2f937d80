//! A merged policy, as the key command, sudo and `nsscache-kube` read it. A text without rules is `None`.

use anyhow::{Context, Result};
use nsscache_common::access::rules::{self, Kind, Rule};
use nsscache_common::{Places, access};
use nsscache_generation::policy::{Entry, Key, Labels, Merged, NOBODY, Policy, Subject};

use super::login;
use crate::fs::exists_and_is_trusted;
use crate::state::APPLIED_POLICY;
use crate::state::policy::{AppliedPolicy, Kubernetes};
use crate::system::sudoers;

pub fn login(merged: &Merged<'_>, labels: &Labels) -> Result<Option<String>> {
    let node_names = node_names(labels)?;
    let (mut all, mut has_netgroups) = (Vec::new(), false);
    for (entry, item) in merged.entries() {
        let mut add = |kind, value: &str| all.push((kind, value.to_owned(), item));
        match entry {
            Entry::MaxAge(age) => add(Kind::MaxAge, &age.as_secs().to_string()),
            Entry::MaxAgeExempt(groups) => groups.iter().for_each(|group| add(Kind::Exempt, group)),
            Entry::HostAttribute => node_names.clone().for_each(|name| add(Kind::Host, name)),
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
            Entry::Sudo(..) | Entry::Issuer(_) | Entry::ApiServer(_) => {}
        }
    }
    all.extend(merged.overruled.map(|item| (Kind::AllowUser, NOBODY.into(), item)));
    let all: Vec<_> =
        all.iter().map(|(kind, value, item)| Rule { kind: *kind, value, item }).collect();
    Ok((!all.is_empty()).then(|| String::from_utf8(rules::to_text(&all))).transpose()?)
}

/// The file and line from which a login rule comes.
pub fn place_of(merged: &Merged<'_>, rule: &Rule<'_>) -> String {
    let gives_it = |key: &Key| match key {
        Key::MaxAge => rule.kind == Kind::MaxAge,
        Key::HostAttribute => rule.kind == Kind::Host,
        Key::Login(subject) => subject.name() == rule.value,
        Key::MaxAgeExempt | Key::Sudo(_) | Key::Issuer(_) | Key::ApiServer => false,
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

pub fn kubernetes(merged: &Merged<'_>, labels: &Labels) -> Result<Kubernetes> {
    let node_names = node_names(labels)?.map(String::from).collect();
    let mut all = Kubernetes { node_names, ..Kubernetes::default() };
    for (entry, _) in merged.entries() {
        match entry {
            Entry::Issuer(issuer) => all.issuers.push(issuer.clone()),
            Entry::ApiServer(server) => all.api_server = Some(server.clone()),
            Entry::MaxAge(age) => all.max_age_seconds = Some(age.as_secs()),
            Entry::MaxAgeExempt(groups) => all.max_age_exempt.clone_from(groups),
            Entry::Login { subject, allow: false } => {
                _ = match subject {
                    Subject::User(name) => all.denied_users.insert(name.clone()),
                    Subject::Group(name) => all.denied_groups.insert(name.clone()),
                    Subject::Netgroup(name) => all.denied_netgroups.insert(name.clone()),
                }
            }
            // These say who has a shell on one node. In a cluster, its bindings say that.
            Entry::Login { allow: true, .. } | Entry::HostAttribute | Entry::Sudo(..) => {}
        }
    }
    Ok(all)
}

/// The rules that `nsscache-kube` goes by.
#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    /// The name of the policy that they come from.
    pub name: String,
    pub kubernetes: Kubernetes,
    /// Why a later policy is not in force.
    pub failure: Option<String>,
}

impl Rules {
    pub fn of(policy: &Policy, labels: &Labels) -> Result<Self> {
        let kubernetes = kubernetes(&policy.merged(labels)?, labels)?;
        Ok(Self { name: policy.name(), kubernetes, failure: None })
    }

    /// The rules that `policy apply` or `pull --apply-policy` has put in force for these maps.
    pub fn applied(places: Places<'_>) -> Result<Option<Self>> {
        let folder = access::folder_of_rules(places);
        // Whoever could write the file could name any issuer.
        exists_and_is_trusted(&APPLIED_POLICY.at(folder).path)?;
        let applied = AppliedPolicy::read(folder)?.filter(|it| !it.is_for_denials_alone());
        let Some(AppliedPolicy { name, mut kubernetes, failure, feed_denials, .. }) = applied
        else {
            return Ok(None);
        };
        for Rule { kind, value, .. } in login::parsed(feed_denials.as_deref()) {
            kubernetes.denied_users.extend((kind == Kind::DenyUser).then(|| value.into()));
            kubernetes.denied_groups.extend((kind == Kind::DenyGroup).then(|| value.into()));
            kubernetes.denied_netgroups.extend((kind == Kind::DenyNetgroup).then(|| value.into()));
        }
        Ok(Some(Self { name, kubernetes, failure }))
    }
}
