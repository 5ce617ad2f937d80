//! SCIM: the real `scim2-server`, and a mock for the misbehaviour that it will not show.

mod members;
mod paging;
mod transport;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rig::node::{self, on_node};
use rig::scim::{self, ScimServer};
use rig::ssh::KeyPair;
use rig::{built, sample};
use serde_json::{Value, json};

use super::saved_files::save_secret;
use super::*;

const POSIX: &str = "urn:ietf:params:scim:schemas:extension:posix:2.0:User";

pub fn use_server(url: &str, changes: &str) {
    save_secret("t0ken\n");
    let example = fs::read_to_string(built::project().join("deploy/examples/scim.conf")).unwrap();
    // The sync would warn of the keys for maps that it does not write.
    let is_for_users_alone = changes.lines().any(|it| it == "maps = passwd");
    configure(
        example
            .split("scim_path_ssh_keys")
            .next()
            .filter(|_| is_for_users_alone)
            .unwrap_or(&example),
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
        save_secret("hunter2");
        assert!(!assert_fails_unchanged("HTTP 401").stderr.contains("hunter2"));
        use_server(scim::URL, &format!("{paths}\nscim_auth_token_file ="));
        ctl(&["sync"]).env("NSSCACHE_SCIM_AUTH_TOKEN", scim::TOKEN).ok();
    });
}

/// The status line's rest with any headers, and the body.
type Reply = (String, Value);

pub fn ok(body: Value) -> Reply {
    ("200 OK".into(), body)
}

/// Serves `answer`, which gets the path and the query, and gives the base URL.
pub fn mock(answer: impl Fn(&str, &HashMap<&str, &str>) -> Reply + Send + 'static) -> String {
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
pub fn page(all: &Value, from: usize, total: usize) -> Value {
    json!({"totalResults": total, "Resources": all.as_array().unwrap().iter().skip(from).take(3).collect::<Vec<_>>()})
}

/// Serves the sample, with the users' pages made by `users` from all of them and the position asked for.
pub fn mock_users(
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

/// Users from `u0` on, whose ids are their uids.
pub fn users(numbers: impl Iterator<Item = usize>) -> Value {
    numbers.map(|n| json!({"id": (5_000 + n).to_string(), "userName": format!("u{n}")})).collect()
}

/// Gives her id.
fn create_user(server: &ScimServer, n: usize) -> String {
    let uid = (5_000 + n).to_string();
    server.create("User", json!({"userName": format!("u{n}"), "externalId": uid}))
}
