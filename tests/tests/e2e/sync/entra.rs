//! Entra ID, as the rig's mock of it answers.

use std::time::{Duration, Instant};

use rig::graph::{self, Tenant, error};
use rig::mock::reply;
use rig::node::{self, on_node};
use rig::wait_until;
use serde_json::{Value, json};

use super::*;

fn start(changes: &str) -> Tenant {
    node::install();
    configure(
        &graph::config(),
        &format!("entra_retry_delay = 0.05\nentra_delta_seconds = 0.1\n{changes}"),
    );
    Tenant::start()
}

fn members_of(group: &str) -> String {
    let line = lines_by_name(&text("group")).remove(group).unwrap_or_default();
    line.rsplit(':').next().unwrap().into()
}

fn has(map: &str, name: &str) -> bool {
    fs::read_to_string(format!("/etc/nsscache/{map}.cache"))
        .is_ok_and(|it| lines_by_name(&it).contains_key(name))
}

#[test]
#[ignore = "needs root"]
fn a_tenant_is_read_page_by_page_through_throttling_and_a_withdrawn_token() {
    on_node(|| {
        let tenant = start("");
        let ids =
            Vec::from_iter((0..40).map(|it| tenant.add_user(&format!("U{it:02}@example.org"))));
        let (ids, guest) = (
            Vec::from_iter(ids.iter().map(String::as_str)),
            tenant.add_user("gus_b.org#EXT#@example.org"),
        );
        let inner = tenant.add_group("Inner", &ids[2..]);
        tenant.add_group("HPC Users", &[ids[0], ids[1], &inner, &guest, "a device"]);
        tenant.change(ids[1], json!({"accountEnabled": false}));
        tenant.delete(ids[2]);
        tenant.state().faults.extend([
            ("/users/delta?$skip", error(429, "Retry-After: 0.628\r\n", "TooManyRequests")),
            ("/users/delta?$skip", error(401, "", "InvalidAuthenticationToken")),
            ("/groups/delta?$skip", reply(410, "", "")),
            ("/groups/delta?$skip", error(503, "", "ServiceUnavailable")),
        ]);
        let start = Instant::now();
        let warnings = sync();
        assert!(
            start.elapsed() > Duration::from_millis(628) && warnings.lines().count() == 3,
            "{warnings}"
        );
        let expected =
            Vec::from_iter((0..40).filter(|it| ![1, 2].contains(it)).map(|it| format!("u{it:02}")));
        assert_eq!(members_of("hpc-users"), expected.join(","));
        assert!(has("shutout", "u01") && !has("passwd", "u02") && !has("passwd", "gus_b.org"));
        node::use_services("files cache");
        let id = sh("id u00").ok();
        assert!(id.matches("(u00)").count() == 3 && id.contains("(hpc-users)"), "{id}");
        assert!(
            tenant
                .state()
                .requests
                .iter()
                .all(|it| it.contains("/delta?") || it.contains("/token "))
        );

        // With no word of how long, each pause is twice the last.
        tenant
            .state()
            .faults
            .extend([(); 4].map(|()| ("/users/", error(429, "", "TooManyRequests"))));
        let (before, start) = (text("passwd") + &text("group"), Instant::now());
        sh("rm /etc/nsscache/.nsscache-ledger*").ok();
        sync();
        assert!(start.elapsed() > Duration::from_millis(750));
        assert_eq!(text("passwd") + &text("group"), before);
    });
}

#[test]
#[ignore = "needs root"]
fn a_reply_that_may_be_partial_changes_nothing_and_a_lock_does_not_wait_for_the_groups() {
    on_node(|| {
        let tenant = start("entra_retry_max = 1");
        let ann = tenant.add_user("ann@example.org");
        let bob = tenant.add_user("bob@example.org");
        let lab = tenant.add_group("Lab", &[&ann, &bob]);
        sync();
        let circle = format!("{}/v1.0/users/delta?$skiptoken=again", graph::URL);
        for (page, cause) in [
            (reply(200, "", json!({"value": []})), "neither a nextLink nor a deltaLink"),
            (reply(200, "", json!({"@odata.deltaLink": circle})), "no list in `value`"),
            (reply(200, "", json!({"value": [], "@odata.nextLink": circle})), "run in a circle"),
            (
                reply(200, "", json!({"value": [], "@odata.nextLink": "http://localhost:8765/"})),
                "must not get the token",
            ),
            (reply(200, "", "<html>"), "not JSON"),
            (reply(410, "", ""), "keeps dropping its own links"),
            (error(403, "", "Authorization_RequestDenied"), "refused the token: HTTP 403: It says"),
        ] {
            tenant.state().outage = Some(("/users/", page));
            assert_fails_unchanged(cause);
        }
        tenant.state().outage = Some(("/groups/", error(403, "", "Authorization_RequestDenied")));
        tenant.change(&ann, json!({"accountEnabled": false}));
        let ran = ctl(&["sync"]).run();
        assert!(ran.code == Some(1) && ran.stderr.contains("group map stays as it was"), "{ran:?}");
        assert!(has("shutout", "ann") && members_of("lab") == "bob");

        // Nor does a lock wait where the groups say who is synced.
        configure(&graph::config(), &format!("entra_members_of = {lab}"));
        let before = text("passwd");
        tenant.change(&bob, json!({"accountEnabled": false}));
        let ran = ctl(&["sync"]).run();
        assert!(
            ran.code == Some(1) && ran.stderr.contains("passwd map stays as it was"),
            "{ran:?}"
        );
        assert!(
            has("shutout", "bob") && text("passwd") == before && !ran.stderr.contains("older"),
            "{ran:?}"
        );

        write_secret("n0t it");
        assert!(!assert_fails_unchanged("AADSTS7000215").stderr.contains("n0t it"));
        sh("echo 127.0.0.1 mock.test >>/etc/hosts").ok();
        configure(&graph::config(), "entra_login_url = http://mock.test:8765");
        assert_fails_unchanged("entra_login_url: the client's secret would travel without TLS");
    });
}

#[test]
#[ignore = "needs root"]
fn a_follower_asks_only_for_changes_until_its_links_expire() {
    on_node(|| {
        let tenant = start("entra_retry_max = 1");
        let [ann, bob, cy] =
            ["ann", "bob", "cy"].map(|it| tenant.add_user(&format!("{it}@example.org")));
        let lab = tenant.add_group("Lab", &[&ann, &bob, &cy]);
        let feed = "--feed /run/feed --sign-key /run/key";
        sh("ssh-keygen -q -t ed25519 -N '' -f /run/key").ok();
        let _follower =
            sh(&format!("exec nsscachectl sync --follow {feed} >/run/log 2>&1")).in_background();
        let (log, count) = (
            || fs::read_to_string("/run/log").unwrap(),
            |part| tenant.state().requests.iter().filter(|it| it.contains(part)).count(),
        );
        let wait_for_rounds = || {
            let before = count("$deltatoken");
            wait_until("it has asked some times", || count("$deltatoken") > before + 6);
        };
        wait_until("there is a feed", || fs::exists("/run/feed/manifest").unwrap());

        tenant.state().is_late = true;
        let dee = tenant.add_user("dee@example.org");
        tenant.remove_member(&lab, &bob);
        tenant.change(
            &ann,
            json!({"userPrincipalName": "ann.roe@example.org", "displayName": "Ann Roe"}),
        );
        wait_for_rounds();
        tenant.state().is_late = false;
        wait_until("all has come", || {
            has("passwd", "dee")
                && members_of("lab") == "ann,cy"
                && text("passwd").contains(":Ann Roe:/home/ann:")
        });

        // A lock goes ahead of its generation, also while the groups cannot be read.
        tenant.state().outage = Some(("/groups/", error(503, "", "ServiceUnavailable")));
        wait_until("it says so", || log().contains("fetching groups"));
        tenant.change(&ann, json!({"accountEnabled": false}));
        tenant.delete(&cy);
        wait_until("both are out", || has("shutout", "ann") && !has("passwd", "cy"));
        assert!(log().contains("shuts out ann"), "{}", log());
        tenant.state().outage = None;
        tenant.state().token += 1;
        tenant.change(&ann, json!({"accountEnabled": true}));
        wait_until("she is back", || members_of("lab") == "ann" && !has("shutout", "ann"));
        assert_eq!(count("$select"), 2);

        tenant.state().is_late = true;
        tenant.change(&dee, json!({"accountEnabled": false}));
        tenant.state().epoch += 1;
        wait_until("it has read all anew", || has("shutout", "dee") && count("$select") == 4);
        wait_until("all is well", || ctl(&["status"]).run().code == Some(0));
    });
}

#[test]
#[ignore = "needs root"]
fn the_mocks_items_have_the_properties_and_types_of_graphs_metadata() {
    let declarations = graph::declarations();
    on_node(|| {
        let declarations = fs::read_to_string(declarations).unwrap();
        let tenant = start("");
        let ann = tenant.add_user("ann@example.org");
        tenant.add_group("Lab", &[&ann]);
        sync();
        let asked = Vec::from_iter(
            tenant.state().requests.iter().filter(|it| it.contains("$select")).cloned(),
        );
        assert_eq!(asked.len(), 2);
        for target in asked.iter().map(|it| it.split(' ').nth(1).unwrap()) {
            let name = if target.contains("/users/") { "User" } else { "Group" };
            let body = |name: &str| {
                declarations
                    .split(&format!("\nexport interface {name} "))
                    .nth(1)
                    .unwrap()
                    .split("\n}")
                    .next()
                    .unwrap()
            };
            let declared = [name, "Entity"].map(body).concat();
            let page = sh("curl -sf -H 'Authorization: Bearer token-0' \"$url\"")
                .env("url", [graph::URL, target].concat())
                .ok();
            let item = &serde_json::from_str::<Value>(&page).unwrap()["value"][0];
            assert_eq!(item.as_object().unwrap().len(), target.split(',').count(), "{item}");
            for (key, value) in item.as_object().unwrap() {
                let start = format!("\n    {}?: ", key.trim_end_matches("@delta"));
                let kind = declared.split(&start).nth(1).expect(key).split(';').next().unwrap();
                let word = match value {
                    Value::Null => "NullableOption<string>",
                    Value::Bool(_) => "boolean",
                    Value::String(_) => "string",
                    Value::Array(_) | Value::Number(_) | Value::Object(_) => "DirectoryObject[]",
                };
                assert!(kind.contains(word), "{name}.{key} is {kind}, and not like {value}");
            }
        }
    });
}
