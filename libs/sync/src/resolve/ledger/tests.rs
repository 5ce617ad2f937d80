use nsscache_common::Map;

use super::{Ledger, RestrictionKind};
use crate::testing::{FORCED, Site, bytes};

/// It has been synced, with `u0`, `u1`, and `ann`, who is in `lab`.
fn site_with_ann() -> Site {
    let mut site = Site::with_users(2);
    site.staff.add_user("ann", 30_000);
    site.staff.set_members("cn=lab", "ann");
    site.sync();
    site
}

#[test]
fn a_copy_of_a_user_or_a_group_gets_nothing_even_while_the_holder_is_faulty() {
    let mut site = site_with_ann();
    let before = site.granting_texts();
    // Each comes first by its origin or by its id.
    site.staff.add_user_at("cn=a1", "ann", 30_000);
    site.staff.add_user_at("cn=a2", "aaron", 30_000);
    site.staff.add_user_at("cn=a3", "Ann", 29_000);
    site.staff.add_user_at("cn=a4", "u1", 15_000);
    site.staff.add_group_at("cn=a", "lab", 9_000, "u0");
    site.staff.add_group_at("cn=b", "LAB", 9_001, "u0");
    site.staff.add_group("earlier", 10_000, "u0");
    assert_eq!(site.sync().matches(": duplicate ").count(), 7);
    assert!(site.granting_texts() == before);
    let ledger = Ledger::parse(site.files.ledger.as_ref().unwrap()).unwrap();
    let aaron = ledger.users.restrictions.iter().find(|it| *it.name == *b"aaron").unwrap();
    assert!(aaron.kind != RestrictionKind::Disabled);

    site.staff.user("uid=ann").shell = bytes("/bin/a:b");
    assert!(site.sync().contains("its shell holds a colon"));
    assert_eq!((&*site.users(), &*site.text(Map::Group)), ("u0:20000 u1:20001", "lab:*:10000:\n"));
    assert_eq!(site.keys_of("ann") + &site.keys_of("aaron"), "");
    site.staff.user("uid=ann").shell = bytes("");
    site.sync();
    assert!(site.granting_texts() == before);
}

#[test]
fn a_copy_gets_no_keys_in_before_passwd_has_let_the_holder_go() {
    let mut site = site_with_ann();
    site.staff.add_user_at("cn=twin", "u1", 15_000);
    site.sync();
    site.staff.remove("uid=u1");
    site.sync_only("sshkey");
    assert_eq!(site.names(Map::Sshkey), "ann u0");
}

#[test]
fn of_two_names_a_user_keeps_the_one_that_she_is_known_by_also_with_no_ledger() {
    let mut site = site_with_ann();
    let claim = &mut site.staff.user("uid=u0").claim;
    (claim.origin, claim.name) = (b"uid=new"[..].into(), bytes("new"));
    claim.other_names = ["u0"].into_iter().collect();
    for _ in ["with the ledger", "without it"] {
        site.sync();
        assert_eq!(site.users(), "ann:30000 u0:20000 u1:20001");
        site.files.ledger = None;
    }
}

#[test]
fn a_ledger_that_is_damaged_or_from_a_later_release_fails_the_run() {
    let mut site = site_with_ann();
    let sound = String::from_utf8(site.files.ledger.clone().unwrap().into()).unwrap();
    for (text, cause) in [
        ("", "line 1: not the heading"),
        (&sound[..sound.len() - 3], "line 6: it is cut short"),
        (&sound.replacen('2', "3", 1), "from a later release"),
    ] {
        site.files.ledger = Some(text.to_owned().into());
        site.assert_fails_unchanged(cause).fails("the ledger cannot be used");
    }
}

#[test]
fn a_new_person_at_a_leavers_origin_gets_neither_her_keys_nor_her_hash() {
    let mut site = site_with_ann();
    site.staff.add_shadow("uid=ann", "hash", ",,,,,,");
    site.sync();
    site.staff.remove("uid=ann");
    site.staff.add_user("ann", 30_001);
    assert!(site.sync_only("passwd").contains("`nsscachectl release ann`"));
    site.released.push("ann".into());
    site.sync_only("passwd");
    assert_eq!(site.keys_of("ann"), "");
    assert!(site.text(Map::Shadow).starts_with("ann:*:::::::\n"));
}

#[test]
fn with_no_ledger_an_empty_copy_does_not_pass_for_a_holder_who_has_changed() {
    let mut site = site_with_ann();
    site.staff.set_keys("uid=ann", &["uid=ann@staff", "new"]);
    site.staff.add_user_at("cn=a1", "ann", 30_000);
    site.staff.set_keys("cn=a1", &[]);
    site.files.ledger = None;
    site.sync();
    assert_eq!(site.keys_of("ann"), "uid=ann@staff, new");

    site.staff.user("cn=a1").shell = bytes("a:b");
    site.staff.remove("uid=ann");
    site.run(FORCED).ok();
    assert_eq!(site.users(), "u0:20000 u1:20001");
}

#[test]
fn names_that_come_together_and_differ_in_case_alone_are_served_with_a_warning() {
    let mut site = Site::with_users(1);
    site.staff.add_group_at("ou=twin", "LAB", 10_001, "");
    assert!(site.sync().contains("sudo takes the two for one: 1 group: group \"LAB\""));
    assert_eq!(site.names(Map::Group), "LAB lab");
}
