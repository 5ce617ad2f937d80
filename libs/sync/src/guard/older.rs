//! Tests of what a replica that lags, or a backup, may and may not change.

use nsscache_common::Map;

use crate::source::directory::{Directory, Member};
use crate::testing::{FORCED, Flags, Site};

const OLDER: &str = "would go back to older entries";

/// It has been synced from the server `a` at the time 10. The copy is that of the server `b`.
fn site_and_replica() -> (Site, Directory) {
    let mut site = Site::with_users(4);
    site.staff.settings =
        "maps = passwd, group, shadow, sshkey, sudoers\nldap_nested_groups = 1".into();
    site.staff.set_members("cn=lab", "u0 u1 u2");
    site.staff.add_group("all", 10_001, "u3").members.push(Member::Entry(b"cn=lab"));
    site.staff.add_role("a", "u0 u1", "ALL");
    site.staff.add_role("b", "u2", "ALL");
    site.staff.date_all("b", 10);
    let replica = site.staff.entries.clone();
    site.staff.date_all("a", 10);
    site.sync();
    (site, replica)
}

/// Each takes some access away.
const CHANGES: [fn(&mut Site); 8] = [
    |it| {
        let user = it.staff.user("uid=u0");
        (user.disabled, user.claim.changed_at) = (Some("nsAccountLock is true"), 20);
    },
    |it| {
        it.staff.set_keys("uid=u0", &[]);
        it.staff.user("uid=u0").claim.changed_at = 20;
    },
    |it| {
        it.staff.add_shadow("uid=u0", "*", ",,,,,5,");
        it.staff.user("uid=u0").claim.changed_at = 20;
    },
    |it| it.staff.remove("uid=u3"),
    |it| {
        it.staff.set_members("cn=lab", "u1 u2");
        it.staff.group("cn=lab").claim.changed_at = 20;
    },
    |it| it.staff.remove("cn=all"),
    |it| drop(it.staff.entries.sudo_roles.pop()),
    |it| {
        let role = &mut it.staff.entries.sudo_roles[0];
        (role.users, role.changed_at) = (["u1"].into_iter().collect(), 20);
    },
];

#[test]
fn a_replica_gives_nothing_back_unless_it_is_forced_to() {
    for (number, change) in CHANGES.iter().enumerate() {
        let (mut site, replica) = site_and_replica();
        let first = site.files.texts.clone();
        change(&mut site);
        site.sync();
        let (latest, read_at) =
            (std::mem::replace(&mut site.staff.entries, replica.clone()), site.clock);
        (0..2).for_each(|_| drop(site.assert_fails_unchanged(OLDER).fails("--force-write")));
        assert_eq!(site.files.read_at, Some(read_at), "{number}");

        site.staff.entries = latest;
        site.sync();
        site.staff.entries = replica;
        site.run(FORCED).ok();
        site.sync();
        assert!(site.files.texts == first, "{number}");
    }
}

#[test]
fn a_backup_on_the_same_server_is_known_by_its_marks_even_after_later_writes() {
    let (mut site, _) = site_and_replica();
    let mark = |site: &mut Site, time| {
        site.staff
            .entries
            .readings
            .values_mut()
            .for_each(|it| it.marks = [("0".into(), time)].into())
    };
    let backup = site.staff.entries.clone();
    site.staff.remove("uid=u3");
    mark(&mut site, 20);
    site.sync();
    site.staff.entries = backup;
    for time in [10, 30] {
        mark(&mut site, time);
        site.assert_fails_unchanged("restored from a backup");
    }
    // What is done in the restored directory still counts.
    site.staff.remove("uid=u1");
    site.run(Flags::default()).fails(OLDER);
    assert_eq!(site.names(Map::Passwd), "u0 u2");
}

#[test]
fn an_entry_may_return_as_it_was_to_the_server_from_which_it_went() {
    let (mut site, _) = site_and_replica();
    let whole = site.staff.entries.clone();
    site.staff.remove("uid=u0");
    site.sync();
    site.staff.entries = whole;
    site.sync();
    assert_eq!(site.names(Map::Passwd), "u0 u1 u2 u3");
}

#[test]
fn what_a_replica_has_yet_to_get_stays() {
    let (mut site, replica) = site_and_replica();
    site.staff.add_user("new", 30_000).claim.changed_at = 20;
    site.staff.add_role("careful", "u1", "!/bin/sh").changed_at = 20;
    CHANGES[0](&mut site);
    site.sync();
    site.staff.entries = replica;
    site.assert_fails_unchanged("kept: new, u0").fails("kept: careful");
}

#[test]
fn a_controller_whose_own_times_are_lower_is_believed_once_it_has_shown_the_same() {
    let (mut site, _) = site_and_replica();
    site.staff.date_all("b", 5);
    site.staff.entries.readings.values_mut().for_each(|it| it.has_own_times = true);
    site.sync();
    site.staff.set_keys("uid=u0", &["new"]);
    site.staff.user("uid=u0").claim.changed_at = 6;
    site.sync();
    assert_eq!(site.keys_of("u0"), "new");
}

#[test]
fn a_standby_that_tells_no_times_takes_access_away_and_gives_none_back() {
    let (mut site, _) = site_and_replica();
    site.staff.date_all("a", 0);
    let mut standby = site.staff.entries.clone();
    standby.readings.values_mut().for_each(|it| (it.server, it.is_standby) = ("b".into(), true));
    site.staff.user("uid=u0").disabled = Some("nsAccountLock is true");
    site.staff.set_members("cn=lab", "u2");
    site.sync();
    site.staff.entries = standby;
    let before = site.granting_texts();
    site.run(Flags::default()).fails(OLDER);
    assert!(site.granting_texts() == before);
    site.staff.set_members("cn=lab", "u1");
    site.run(Flags::default()).fails(OLDER);
    assert_eq!((&*site.members_of("lab"), &*site.members_of("all")), ("", "u3"));
}

#[test]
fn a_replica_lifts_no_lock_that_a_group_has_brought() {
    let (mut site, replica) = site_and_replica();
    site.staff.user("uid=u0").disabled = Some(crate::source::reasons::BY_FILTER);
    site.staff.group("cn=all").claim.changed_at = 20;
    site.sync();
    site.staff.entries = replica;
    site.run(Flags::default()).fails(OLDER);
    assert_eq!(site.keys_of("u0"), "");
}

#[test]
fn roles_of_one_name_are_told_apart() {
    let (mut site, _) = site_and_replica();
    let roles = &mut site.staff.entries.sudo_roles;
    (roles[1].name, roles[0].changed_at) = (roles[0].name.clone(), 20);
    site.sync();
    site.sync();
    site.staff.entries.sudo_roles.remove(0);
    site.sync();
    let rules = str::from_utf8(&site.files.texts[&Map::Sudoers]).unwrap();
    assert!(rules.contains("u2") && !rules.contains("u0"), "{rules}");
}

#[test]
fn a_role_that_a_replica_lacks_keeps_its_place_before_a_denial() {
    let (mut site, _) = site_and_replica();
    site.staff.add_role("z", "u3", "!/bin/sh").changed_at = 10;
    let replica = site.staff.entries.clone();
    site.staff.add_role("c", "u3", "ALL").changed_at = 20;
    site.staff.user("uid=u0").claim.changed_at = 20;
    site.sync();
    site.staff.entries = replica;
    site.assert_fails_unchanged(OLDER);
}
