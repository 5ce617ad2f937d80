//! Where `[sudoers]` has no `ldap_base`, roles are sought in the whole directory, parts of which ordinary
//! users may write. Then only those grant anything that have counted so far.

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::lines;
use nsscache_generation::sudoers::role_of;

use super::syntax::{self, mark_of};
use crate::progress::Summary;
use crate::resolve::Inputs;
use crate::resolve::ledger::{Ledger, RestrictionKind};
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
        let disabled =
            ledger.users.restrictions.iter().filter(|it| it.kind == RestrictionKind::Disabled);
        let disabled = HashSet::from_iter(disabled.map(|it| &*it.name));
        ledger.roles.extend(in_last_map(inputs, &roles, &disabled));
        // It stands for none, so that a later role cannot pass for one that the last map had.
        ledger.roles.insert(0);
    }
    // Another entry may come to a deleted role's DN. While a missing one has its line, a guard may hold it.
    let named = HashSet::from_iter(roles.iter().map(mark_of));
    if lines(inputs.previous.text(Map::Sudoers))
        .filter_map(role_of)
        .all(|mark| named.contains(mark))
    {
        let present = HashSet::from_iter(roles.iter().map(|it| digest(&it.origin)).chain([0]));
        ledger.roles.retain(|it| present.contains(it));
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
fn in_last_map(inputs: &Inputs<'_>, roles: &[SudoRole], disabled: &HashSet<&[u8]>) -> Vec<u64> {
    let (mut last, mut counts) =
        (HashMap::<_, HashSet<_>>::default(), HashMap::<_, usize>::default());
    for (mark, line) in
        lines(inputs.previous.text(Map::Sudoers)).filter_map(|it| Some((role_of(it)?, it)))
    {
        last.entry(mark).or_default().extend(crate::resolve::names_in(line));
    }
    roles.iter().for_each(|role| *counts.entry(&role.name).or_default() += 1);
    let has_counted = |role: &&SudoRole| {
        let waits_for_an_unlock =
            !last.is_empty() && role.users.iter().all(|it| disabled.contains(it));
        waits_for_an_unlock
            || last.get(&*mark_of(role)).is_some_and(|users| {
                counts[&role.name] == 1 || role.users.iter().all(|it| users.contains(it))
            })
    };
    roles.iter().filter(has_counted).map(|role| digest(&role.origin)).collect()
}

#[cfg(test)]
mod tests {
    use nsscache_common::Map;

    use crate::testing::{FORCED, Site};

    #[test]
    fn without_a_base_of_their_own_only_todays_roles_grant() {
        let mut site = Site::with_users(4);
        let settings = "maps = passwd, group, sudoers\nldap_base = dc=a\n[sudoers]\n";
        site.staff.settings = format!("{settings}ldap_base = ou=sudoers");
        site.staff.add_role("old", "u0", "ALL");
        site.staff.add_role("locked", "u1", "ALL");
        site.staff.user("uid=u1").disabled = Some("locked");
        site.sync();
        let granted = |site: &mut Site| {
            site.run(FORCED).ok();
            let text = site.text(Map::Sudoers);
            Vec::from_iter(["u0", "u1", "u2"].into_iter().filter(|it| text.contains(it))).join(" ")
        };
        site.staff.settings = settings.into();
        site.staff.add_role("new", "u2", "ALL");
        assert_eq!(granted(&mut site), "u0");
        site.staff.user("uid=u1").disabled = None;
        assert_eq!(granted(&mut site), "u0 u1");

        site.staff.entries.sudo_roles.remove(0);
        (0..2).for_each(|_| assert_eq!(granted(&mut site), "u1"));
        site.staff.add_role("old", "u2", "ALL");
        assert_eq!(granted(&mut site), "u1");
    }
}
