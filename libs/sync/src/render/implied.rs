//! Tests of the maps that come with passwd: shutout, names and identity.

use nsscache_common::Map;
use nsscache_generation::identity::Match;

use super::names::meanings;
use crate::source::directory::Member;
use crate::testing::{FORCED, Site, bytes};

/// Those whom a denial of this name means, though the maps do not show it by that name.
fn also_meant_by(site: &Site, name: &str) -> String {
    let text = site.text(Map::Names);
    let mut users = meanings(text.as_bytes()).remove(name.as_bytes()).unwrap_or_default();
    users.sort_unstable();
    String::from_utf8(users.join(&b' ')).unwrap()
}

fn set_addresses(site: &mut Site, user: &str, addresses: &[&str]) {
    let keys = addresses.iter().map(|it| Match::Mail.key(it.as_bytes()));
    site.staff.user(&format!("uid={user}")).identities = keys.collect();
}

#[test]
fn who_is_shut_out_is_listed_with_no_reason_and_needs_no_shadow_map() {
    for maps in ["passwd, group", "passwd, group, shadow"] {
        let mut site = Site::with_users(6);
        (site.staff.settings, site.clock) = (format!("maps = {maps}"), 100 * 86_400);
        site.sync();
        site.staff.user("uid=u0").disabled = Some("locked");
        site.staff.user("uid=u1").expires = Some(99);
        site.staff.user("uid=u2").expires = Some(101);
        site.staff.remove("uid=u3");
        let faulty = site.staff.user("uid=u4");
        (faulty.disabled, faulty.shell) = (Some("locked"), bytes("a:b"));
        site.run(FORCED).ok();
        assert_eq!(
            site.text(Map::Shutout),
            "u0:20000:\nu1:20001:\nu2:20002:101\nu3:20003:\nu4:20004:\n"
        );
    }
}

#[test]
fn a_user_keeps_her_second_and_former_names() {
    let mut site = Site::with_users(2);
    site.staff.user("uid=u0").claim.other_names = ["Second"].into_iter().collect();
    for name in ["u0", "a", "b"] {
        site.staff.user("uid=u0").claim.name = bytes(name);
        site.sync();
    }
    site.staff.user("uid=u0").claim.other_names = Default::default();
    site.sync();
    assert_eq!(["u0", "a", "second", "u1"].map(|it| also_meant_by(&site, it)), ["b", "b", "b", ""]);
}

#[test]
fn a_group_keeps_its_members_when_it_is_renamed_skipped_or_deleted() {
    let changes: [fn(&mut Site); 4] = [
        |it| it.staff.group("cn=interns").claim.name = bytes("trainees"),
        |it| it.staff.group("cn=interns").claim.id = None,
        |it| it.staff.group("cn=interns").claim.id = Some(5),
        |it| it.staff.remove("cn=interns"),
    ];
    for (number, change) in changes.iter().enumerate() {
        let mut site = Site::with_users(3);
        site.staff.add_group("interns", 10_001, "u0");
        site.staff.user("uid=u1").gid = Some(10_001);
        site.sync();
        change(&mut site);
        for _ in 0..2 {
            site.run(FORCED).ok();
            assert_eq!(also_meant_by(&site, "%interns"), "u0 u1", "{number}");
        }
    }
}

#[test]
fn a_member_who_is_locked_when_her_group_goes_is_among_its_last_members() {
    let mut site = Site::with_users(3);
    site.staff.add_group("banned", 10_001, "u0 u1");
    site.staff.user("uid=u0").disabled = Some("locked");
    site.sync();
    site.staff.remove("cn=banned");
    site.run(FORCED).ok();
    site.staff.user("uid=u0").disabled = None;
    site.sync();
    assert_eq!(also_meant_by(&site, "%banned"), "u0 u1");
}

#[test]
fn a_skipped_group_inside_another_still_brings_its_members_to_a_denial() {
    let mut site = Site::with_users(2);
    site.staff.settings = "ldap_nested_groups = 1".into();
    site.staff.add_group("inner", 5, "u0");
    site.staff.add_group("outer", 10_001, "").members.push(Member::Entry(b"cn=inner"));
    site.sync();
    assert_eq!((&*site.members_of("outer"), &*also_meant_by(&site, "%outer")), ("", "u0"));
}

#[test]
fn an_address_stays_with_its_first_holder_and_one_that_two_bring_is_nobodys() {
    let mut site = Site::with_users(4);
    set_addresses(&mut site, "u1", &["Kim@example.org"]);
    site.sync();
    set_addresses(&mut site, "u0", &["kim@example.org"]);
    ["u2", "u3"].iter().for_each(|user| set_addresses(&mut site, user, &["both@example.org"]));
    let expected = |owner| {
        format!("mail=@example.org:\nmail=both@example.org:\nmail=kim@example.org:{owner}\n")
    };
    assert!(site.sync().contains("stands for no account in a token"));
    assert_eq!(site.text(Map::Identity), expected("u1"));

    site.staff.user("uid=u1").claim.name = bytes("klee");
    site.sync();
    assert_eq!(site.text(Map::Identity), expected("klee"));
    site.staff.remove("uid=u1");
    assert!(site.sync().contains("`nsscachectl release klee`"));
    assert_eq!(site.text(Map::Identity), expected("klee"));
    site.release(&["klee"]);
    assert_eq!(site.text(Map::Identity), expected("u0"));
}

#[test]
fn addresses_that_vanish_do_not_make_tokens_go_by_names_again() {
    let mut site = Site::with_users(1);
    set_addresses(&mut site, "u0", &["a@example.org", "b@example.org", "stray@other.org"]);
    site.sync();
    set_addresses(&mut site, "u0", &[]);
    for _ in 0..2 {
        site.sync();
        assert_eq!(site.text(Map::Identity), "mail=@example.org:\n");
    }
}
