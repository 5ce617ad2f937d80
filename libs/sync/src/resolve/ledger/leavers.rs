//! Tests of what stays with an entry that has gone.

use nsscache_common::Map;

use super::Ledger;
use crate::testing::{FORCED, Flags, Site, bytes};

const DAY: u64 = 86_400;

/// It has been synced, with `u0` to `u9`, and `ann`, who is in `admins` with `u0`.
fn site_with_ann() -> Site {
    let mut site = Site::with_users(10);
    site.staff.add_user("ann", 30_000);
    site.staff.add_group("admins", 10_001, "ann u0");
    site.sync();
    site
}

fn has_user(site: &Site, account: &str) -> bool {
    site.users().split(' ').any(|it| it == account)
}

#[test]
fn a_leavers_name_and_id_go_to_nobody_until_they_are_released() {
    for (name, uid) in [("ann", 30_000), ("ann", 30_001), ("ANN", 30_001), ("heir", 30_000)] {
        for is_in_one_run in [true, false] {
            let mut site = site_with_ann();
            site.staff.remove("uid=ann");
            if !is_in_one_run {
                site.sync();
                site.clock += 1000 * DAY;
            }
            site.staff.add_user(name, uid);
            assert!(site.sync().contains("`nsscachectl release ann` allows that"), "{name}");
            assert!(!has_user(&site, &format!("{name}:{uid}")) && site.keys_of(name).is_empty());
            assert_eq!(
                (&*site.members_of("admins"), &*site.text(Map::Shutout)),
                ("u0", "ann:30000:\n")
            );

            site.release(&["ann"]);
            assert!(has_user(&site, &format!("{name}:{uid}")));
            assert_eq!(site.text(Map::Shutout), "");
        }
    }
}

#[test]
fn the_same_entry_may_return() {
    let mut site = site_with_ann();
    let (whole, texts) = (site.staff.entries.clone(), site.files.texts.clone());
    site.staff.remove("uid=ann");
    site.sync();
    site.staff.entries = whole;
    assert_eq!(site.sync(), "");
    assert!(site.files.texts == texts);
}

#[test]
fn a_name_or_id_that_an_entry_has_given_up_stays_hers() {
    let mut site = site_with_ann();
    let claim = &mut site.staff.user("uid=ann").claim;
    (claim.name, claim.id) = (bytes("anna"), Some(30_001));
    site.sync();
    site.staff.add_user_at("uid=a", "ann", 31_000).home = bytes("/home/a");
    site.staff.add_user("b", 30_000);
    assert_eq!(site.sync().matches("has given it up; `nsscachectl release ann`").count(), 2);
    assert_eq!(site.text(Map::Names), "anna:ann\n");

    site.release(&["ann"]);
    assert!(has_user(&site, "ann:31000") && has_user(&site, "b:30000"));
    assert_eq!(site.text(Map::Names), "");
}

#[test]
fn a_release_frees_only_what_was_kept_then_and_needs_something_to_free() {
    let mut site = site_with_ann();
    let release = |site: &Site| {
        Ledger::with_released(site.files.ledger.as_ref().unwrap(), &[b"ann"], site.clock, &|_| {
            false
        })
    };
    assert_eq!(release(&site).unwrap_err().to_string(), "nothing is kept under the name ann");
    site.staff.remove("uid=ann");
    site.sync();
    site.files.ledger = Some(release(&site).unwrap().into());
    site.staff.add_user("ann", 30_001);
    site.sync();
    assert!(has_user(&site, "ann:30001"));

    site.staff.remove("uid=ann");
    site.sync();
    site.staff.add_user("ann", 30_002);
    assert!(site.sync().contains("has left"));
}

#[test]
fn a_reload_changes_nothing_also_when_it_is_seen_bit_by_bit() {
    for is_bit_by_bit in [false, true] {
        let mut site = site_with_ann();
        let (mut anew, texts) = (site.staff.entries.clone(), site.granting_texts());
        let users = anew.users.iter_mut().map(|it| &mut it.claim);
        users
            .chain(anew.groups.iter_mut().map(|it| &mut it.claim))
            .for_each(|it| it.lasting_id = Some(fastrand::u64(..)));
        for at in (0..anew.users.len()).filter(|_| is_bit_by_bit) {
            site.staff.entries.users.remove(at);
            site.run(FORCED).ok();
            site.staff.entries.users.insert(at, anew.users[at].clone());
            site.run(FORCED).ok();
        }
        site.staff.entries = anew;
        assert_eq!(site.sync(), "");
        assert!(site.granting_texts() == texts, "{is_bit_by_bit}");

        // It is over once all are back.
        site.staff.remove("uid=ann");
        site.staff.add_user("ann", 30_000);
        assert!(site.sync().contains("has left"));
    }
}

#[test]
fn making_many_old_leavers_again_is_no_reload() {
    let mut site = site_with_ann();
    site.staff.remove_users("u", 0..10);
    site.run(FORCED).ok();
    site.clock += 2 * DAY;
    site.staff.add_users("u", 10, 20_000);
    site.sync();
    assert_eq!(site.users(), "ann:30000");
}

#[test]
fn a_group_that_is_replaced_keeps_its_line_less_revocations_until_it_is_released() {
    let mut site = site_with_ann();
    site.staff.remove("cn=admins");
    site.staff.add_group("admins", 10_002, "ann u0 u1");
    assert!(site.sync().contains("`nsscachectl release admins` allows that"));
    assert!(site.text(Map::Group).starts_with("admins:*:10001:ann,u0\n"));
    site.staff.set_members("cn=admins", "ann u1");
    site.sync();
    assert_eq!(site.members_of("admins"), "ann");
    site.staff.user("uid=ann").disabled = Some("locked");
    site.run(FORCED).ok();
    assert_eq!(site.members_of("admins"), "");

    site.release(&["admins"]);
    assert!(site.text(Map::Group).starts_with("admins:*:10002:u1\n"));
}

#[test]
fn with_keep_leavers_she_resolves_for_that_long_and_is_shut_out() {
    let mut site = site_with_ann();
    site.staff.settings = "keep_leavers = 30d".into();
    site.staff.remove("uid=ann");
    for _ in 0..2 {
        site.sync();
        assert!(
            has_user(&site, "ann:30000") && site.text(Map::Shadow).starts_with("ann:*::::::1:\n")
        );
        assert_eq!((&*site.keys_of("ann"), &*site.members_of("admins")), ("", "u0"));
        assert_eq!(site.text(Map::Shutout), "ann:30000:\n");
        site.clock += 29 * DAY;
    }
    site.sync();
    assert!(!has_user(&site, "ann:30000"));
    assert_eq!(site.text(Map::Shutout), "ann:30000:\n");
}

#[test]
fn nobody_gets_a_home_that_is_or_was_anothers() {
    let mut site = site_with_ann();
    site.staff.user("uid=u1").home = bytes("/data/lab/u1");
    site.staff.remove("uid=ann");
    site.sync();
    site.staff.add_user("eve", 31_000);
    for (home, fault) in [
        ("/home/u0", "is that of \"u0\""),
        ("/home//x/../u0/", "is that of \"u0\""),
        ("/home/u0/.ssh", "is inside that of \"u0\""),
        ("/data/lab", "is around that of \"u1\""),
        ("/home/u1", "was that of \"u1\"; `nsscachectl release u1`"),
        ("/home/ann", "was that of \"ann\"; `nsscachectl release ann`"),
    ] {
        site.staff.user("uid=eve").home = bytes(home);
        assert!(site.sync().contains(fault) && !has_user(&site, "eve:31000"), "{home}");
    }
    site.release(&["ann"]);
    assert!(has_user(&site, "eve:31000"));

    site.staff.settings = "shared_homes = /home/u0".into();
    for (name, uid, home) in
        [("a", 31_001, "/home/u0"), ("b", 31_002, "/tmp"), ("c", 31_003, "/tmp")]
    {
        site.staff.add_user(name, uid).home = bytes(home);
    }
    site.sync();
    assert!(["a:31001", "b:31002", "c:31003"].iter().all(|it| has_user(&site, it)));
}

#[test]
fn a_holder_gets_what_another_gives_up_in_the_same_run_only_by_a_swap_or_by_force() {
    for (is_waiting, is_forced, new_name, gets_it) in [
        (false, false, "anna", false),
        (true, true, "anna", false),
        (false, true, "anna", true),
        (false, false, "u1", true),
    ] {
        let mut site = site_with_ann();
        site.staff.user("uid=u1").claim.name = bytes("ann");
        if is_waiting {
            site.sync();
        }
        site.staff.user("uid=ann").claim.name = bytes(new_name);
        site.run(Flags { force_write: is_forced, ..Flags::default() }).ok();
        assert_eq!(has_user(&site, "ann:20001"), gets_it, "{is_waiting} {is_forced} {new_name}");
    }
}

#[test]
fn a_decoy_opens_no_home_and_one_who_has_shared_a_home_may_return_to_it() {
    let mut site = site_with_ann();
    for (origin, name, uid, home) in [
        ("cn=a", "a", 30_000, "/home/ann/x"),
        ("cn=b", "eve", 31_000, "/home/ann/.ssh"),
        ("cn=c", "mal", 20_000, "/home/u0"),
        ("cn=d", "mal", 31_001, "/home/u0"),
    ] {
        site.staff.add_user_at(origin, name, uid).home = bytes(home);
    }
    let before = site.users();
    site.sync();
    assert_eq!(site.users(), before);

    site.staff.settings = "shared_homes = /home/u1".into();
    site.staff.user("uid=u2").home = bytes("/home/u1");
    site.sync();
    let (whole, before) = (site.staff.entries.clone(), site.users());
    site.staff.settings.clear();
    site.staff.remove("uid=u2");
    site.sync();
    site.staff.entries = whole;
    site.sync();
    assert_eq!(site.users(), before);
}
