//! A list is whole, or the run fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::*;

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
                    match from > 0 && is_throttled.swap(false, Ordering::Relaxed) {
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
fn nobody_slips_between_two_pages_of_a_list_that_changes() {
    scim::packages();
    on_node(|| {
        node::install();
        let server = Arc::new(ScimServer::start());
        let ids: Vec<_> = (0..14).map(|n| create_user(&server, n)).collect();
        let live = || {
            let all = server.get("Users?count=100");
            let names = all["Resources"].as_array().unwrap().iter().map(|it| &it["userName"]);
            lines_by_name(
                &names.map(|it| format!("{}\n", it.as_str().unwrap())).collect::<String>(),
            )
        };
        // Before the second page: who goes, and who comes.
        for (gone, new) in [(0..1, 20..21), (1..4, 21..24), (13..14, 0..0), (4..6, 0..0)] {
            let (server, ids, requests) = (server.clone(), ids.clone(), AtomicUsize::new(0));
            let relay = mock(move |_, query| {
                if requests.fetch_add(1, Ordering::Relaxed) == 1 {
                    ids[gone.clone()].iter().for_each(|id| server.delete("User", id));
                    new.clone().for_each(|n| drop(create_user(&server, n)));
                }
                ok(server.get(&format!(
                    "Users?sortBy=externalId&count=5&startIndex={}",
                    query["startIndex"]
                )))
            });
            use_server(&relay, "maps = passwd");
            sync();
            assert!(lines_by_name(&text("passwd")).keys().eq(live().keys()), "{}", text("passwd"));
        }

        let requests = AtomicUsize::new(0);
        let restless = mock_users(move |_, from, _| {
            let gone = 2 * requests.fetch_add(1, Ordering::Relaxed);
            ok(page(&users(gone..gone + 9), from, 9))
        });
        use_server(&restless, "maps = passwd");
        assert_fails_unchanged("kept changing");
    });
}

/// Of 250 users, as many from `from` on as `query` asks for, but at most `most`.
fn slice(from: usize, most: usize, query: &HashMap<&str, &str>) -> (Value, usize) {
    let count = query.get("count").map_or(most, |count| most.min(count.parse().unwrap()));
    let numbers = from..250.min(from + count);
    (users(numbers.clone()), numbers.len())
}

#[test]
#[ignore = "needs root"]
fn a_page_is_never_taken_for_the_whole_list() {
    on_node(|| {
        node::install();
        let first_page_only = |most, heeds_count: bool| {
            mock_users(move |_, _, query| {
                let (users, size) =
                    slice(0, most, &if heeds_count { query.clone() } else { [].into() });
                ok(json!({"totalResults": size, "itemsPerPage": size, "Resources": users}))
            })
        };
        let refusing_more_than = |most: usize| {
            mock_users(move |_, from, query| {
                if query.get("count").is_some_and(|count| count.parse::<usize>().unwrap() > most) {
                    let detail = format!("count must be at most {most}");
                    return (
                        "400 Bad".into(),
                        json!({"scimType": "invalidCount", "detail": detail}),
                    );
                }
                ok(json!({"totalResults": 250, "Resources": slice(from, most, query).0}))
            })
        };
        // As AWS does.
        let by_cursor_if_asked = mock_users(|_, _, query| {
            let from = query.get("cursor").map(|cursor| cursor.parse().unwrap_or(0));
            let (users, size) = slice(from.unwrap_or(0), 100, query);
            let next = from.map(|from| from + size).filter(|&next| next < 250);
            let total = from.is_none().then_some(size);
            ok(
                json!({"totalResults": total, "Resources": users, "nextCursor": next.map(|it| it.to_string())}),
            )
        });
        for (url, changes) in [
            (refusing_more_than(100), ""),
            (refusing_more_than(20), ""),
            (by_cursor_if_asked, ""),
            (first_page_only(250, false), "scim_single_page = true"),
        ] {
            let _ = fs::remove_dir_all("/etc/nsscache");
            use_server(&url, &format!("maps = passwd\n{changes}"));
            assert_eq!((sync(), text("passwd").lines().count()), (String::new(), 250));
        }
        // With no earlier maps, no guard can be what refuses.
        fs::remove_dir_all("/etc/nsscache").unwrap();
        for (url, changes, cause) in [
            (first_page_only(100, true), "", "gave only 100"),
            (first_page_only(100, false), "", "gave only 100"),
            (first_page_only(37, true), "", "gave only 37"),
            (refusing_more_than(20), "scim_users_parameters = count=21", "must be at most 20"),
            (
                mock(|_, _| ("403 No".into(), json!({"detail": "lacks\u{1b} users:read"}))),
                "",
                "refused the token: HTTP 403: lacks\\x1b users:read",
            ),
        ] {
            use_server(&url, &format!("maps = passwd\n{changes}"));
            assert_fails_unchanged(cause);
        }
    });
}
