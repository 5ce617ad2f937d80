//! A revocation on its way past caches, silent mirrors, full disks and wrong clocks.

use std::net::TcpListener;

use super::*;

fn has_keys(user: &str) -> bool {
    !sh(&format!("nsscache-authkeys {user}")).ok().is_empty()
}

fn publish_users(users: std::ops::Range<u32>, flags: &str) {
    write_users("/srv/maps", users);
    publish(flags).ok();
}

fn fill(folder: &str) {
    let _ = sh(&format!("cat /dev/zero >>{folder}/filler")).run();
    assert_ne!(sh(&format!("head -c 5000 /dev/zero >>{folder}/filler")).run().code, Some(0));
}

#[test]
#[ignore = "needs root"]
fn no_cache_decides_what_is_current_or_missing() {
    on_node(|| {
        set_up(30);
        // The first does as a request asks. The second, like a CDN, only admits its copy's age.
        let cache = |port, settings| {
            format!(
                "server {{ listen {port}; location / {{ proxy_pass http://127.0.0.1; proxy_cache all;
                    proxy_cache_key {port}$request_uri; proxy_cache_valid any 1h;
                    proxy_ignore_headers Cache-Control; {settings} }} }}"
            )
        };
        let caches = [
            "proxy_cache_path /run/cache keys_zone=all:1m; map $upstream_cache_status $age { HIT 60; }".into(),
            cache(81, "proxy_cache_bypass $http_cache_control;"),
            cache(82, "add_header Age $age always;"),
        ];
        let _nginx = Nginx::start_with(|example| example + &caches.concat());
        let urls = [81, 82].map(|port| format!("http://127.0.0.1:{port}/feed"));
        let cached = |url: &str| sh(&format!("curl -s {url}/manifest")).ok();
        urls.iter().for_each(|url| assert!(cached(url).contains("404")));
        for first in 0..3 {
            publish_users(first..30, "");
            for (url, node) in urls.iter().zip(["/tmp/a", "/tmp/b"]) {
                pull(&format!("{url} --dir {node}")).ok();
                assert!(texts(node) == texts("/srv/maps"), "{url}");
            }
        }
        assert!(cached(&urls[1]).contains("404"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_mirror_that_hangs_is_not_waited_for() {
    on_node(|| {
        set_up(30);
        publish("").ok();
        let _silent = TcpListener::bind("127.0.0.1:81").unwrap();
        let ran = pull("http://127.0.0.1:81/feed /srv/feed").run();
        assert!(ran.code == Some(0) && ran.stderr.contains("127.0.0.1:81"), "{ran:?}");
        assert_node_is_current();
    });
}

#[test]
#[ignore = "needs root"]
fn a_removal_and_a_denial_arrive_though_both_disks_are_full() {
    on_node(|| {
        set_up(300);
        ["/srv/feed", "/etc/nsscache"].iter().for_each(|it| node::tmpfs(it, "mode=755,size=2m"));
        publish("").ok();
        pull("/srv/feed").ok();
        for first in 1..4 {
            fill("/srv/feed");
            publish_users(first..300, "");
            fill("/etc/nsscache");
            pull("/srv/feed").ok();
            assert!(texts("/etc/nsscache") == texts("/srv/maps"));
        }
        fill("/etc/nsscache");
        ctl(&["deny", "u9"]).ok();
        assert_eq!(["u2", "u8", "u9"].map(has_keys), [false, true, false]);
    });
}

#[test]
#[ignore = "needs root"]
fn status_fails_with_no_flag_once_news_is_overdue() {
    on_node(|| {
        set_up(3);
        let status_with = |age: &str| {
            sh(&format!(
                "rm -rf /srv/feed /srv/maps/.nss* /etc/nsscache; touch -d '-{age}' /srv/maps/*"
            ))
            .ok();
            publish("--renews-every 1m").ok();
            pull("/srv/feed").ok();
            ctl(&["status"]).run()
        };
        assert_eq!(status_with("10 minutes").code, Some(0));
        let ran = status_with("30 minutes");
        assert!(ran.code == Some(1) && ran.stderr.contains("news is overdue"), "{ran:?}");
        assert!(ctl(&["doctor"]).run().stdout.contains("news is overdue"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_publishers_fast_clock_fails_status_and_shuts_nobody_out() {
    on_node(|| {
        set_up(3);
        sh("mkdir /srv/policy; echo 'max_age = \"1h\"' >/srv/policy/site.toml").ok();
        publish("--policy /srv/policy").ok();
        let mut ahead = manifest();
        ahead["read_at"] = (ahead["read_at"].as_u64().unwrap() + 86_400).into();
        sign(&ahead, "/srv/feed.key", "nsscache-feed");
        pull("/srv/feed --apply-policy").ok();
        assert!(has_keys("u1") && ctl(&["status"]).run().stderr.contains("check both clocks"));
    });
}

#[test]
#[ignore = "needs root"]
fn an_old_copy_of_the_maps_is_not_published_as_fresh() {
    on_node(|| {
        set_up(30);
        sh("cp -a /srv/maps /srv/old; touch -d '-1 hour' /srv/old/*").ok();
        publish_users(1..30, "");
        let ran = publish("--dir /srv/old").run();
        assert!(ran.code == Some(1) && ran.stderr.contains("--force-write"), "{ran:?}");
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
    });
}

#[test]
#[ignore = "needs root"]
fn publish_holds_a_mass_removal_from_run_to_run_and_passes_a_lock() {
    on_node(|| {
        set_up(60);
        publish("").ok();
        write_users("/srv/maps", 20..60);
        assert_eq!(publish("").run().code, Some(1));
        write_users("/srv/maps", 21..60);
        sh("cd /srv/maps; sed -i -E '/^u[34].:/d' sshkey.cache; sed -i -E '/^u[34].:/s/::$/:1:/' shadow.cache").ok();
        assert_eq!(publish("").run().code, Some(1));
        pull("/srv/feed").ok();
        assert_eq!(["u19", "u20", "u21", "u49"].map(has_keys), [true, false, true, false]);
        assert!(ctl(&["status", "--dir", "/srv/maps"]).run().stderr.contains("--allow-removed 20"));
        publish("--allow-removed 20").ok();
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
    });
}

#[test]
#[ignore = "needs root"]
fn enable_keeps_the_recorded_options_drops_the_old_source_and_refuses_maps_that_would_hide_the_feed()
 {
    on_node(|| {
        set_up(3);
        crate::machine::reset_login_settings();
        publish("").ok();
        let enable = |flags: &str| {
            sh(&format!("nsscachectl enable --trust /srv/feed.key.pub --pull {flags}")).run()
        };
        sh("cp /srv/maps/passwd.cache /etc; cp -a /srv/feed /srv/new").ok();
        assert!(enable("/srv/feed").stderr.contains("/etc/passwd.cache would hide"));
        sh("rm /etc/passwd.cache").ok();
        for flags in ["/srv/feed --label role=admin", "/srv/new"] {
            let ran = enable(flags);
            assert_eq!(ran.code, Some(0), "{ran:?}");
            if flags != "/srv/new" {
                let edit = r#"printf 'MINE=1\n  SOURCES="/srv/old \\\n/srv/older"\n'"#;
                sh(&format!("{edit} >>/etc/default/nsscache-pull")).ok();
            }
        }
        let settings = sh(". /etc/default/nsscache-pull; echo $MINE $SOURCES $OPTIONS").ok();
        assert!(
            settings.starts_with("1 /srv/new -") && settings.contains("role=admin"),
            "{settings}"
        );
    });
}
