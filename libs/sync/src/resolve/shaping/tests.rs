use nsscache_common::Map;

use crate::source::directory::{HbacEntry, HbacKind, Member, Netgroup};
use crate::source::id_mapping::binary_sid;
use crate::testing::{FORCED, Flags, MemorySource, Site, bytes};

const D: &str = "S-1-5-21-1111111111-2222222222-3333333333";
const MAPPED: &str = "source = ldap\nldap_ad = true\nldap_id_mapping = sssd\n";

/// It has the group `NAME-users`, and a user `NAME-RID` for each of `rids`.
fn domain(name: &'static str, domain: &str, rids: &[i64], settings: &str) -> MemorySource {
    let mut source = MemorySource::new(name, &format!("{name}-users"), 513);
    source.entries.groups[0].sid = binary_sid(domain, 513);
    source.settings = [MAPPED, settings].concat();
    rids.iter().for_each(|&rid| {
        source.add_user(&format!("{name}-{rid}"), rid).primary_group = binary_sid(domain, 513)
    });
    source
}

fn site(staff: MemorySource) -> Site {
    Site { staff, ..Site::default() }
}

/// The numbers are libsss-idmap's.
#[test]
fn each_sid_gets_the_id_that_sssd_gives_it() {
    let default = format!("ldap_idmap_default_domain_sid = {D}");
    for (of, rid, settings, id) in [
        (D, 199_999, "", 1_940_799_999),
        (D, 200_000, "", 1_089_200_000),
        (D, 2_400_001, "", 1_558_200_001),
        ("S-1-5-21-1-2-3", 1000, "", 686_201_000),
        ("S-1-5-21-1-2-3456", 1000, "", 1_079_601_000),
        ("S-1-5-21-1-2-2659", 200_000, "", 629_000_000),
        (D, 412_345, "ldap_idmap_range_size = 2000000", 1_404_612_345),
        (D, 1513, "ldap_idmap_range_min = 1000000\nldap_idmap_range_max = 101000000", 41_401_513),
        (D, 1513, &default, 201_513),
        (D, 412_345, &default, 1_009_412_345),
        ("S-1-5-21-1-2-3", 1513, &format!("{default}\nldap_idmap_autorid_compat = true"), 401_513),
    ] {
        let mut site = site(domain("a", of, &[rid], settings));
        site.sync();
        assert_eq!(site.users(), format!("a-{rid}:{id}"), "{settings}");
    }
}

#[test]
fn of_two_domains_that_collide_the_ledger_keeps_one_answer_until_a_pin_says_otherwise() {
    let other = "S-1-5-21-1-2-6289";
    let mut site = site(domain("a", "S-1-5-21-1-2-3", &[1000], ""));
    site.merged.push(domain("c", other, &[1000], ""));
    site.sync();
    // A higher directory that comes later does not push it away.
    site.merged.insert(0, domain("b", D, &[1000], ""));
    assert!(
        site.sync().contains(&format!("{D} gets the ids from 1940800000, since {other} has those"))
    );
    assert_eq!(site.sync(), "");
    assert_eq!(site.users(), "a-1000:686201000 b-1000:1940801000 c-1000:1940601000");

    site.merged[0].settings += &format!("ldap_idmap_slices = {D} = 800000");
    site.run(FORCED).ok();
    assert_eq!(site.users(), "a-1000:686201000 b-1000:801000 c-1000:1940601000");
    site.merged[0].settings += "1";
    site.run(Flags::default()).fails("b.conf:5: ldap_idmap_slices");
}

#[test]
fn a_group_holds_the_users_and_groups_of_a_domain_that_it_may_name() {
    for (settings, members) in [("may_name_users_of = b", "b-1000 b-1001"), ("", "")] {
        let mut site =
            site(domain("a", D, &[1000], &format!("ldap_nested_groups = true\n{settings}")));
        site.merged.push(domain(
            "b",
            "S-1-5-21-1-2-3",
            &[1000, 1001, 1002],
            "ldap_nested_groups = true",
        ));
        site.merged[0].add_group("team", 2000, "b-1001").sid = binary_sid("S-1-5-21-1-2-3", 2000);
        let all = site.staff.add_group("all", 2000, "");
        all.sid = binary_sid(D, 2000);
        [&b"uid=b-1000"[..], b"cn=team"]
            .into_iter()
            .for_each(|it| all.members.push(Member::Entry(it)));
        site.sync();
        assert_eq!(site.members_of("all"), members);
    }
}

fn with_wren(settings: &str) -> Site {
    let mut site = Site::with_users(1);
    site.staff.settings = format!("domain_name = ad.test\n{settings}");
    let wren = site.staff.add_user("Wren Oak", 30_000);
    (wren.home, wren.upn) = (bytes("/U/Wren"), Some(bytes("Wren@ad.test")));
    site.staff.group("cn=lab").members.push(Member::Name(b"Wren Oak"));
    site
}

#[test]
fn a_name_changes_wherever_it_stands_and_her_principal_does_not() {
    let maps = "maps = passwd, group, netgroup, sudoers\npasswords = kerberos";
    let mut site = with_wren(&format!(
        "{maps}\nname_case = lower\nname_blank = _\nname_format = %u@%d\n[sudoers]\nldap_base = ou=sudoers"
    ));
    site.staff.add_role("admins", "U0 %LAB operator", "/bin/id");
    let members = ["(,Wren Oak,)"].into_iter().collect();
    site.staff.entries.netgroups.push(Netgroup {
        name: bytes("all"),
        members,
        ..Netgroup::default()
    });
    site.sync();
    assert_eq!(site.users(), "u0@ad.test:20000 wren_oak@ad.test:30000");
    assert_eq!(site.members_of("lab@ad.test"), "wren_oak@ad.test");
    assert!(site.text(Map::Netgroup).contains("(,wren_oak@ad.test,)"));
    let rules = site.text(Map::Sudoers);
    assert!(
        ["u0@ad.test", "lab@ad.test", "operator"].iter().all(|it| rules.contains(it))
            && !rules.contains("operator@"),
        "{rules}"
    );
    assert!(site.text(Map::Access).contains("wren_oak@ad.test:*,principal=Wren%20Oak@AD.TEST\n"));

    // Her password is not that of a newcomer who is called what we call her.
    site.staff.add_user("wren_oak", 30_001);
    site.sync();
    assert!(site.text(Map::Access).contains("wren_oak@ad.test:*,principal=Wren%20Oak@AD.TEST\n"));
}

#[test]
fn each_code_of_a_home_is_filled_in() {
    for (template, home) in [
        ("%H/%d/%l/%u", "/home/ad.test/w/wren oak"),
        ("/%U/%f/%%%%", "/30000/wren oak@ad.test/%"),
        ("/n%o%h", "/n/U/Wren/u/wren"),
        ("/%P", "/Wren@AD.TEST"),
    ] {
        let mut site = with_wren(&format!("name_case = lower\nhome_override = {template}"));
        site.sync();
        assert!(
            site.text(Map::Passwd).ends_with(&format!(":{home}:\n")),
            "{}",
            site.text(Map::Passwd)
        );
    }
    with_wren("home_fallback = /%x").run(Flags::default()).fails("staff.conf:3: home_fallback");
    with_wren("name_format = %d").run(Flags::default()).fails("staff.conf:3: name_format");
}

#[test]
fn a_private_group_follows_its_user() {
    let mut site = Site::with_users(9);
    site.staff.settings = "private_groups = true".into();
    site.sync();
    assert!(site.text(Map::Passwd).starts_with("u0:x:20000:20000:"));
    assert!(
        site.text(Map::Group).contains("\nu0:*:20000:\n")
            && site.members_of("lab").starts_with("u0 u1 ")
    );
    site.staff.user("uid=u0").claim.name = bytes("renamed");
    site.staff.remove("uid=u1");
    site.sync();
    assert!(site.names(Map::Group).starts_with("lab renamed u2 "));

    let mut site = Site::with_users(2);
    site.staff.settings = "private_groups = hybrid".into();
    site.staff.user("uid=u1").gid = Some(20_001);
    site.sync();
    assert_eq!(site.names(Map::Group), "lab u1");
}

#[test]
fn while_the_rules_cannot_be_read_the_old_ones_hold_and_the_filter_still_takes_away() {
    let mut site = Site::with_users(2);
    site.staff.settings = "ldap_hbac_base = dc=test".into();
    let rule = HbacEntry { origin: b"cn=all"[..].into(), kind: HbacKind::Rule([None, None, None]) };
    site.staff.entries.hbac.push(rule);
    site.sync();
    let before = site.text(Map::Access);
    let id = before.trim_end().rsplit(':').next().unwrap();
    assert_eq!(before, format!("/host/*:{id}\n/service/*:{id}\nu0:{id}\nu1:{id}\n"));

    site.staff.entries.hbac.clear();
    site.staff.entries.failures.insert(Map::Access, "it is down".into());
    site.staff.user("uid=u1").is_filtered_out = true;
    site.staff.add_user("u2", 20_002);
    site.run(Flags::default()).fails("it is down");
    assert_eq!(
        site.text(Map::Access),
        format!("/host/*:{id}\n/service/*:{id}\nu0:{id}\nu1:\nu2:\n")
    );

    // No guard holds the end of the last rule.
    site.staff.entries.failures.clear();
    assert!(site.sync().contains("admits nobody"));
    assert_eq!(site.text(Map::Access), "u0:\nu1:\nu2:\n");
}

#[test]
fn no_password_opens_the_account_of_a_user_who_is_only_held() {
    let mut site = Site::with_users(20);
    site.staff.settings = "passwords = ldap".into();
    site.sync();
    site.staff.remove_users("u", 0..15);
    site.run(Flags::default()).fails("held");
    let text = site.text(Map::Access);
    assert!(text.contains("\nu0:*\n") && text.contains("\nu19:*,dn=uid=u19\n"), "{text}");
}

#[test]
fn a_stored_ledger_keeps_the_slice_that_a_collision_has_moved() {
    let mut site = site(domain("a", D, &[1000], ""));
    let ledger = std::fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/stored/sssd-1/.nsscache-ledger"
    ));
    site.files.ledger = Some(ledger.unwrap().into());
    site.sync();
    assert_eq!(site.users(), "a-1000:1940801000");
}
