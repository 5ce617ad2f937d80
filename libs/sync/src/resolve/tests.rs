use nsscache_common::Map;

use crate::source::directory::{Member, Members};
use crate::testing::{Site, bytes};

fn entries(origins: &str) -> Members {
    let mut members = Members::default();
    origins.split_whitespace().for_each(|it| members.push(Member::Entry(it.as_bytes())));
    members
}

#[test]
fn a_bad_or_privileged_user_is_named_and_contributes_nothing() {
    let mut site = Site::with_users(1);
    site.staff.user("uid=u0").gid = Some(100);
    site.sync();
    let names = "a:b|a,u0|a\tb|\u{feff}a| a|a |#a|+a|-a|root|Root|u0|low-gid|home|shell|ageing";
    let numbered = [("same", 20_000), ("low-uid", 999), ("sudo", 998), ("huge", 4_294_967_295)];
    let bad = Vec::from_iter(names.split('|').zip(21_000..).chain(numbered));
    for (name, uid) in &bad {
        site.staff.add_user_at(&format!("x={uid}"), name, *uid);
        site.staff.add_shadow(&format!("x={uid}"), "planted", ",,,,,,");
    }
    site.staff.user("x=21012").gid = Some(27);
    site.staff.user("x=21013").home = bytes("/h:x");
    site.staff.user("x=21014").shell = bytes("/bin/sh\nx");
    site.staff.add_shadow("x=21015", "planted", ",,,,,-5,");
    site.staff.set_members("cn=lab", "u0 a,u0 b,u0 low-uid home daemon");
    let warned = site.sync();

    assert_eq!(site.text(Map::Passwd), "u0:x:20000:100::/home/u0:\n");
    assert_eq!(site.text(Map::Shadow), "u0:*:::::::\n");
    assert_eq!(site.text(Map::Group), "lab:*:10000:daemon,u0\n");
    assert_eq!(site.text(Map::Sshkey), "u0:['k AAAA uid=u0@staff']\n");
    let causes =
        ["duplicate name", "duplicate uid", "below min_id", "allow_privileged", "member \"b,u0\""];
    for named in bad.iter().map(|(_, uid)| format!("(x={uid})")).chain(causes.map(String::from)) {
        assert!(warned.contains(&named), "no {named:?} in {warned}");
    }
    site.staff.settings = "allow_privileged = sudo, 27, low-uid".into();
    site.sync();
    assert_eq!(site.names(Map::Passwd), "low-gid low-uid u0");
}

#[test]
fn a_privileged_group_has_to_be_listed_and_the_gid_0_by_its_number() {
    let mut site = Site::with_users(1);
    let groups = [("twin", 10_000), ("sudo", 10_005), ("Wheel", 10_006), ("zero", 0), ("low", 27)];
    for (name, gid) in groups {
        site.staff.add_group(name, gid, "u0");
    }
    site.staff.add_group("others", 513, "");
    assert!(site.sync().contains("duplicate gid"));
    assert_eq!(site.text(Map::Group), "lab:*:10000:\nothers:*:513:\n");
    site.staff.settings = "allow_privileged = sudo, 27, zero".into();
    site.sync();
    assert_eq!(site.names(Map::Group), "lab low others sudo");
}

#[test]
fn names_and_ids_that_mean_something_here_are_refused_unless_the_maps_had_them() {
    let mut site = Site::with_users(1);
    for (name, uid) in ["a/b", ".", "..", "c1\u{85}x", "c1\u{9b}x"].iter().zip(30_000..) {
        site.staff.add_user(name, uid);
    }
    let groups = "adm Admin disk lxd libvirt incus-admin sudo wheel docker";
    for (name, gid) in groups.split(' ').zip(11_000..) {
        site.staff.add_group(name, gid, "u0");
    }
    site.staff.add_user("squashed", 65_534);
    site.staff.add_user("grouped", 31_000).gid = Some(65_534);
    site.staff.add_group("unmapped", 4_294_967_294, "");
    let warned = site.sync();
    assert_eq!(warned.lines().filter(|it| it.starts_with("skipped ")).count(), 17, "{warned}");
    assert!(!warned.contains(['\u{85}', '\u{9b}']));
    assert_eq!((&*site.users(), &*site.text(Map::Group)), ("u0:20000", "lab:*:10000:\n"));

    site.staff.add_user("late", 32_000);
    site.sync();
    site.staff.user("uid=late").gid = Some(65_534);
    for _ in ["served", "skipped"] {
        assert!(site.sync().contains("\"late\"") && site.users() == "u0:20000");
    }

    // As a release that let them through has left the maps.
    site.files.ledger = None;
    for (map, line) in
        [(Map::Group, "lxd:*:11003:u0\n"), (Map::Passwd, "squashed:x:65534:10000:::\n")]
    {
        site.files.texts.insert(map, (site.text(map) + line).into());
    }
    for _ in ["seeded", "kept"] {
        assert_eq!(site.sync().matches("only because the maps had it").count(), 2);
        assert_eq!(site.users(), "squashed:65534 u0:20000");
        assert_eq!(site.text(Map::Group), "lab:*:10000:\nlxd:*:11003:u0\n");
    }
}

#[test]
fn nesting_goes_through_a_group_without_a_gid_but_not_through_a_refused_one() {
    let mut site = Site::with_users(4);
    site.staff.group("cn=lab").members = entries("cn=team cn=wheel cn=low cn=lxd");
    let inner = [("team", None), ("wheel", None), ("low", Some(5)), ("lxd", Some(10_001))];
    for (number, (name, gid)) in inner.into_iter().enumerate() {
        let group = site.staff.add_group(name, 0, "");
        (group.claim.id, group.members) = (gid, entries(&format!("uid=u{number}")));
    }
    site.staff.settings = "ldap_nested_groups = 1".into();
    assert!(site.sync().contains("since that entry is skipped: 3 members"));
    assert_eq!(site.text(Map::Group), "lab:*:10000:u0\n");
    site.staff.settings.clear();
    assert!(site.sync().contains("ldap_nested_groups is off: 1 member"));
    assert_eq!(site.text(Map::Group), "lab:*:10000:\n");
}

#[test]
fn thousands_of_members_who_are_nobody_are_one_line_and_only_names_stay() {
    type Kind = fn(&[u8]) -> Member<'_>;
    let kinds: [(Kind, _); 3] = [
        (|it| Member::Entry(it), 0),
        (|it| Member::Name(it), 10_000),
        (|it| Member::Unmatched(it), 0),
    ];
    for (kind, kept) in kinds {
        let mut site = Site::with_users(1);
        let members = &mut site.staff.group("cn=lab").members;
        (1..=10_000).for_each(|number| members.push(kind(format!("u{number}").as_bytes())));
        let warned = site.sync();
        assert!(warned.contains(": 10000 members: ") && warned.len() < 1_500, "{warned}");
        assert_eq!(site.text(Map::Group).matches('u').count(), kept);
    }
}

#[test]
fn a_leaver_goes_from_the_groups_that_still_list_her() {
    let mut site = Site::with_users(2);
    site.staff.set_members("cn=lab", "u0 u1");
    site.sync();
    site.staff.remove("uid=u0");
    for _ in ["in passwd", "only in the ledger"] {
        site.sync();
        assert_eq!(site.text(Map::Group), "lab:*:10000:u1\n");
    }
}
