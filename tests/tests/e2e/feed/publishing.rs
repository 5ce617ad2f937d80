//! `publish` to a folder, with the keys and signatures of the real `ssh-keygen`.

use super::*;

#[test]
#[ignore = "needs root"]
fn ssh_keygen_accepts_our_signature_and_we_accept_its() {
    on_node(|| {
        set_up(3);
        sh(&format!("umask 077; {}", publish_command(""))).ok();
        assert_eq!(
            sh("cd /srv/feed; find . ! -perm -o=r | sort").ok(),
            "./.lock\n./.nsscache-reserve\n"
        );
        let verify = "cd /srv; echo feed $(cat feed.key.pub) >signers
            tail -n 1 feed/manifest | ssh-keygen -Y verify -f signers -I feed -n nsscache-feed -s feed/manifest";
        assert!(sh(verify).ok().starts_with("Good"));
        sign(&manifest(), "/srv/feed.key", "nsscache-feed");
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
    });
}

#[test]
#[ignore = "needs root"]
fn keys_work_as_people_save_them() {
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
            ("next.key.pub", "which --trust does not hold"),
        ] {
            assert_pull_is_refused(&format!("/srv/feed --trust /srv/{keys}"), cause);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_guards_hold_also_where_the_feed_is_damaged() {
    on_node(|| {
        set_up(100);
        let assert_refused = |cause: &str| {
            let (before, ran) = (manifest()["maps"].take(), publish("").run());
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
            assert_eq!(manifest()["maps"], before);
        };
        publish("").ok();
        sh(r"cd /srv/maps; sed -i -E '/^u[12]?.:/d' passwd.cache shadow.cache sshkey.cache").ok();
        assert_refused("passwd would lose 30 of its 100");
        assert!(publish("--dry-run --allow-removed 30").ok().contains("  - u29\n"));
        assert_eq!(manifest()["serial"], 1);
        sh(&format!("echo >>{}", file("snapshot"))).ok();
        assert_refused("passwd would lose 30 of its 100");
        let ran = publish("--allow-removed 30").run();
        assert!(ran.code == Some(0) && ran.stderr.contains("it gets a new snapshot"), "{ran:?}");
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));

        fs::remove_file("/srv/maps/sshkey.cache").unwrap();
        assert_refused("sshkey would lose 70");
        pull("/srv/feed").ok();
        publish("--force-write").ok();
        pull("/srv/feed").ok();
        assert_eq!(sh("find /etc/nsscache -name 'sshkey*'").ok(), "");
        assert_node_is_current();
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
        assert!(publish("").ok().contains("serial 1, unchanged"));
        assert!(publish("--with-hashes").run().stderr.contains("every user can read it"));
        assert!(texts_in("/srv/feed") == texts("/srv/maps"));
        assert_eq!(sh("stat -c %a /tmp/new/shadow.cache*").ok(), "600\n400\n");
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
