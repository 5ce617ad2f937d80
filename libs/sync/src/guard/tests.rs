use nsscache_common::Map;
use nsscache_generation::guard::LossHistory;

use crate::source::directory::{Member, Members};
use crate::source::reasons::BY_FILTER;
use crate::testing::{FORCED, Flags, MemoryDestination, Site, bytes};

const LOCKED: &str = "nsAccountLock is true";

/// It has been synced, and all of its users are in `lab`.
fn site_with_members(count: i64) -> Site {
    let mut site = Site::with_users(0);
    let members = site.staff.add_users("u", count, 20_000);
    site.staff.set_members("cn=lab", &members);
    site.sync();
    site
}

fn site_with_users(count: i64) -> Site {
    let mut site = Site::with_users(count);
    site.sync();
    site
}

fn allowing(allow_removed: usize) -> Flags<'static> {
    Flags { allow_removed, ..Flags::default() }
}

fn user_count(site: &Site) -> usize {
    site.text(Map::Passwd).lines().count()
}

#[test]
fn a_fifth_may_go_and_more_only_if_the_site_says_so() {
    let mut site = site_with_users(100);
    site.staff.remove_users("u", 0..20);
    site.sync();
    site.staff.remove_users("u", 20..37);
    site.assert_fails_unchanged("passwd would lose 17 of its 80 entries");
    site.staff.settings = "max_removed_percent = 25".into();
    site.sync();
    assert_eq!(user_count(&site), 63);
}

#[test]
fn ten_may_always_go_but_no_count_empties_a_map() {
    let mut site = site_with_users(12);
    site.staff.remove_users("u", 0..10);
    site.sync();
    site.staff.remove_users("u", 10..12);
    site.assert_fails_unchanged("passwd would be empty");
    site.run(allowing(100)).fails("passwd would be empty");
    assert_eq!(site.users(), "u10:20010 u11:20011");
}

#[test]
fn a_run_of_another_map_answers_for_the_users_that_it_rests_on() {
    let mut site = site_with_members(80);
    site.staff.remove_users("u", 0..17);
    let before = site.files.texts.clone();
    site.run(Flags { maps: &["group"], ..Flags::default() }).fails("passwd would lose 17");
    assert!(site.files.texts == before);
    site.run(Flags { maps: &["group"], ..FORCED }).ok();
    assert_eq!((user_count(&site), site.text(Map::Group).matches('u').count()), (80, 63));
}

fn with_keys(site: &Site) -> usize {
    site.text(Map::Sshkey).matches('[').count()
}

fn names(numbers: std::ops::Range<u32>) -> String {
    String::from_iter(numbers.map(|number| format!("u{number} ")))
}

#[test]
fn any_number_of_locks_goes_out_and_so_do_members_of_a_group_that_lists_others() {
    let mut site = site_with_members(40);
    site.staff.entries.users[..15].iter_mut().for_each(|user| user.disabled = Some(LOCKED));
    site.staff.set_members("cn=lab", "u39");
    site.sync();
    assert_eq!((with_keys(&site), &*site.members_of("lab")), (25, "u39"));
}

#[test]
fn an_emptied_group_keeps_its_members_also_in_the_groups_that_hold_it() {
    let mut site = site_with_members(40);
    site.staff.settings = "ldap_nested_groups = true".into();
    site.staff.add_group("all", 10_001, "root").members.push(Member::Entry(b"cn=lab"));
    site.sync();
    site.staff.set_members("cn=lab", "");
    site.assert_fails_unchanged("group would lose 40 of its 81 memberships");
    site.staff.user("uid=u0").disabled = Some(LOCKED);
    site.run(allowing(38)).fails("--allow-removed 39");
    assert!(
        site.members_of("lab").starts_with("u1 ") && site.members_of("all").starts_with("root u1 ")
    );
    site.run(allowing(39)).ok();
    assert_eq!(site.members_of("all"), "root");
}

#[test]
fn a_hold_lets_all_else_out_and_ends_when_the_entries_return() {
    let mut site = site_with_members(40);
    let whole = site.staff.entries.clone();
    site.staff.remove_users("u", 0..13);
    site.staff.user("uid=u20").disabled = Some(LOCKED);
    site.staff.set_keys("uid=u21", &[]);
    site.staff.set_members("cn=lab", &names(1..39));
    // She asks for a held uid.
    site.staff.add_user("new", 20_005);
    site.run(Flags::default())
        .fails("13 of its 40 entries")
        .fails("kept: u0, u1, u10")
        .fails("`sync --dry-run`");
    assert_eq!(
        (user_count(&site), with_keys(&site), site.files.read_at),
        (40, 38, Some(site.clock))
    );
    let members = site.members_of("lab");
    assert!(members.starts_with("u1 u10 ") && !members.contains("u20") && !members.contains("u39"));

    site.staff.remove_users("u", 30..32);
    site.run(Flags::default()).fails("13 of its 40 entries");
    assert_eq!(user_count(&site), 38);
    site.staff.entries = whole;
    site.sync();
    assert!(!String::from_utf8(site.files.ledger.unwrap().into()).unwrap().contains("held"));
}

#[test]
fn held_users_of_whom_only_the_maps_know_keep_the_groups_that_list_them_by_dn() {
    let mut site = site_with_members(40);
    let mut members = Members::default();
    (0..40).for_each(|number| members.push(Member::Entry(format!("uid=u{number}").as_bytes())));
    (site.staff.group("cn=lab").members, site.files.ledger) = (members, None);
    let whole = site.staff.entries.clone();
    site.staff.remove_users("u", 0..13);
    (0..2).for_each(|_| drop(site.assert_fails_unchanged("13 of its 40 entries")));
    site.staff.entries = whole;
    assert_eq!(site.sync(), "");
}

#[test]
fn users_who_all_turn_faulty_are_held_and_can_still_be_locked() {
    let mut site = site_with_members(20);
    site.staff.entries.users.iter_mut().for_each(|user| user.claim.id = None);
    site.assert_fails_unchanged("passwd would be empty");
    site.staff.user("uid=u0").disabled = Some(LOCKED);
    site.staff.set_keys("uid=u1", &[]);
    site.run(Flags::default()).fails("passwd would be empty");
    assert_eq!((user_count(&site), with_keys(&site)), (20, 18));
}

#[test]
fn values_that_vanish_from_many_entries_are_held() {
    type Edit = fn(&mut crate::source::directory::Directory);
    let edits: [(&str, Edit); 5] = [
        ("sshkey would lose 15 of its 15", |it| {
            it.keys.iter_mut().for_each(|it| it.values = Default::default())
        }),
        ("the password of 30", |it| it.shadows.iter_mut().for_each(|it| it.password = None)),
        ("the expiry of 15", |it| {
            it.shadows.iter_mut().for_each(|it| it.numbers = Some([None; 7]))
        }),
        ("the shell of 30", |it| it.users.iter_mut().for_each(|it| it.shell = bytes(""))),
        ("the lock of 15", |it| it.users.iter_mut().for_each(|it| it.disabled = None)),
    ];
    for (cause, edit) in edits {
        let mut site = Site::with_users(30);
        (0..30).for_each(|number| {
            site.staff.add_shadow(&format!("uid=u{number}"), "$6$x", ",,,,,99999,")
        });
        site.staff.entries.users.iter_mut().for_each(|user| user.shell = bytes("/bin/sh"));
        site.staff.entries.users[..15].iter_mut().for_each(|user| user.disabled = Some(LOCKED));
        site.sync();
        let before = site.files.texts.clone();
        edit(&mut site.staff.entries);
        site.assert_fails_unchanged(cause);
        site.run(FORCED).ok();
        assert!(site.files.texts != before, "{cause}");
    }
}

#[test]
fn unlocks_that_the_directory_states_go_out() {
    let mut site = Site::with_users(30);
    site.staff.entries.users.iter_mut().for_each(|user| user.disabled = Some(LOCKED));
    site.sync();
    site.staff
        .entries
        .users
        .iter_mut()
        .for_each(|user| (user.disabled, user.shown_locks) = (None, 1));
    site.sync();
    assert_eq!(with_keys(&site), 30);
}

#[test]
fn the_few_locks_and_keys_of_a_small_site_do_not_vanish_from_entries_that_have_not_changed() {
    let mut site = Site::with_users(3);
    site.staff.user("uid=u0").disabled = Some(LOCKED);
    site.staff.date_all("a", 5);
    site.sync();
    site.staff.user("uid=u0").disabled = None;
    (0..3).for_each(|number| site.staff.set_keys(&format!("uid=u{number}"), &[]));
    site.assert_fails_unchanged("a lock has left").fails("no key is left");
}

#[test]
fn one_kind_of_lock_or_an_expiry_does_not_vanish_from_an_entry_that_has_not_changed() {
    let mut site = Site::with_users(30);
    site.staff.user("uid=u0").disabled = Some(LOCKED);
    site.staff.user("uid=u1").disabled = Some("loginDisabled is true");
    site.staff.add_shadow("uid=u2", "*", ",,,,,5,");
    site.staff.date_all("a", 5);
    site.sync();
    site.staff.user("uid=u0").disabled = None;
    site.staff.entries.shadows.clear();
    site.assert_fails_unchanged("a lock has left").fails("an expiry has left");
}

#[test]
fn a_negated_filter_locks_many_but_not_all_at_once() {
    for (locked, keys) in [(29, 1), (30, 30)] {
        let mut site = Site::with_users(30);
        site.staff.settings = "ldap_disabled_filter = (!(memberOf=cn=active))".into();
        site.staff.date_all("a", 5);
        site.sync();
        for user in &mut site.staff.entries.users[..locked] {
            (user.disabled, user.is_lock_configured) = (Some(BY_FILTER), true);
        }
        assert_eq!(
            (site.run(Flags::default()).error.is_some(), with_keys(&site)),
            (locked == 30, keys)
        );
    }
}

#[test]
fn one_hidden_lock_shuts_its_user_out_and_many_are_held() {
    let mut site = site_with_users(30);
    site.staff.user("uid=u0").hidden_lock = Some("userAccountControl");
    assert!(site.sync().contains("not shown its lock: 1 user: user \"u0\""));
    assert_eq!(with_keys(&site), 29);
    site.staff.add_user("new", 30_000);
    site.staff
        .entries
        .users
        .iter_mut()
        .for_each(|user| user.hidden_lock = Some("userAccountControl"));
    site.run(Flags::default()).fails("shows no userAccountControl, nor do most others");
    assert_eq!((with_keys(&site), &*site.keys_of("new")), (29, ""));
}

#[test]
fn locks_that_only_new_settings_bring_are_held_and_the_same_locks_by_the_directory_are_not() {
    for (settings, keys) in [("ldap_disabled_filter = (x=*)", 29), ("", 0)] {
        let mut site = Site::with_users(30);
        site.staff.date_all("a", 5);
        site.sync();
        site.staff.settings = settings.into();
        let by_filter = (Some(BY_FILTER), true);
        site.staff
            .entries
            .users
            .iter_mut()
            .for_each(|it| (it.disabled, it.is_lock_configured) = by_filter);
        site.staff.user("uid=u0").is_lock_configured = false;
        for _ in 0..2 {
            let error = site.run(Flags::default()).error.unwrap_or_default();
            assert_eq!(
                (with_keys(&site), error.contains("locked by its settings")),
                (keys, keys > 0)
            );
        }
    }
}

#[test]
fn members_whom_only_new_settings_take_are_held() {
    let mut site = site_with_members(30);
    site.staff.settings = "ldap_nested_groups = true".into();
    site.staff.add_group("all", 10_001, "root daemon").members.push(Member::Entry(b"cn=lab"));
    site.staff.date_all("a", 5);
    site.sync();
    site.staff.settings.clear();
    site.assert_fails_unchanged("30 of its 62 memberships by new settings");
    site.staff.set_members("cn=all", "root");
    site.run(Flags::default()).fails("by new settings");
    assert!(site.members_of("all").starts_with("root u0 "));
}

#[test]
fn many_new_ids_names_or_homes_are_held_with_their_groups_and_a_lock_still_goes_out() {
    type Edit = fn(&mut crate::source::directory::User);
    let edits: [Edit; 4] = [
        |it| it.claim.id = it.claim.id.map(|id| id + 1),
        |it| it.gid = Some(110_000),
        |it| it.claim.name = [&it.claim.name, &b"x"[..]].concat().into(),
        |it| it.home = bytes("/srv"),
    ];
    for edit in edits {
        let mut site = site_with_members(20);
        site.staff.entries.users.iter_mut().for_each(edit);
        let listed =
            site.staff.entries.users.iter().map(|it| String::from_utf8_lossy(&it.claim.name) + " ");
        site.staff.set_members("cn=lab", &String::from_iter(listed));
        site.staff.group("cn=lab").claim.id = Some(110_000);
        site.assert_fails_unchanged("20 of its 20 entries other ids")
            .fails("--force-write lifts it");
        site.staff.user("uid=u0").disabled = Some(LOCKED);
        site.run(allowing(100)).fails("other ids");
        assert_eq!(with_keys(&site), 19);
        site.run(FORCED).ok();
        assert!(site.text(Map::Group).starts_with("lab:*:110000:u1"));
    }
}

#[test]
fn a_map_that_cannot_be_read_holds_up_no_lock() {
    for map in [Map::Group, Map::Sshkey] {
        let mut site = site_with_members(3);
        let entries = &mut site.staff.entries;
        if map == Map::Group {
            entries.groups.clear()
        } else {
            entries.keys.clear()
        }
        entries.failures.insert(map, "no such base".into());
        site.staff.user("uid=u0").disabled = Some(LOCKED);
        site.run(FORCED).fails("map stays as it was: no such base");
        assert_eq!((with_keys(&site), &*site.members_of("lab")), (2, "u1 u2"));
    }
}

fn site_with_roles() -> Site {
    let mut site = Site::with_users(15);
    site.staff.settings = "maps = passwd, group, shadow, sshkey, sudoers".into();
    (0..15).for_each(|n| _ = site.staff.add_role(&format!("r{n:02}"), &format!("u{n}"), "ALL"));
    site.sync();
    site
}

#[test]
fn any_number_of_sudo_roles_may_go_but_not_all() {
    let mut site = site_with_roles();
    site.staff.entries.sudo_roles.truncate(2);
    site.sync();
    assert_eq!(site.text(Map::Sudoers).lines().count(), 2);
    site.staff.entries.sudo_roles.clear();
    site.assert_fails_unchanged("sudoers would be empty");
    site.run(allowing(2)).ok();
    assert_eq!(site.text(Map::Sudoers), "");
}

#[test]
fn a_denial_that_cannot_be_written_takes_its_users_grants_and_holds_up_no_removal() {
    for (command, order) in [("!/bin/refused", "1"), ("!/bin/sh", "last"), ("!/bin/a\\b", "1")] {
        let mut site = site_with_roles();
        site.staff.entries.sudo_roles.truncate(2);
        site.staff.add_role("team", "%lab", "ALL");
        site.staff.add_role("careful", "u1", command).order = Some(bytes(order));
        site.run(Flags::default()).fails("\"careful\"").fails("denies a command");
        let expected = "u0 ALL = ALL # sudoRole r00\n%lab, !u1 ALL = ALL # sudoRole team\n";
        assert_eq!(site.text(Map::Sudoers), expected, "{command}");
    }
}

#[test]
fn a_role_s_option_holds_for_its_users_unless_that_would_lift_a_limit_elsewhere() {
    let mut site = site_with_roles();
    site.staff.entries.sudo_roles.clear();
    site.staff.add_role("a", "u0", "ALL").options =
        ["requiretty", "umask=0077"].into_iter().collect();
    let elsewhere = site.staff.add_role("b", "u1", "ALL");
    (elsewhere.hosts, elsewhere.options) =
        (["n1"].into_iter().collect(), ["!env_reset", "rootpw"].into_iter().collect());
    assert!(site.sync().contains("\"!env_reset\" of \"b\""));
    let text = site.text(Map::Sudoers);
    let defaults =
        text.lines().filter_map(|line| line.strip_prefix("Defaults:")?.split(" #").next());
    assert_eq!(Vec::from_iter(defaults), ["u0 umask=\"0077\"", "u0 requiretty", "u1 rootpw"]);
}

#[test]
fn members_in_an_unread_attribute_empty_no_group_however_few_they_are() {
    let mut site = site_with_members(2);
    let mut unread = Members::default();
    [b"uid=u0", b"uid=u1"].iter().for_each(|it| unread.push(Member::Entry(*it)));
    site.staff.add_group("empty", 10_001, "");
    site.sync();
    site.staff.set_members("cn=lab", "");
    site.staff.group("cn=lab").unread = vec![("read that", unread)];
    site.assert_fails_unchanged("read that");
    assert!(site.run(FORCED).ok().contains("read that: 2 members"));
    assert_eq!(site.text(Map::Group), "empty:*:10001:\nlab:*:10000:\n");
}

#[test]
fn a_site_without_groups_goes_on_once_it_has_said_so() {
    let mut site = Site::with_users(2);
    site.staff.remove("cn=lab");
    site.assert_fails_unchanged("group would be empty");
    site.run(FORCED).ok();
    site.staff.remove("uid=u0");
    site.sync();
    assert_eq!(site.users(), "u1:20001");
}

#[test]
fn a_slow_mass_deletion_is_held_until_the_operator_lets_it_through() {
    let mut site = Site { history: Some(LossHistory::default()), ..site_with_users(100) };
    for first in [0, 10] {
        site.staff.remove_users("u", first..first + 10);
        site.sync();
    }
    site.staff.remove_users("u", 20..30);
    site.assert_fails_unchanged("would lose 10 of its 80");
    // A restart forgets the trend, but not the hold.
    site.history = None;
    site.assert_fails_unchanged("--allow-removed 10");
    site.run(allowing(10)).ok();
    assert_eq!(user_count(&site), 70);
}

#[test]
fn a_machine_without_maps_is_guarded_by_what_is_published() {
    let mut site = site_with_users(100);
    site.published = Some(std::mem::take(&mut site.files));
    site.staff.remove_users("u", 0..30);
    site.run(Flags::default()).fails("passwd would lose 30 of its 100");
    assert!(user_count(&site) == 100 && site.published.unwrap().texts == site.files.texts);
}

#[test]
fn a_spare_publisher_s_old_maps_bring_no_leaver_back() {
    let mut site = site_with_users(100);
    let spare = site.files.clone();
    site.staff.remove_users("u", 0..30);
    site.run(FORCED).ok();
    site.published =
        Some(MemoryDestination { ledger: None, ..std::mem::replace(&mut site.files, spare) });
    site.sync();
    assert_eq!(user_count(&site), 70);
}

#[test]
fn what_a_rival_publishes_meanwhile_is_guarded_too() {
    let (mut site, rival) = (Site::with_users(70), site_with_users(100).files.texts);
    site.published = Some(MemoryDestination { rival: Some(rival.clone()), ..Default::default() });
    site.run(Flags::default()).fails("passwd would lose 30 of its 100");
    assert!(user_count(&site) == 70 && site.published.unwrap().texts == rival);
}

#[test]
fn a_small_directory_answers_for_its_own_losses_and_holds_up_no_other() {
    let mut site = Site::with_users(200).and_guests();
    site.guests().add_users("g", 16, 30_001);
    site.sync();
    let before = site.lines_starting_with(&['g', 'v']);
    // Beside the staff, these would pass for a few.
    site.guests().remove_users("g", 2..15);
    site.staff.remove("uid=u1");
    site.run(Flags::default()).fails("of guests, passwd would lose 13 of its 16");
    assert!(site.lines_starting_with(&['g', 'v']) == before && !site.users().contains("u1:"));
    site.run(allowing(13)).ok();
    assert!(site.users().starts_with("g0:30001 g1:30002 g15:30016 u0:"));
}

#[test]
fn a_directory_answers_for_the_members_that_it_adds_and_a_leaver_stays_out() {
    let mut site = Site::with_users(3).and_guests();
    site.staff.set_members("cn=lab", "u1");
    let guests = site.guests().add_users("g", 30, 30_001);
    site.guests().add_group("lab", 30_001, &guests);
    site.guests().settings = "may_join_groups = lab".into();
    site.sync();
    site.guests().remove("cn=lab");
    site.staff.remove("uid=u1");
    site.run(Flags::default()).fails("of guests, group would lose 30 of its 30 memberships");
    assert!(!site.users().contains("u1:") && site.text(Map::Group).contains("g29"));

    site.run(FORCED).ok();
    site.staff.is_down = true;
    site.assert_keeps("staff", "it is down");
    site.staff.is_down = false;
    site.sync();
    assert!(site.text(Map::Group).starts_with("lab:*:10000:\n"));
}
