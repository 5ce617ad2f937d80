//! What the settings make of Graph's items.

use nsscache_common::Map;
use serde_json::{Value, json};

use super::objects::{Object, Objects};
use super::selection::Selection;
use crate::progress::DeferredWarnings;
use crate::source::plan::Request;
use crate::source::tests::config;
use crate::testing::{Flags, Site};

const LAB: &str = "aaaaaaaa-0000-4000-8000-00000000000a";
const DOMAIN: &str = "S-1-5-21-1111111111-2222222222-3333333333";

fn user(name: &str) -> Value {
    json!({"id": name, "userPrincipalName": format!("{name}@example.org"), "accountEnabled": true, "userType": "Member"})
}

fn group(id: &str, name: &str, members: &[&str]) -> Value {
    let members = Vec::from_iter(members.iter().map(|id| json!({"id": id})));
    json!({"id": id, "displayName": name, "securityEnabled": true, "members@delta": members})
}

fn applied<T: Object>(items: &[Value]) -> Objects<T> {
    let mut all = Objects::default();
    items.iter().for_each(|item| drop(all.apply(item).unwrap()));
    all
}

fn read(site: &mut Site, settings: &str, users: &[Value], groups: &[Value]) {
    let settings = format!("source = entra\nassign_ids = 2001000000-2099999999\n{settings}");
    let request =
        Request { config: &config(&settings), users: None, maps: vec![Map::Passwd, Map::Group] };
    let selection = Selection::read(&request).unwrap();
    site.staff.entries = selection.directory(
        &applied(users),
        (Some(&applied(groups)), None),
        &DeferredWarnings::default(),
    );
    site.staff.settings = settings;
}

fn synced(settings: &str, users: &[Value], groups: &[Value]) -> Site {
    let mut site = Site::default();
    read(&mut site, settings, users, groups);
    assert_eq!(site.sync(), "");
    site
}

#[test]
fn an_item_that_repeats_changes_nothing_and_a_part_of_one_changes_only_that() {
    let (mut users, lock) =
        (applied::<super::User>(&[user("ann")]), json!({"id": "ann", "accountEnabled": false}));
    let outcomes = [user("ann"), lock.clone(), lock, json!({"id": "ann", "userType": null})]
        .map(|item| users.apply(&item).map(|it| (it.is_a_change, it.revoked.is_some())).unwrap());
    assert_eq!(outcomes, [(false, false), (true, true), (false, false), (true, false)]);
    let ann = users.iter().next().unwrap().2;
    assert_eq!(
        (ann.principal.as_deref(), ann.is_enabled, &ann.kind),
        (Some("ann@example.org"), Some(false), &None)
    );
}

#[test]
fn security_groups_nest_and_hold_only_users_who_are_synced() {
    let guest = json!({"id": "gus", "userPrincipalName": "gus_other.org#EXT#@t.onmicrosoft.com", "accountEnabled": true});
    let (deleted, disabled) = (
        json!({"id": "cy", "@removed": {"reason": "changed"}}),
        json!({"id": "dee", "accountEnabled": false}),
    );
    let users =
        [user("ann"), user("bob"), user("cy"), user("dee"), user("eve"), guest, deleted, disabled];
    let groups = [
        group(LAB, "Lab", &["ann", "cy", "dee", "eve", "a printer"]),
        group("inner", "Inner", &["bob", "gus", LAB]),
        json!({"id": LAB, "members@delta": [{"id": "inner"}, {"id": "eve", "@removed": {"reason": "deleted"}}]}),
        json!({"id": "team", "displayName": "Team", "securityEnabled": false, "members@delta": [{"id": "ann"}]}),
    ];
    let site = synced("", &users, &groups);
    assert_eq!([site.names(Map::Passwd), site.names(Map::Shutout)], ["ann bob dee eve", "dee"]);
    assert_eq!([site.members_of("lab"), site.members_of("team")], ["ann bob", "no such group"]);
    let site = synced(
        &format!("entra_guests = true\nentra_members_of = {}", LAB.to_uppercase()),
        &users,
        &groups,
    );
    assert_eq!(site.names(Map::Passwd), "ann bob dee gus_other.org");
    assert_eq!(site.members_of("lab"), "ann bob gus_other.org");
}

#[test]
fn a_guard_that_holds_absent_users_keeps_none_in_whom_graph_has_deleted_or_disabled() {
    let names = Vec::from_iter((0..60).map(|it| format!("u{it}")));
    let (names, limit) =
        (Vec::from_iter(names.iter().map(String::as_str)), format!("entra_members_of = {LAB}"));
    let mut users = Vec::from_iter(names.iter().map(|it| user(it)));
    let mut site = synced(&limit, &users, &[group(LAB, "Lab", &names)]);
    users.extend([
        json!({"id": "u1", "accountEnabled": false}),
        json!({"id": "u2", "@removed": {}}),
    ]);
    read(&mut site, &limit, &users, &[group(LAB, "Lab", &names[50..])]);
    site.run(Flags::default()).fails("held");
    assert_eq!((site.text(Map::Passwd).lines().count(), &*site.names(Map::Shutout)), (60, "u1 u2"));
}

#[test]
fn an_application_that_may_not_read_the_locks_lets_nobody_in() {
    let mut site = Site::default();
    read(
        &mut site,
        "",
        &["a", "b"].map(|it| json!({"id": it, "userPrincipalName": format!("{it}@a.org")})),
        &[],
    );
    site.run(Flags::default()).fails("shows no accountEnabled").fails("User.Read.All");
}

/// The numbers are those of the tests of `ldap_id_mapping`.
#[test]
fn accounts_from_active_directory_can_keep_sssds_ids_and_names() {
    let with_sid = |mut item: Value, name: &str, rid: u32| {
        item["onPremisesSamAccountName"] = name.into();
        item["onPremisesSecurityIdentifier"] = format!("{DOMAIN}-{rid}").into();
        item
    };
    let users = [with_sid(user("ann.lee"), "ALee", 1105), user("bob")];
    let groups = [with_sid(group(LAB, "The Lab", &["ann.lee", "bob"]), "Lab Staff", 1200)];
    let site = synced("entra_id_mapping = sssd", &users, &groups);
    assert!(
        site.text(Map::Passwd)
            .starts_with("alee:x:1940601105:1940600513::/home/alee:/bin/bash\nbob:x:20")
    );
    assert!(
        site.text(Map::Group)
            .ends_with("domain users:*:1940600513:alee\nlab staff:*:1940601200:alee,bob\n")
    );
    assert!(synced("", &users, &groups).users().starts_with("ann.lee:20"));
}

#[test]
fn a_limit_takes_no_name_and_cloud_accounts_need_a_range() {
    for (settings, cause) in [
        ("assign_ids = 5000-6000\nentra_members_of = HPC Users", "is no object id"),
        ("", "has no uids"),
    ] {
        let request = Request { config: &config(settings), users: None, maps: vec![Map::Passwd] };
        assert!(Selection::read(&request).err().unwrap().to_string().contains(cause));
    }
}
