//! What the settings make of SCIM resources.

use nsscache_common::Map;
use serde_json::{Value, json};

use super::client::connect;
use super::members::Reader;
use super::resource;
use crate::source::bounds::Bounds;
use crate::source::directory::User;
use crate::source::tests::{config, error_of, member_list, text, user_line};

fn user(lines: &str, resource: &Value) -> User {
    resource::user(&config(lines).settings(Map::Passwd), resource)
}

/// The members of a group, among the users `ann` and `bob` and beside a group with the id `inner`.
fn members(lines: &str, members: Value) -> String {
    let users = [json!({"id": "1", "userName": "ann"}), json!({"id": "2", "userName": "bob"})];
    let (config, users) = (config(lines), users.map(|it| user("", &it)));
    let settings = config.settings(Map::Group);
    let reader = Reader::new(&settings, &users);
    let groups = [json!({"id": "lab", "members": members}), json!({"id": "inner"})];
    let groups = groups.map(|it| (resource::group(&settings, &it), reader.read(&it)));
    member_list(&reader.resolve(groups.into())[0].members)
}

#[test]
fn a_users_fields_come_from_the_configured_paths_or_else_the_usual_ones() {
    let paths = "scim_path_uid = posix/uid\nscim_path_gid = posix/gid\nscim_path_username = nick\n\
                 scim_path_home_directory = posix/home\nscim_path_login_shell = posix/shell\n";
    let full = json!({
        "id": "7", "userName": "a@b", "NICK": "ann", "displayName": "Annie",
        "name": {"givenName": "Ann", "familyName": "Lee"},
        "Posix": {"uid": "5001", "gid": 6000, "home": "/h/%u", "shell": "/bin/zsh"},
    });
    let bare =
        json!({"id": "x", "externalId": 5002, "userName": "bob", "nick": "", "displayName": "Bob"});
    let overriding =
        format!("{paths}scim_override_home_directory = /o/%%u\nscim_default_shell = /s");
    for (lines, resource, expected) in [
        (paths, &full, "ann:5001:6000:Ann Lee:/h/%u:/bin/zsh"),
        (paths, &bare, "bob:5002:5002:Bob:/home/bob:/bin/bash"),
        ("", &full, "a@b:7:7:Ann Lee:/home/a@b:/bin/bash"),
        (&overriding, &full, "ann:5001:6000:Ann Lee:/o/ann:/bin/zsh"),
        (&overriding, &bare, "bob:5002:5002:Bob:/o/bob:/s"),
    ] {
        assert_eq!(user_line(&user(lines, resource)), expected);
    }
}

#[test]
fn a_user_is_disabled_unless_active_is_true_or_absent() {
    let is_disabled = |active: &Value| user("", &json!({"active": active})).disabled.is_some();
    assert!(![json!(true), json!("True"), json!(1), Value::Null].iter().any(is_disabled));
    assert!([json!(false), json!("False"), json!(0), json!(""), json!([])].iter().all(is_disabled));
}

#[test]
fn a_member_is_never_taken_for_another_user_of_that_name() {
    for (listed, expected) in [
        (json!([{"value": "bob"}, {"value": "ann"}]), "bob ann"),
        (json!([{"value": "2"}, "ann"]), "entry:2 ann"),
        // Beside ids, a value is an id too, even if somebody has taken it as her name.
        (json!([{"value": "2"}, {"value": "ann"}]), "entry:2 entry:ann"),
        (
            json!([{"value": "2", "userName": "ann"}, {"value": "9", "userName": "ann"}]),
            "entry:2 entry:9",
        ),
        (json!([{"value": "1", "type": "Group"}, {"value": "inner"}]), "group:1 entry:inner"),
        (json!([{"userName": "ann", "type": "group"}]), "group:ann"),
    ] {
        assert_eq!(members("", listed), expected);
    }
    let by_display = "scim_path_username = members/display";
    assert_eq!(members(by_display, json!([{"value": "9", "display": "ann"}])), "entry:9");
}

#[test]
fn keys_are_plain_values_or_objects_and_a_gid_that_makes_no_sense_is_negative() {
    let resource = json!({"id": "g", "keys": ["a", {"value": "b"}, {}], "one": "c", "gid": "x"});
    let keys = |path| {
        Vec::from_iter(resource::keys(path, &resource, Default::default()).lines().map(text))
    };
    assert_eq!([keys("keys"), keys("one"), keys("none")], [vec!["a", "b"], vec!["c"], vec![]]);
    let gid = |lines| resource::group(&config(lines).settings(Map::Group), &resource).claim.id;
    assert_eq!([gid("scim_path_gid = gid"), gid("scim_path_gid = none")], [Some(-1), None]);
}

#[test]
fn a_faulty_setting_is_named_and_the_token_never_is() {
    let url = "scim_base_url = http://127.0.0.1";
    for (lines, cause) in [
        (url, "conf: scim_auth_token is not set, nor its file or variable"),
        (&format!("{url}\nscim_auth_token = a\n hunter2"), "the token has a line break"),
        ("scim_base_url = ftp://a\nscim_auth_token = hunter2", "not of the form https://HOST/PATH"),
    ] {
        let config = config(lines);
        let bounds = Bounds::read(&config).unwrap();
        let error = error_of(connect(&config.settings(Map::Passwd), &bounds, &|_| ()));
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let config = config("scim_shadow_default_max = many");
    let error = error_of(resource::shadow_defaults(&config.settings(Map::Shadow)));
    assert_eq!(error, "conf: scim_shadow_default_*: a value is not a number");
}
