//! Who is in a group.

use super::*;

#[test]
#[ignore = "needs root"]
fn members_and_activity_are_read_with_care() {
    on_node(|| {
        node::install();
        let serve = |members: Option<Value>| {
            let users = json!([
                {"id": "1", "userName": "ann", POSIX: {"uidNumber": "5001"}},
                {"id": "2", "userName": "off", "active": "False", POSIX: {"uidNumber": 5002}},
                {"id": "3", "userName": "bob", "active": "true", POSIX: {"uidNumber": 5003}},
                {"id": "4", "userName": "ann", POSIX: {"uidNumber": 5004}},
            ]);
            let group = json!({"id": "g", "displayName": "lab", "members": members, POSIX: {"gidNumber": 6000}});
            let url = mock(move |path, _| match path {
                "/Users" => ok(json!({"totalResults": 4, "Resources": users})),
                "/Groups" => ok(json!({"totalResults": 1, "Resources": [group]})),
                _ => ok(group.clone()),
            });
            use_server(&url, "");
        };
        serve(Some(
            json!([{"value": "2"}, {"value": "4", "display": "ann"}, {"value": "9", "display": "ann"}, {"value": "8"}, {"display": "a,ann"}, "bob"]),
        ));
        sync();
        assert_eq!(text("group"), "lab:x:6000:bob\n");
        assert_eq!(text("shadow"), "ann:*:::::::\nbob:*:::::::\noff:*::::::1:\n");
        serve(None);
        assert_fails_unchanged("tells no group's members");
        let unanswered = mock(|path, _| match path {
            "/Users" => {
                ok(json!({"totalResults": 1, "Resources": [{"id": "5003", "userName": "bob"}]}))
            }
            "/Groups" => ok(
                json!({"totalResults": 1, "Resources": [{"id": "lab", "members": [], POSIX: {"gidNumber": 6000}}]}),
            ),
            _ => ("404 Not Found".into(), json!({})),
        });
        use_server(&unanswered, "");
        assert!(ctl(&["sync"]).run().stderr.contains("tells no group's members"));
        assert_eq!(text("group"), "lab:x:6000:bob\n");
        // Or the users who have gone could not come back from another server.
        fs::remove_file("/etc/nsscache/.nsscache-ledger").unwrap();
        serve(Some(json!([])));
        sync();
        assert_eq!(text("group"), "lab:x:6000:\n");
    });
}

#[test]
#[ignore = "needs root"]
fn nested_groups_count_under_ldaps_switch() {
    scim::packages();
    on_node(|| {
        node::install();
        let server = ScimServer::start();
        let [u0, u1, u2] = [0, 1, 2].map(|n| json!({"value": create_user(&server, n)}));
        let create = |name: &str, gid: Option<&str>, members: Value| {
            server.create(
                "Group",
                json!({"displayName": name, "externalId": gid, "members": members}),
            )
        };
        let inner = create("inner", Some("6001"), json!([u1]));
        let gidless = create("gidless", None, json!([{"value": inner}]));
        let refused = create("refused", Some("27"), json!([u2]));
        let nested = [gidless, refused].map(|id| json!({"value": id, "type": "Group"}));
        create("outer", Some("6000"), json!([u0, nested[0], nested[1]]));

        for (is_on, members) in [(false, "u0"), (true, "u0,u1")] {
            let changes = format!("scim_path_gid = externalId\nldap_nested_groups = {is_on}");
            use_server(scim::URL, &changes);
            assert_eq!(sync().contains("ldap_nested_groups is off"), !is_on);
            assert_eq!(text("group"), format!("inner:x:6001:u1\nouter:x:6000:{members}\n"));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_that_never_tells_members_empties_no_group_silently() {
    on_node(|| {
        node::install();
        let serve = |members: Value| {
            let group = json!({"id": "lab", "members": members, POSIX: {"gidNumber": 6000}});
            let url = mock(move |path, _| match path {
                "/Users" => ok(json!({"totalResults": 2, "Resources": users(0..2)})),
                "/Groups" => ok(json!({"totalResults": 1, "Resources": [group]})),
                _ => ok(group.clone()),
            });
            use_server(&url, "");
        };
        for silence in [json!([]), Value::Null] {
            let _ = fs::remove_dir_all("/etc/nsscache");
            serve(silence.clone());
            assert!(sync().contains("groups are left empty"));
            serve(json!([{"value": "5000"}, {"value": "5001"}]));
            assert_eq!((&*sync(), &*text("group")), ("", "lab:x:6000:u0,u1\n"));
            serve(silence);
            assert_fails_unchanged("tells no group's members");
        }
    });
}
