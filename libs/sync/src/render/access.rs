//! The access map: the rules that have each user, host and service, and whose password is each user's.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::access::access_map::{DN, EVERY, HOST, PRINCIPAL, SERVICE, is_a_rule};
use nsscache_common::access::names::folded;
use nsscache_common::record::{Host, Record};
use nsscache_generation::named_lines;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::resolve::{Inputs, Merged, Users, name_fault, untagged};
use crate::source::directory::{Age, HbacEntry, HbacKind, digest};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b',').add(b':').add(b' ');

type Words = BTreeSet<Vec<u8>>;

#[derive(Default)]
struct Rules<'a> {
    for_every_user: Words,
    /// By the user's origin.
    of_users: HashMap<&'a [u8], Words>,
    /// The lines of hosts and services, by their names.
    lines: BTreeMap<Vec<u8>, Words>,
}

pub fn render(inputs: &Inputs<'_>, users: &Users<'_>, merged: &Merged) -> Vec<u8> {
    let old = named_lines(Map::Access, inputs.previous.text(Map::Access));
    let old = old.filter_map(|(name, line)| {
        Some((name, Words::from_iter(Host::parse(line).ok()?.hosts.map(Vec::from))))
    });
    let old = HashMap::from_iter(old);
    let has_hbac = inputs.config.settings(Map::Access).get("ldap_hbac_base").is_some();
    let is_unread = has_hbac && (merged.is_fallback[0] || merged.has_failed(0, Map::Access));
    let Rules { for_every_user, of_users, mut lines } = match has_hbac {
        true => Rules::of(merged.entries.hbac.iter().filter(|_| !is_unread)),
        false => Rules::for_all(),
    };
    if is_unread {
        lines.extend(
            old.iter()
                .filter(|it| it.0.starts_with(b"/"))
                .map(|(name, it)| (name.to_vec(), it.clone())),
        );
    } else if lines.is_empty() {
        inputs.progress.warn(
            "the access map admits nobody: no rule below ldap_hbac_base is on, or may be read",
        );
    }

    let no_words = Words::new();
    for (user, principal) in users.with_own(&merged.entries.principals, |it| &it.0) {
        let (claim, last) = (&user.claim, old.get(users.last_name(user)).unwrap_or(&no_words));
        let mut words = match is_unread {
            true => last.iter().filter(|it| is_a_rule(it)).cloned().collect(),
            false => &for_every_user | of_users.get(&*claim.origin).unwrap_or(&no_words),
        };
        // An entry that is not believed can only take away.
        let is_as_before = merged.is_as_before(claim);
        words.retain(|it| !user.is_filtered_out && (!is_as_before || last.contains(it)));
        let settings = inputs.rules[usize::from(claim.rank)].config.user_settings();
        let is_by_ldap =
            settings.get("passwords").is_some_and(|it| it.eq_ignore_ascii_case("ldap"));
        let checked_as = principal
            .map(|it| (PRINCIPAL, &*it.1))
            .or(is_by_ldap.then(|| (DN, untagged(&claim.origin))));
        let checked_as = checked_as.map(|(start, it)| {
            [start, percent_encode(it, ESCAPED).to_string().as_bytes()].concat()
        });
        // Whoever has taken the name or the DN of a user who is held must not get her account by its password.
        words.extend(
            checked_as
                .filter(|it| claim.age != Age::Absent && (!is_as_before || last.contains(it))),
        );
        if merged.is_fallback[usize::from(claim.rank)] {
            words.extend(last.iter().filter(|it| !is_a_rule(it)).cloned());
        }
        lines.insert(claim.name.to_vec(), words);
    }
    let line = |(name, words): (Vec<u8>, Words)| {
        [&name, &b":"[..], &Vec::from_iter(words).join(&b','), b"\n"].concat()
    };
    lines.into_iter().flat_map(line).collect()
}

impl<'a> Rules<'a> {
    fn for_all() -> Self {
        let every = Words::from([EVERY.into()]);
        let lines = [HOST, SERVICE].map(|start| ([start, EVERY].concat(), every.clone())).into();
        Self { for_every_user: every, lines, ..Self::default() }
    }

    fn of(entries: impl Iterator<Item = &'a HbacEntry>) -> Self {
        let (entries, mut rules) =
            (HashMap::from_iter(entries.map(|it| (&*it.origin, &it.kind))), Self::default());
        let within = |origins: Vec<&'a [u8]>| {
            let (mut found, mut to_visit) = (HashSet::default(), origins);
            while let Some(origin) = to_visit.pop() {
                if let (true, Some(HbacKind::Group(members))) =
                    (found.insert(origin), entries.get(origin))
                {
                    to_visit.extend(members.iter());
                }
            }
            found
        };
        for (origin, kind) in &entries {
            let HbacKind::Rule(parts) = kind else { continue };
            let id = format!("{:016x}", digest(origin)).into_bytes();
            let [users, hosts, services] =
                parts.each_ref().map(|it| it.as_ref().map(|it| within(it.iter().collect())));
            rules.for_every_user.extend(users.is_none().then(|| id.clone()));
            for user in users.into_iter().flatten() {
                rules.of_users.entry(user).or_default().insert(id.clone());
            }
            for (start, origins) in [(HOST, hosts), (SERVICE, services)] {
                let name = |origin| match (start, entries.get(origin)?) {
                    (HOST, HbacKind::Host(name)) | (SERVICE, HbacKind::Service(name)) => {
                        Some(&**name).filter(|it| *it != EVERY && name_fault(it).is_none())
                    }
                    _ => None,
                };
                for name in
                    origins.map_or(vec![EVERY], |all| all.into_iter().filter_map(name).collect())
                {
                    rules
                        .lines
                        .entry([start, &folded(name)].concat())
                        .or_default()
                        .insert(id.clone());
                }
            }
        }
        rules
    }
}
