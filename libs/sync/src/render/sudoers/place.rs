//! Where `[sudoers]` has no `ldap_base`, roles are sought in the whole directory, parts of which ordinary
//! users may write. Then only those grant anything that have counted so far.

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::lines;
use nsscache_generation::sudoers::role_of;

use super::syntax::{self, mark_of};
use crate::progress::Summary;
use crate::resolve::Inputs;
use crate::resolve::ledger::Ledger;
use crate::source::directory::{SudoRole, digest, label};

const ADVICE: &str = "[sudoers] needs an ldap_base of its own, where only administrators may write";

pub fn in_their_place(
    inputs: &Inputs<'_>,
    mut roles: Vec<SudoRole>,
    ledger: &mut Ledger,
) -> Vec<SudoRole> {
    let settings = inputs.config.settings(Map::Sudoers);
    if settings.get("ldap_base") == settings.own("ldap_base") {
        ledger.roles.clear();
        return roles;
    }
    inputs.progress.warn(&format!(
        "{}: {ADVICE}; until then no new role grants anything",
        settings.place("ldap_base")
    ));
    if ledger.roles.is_empty() {
        ledger.roles.extend(in_last_map(inputs, &roles));
        // It stands for none, so that a later role cannot pass for one that the last map had.
        ledger.roles.insert(0);
    }
    let mut summary = Summary::of("role");
    roles.retain_mut(|role| {
        if ledger.roles.contains(&digest(&role.origin)) {
            return true;
        }
        summary.add("granted nothing, since [sudoers] has no ldap_base", || {
            label("role", &role.name, &role.origin)
        });
        role.commands = role.commands.iter().filter(|it| syntax::is_denial(it)).collect();
        role.options = Default::default();
        !role.commands.is_empty()
    });
    summary.report(inputs.progress);
    roles
}

/// A line shows only its role's name. Of namesakes, those count whose users such a line has.
fn in_last_map(inputs: &Inputs<'_>, roles: &[SudoRole]) -> Vec<u64> {
    let (mut last, mut counts) =
        (HashMap::<_, HashSet<_>>::default(), HashMap::<_, usize>::default());
    for (mark, line) in
        lines(inputs.previous.text(Map::Sudoers)).filter_map(|it| Some((role_of(it)?, it)))
    {
        last.entry(mark).or_default().extend(crate::resolve::names_in(line));
    }
    roles.iter().for_each(|role| *counts.entry(&role.name).or_default() += 1);
    let has_counted = |role: &&SudoRole| {
        last.get(&*mark_of(role)).is_some_and(|users| {
            counts[&role.name] == 1 || role.users.iter().all(|it| users.contains(it))
        })
    };
    roles.iter().filter(has_counted).map(|role| digest(&role.origin)).collect()
}
