use std::collections::{BTreeMap, BTreeSet};

use nsscache_common::Map;
use nsscache_generation::identity::Match;

use super::names::Kind;
use crate::render::names::meanings;
use crate::source::directory::{Claim, Group, Member, Members, User};
use crate::testing::{FORCED, Flags, MemorySource, Site, bytes};

const RANGE: &str = "assign_ids = 5000-5999\nmax_removed_percent = 100\n";

fn site(settings: &str) -> Site {
    let mut site = Site::default();
    (site.staff.name, site.staff.settings) = ("staff", settings.into());
    site
}

/// `number` is its lasting id and its origin, so in [`RANGE`] it derives the id 5000 + `number` % 1000.
fn claim(number: u64, name: &str) -> Claim {
    let origin = number.to_string().as_bytes().into();
    Claim { origin, lasting_id: Some(number), name: bytes(name), ..Claim::default() }
}

fn add_user<'a>(source: &'a mut MemorySource, number: u64, name: &str) -> &'a mut User {
    let identities = [Match::Id.key(number.to_string().as_bytes())].into_iter().collect();
    source.entries.users.push(User { claim: claim(number, name), identities, ..User::default() });
    source.entries.users.last_mut().unwrap()
}

fn add_group(source: &mut MemorySource, number: u64, name: &str, users: &[u64]) {
    let mut members = Members::default();
    users.iter().for_each(|it| members.push(Member::Entry(it.to_string().as_bytes())));
    let password = b"*".into();
    source.entries.groups.push(Group {
        claim: claim(number, name),
        password,
        members,
        ..Group::default()
    });
}

#[test]
fn a_name_is_made_by_the_stated_rule() {
    for (kind, source, name) in [
        (Kind::User, "Ann.Lee@Example.org", "ann.lee"),
        (Kind::User, "ann_other.org#EXT#@tenant.onmicrosoft.com", "ann_other.org"),
        (Kind::User, "José.O'Neill+hpc@example.org", "jose.oneill-hpc"),
        (Kind::User, "1234@example.org", "u1234"),
        (Kind::User, "-../a:b,c\n@example.org", "a-b-c"),
        (Kind::User, "李@example.org", "user"),
        (
            Kind::User,
            "a.very.long.name.that.goes.on.a.while@example.org",
            "a.very.long.name.that.goes.on.a",
        ),
        (Kind::Group, " HPC Users (Zürich) ", "hpc-users-zurich"),
        (Kind::Group, "%sudo, #0 @all", "sudo-0-all"),
        (Kind::Group, "2027", "g2027"),
        (Kind::Group, "", "group"),
    ] {
        assert_eq!(kind.safe(source.as_bytes()), name);
    }
    assert_eq!(Kind::User.alternatives(&"a".repeat(32), 0).nth(8).unwrap(), "a".repeat(30) + "10");
}

#[test]
fn a_user_with_only_an_address_gets_an_account_and_keeps_it_whatever_she_is_called() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 7, "Ann.Lee@example.org");
    add_user(&mut site.staff, 1007, "bob");
    add_group(&mut site.staff, 2007, "Lab Staff", &[7]);
    site.staff.entries.groups[0].members.push(Member::Name(b"Ann.Lee@example.org"));
    assert_eq!(site.sync(), "");
    let passwd =
        "ann.lee:x:5008:5008::/home/ann.lee:/bin/bash\nbob:x:5007:5007::/home/bob:/bin/bash\n";
    let group = "ann.lee:*:5008:\nbob:*:5007:\nlab-staff:*:5009:ann.lee\n";
    assert_eq!([site.text(Map::Passwd), site.text(Map::Group)], [passwd, group]);

    site.staff.user("7").claim.name = bytes("ann.roe@example.org");
    site.staff.group("2007").claim.name = bytes("Another");
    site.staff.entries.groups[0].members =
        Members::named([&b"ann.roe@example.org"[..]].into_iter());
    site.staff.settings = "assign_ids = 7000-7999".into();
    assert_eq!(site.sync(), "");
    assert_eq!([site.text(Map::Passwd), site.text(Map::Group)], [passwd, group]);

    // A login name that the directory has itself is followed.
    site.staff.user("1007").claim.name = bytes("rob");
    site.sync();
    assert_eq!(site.users(), "ann.lee:5008 rob:5007");
}

#[test]
fn a_newcomer_who_would_clash_gets_another_name_and_nothing_of_a_leavers() {
    let mut site = site(RANGE);
    for (number, name) in [
        (1, "ann@a.org"),
        (2, "ann@b.org"),
        (3, "ann2@a.org"),
        (4, "root@a.org"),
        (5, "admin@a.org"),
    ] {
        add_user(&mut site.staff, number, name);
    }
    assert!(site.sync().contains("user \"ann3\" (2) for \"ann@b.org\""));
    assert_eq!(site.users(), "admin2:5005 ann:5001 ann2:5003 ann3:5002 root2:5004");

    site.staff.remove("1");
    site.sync();
    add_user(&mut site.staff, 1001, "ann@a.org");
    site.sync();
    assert!(site.users().contains("ann4:5006") && !site.users().contains(":5001"));

    // A release frees the name, and never the id.
    add_user(&mut site.staff, 2001, "ann@c.org");
    add_user(&mut site.staff, 8, "cy").claim.id = Some(5001);
    assert!(site.release(&["ann"]).contains("its id was assigned to another entry"));
    assert!(site.users().contains("ann:5007 ") && !site.users().contains(":5001"));
    add_user(&mut site.staff, 1, "ann@a.org");
    site.sync();
    assert!(site.users().contains("ann5:5001"), "{}", site.users());
}

#[test]
fn a_second_group_of_a_name_gains_nothing() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann@a.org");
    add_user(&mut site.staff, 2, "eve@a.org");
    add_group(&mut site.staff, 10, "HPC Admins", &[1]);
    site.sync();
    let copy = 0xabc_def << 40;
    for (number, name) in
        [(copy, "hpc admins"), (copy + 1, "HPC-Admins"), (12, "sudo"), (13, "Staff"), (14, "ann")]
    {
        add_group(&mut site.staff, number, name, &[2]);
    }
    site.sync();
    let names = "ann ann-000000 eve hpc-admins hpc-admins-abcdef hpc-admins-abcdef-2 staff-000000 sudo-000000";
    assert_eq!((&*site.names(Map::Group), &*site.members_of("hpc-admins")), (names, "ann"));

    // Nor once the first has gone.
    site.staff.remove("10");
    add_group(&mut site.staff, 15, "HPC Admins", &[2]);
    site.sync();
    site.release(&["hpc-admins"]);
    assert_eq!(site.members_of("hpc-admins"), "no such group");

    // Of two that come at once neither has the name, and a denial of it means both.
    add_group(&mut site.staff, 1 << 40, "Contractors", &[1]);
    add_group(&mut site.staff, 2 << 40, "contractors", &[2]);
    site.sync();
    assert!(site.names(Map::Group).contains("contractors-000001 contractors-000002 eve"));
    let names = site.text(Map::Names);
    assert_eq!(names.lines().filter(|it| it.ends_with(":contractors")).count(), 2, "{names}");
}

#[test]
fn a_group_that_is_made_again_goes_on_denying_until_the_operator_gives_it_the_name() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann@a.org");
    add_user(&mut site.staff, 2, "bob@a.org");
    add_group(&mut site.staff, 10, "Blocked", &[1]);
    add_group(&mut site.staff, 11, "Other", &[]);
    site.sync();
    add_group(&mut site.staff, 1 << 40, "blocked", &[]);
    site.sync();
    site.staff.remove("10");
    add_group(&mut site.staff, 2 << 40, "Blocked", &[1, 2]);
    for _ in 0..2 {
        assert!(site.sync().contains("`nsscachectl release blocked`"));
        let names = site.text(Map::Names);
        assert!(meanings(names.as_bytes())[&b"%blocked"[..]].contains(&&b"bob"[..]), "{names}");
    }
    site.staff.settings += "avoid_names = blocked-000002";
    site.release(&["blocked"]);
    assert_eq!((&*site.sync(), &*site.members_of("blocked")), ("", "ann bob"));
}

#[test]
fn private_groups_do_not_hide_the_loss_of_all_others() {
    let mut site = site("assign_ids = 5000-5999");
    (0..300).for_each(|it| _ = add_user(&mut site.staff, it, &format!("u{it}@a.org")));
    (300..320).for_each(|it| add_group(&mut site.staff, it, &format!("g{it}"), &[0]));
    site.sync();
    (0..20).for_each(|it| site.staff.remove(&(it + 1).to_string()));
    assert_eq!(site.sync(), "");
    site.staff.entries.groups.clear();
    site.run(Flags::default()).fails("g300");
    assert_eq!(site.members_of("g319"), "u0");
}

#[test]
fn a_ledger_from_before_a_release_renames_nobody() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann@a.org");
    add_user(&mut site.staff, 2, "bob@a.org");
    site.sync();
    let old = site.files.ledger.clone();
    site.staff.remove("1");
    site.sync();
    add_user(&mut site.staff, 3, "ann@a.org");
    site.release(&["ann"]);
    site.files.ledger = old;
    site.run(Flags::default()).fails("the ledger is older than the maps");
    site.files.ledger = None;
    site.sync();
    assert_eq!(site.users(), "ann:5003 bob:5002");
}

#[test]
fn a_group_that_is_absent_while_the_ledger_is_mended_comes_back_as_it_was() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann@a.org");
    add_group(&mut site.staff, 2, "Lab", &[1]);
    add_group(&mut site.staff, 3, "Ops", &[1]);
    site.sync();
    let (before, ops) = (site.text(Map::Group), site.staff.entries.groups.pop());
    site.files.ledger = None;
    site.sync();
    site.sync();
    site.staff.entries.groups.extend(ops);
    site.sync();
    assert_eq!(site.text(Map::Group), before);
}

#[test]
fn a_made_name_stays_when_the_directory_starts_to_give_a_name_or_an_account() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann.lee@a.org");
    site.sync();
    let before = site.text(Map::Passwd);
    assert!(site.text(Map::Identity).contains("made=0000000000000001:ann.lee\n"));
    site.staff.user("1").claim.name = bytes("alee");
    site.sync();
    let ann = site.staff.user("1");
    (ann.claim.id, ann.gid, ann.primary_group) = (Some(30_000), Some(30_513), Some(bytes("sid")));
    site.sync();
    assert_eq!(site.text(Map::Passwd), before);
}

#[test]
fn a_new_entry_in_a_leavers_place_waits_for_a_release_and_then_gets_an_id_of_its_own() {
    let mut site = site(RANGE);
    (0..6).for_each(|it| _ = add_user(&mut site.staff, it, &format!("u{it}")));
    add_group(&mut site.staff, 10, "Lab", &[0]);
    site.sync();
    site.staff.user("1").claim.lasting_id = Some(101);
    site.staff.group("10").claim.lasting_id = Some(110);
    site.staff.group("10").members.push(Member::Entry(b"2"));
    site.sync();
    site.sync();
    assert!(!site.users().contains("u1:") && site.members_of("lab") == "u0");
    site.release(&["u1", "lab"]);
    assert!(site.users().contains("u1:5101") && site.text(Map::Group).contains("lab:*:5110:u0,u2"));
}

#[test]
fn an_avoided_name_is_made_anew() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "jenkins@a.org");
    site.sync();
    site.staff.settings += "avoid_names = Jenkins";
    site.sync();
    assert_eq!(site.users(), "jenkins2:5001");
}

#[test]
fn an_id_stays_when_the_directory_starts_or_stops_giving_one() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann");
    let bob = add_user(&mut site.staff, 2, "bob");
    (bob.claim.id, bob.gid) = (Some(20_000), Some(20_000));
    site.sync();
    (site.staff.user("1").claim.id, site.staff.user("1").gid) = (Some(30_000), Some(30_000));
    site.staff.user("2").claim.id = None;
    assert!(site.sync().contains("keeps its assigned id"));
    assert!(
        site.text(Map::Passwd).starts_with("ann:x:5001:5001:")
            && site.users().ends_with("bob:20000")
    );
    site.run(FORCED).ok();
    assert_eq!(site.users(), "ann:30000 bob:20000");
}

#[test]
fn a_range_that_fills_is_reported_and_a_full_one_takes_nobodys_id() {
    let mut site = site("assign_ids = 5000-5009\nmaps = passwd");
    (0..7).for_each(|it| _ = add_user(&mut site.staff, it * 10, &format!("u{it}")));
    assert_eq!(site.sync(), "");
    add_user(&mut site.staff, 70, "u7");
    assert!(site.sync().contains("assign_ids: 8 of its 10 ids are taken"));
    (8..11).for_each(|it| _ = add_user(&mut site.staff, it * 10, &format!("u{it}")));
    assert!(site.sync().contains("user \"u10\" (100): no id is left"));
    let before = site.users();
    site.staff.settings = "assign_ids = 5000-5099\nmaps = passwd".into();
    assert_eq!(site.sync(), "");
    assert_eq!(site.users().replace(" u10:5010", ""), before);
    for (range, cause) in
        [("5000", "is not of the form"), ("9-5000", "below min_id"), ("5000-4294967295", "form")]
    {
        site.staff.settings = format!("assign_ids = {range}");
        site.run(Flags::default()).fails("staff.conf:2: assign_ids").fails(cause);
    }
}

#[test]
fn a_directory_that_is_loaded_anew_keeps_its_accounts() {
    let mut site = site("assign_ids = 5000-5999");
    (0..6).for_each(|it| _ = add_user(&mut site.staff, it, &format!("u{it}@a.org")));
    site.sync();
    let before = site.users();
    site.staff
        .entries
        .users
        .iter_mut()
        .for_each(|it| it.claim.lasting_id = it.claim.lasting_id.map(|it| it + 77));
    site.sync();
    assert_eq!(site.users(), before);
}

#[test]
fn merged_directories_share_no_id_and_no_name() {
    let mut site = site(RANGE).and_guests();
    site.guests().settings = RANGE.into();
    add_user(&mut site.staff, 1, "ann@a.org");
    add_user(site.guests(), 1001, "ann@b.org");
    site.sync();
    assert_eq!((site.sync(), &*site.users()), (String::new(), "ann:5001 ann2:5002"));
    site.guests().settings += "may_join_groups = lab";
    site.run(Flags::default()).fails("does not go with may_join_groups");
    site.guests().settings = format!("{RANGE}name_suffix = -g");
    site.run(FORCED).ok();
    assert_eq!((site.sync(), &*site.users()), (String::new(), "ann:5001 ann2-g:5002"));
}

#[test]
fn passwd_and_group_alone_mend_the_ids_that_were_not_moved() {
    let mut site = site(RANGE);
    add_user(&mut site.staff, 1, "ann@a.org");
    add_group(&mut site.staff, 2, "Lab", &[1]);
    site.sync();
    let before = site.files.texts.clone();
    site.files.ledger = None;
    site.files.texts.retain(|map, _| [Map::Passwd, Map::Group].contains(map));
    assert_eq!((site.sync(), site.files.texts), (String::new(), before));
}

/// One publisher gets the entries in another order, and keeps losing its ledger. The range is so small,
/// and the names so few, that most newcomers are moved on.
#[test]
fn through_any_history_publishers_agree_and_no_id_changes_or_changes_hands() {
    for seed in 0..20 {
        let (mut random, settings) =
            (fastrand::Rng::with_seed(seed), "assign_ids = 5000-5079\nmax_removed_percent = 100");
        let (mut first, mut second, mut gone) = (site(settings), site(settings), Vec::new());
        let (mut accounts, mut ids) = (BTreeMap::new(), BTreeSet::new());
        add_user(&mut first.staff, 0, "stays@a.org").gecos = bytes("0");
        for _ in 0..30 {
            let (number, name) =
                (random.u64(1..), format!("n{}@{}.org", random.u8(..4), random.u8(..)));
            let users = &mut first.staff.entries.users;
            match (random.u8(..6), random.usize(..users.len())) {
                (0, at @ 1..) => gone.push(users.remove(at)),
                (1, _) => users.extend(gone.pop()),
                (2, at) => users[at].claim.name = bytes(&name),
                (3, _) => add_group(&mut first.staff, number, &name[..2], &[0]),
                _ => add_user(&mut first.staff, number, &name).gecos = bytes(&number.to_string()),
            }
            second.staff.entries = first.staff.entries.clone();
            random.shuffle(&mut second.staff.entries.users);
            random.shuffle(&mut second.staff.entries.groups);
            second.files.ledger.take_if(|_| random.bool());
            for site in [&mut first, &mut second] {
                assert!(!site.sync().contains("skipped"), "{seed}");
            }
            for map in [Map::Passwd, Map::Group] {
                assert_eq!(first.text(map), second.text(map), "{seed}");
            }
            for line in first.text(Map::Passwd).lines() {
                let fields = Vec::from_iter(line.split(':').map(String::from));
                let known = accounts.entry(fields[4].clone()).or_insert_with(|| {
                    assert!(ids.insert(fields[2].clone()), "{seed}: {line}");
                    line.to_owned()
                });
                assert_eq!(known, line, "{seed}");
            }
        }
    }
}
