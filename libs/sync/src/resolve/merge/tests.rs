use std::mem::swap;

use nsscache_common::Map;
use nsscache_generation::identity::Match;

use crate::source::directory::Member;
use crate::testing::{Flags, MemorySource, Site, bytes};

/// The staff are `u0` and so on, and `gus` is a guest.
fn site_with_gus(staff: i64) -> Site {
    let mut site = Site::with_users(staff).and_guests();
    site.guests().add_user("gus", 30_001);
    site
}

#[test]
fn a_guest_never_gets_her_namesakes_account_unless_the_site_says_so() {
    let mut site = site_with_gus(2);
    site.guests().add_user("u0", 20_000);
    site.sync();
    assert_eq!(site.keys_of("u0"), "uid=u0@staff");
    let changes: [fn(&mut Site); 4] = [
        |site| site.staff.set_keys("uid=u0", &[]),
        |site| site.staff.user("uid=u0").home = bytes("/a:b"),
        |site| site.staff.remove("uid=u0"),
        |_| {},
    ];
    for change in changes {
        change(&mut site);
        site.sync();
        assert_eq!(site.keys_of("u0"), "");
    }
    assert!(site.sync().contains("may_take_ids_of"));
    site.guests().settings = "may_take_ids_of = staff".into();
    site.sync();
    assert_eq!(site.keys_of("u0"), "uid=u0@guests");
}

#[test]
fn the_higher_wins_what_both_bring_and_a_holder_keeps_what_she_has() {
    let mut site = site_with_gus(0);
    site.staff.add_user("zoe", 20_001);
    site.guests().add_user("abe", 20_001);
    site.guests().add_user("Zoe", 30_002);
    site.sync();
    assert_eq!(site.users(), "gus:30001 zoe:20001");
    site.staff.add_user("gus", 20_002);
    site.staff.add_user("sam", 30_001);
    site.staff.add_group("visitors", 10_001, "");
    assert_eq!(site.sync().matches("([guests] uid=gus) wins").count(), 2);
    assert_eq!(site.users(), "gus:30001 zoe:20001");
    assert_eq!(site.text(Map::Group), "lab:*:10000:\nvisitors:*:30000:\n");

    site.guests().settings = "name_suffix = -g\nid_range = 30000-30001".into();
    site.guests().add_group("club", 30_001, "gus");
    assert!(site.sync().contains("its uid 30002 is outside id_range"));
    assert_eq!(site.users(), "gus-g:30001 zoe:20001");
    site.release(&["gus", "visitors"]);
    assert_eq!(site.users(), "gus:20002 gus-g:30001 zoe:20001");
    assert!(site.text(Map::Passwd).contains("gus-g:x:30001:30000::/home/gus-g:\n"));
    assert_eq!(
        site.text(Map::Group),
        "club-g:*:30001:gus-g\nlab:*:10000:\nvisitors:*:10001:\nvisitors-g:*:30000:\n"
    );
}

#[test]
fn no_directory_joins_anothers_groups_or_names_its_users_unless_the_site_says_so() {
    let mut site = site_with_gus(2);
    site.staff.user("uid=u1").gid = Some(10_002);
    site.staff.set_members("cn=lab", "u0");
    site.staff.add_group("admins", 10_001, "gus");
    site.guests().add_user("pat", 30_002).gid = Some(10_000);
    site.guests().add_group("lab", 30_005, "gus");
    site.guests().add_group("club", 30_001, "u0");
    site.guests().add_group("own", 10_002, "gus");
    let warned = site.sync();
    assert!(warned.contains("may_join_groups") && warned.contains("may_name_users_of"), "{warned}");
    assert_eq!(site.users(), "gus:30001 u0:20000 u1:20001");
    assert_eq!(
        site.text(Map::Group),
        "admins:*:10001:\nclub:*:30001:\nlab:*:10000:u0\nvisitors:*:30000:\n"
    );

    site.staff.settings = "may_name_users_of = guests".into();
    site.guests().settings = "may_join_groups = lab\nmay_name_users_of = staff".into();
    assert_eq!(site.sync() + &site.sync(), "");
    let groups = "admins:*:10001:gus\nclub:*:30001:u0\nlab:*:10000:gus,u0\nown:*:10002:gus\nvisitors:*:30000:\n";
    assert_eq!(site.text(Map::Group), groups);
    site.guests().is_down = true;
    site.assert_keeps("guests", "it is down");
    assert_eq!(site.users(), "gus:30001 pat:30002 u0:20000 u1:20001");
    assert_eq!(site.text(Map::Group), groups);
    (site.staff.is_down, site.guests().is_down) = (true, false);
    site.guests().remove("uid=gus");
    site.assert_keeps("staff", "it is down");
    assert_eq!(site.text(Map::Group), groups.replace("gus,", "").replace("gus", ""));
}

#[test]
fn one_that_is_down_keeps_its_entries_and_holds_up_no_other_but_in_a_first_run() {
    let mut site = site_with_gus(3);
    site.guests().add_shadow("uid=gus", "hash", ",,90,,,,");
    site.guests().add_user("gone", 30_100).disabled = Some("off");
    site.staff.is_down = true;
    site.assert_fails_unchanged("a first run needs the directory staff");
    site.staff.is_down = false;
    site.sync();
    let before = site.lines_starting_with(&['g', 'v']);

    site.guests().is_down = true;
    site.staff.remove("uid=u0");
    site.staff.add_user("gus", 21_000);
    site.assert_keeps("guests", "it is down");
    assert_eq!(site.lines_starting_with(&['g', 'v']), before);
    assert_eq!(site.users(), "gone:30100 gus:30001 u1:20001 u2:20002");
}

#[test]
fn a_faulty_merge_setting_is_named_with_its_file_and_line() {
    let mut site = site_with_gus(1);
    for (setting, cause) in [
        ("id_range = 9-1", "guests.conf:2: id_range: \"9-1\" is not of the form"),
        ("name_suffix = :x", "guests.conf:2: name_suffix: it holds a colon"),
        ("may_name_users_of = all", "\"all\" is none of the directories staff, guests"),
    ] {
        site.guests().settings = setting.into();
        site.assert_fails_unchanged(cause);
    }
}

#[test]
fn a_guest_gets_no_home_or_gid_that_is_or_was_the_staffs() {
    let mut site = site_with_gus(1);
    site.staff.add_group("old", 10_001, "");
    site.staff.add_group("ops", 100, "");
    site.staff.settings = "allow_privileged = ops".into();
    site.sync();
    site.staff.remove("cn=old");
    site.sync();
    site.guests().add_user("abe", 30_002).home = bytes("/home//u0/");
    site.guests().add_user("bea", 30_003).home = bytes("/home/x/../u0");
    site.guests().add_user("cy", 30_004).gid = Some(10_001);
    site.guests().add_user("di", 30_005).gid = Some(100);
    site.guests().add_user("ed", 30_006).home = bytes("/nonexistent");
    site.staff.add_user("sam", 20_002).home = bytes("/home/gus");
    site.staff.add_user("svc", 20_003).home = bytes("/nonexistent");
    let warned = site.sync();
    assert_eq!(site.users(), "ed:30006 gus:30001 svc:20003 u0:20000", "{warned}");
    assert!(warned.contains("its gid 10001 has been that of \"old\""), "{warned}");
}

#[test]
fn an_account_stays_with_its_directory_when_the_ledger_is_lost_or_the_files_change() {
    let mut site = site_with_gus(2);
    site.sync();
    site.files.ledger = None;
    site.staff.remove("uid=u1");
    site.guests().add_user("u1", 20_001);
    assert!(site.sync().contains("may_take_ids_of"));
    assert_eq!(site.users(), "gus:30001 u0:20000");

    swap(&mut site.staff, &mut site.merged[0]);
    site.assert_fails_unchanged("is now the first");
    swap(&mut site.staff, &mut site.merged[0]);

    site.guests().name = "others";
    assert!(site.sync().contains("\"gus\" in the directory guests; may_take_ids_of"));
    assert_eq!(site.users(), "u0:20000");
    site.guests().settings = "may_take_ids_of = guests".into();
    site.sync();
    assert_eq!(site.users(), "gus:30001 u0:20000");
}

#[test]
fn a_member_of_a_trusted_forest_is_found_by_her_sid_also_while_it_is_down() {
    let mut site = site_with_gus(2);
    let sid = |text: &str| [Match::Id.key(text.as_bytes())].into_iter().collect();
    site.guests().user("uid=gus").identities = sid("S-1-5-21-7-1201");
    site.guests().add_user("vera", 30_002).identities = sid("S-1-5-21-8-1201");
    let foreign = Member::Entry(b"cn=s-1-5-21-7-1201,cn=foreignsecurityprincipals,dc=a");
    site.staff.add_group("project", 10_001, "u0").members.push(foreign);
    assert!(site.sync().contains("no user has this SID of another forest"));
    assert!(site.text(Map::Group).contains("project:*:10001:u0\n"));
    site.staff.settings = "may_name_users_of = guests".into();
    site.sync();
    assert!(site.text(Map::Group).contains("project:*:10001:gus,u0\n"));
    site.merged.push(MemorySource::new("lower", "others", 40_000));
    site.merged[1].add_user("mal", 40_001).identities = sid("S-1-5-21-7-1201");
    site.staff.settings = "may_name_users_of = guests, lower".into();
    site.sync();
    assert!(site.text(Map::Group).contains("project:*:10001:gus,u0\n"));
    site.guests().is_down = true;
    assert!(site.run(Flags::default()).error.is_some());
    assert!(site.text(Map::Group).contains("project:*:10001:gus,u0\n"));
}
