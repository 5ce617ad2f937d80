//! What a node asks for, and what it makes of it.

use std::process::Stdio;

use nix::sys::signal::Signal;

use super::*;
use crate::machine::start_nscd;
use crate::sync::killed_at_rename;

/// Each request's kind of file and status.
fn requests(nginx: &Nginx) -> String {
    let shown =
        |it: nginx::Served| format!("{} {}", it.path.rsplit(['/', '.']).next().unwrap(), it.status);
    Vec::from_iter(nginx.served().into_iter().map(shown)).join(", ")
}

#[test]
#[ignore = "needs root"]
fn a_node_asks_nginx_only_for_what_it_lacks() {
    on_node(|| {
        set_up(1000);
        let nginx = Nginx::start();
        let change = |users| {
            write_users("/srv/maps", users);
            publish("--force-write").ok();
        };
        let pulled = || {
            pull(nginx::HTTP).ok();
            assert_node_is_current();
            requests(&nginx)
        };
        change(0..1000);
        assert_eq!(pulled(), "manifest 200, snapshot 200");
        assert_eq!(sh("id u7").ok(), "uid=20007(u7) gid=10000(lab) groups=10000(lab)\n");
        let before = node_files();
        assert_eq!((&*pulled(), node_files()), ("manifest 304", before));

        // Several of these fall into one second, and their manifests have one size.
        for first in 1..6 {
            change(first..1000);
            assert_eq!(pulled(), "manifest 200, delta 200");
        }

        // So large a change brings a new snapshot.
        change(3000..4000);
        pulled();
        for damage in [
            "echo x >>passwd.cache",
            "rm sshkey.cache",
            "chmod 666 group.cache",
            "chown 5 shadow.cache",
        ] {
            sh(damage).current_dir("/etc/nsscache").ok();
            assert_eq!(pulled(), "manifest 304, snapshot 200", "{damage}");
        }
        sh("rm /etc/nsscache/*.idx").ok();
        assert_eq!(pulled(), "manifest 304");
    });
}

#[test]
#[ignore = "needs root"]
fn a_quiet_directory_is_fresh_and_a_frozen_mirror_is_stale() {
    on_node(|| {
        set_up(30);
        publish("").ok();
        let mut old = manifest();
        old["read_at"] = (old["read_at"].as_u64().unwrap() - 7200).into();
        sign(&old, "/srv/feed.key", "nsscache-feed");
        sh("cp -r /srv/feed /srv/frozen").ok();
        let status = || ctl(&["status", "--max-age", "1h"]).run();
        pull("/srv/frozen").ok();
        let ran = status();
        assert!(ran.code == Some(1) && ran.stderr.contains("too old: synced 2h ago"), "{ran:?}");

        assert!(publish("").ok().contains("serial 1, unchanged"));
        assert!(pull("/srv/feed").ok().contains("up to date"));
        assert_eq!(status().code, Some(0));

        write_users("/srv/maps", 1..30);
        publish("").ok();
        assert_pull_is_refused("/srv/none", "there is no feed here");
        pull("/srv/none /srv/frozen /srv/feed").ok();
        assert_node_is_current();
    });
}

#[test]
#[ignore = "needs root"]
fn it_shows_a_token_or_a_certificate_to_a_server_that_it_trusts() {
    on_node(|| {
        set_up(3);
        publish("").ok();
        pull("/srv/feed").ok();
        sh(r"cd /etc/nginx; umask 077; printf '\357\273\277TOKEN\r\n' >/srv/token; echo other >/srv/wrong
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node \
                 -keyout /srv/node.key -out nodes-ca.pem; cat nodes-ca.pem /srv/node.key >/srv/node.pem")
        .ok();
        let secure = format!("{} --ca-file {}", nginx::HTTPS, nginx::CA_FILE);

        fs::write(nginx::TOKEN_FILE, "set $feed_token TOKEN;").unwrap();
        let nginx = Nginx::start_with_token_in(nginx::TOKEN_FILE);
        assert_pull_is_refused(nginx::HTTPS, "certificate, in --ca-file");
        assert_pull_is_refused(&secure, "401 Unauthorized: check --token-file");
        assert_pull_is_refused(&format!("{secure} --token-file /srv/wrong"), "401");
        assert_eq!(pull(&format!("{secure} --token-file /srv/token")).run().stderr, "");
        let plain = pull(&format!("{}/ --token-file /srv/token", nginx::HTTP)).run();
        assert!(plain.code == Some(0) && plain.stderr.contains("travels without TLS"), "{plain:?}");
        assert_eq!(pull("https://a:secret@feed.example.org/feed").run().code, Some(2));
        drop(nginx);

        let _nginx = Nginx::start_with(|example| example.replace("#ssl", "ssl"));
        assert_pull_is_refused(&secure, "--cert-file");
        for identity in ["/srv/node.pem", "/etc/nginx/nodes-ca.pem --key-file /srv/node.key"] {
            assert!(texts_in(&format!("{secure} --cert-file {identity}")) == texts("/srv/maps"));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_pull_that_is_killed_or_lacks_room_leaves_no_keys_without_a_user() {
    on_node(|| {
        set_up(20);
        publish("").ok();
        sh("cp -r /srv/feed /srv/old").ok();
        let old = texts("/srv/maps");
        write_users("/srv/maps", 1..21);
        publish("").ok();
        for rename in 1.. {
            let _ = fs::remove_dir_all("/etc/nsscache");
            pull("/srv/old").ok();
            let was_killed =
                killed_at_rename(rename, "nsscachectl pull /srv/feed --trust /srv/feed.key.pub");
            let found = texts("/etc/nsscache");
            let has = |map: usize, user| found[map].as_ref().unwrap().contains(user);
            assert!(["u0:", "u20:"].into_iter().all(|user| has(0, user) || !has(3, user)));
            if found != old {
                assert!(
                    found == texts("/srv/maps") || ctl(&["status"]).run().stderr.contains("killed")
                );
                assert_pull_is_refused("/srv/old", "is older than");
            }
            pull("/srv/feed").ok();
            assert_node_is_current();
            assert_eq!(sh("find /etc/nsscache -name '*.tmp-*'").ok(), "");
            if !was_killed {
                assert!(rename > 10, "{rename}");
                break;
            }
        }

        node::tmpfs("/etc/nsscache", "mode=755,size=200k");
        pull("/srv/feed").ok();
        write_users("/srv/maps", 1..1000);
        publish("").ok();
        assert_pull_is_refused("/srv/feed", "No space left");

        // With no block left, and then with no inode, `status` still has the failure and its cause.
        for fill in ["! cat /dev/zero >filler", "! seq 100 | xargs touch"] {
            node::tmpfs("/etc/nsscache", "mode=755,size=4m,nr_inodes=64");
            pull("/srv/feed").ok();
            sh(fill).current_dir("/etc/nsscache").ok();
            assert_eq!(pull("/srv/missing").run().code, Some(1));
            let status = ctl(&["status"]).run();
            assert!(status.code == Some(1) && status.stderr.contains("missing"), "{status:?}");
            pull("/srv/feed").ok();
            ctl(&["status"]).ok();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_loop_outlasts_its_server_and_flushes_nscd() {
    rig::built::downloaded("nscd");
    on_node(|| {
        set_up(30);
        let _nscd = start_nscd();
        let log = fs::File::create("/tmp/log").unwrap();
        let mut node = pull(&format!("{} --every 50ms", nginx::HTTP));
        let mut node = node.stdout(Stdio::null()).stderr(log).in_background();
        let is_known = |user: &str| sh(&format!("getent passwd {user}")).run().code == Some(0);
        let is_well = || ctl(&["status"]).run().code == Some(0);

        let nginx = Nginx::start();
        wait_until("it finds no feed", || ctl(&["status"]).run().stderr.contains("no feed here"));
        publish("").ok();
        wait_until("it has the maps", || is_well() && is_known("u0"));
        drop(nginx);
        wait_until("it misses the server", || !is_well());
        write_users("/srv/maps", 1..30);
        publish("").ok();
        assert!(is_known("u0"));
        let _nginx = Nginx::start();
        wait_until("she has gone", || is_well() && !is_known("u0"));

        // It works beside the loop, and the loop goes on from there.
        sh("rm -r /srv/feed").ok();
        write_users("/srv/maps", 2..30);
        publish("").ok();
        pull("/srv/feed --start-over").ok();
        write_users("/srv/maps", 3..30);
        publish("").ok();
        wait_until("it follows the new feed", || is_well() && !is_known("u2"));

        node.signal(Signal::SIGTERM);
        assert!(node.0.wait().unwrap().success());
        let log = fs::read_to_string("/tmp/log").unwrap();
        assert!(log.contains("in step with the feed again") && log.lines().count() < 12, "{log}");
    });
}

#[test]
#[ignore = "needs root"]
fn the_first_format_of_a_feed_and_of_a_nodes_note_are_read() {
    on_node(|| {
        set_up(0);
        let stored = format!("{}/tests/stored/feed-1", node::PROJECT);
        let arguments = format!("{stored}/feed --trust {stored}/feed.key.pub");
        let passwd = Some("u1:x:20001:10000::/:/bin/sh");
        assert_eq!(texts_in(&arguments)[0].as_ref().unwrap().lines().next(), passwd);

        // It holds the generation before.
        sh(&format!(
            "cp -r --no-preserve=mode {stored}/node /etc/nsscache; chmod 600 /etc/nsscache/shadow*"
        ))
        .ok();
        let delta = sh(&format!("cat {stored}/feed/files/*.delta | wc -c")).ok();
        assert!(
            pull(&arguments)
                .ok()
                .contains(&format!("serial 2 installed, from {} bytes", delta.trim()))
        );
        assert!(texts("/etc/nsscache") == texts("/tmp/new"));

        sh(&format!(
            "cp -r --no-preserve=mode {stored}/feed /srv; touch /srv/feed/files/.draft-dead"
        ))
        .ok();
        publish("--dir /tmp/new").ok();
        assert!(manifest()["serial"] == 2 && !fs::exists("/srv/feed/files/.draft-dead").unwrap());
    });
}
