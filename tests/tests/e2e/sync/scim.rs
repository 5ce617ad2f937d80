//! SCIM: the real `scim2-server`, and a mock for the misbehaviour that it will not show.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};

use rig::node::{self, on_node};
use rig::scim::{self, ScimServer};
use rig::ssh::KeyPair;
use rig::{built, sample, wait_until};
use serde_json::{Value, json};

use super::*;

const POSIX: &str = "urn:ietf:params:scim:schemas:extension:posix:2.0:User";

fn use_server(url: &str, changes: &str) {
    fs::write("/etc/nsscache.secret", "t0ken\n").unwrap();
    let example = fs::read_to_string(built::project().join("deploy/examples/scim.conf")).unwrap();
    configure(
        &example,
        &format!(
            "files_dir = /etc/nsscache\nscim_retry_delay = 0\nscim_base_url = {url}\n{changes}"
        ),
    );
}

#[test]
#[ignore = "needs root"]
fn a_real_server_is_paged_and_its_members_resolve_by_id() {
    scim::packages();
    on_node(|| {
        node::install();
        let server = ScimServer::start();
        let key = KeyPair::new("work: laptop").line();
        let ids: Vec<_> = (0..7)
            .map(|n| {
                let name = json!({"givenName": "U", "familyName": n.to_string()});
                server.create("User", json!({"userName": format!("u{n}"), "externalId": format!("500{n}"), "name": name, "active": n != 1, "entitlements": [{"value": key}]}))
            })
            .collect();
        let members = [0, 1, 6].map(|n| json!({"value": ids[n]}));
        server.create(
            "Group",
            json!({"displayName": "lab", "externalId": "6000", "members": members}),
        );

        let paths = "scim_path_gid = externalId\nscim_path_ssh_keys = entitlements\nscim_shadow_default_min = 0";
        for parameters in [
            "scim_users_parameters = count=3&filter=userName sw \"u\"",
            "scim_groups_parameters = excludedAttributes=members",
        ] {
            use_server(scim::URL, &format!("{paths}\n{parameters}"));
            assert_eq!(sync(), "");
            assert!(
                text("passwd").lines().count() == 7
                    && text("passwd").ends_with("u6:x:5006:5006:U 6:/home/u6:/bin/bash\n")
            );
            assert_eq!(text("group"), "lab:x:6000:u0,u6\n");
            assert!(text("shadow").starts_with("u0:*::0:::::\nu1:*::0::::1:\n"));
            assert!(text("sshkey").starts_with(&format!("u0:['{key}']\nu1:\n")));
        }
        server.delete("User", &ids[0]);
        sync();
        assert!(
            ["passwd", "group", "shadow", "sshkey"]
                .iter()
                .all(|map| !text(map).contains("u0:") && !text(map).contains(":u0"))
        );
        fs::write("/etc/nsscache.secret", "hunter2").unwrap();
        assert!(!assert_fails_unchanged("HTTP 401").stderr.contains("hunter2"));
        use_server(scim::URL, &format!("{paths}\nscim_auth_token_file ="));
        ctl(&["sync"]).env("NSSCACHE_SCIM_AUTH_TOKEN", scim::TOKEN).ok();
    });
}

#[test]
#[ignore = "needs root"]
fn https_is_verified_unless_the_site_says_otherwise() {
    on_node(|| {
        node::install();
        let serve = "cd /tmp
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=scim -keyout key.pem -out cert.pem \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
            exec openssl s_server -quiet -www -accept 127.0.0.1:443 -key key.pem -cert cert.pem 2>/dev/null";
        let _server = sh(serve).in_background();
        wait_until("it listens", || TcpStream::connect("127.0.0.1:443").is_ok());
        // It answers with a web page, so that is how far a good handshake gets.
        let answered = "the reply is not JSON";
        use_server("https://127.0.0.1", "");
        assert_fails_unchanged("invalid peer certificate");
        assert!(
            ctl(&["sync"]).env("SSL_CERT_FILE", "/tmp/cert.pem").run().stderr.contains(answered)
        );
        use_server("https://127.0.0.1", "scim_verify_ssl = False");
        assert_fails_unchanged(answered);
    });
}

/// The status line's rest with any headers, and the body.
type Reply = (String, Value);

fn ok(body: Value) -> Reply {
    ("200 OK".into(), body)
}

/// Serves `answer`, which gets the path and the query, and gives the base URL.
fn mock(answer: impl Fn(&str, &HashMap<&str, &str>) -> Reply + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let target = head[0].split(' ').nth(1).unwrap();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let (status, body) =
                answer(path, &query.split('&').filter_map(|pair| pair.split_once('=')).collect());
            let _ = write!(
                client,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.to_string().len()
            );
        }
    });
    url
}

fn input(name: &str) -> Value {
    serde_json::from_slice(&fs::read(sample(name).join("input.scim.json")).unwrap()).unwrap()
}

/// At most three of `all` from this position.
fn page(all: &Value, from: usize, total: usize) -> Value {
    json!({"totalResults": total, "Resources": all.as_array().unwrap().iter().skip(from).take(3).collect::<Vec<_>>()})
}

/// Serves the sample, with the users' pages made by `users` from all of them and the position asked for.
fn mock_users(
    users: impl Fn(&Value, usize, &HashMap<&str, &str>) -> Reply + Send + 'static,
) -> String {
    let input = input("scim");
    mock(move |path, query| {
        let from = query.get("startIndex").map_or(0, |index| index.parse::<usize>().unwrap() - 1);
        if path == "/Groups" {
            ok(page(&input["Groups"], from, 2))
        } else {
            users(&input["Users"], from, query)
        }
    })
}

const FIXED: &[(&str, &str, &str)] = &[
    ("scim", "passwd", "colon:x:10070:10000:Ops  Night Shift:/home/colon:/bin/bash"),
    ("scim", "shadow", "gone:*::::::1:"),
    ("scim", "sshkey", "gone"),
];

#[test]
#[ignore = "needs root"]
fn odd_servers_give_all_users_or_change_nothing() {
    on_node(|| {
        node::install();
        let is_throttled = AtomicBool::new(true);
        let by_cursor = |all: &Value, _, query: &HashMap<&str, &str>| {
            let from = query
                .get("cursor")
                .and_then(|cursor| cursor.strip_prefix("a%26")?.parse().ok())
                .unwrap_or(0);
            ok(
                json!({"Resources": page(all, from, 0)["Resources"], "nextCursor": (from < 9).then(|| format!("a&{}", from + 3))}),
            )
        };
        for (url, changes) in [
            (mock_users(|all, from, _| ok(page(all, from, 11))), ""),
            (mock_users(|all, from, _| ok(page(all, from, 3))), ""),
            (mock_users(|all, _, _| ok(json!({"totalResults": 11, "Resources": all}))), ""),
            (
                mock_users(|all, from, _| {
                    if from < 11 { ok(page(all, from, 11)) } else { ("400 Bad".into(), json!({})) }
                }),
                "",
            ),
            (mock_users(by_cursor), ""),
            (mock_users(by_cursor), "scim_users_parameters = cursor="),
            (
                mock_users(move |all, from, _| {
                    match from == 3 && is_throttled.swap(false, Ordering::Relaxed) {
                        true => ("429 Slow\r\nRetry-After: 1".into(), json!({})),
                        false => ok(page(all, from, 11)),
                    }
                }),
                "scim_retry_delay = 9999",
            ),
            (
                mock_users(|all, from, query| match query.contains_key("moved") {
                    true => ok(page(all, from, 11)),
                    false => (
                        format!("307 Moved\r\nLocation: /Users?moved=1&startIndex={}", from + 1),
                        json!({}),
                    ),
                }),
                "",
            ),
        ] {
            let _ = fs::remove_dir_all("/etc/nsscache");
            use_server(&url, changes);
            sync();
            assert_matches_sample("scim", FIXED);
        }

        let elsewhere = TcpListener::bind("127.0.0.2:0").unwrap();
        elsewhere.set_nonblocking(true).unwrap();
        let away =
            format!("302 Found\r\nLocation: http://{}/Users", elsewhere.local_addr().unwrap());
        for (url, cause) in [
            (mock_users(|all, _, _| ok(page(all, 0, 11))), "ignores startIndex"),
            (
                mock_users(|all, from, _| ok(page(all, from, 12))),
                "counts 12 resources but gave only 11",
            ),
            (
                mock_users(|all, from, _| {
                    if from < 6 { ok(page(all, from, 11)) } else { ("500 Oops".into(), json!({})) }
                }),
                "HTTP 500",
            ),
            (
                mock_users(|all, _, _| ok(json!({"Resources": all, "nextCursor": "same"}))),
                "runs in a circle",
            ),
            (mock_users(|_, _, _| ok(json!({"detail": "maintenance"}))), "not a SCIM list"),
            (mock_users(move |_, _, _| (away.clone(), json!({}))), "must not get the token"),
        ] {
            use_server(&url, "");
            assert_fails_unchanged(cause);
        }
        assert!(elsewhere.accept().is_err());
    });
}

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
        assert_fails_unchanged("tells no group's members");
        serve(Some(json!([])));
        sync();
        assert_eq!(text("group"), "lab:x:6000:\n");
    });
}
