//! What a publisher leaves, whatever happens to it.

use super::*;
use crate::sync::killed_at_rename;

#[test]
#[ignore = "needs root"]
fn ssh_keygen_accepts_our_signature_and_we_accept_its() {
    on_node(|| {
        set_up(3);
        sh(&format!("umask 077; {}", publish_command(""))).ok();
        assert_eq!(sh("find /srv/feed ! -perm -o=r").ok(), "/srv/feed/.lock\n");
        let verify = "cd /srv; echo feed $(cat feed.key.pub) >signers
            tail -n 1 feed/manifest | ssh-keygen -Y verify -f signers -I feed -n nsscache-feed -s feed/manifest";
        assert!(sh(verify).ok().starts_with("Good"));
        sign(&manifest(), "/srv/feed.key", "nsscache-feed");
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
    });
}

#[test]
#[ignore = "needs root"]
fn keys_work_as_people_save_them_and_can_be_rotated() {
    on_node(|| {
        set_up(3);
        sh(r#"cd /srv; ssh-keygen -q -t ed25519 -N '' -C 'the next' -f next.key
              ssh-keygen -q -t ed25519 -N secret -f locked.key; ssh-keygen -q -t ecdsa -N '' -f ecdsa.key
              windows() { printf '\357\273\277'; sed 's/$/ \r/' "$@"; echo; }
              (umask 077; windows feed.key >windows.key)
              { echo '# Ours'; windows feed.key.pub; windows next.key.pub; } >both.pub
              iconv -t UTF-16 feed.key.pub >wide.pub; echo '# None' >none.pub"#)
        .ok();
        for (key, cause) in [
            ("feed.key.pub", "it is a public key"),
            ("locked.key", "it has a passphrase"),
            ("ecdsa.key", "not an Ed25519 key"),
            ("missing.key", "No such file"),
        ] {
            let ran = publish(&format!("--sign-key /srv/{key}")).run();
            assert!(
                ran.code == Some(1) && ran.stderr.contains(&format!("{key}: {cause}")),
                "{ran:?}"
            );
        }
        assert_eq!(publish("--sign-key /srv/windows.key").run().stderr, "");
        pull("/srv/feed --trust /srv/both.pub").ok();
        for (keys, cause) in [
            ("feed.key", "feed.key:1: a private key"),
            ("ecdsa.key.pub", "ecdsa.key.pub:1: not a public key that starts with ssh-ed25519"),
            ("wide.pub", "UTF-16"),
            ("none.pub", "holds no key"),
            // Though nothing has changed in the feed.
            ("next.key.pub", "which --trust does not hold"),
        ] {
            assert_pull_is_refused(&format!("/srv/feed --trust /srv/{keys}"), cause);
        }

        write_users("/srv/maps", 0..4);
        assert!(publish("--sign-key /srv/next.key").run().stderr.contains("another key"));
        assert_pull_is_refused("/srv/feed", "which --trust does not hold");
        assert!(pull("/srv/feed --trust /srv/both.pub").ok().contains("serial 2 installed"));
        pull("/srv/feed --trust /srv/next.key.pub").ok();
        assert_node_is_current();
    });
}

#[test]
#[ignore = "needs root"]
fn the_guards_hold_also_where_the_feed_is_damaged() {
    on_node(|| {
        set_up(100);
        let assert_refused = |cause: &str| {
            let (before, ran) = (manifest(), publish("").run());
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
            assert_eq!(manifest(), before);
        };
        publish("").ok();
        write_users("/srv/maps", 30..100);
        assert_refused("passwd would lose 30 of its 100");
        assert!(publish("--dry-run --allow-removed 30").ok().contains("  - u29\n"));
        assert_eq!(manifest()["serial"], 1);
        sh(&format!("echo >>{}", file("snapshot"))).ok();
        assert_refused("passwd would lose 30 of its 100");
        assert!(publish("--allow-removed 30").run().stderr.contains("it gets a new snapshot"));
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));

        fs::remove_file("/srv/maps/sshkey.cache").unwrap();
        assert_refused("sshkey would lose 70");
        pull("/srv/feed").ok();
        publish("--force-write").ok();
        pull("/srv/feed").ok();
        assert_eq!(sh("find /etc/nsscache -name 'sshkey*'").ok(), "");
        assert_node_is_current();

        fs::remove_file(file("snapshot")).unwrap();
        assert!(publish("").run().stderr.contains("files are missing"));
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));

        // Only a node that is behind needs a delta from before the snapshot.
        write_users("/srv/maps", 30..101);
        publish("").ok();
        assert_eq!(manifest()["snapshot"]["serial"], manifest()["serial"]);
        sh(&format!("truncate -s -1 {}", file("delta"))).ok();
        assert!(publish("").run().stderr.contains("cut short"));
        pull("/srv/feed").ok();
        fs::write("/srv/feed/manifest", "<html>").unwrap();
        assert!(publish("").run().stderr.contains("delete it to start a new feed"));
    });
}

#[test]
#[ignore = "needs root"]
fn hashes_stay_at_home_unless_the_site_asks() {
    on_node(|| {
        set_up(3);
        sh(r"cd /srv/maps; sed -i 's/^u0:\*/u0:$6$s$hash/; s/^u1:\*/u1:!$6$s$hash/' shadow.cache")
            .ok();
        publish("").ok();
        assert_eq!(
            texts_in("/srv/feed")[2].as_deref(),
            Some("u0:*:::::::\nu1:!*:::::::\nu2:*:::::::\n")
        );
        assert_eq!(sh("cat /srv/feed/files/* | gunzip | grep -c hash").run().stdout, "0\n");
        assert!(publish("").ok().contains("serial 1, unchanged"));
        assert!(publish("--with-hashes").run().stderr.contains("every user can read it"));
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
        assert_eq!(sh("stat -c %a /tmp/new/shadow.cache*").ok(), "600\n400\n");

        // In a feed of this size, the change alone would bring no new snapshot.
        write_users("/srv/maps", 0..500);
        sh(r"sed -i 's/^u0:\*/u0:$6$s$hash/' /srv/maps/shadow.cache").ok();
        publish("--with-hashes").ok();
        publish("").ok();
        assert_eq!(
            sh(&format!("gunzip <{} | grep -cF '$6$'", file("snapshot"))).run().stdout,
            "0\n"
        );
        assert_eq!(manifest()["oldest"], manifest()["serial"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_publisher_that_is_killed_at_any_point_leaves_a_feed_that_works() {
    on_node(|| {
        set_up(20);
        for rename in 1.. {
            sh("rm -rf /srv/feed /etc/nsscache").ok();
            write_users("/srv/maps", 0..20);
            publish("").ok();
            pull("/srv/feed").ok();
            let old = texts("/srv/maps");
            // So large a change brings a new snapshot too.
            write_users("/srv/maps", 1..60);
            let was_killed = killed_at_rename(rename, &publish_command(""));
            pull("/srv/feed").ok();
            assert!([old, texts("/srv/maps")].contains(&texts("/etc/nsscache")));
            assert!(texts_in("/srv/feed") == texts("/etc/nsscache"));

            assert_eq!(publish("").run().stderr, "");
            pull("/srv/feed").ok();
            assert_node_is_current();
            assert_eq!(manifest()["snapshot"]["serial"], 2);
            if !was_killed {
                return assert_eq!(rename, 6);
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn rivals_leave_a_feed_that_works() {
    on_node(|| {
        set_up(0);
        assert_rivals_leave_a_feed_that_works("/srv/feed");
    });
}

#[test]
#[ignore = "needs root"]
fn the_guard_runs_again_on_what_a_rival_has_written_meanwhile() {
    on_node(|| {
        set_up(50);
        publish("").ok();
        write_users("/srv/maps", 1..50);
        write_users("/srv/rival", 0..100);
        sh("cp -a /srv/feed /srv/rivals-feed").ok();
        publish("--dir /srv/rival --feed /srv/rivals-feed").ok();

        let lock = fs::File::open("/srv/feed/.lock").unwrap();
        lock.lock().unwrap();
        let ours = std::thread::spawn(|| publish("").run());
        wait_until("it has written its delta", || {
            sh("ls /srv/feed/files/2-*").run().code == Some(0)
        });
        sh("cp -a /srv/rivals-feed/files /srv/rivals-feed/manifest /srv/feed").ok();
        drop(lock);
        assert!(ours.join().unwrap().stderr.contains("passwd would lose 51 of its 100"));
        assert!(texts_in("/srv/feed") == texts("/srv/rival"));
    });
}

#[test]
#[ignore = "needs root"]
fn old_files_go_but_only_long_after_they_were_last_in_use() {
    on_node(|| {
        set_up(20);
        publish("").ok();
        sh("cd /srv/feed; touch -d '1 year ago' files/*; touch files/.draft-dead files/README; cp manifest /tmp").ok();
        let first = texts("/srv/maps");
        for users in [60, 200, 700, 701] {
            write_users("/srv/maps", 0..users);
            publish("").ok();
        }
        // A node that got the first manifest, and is slow.
        sh("cp -r /srv/feed /srv/then; cp /tmp/manifest /srv/then").ok();
        assert!(texts_in("/srv/then") == first);

        let names =
            || sh("cd /srv/feed/files; ls -A | sed 's/-.*\\././' | LC_ALL=C sort | xargs").ok();
        let retired_for = |seconds: u32| {
            let script = format!(
                "sed -i -E \"s/:[0-9]+/:$(($(date +%s) - {seconds}))/g\" /srv/feed/retired-1.json"
            );
            sh(&script).ok();
            publish("").ok();
        };
        let all = names();
        retired_for(19 * 60);
        assert_eq!(names(), all);
        retired_for(21 * 60);
        assert_eq!(names(), "4.delta 4.snapshot 5.delta README\n");
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
    });
}
