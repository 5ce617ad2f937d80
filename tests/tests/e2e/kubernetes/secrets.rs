//! `publish` and `sync --publish`, with a Secret for each map.

use rig::slapd::{SUFFIX, Slapd, TREE};

use super::*;
use crate::sync::{configure, group, many_users, user};

const LIMIT: usize = 1 << 20;

#[test]
#[ignore = "needs root"]
fn each_map_becomes_a_secret_and_only_changes_are_written() {
    on_cluster!(|cluster| {
        sh("kubectl create secret generic p-passwd --from-literal passwd.cache=old --from-literal note=kept
            kubectl label secret p-passwd team=hpc")
        .ok();
        let site = directory('a', 3, 40);
        site.write("group", b"\xef\xbb\xbflab:*:10000:andr\xe9\r\nbroken\0\n");
        site.write("shadow", "");
        let before = versions();
        assert!(publish(&cluster, &site, "--dry-run").ok().ends_with("would be written\n"));
        assert_eq!(versions(), before);

        assert_eq!(publish(&cluster, &site, "").run().stderr, "");
        let mut secrets = cluster.secrets();
        assert_eq!(secrets.get_mut("p-passwd").unwrap().remove("note").unwrap(), b"kept");
        let own_secret = |(key, text): (String, _)| {
            (format!("p-{}", key.trim_end_matches(".cache")), [(key, text)].into())
        };
        assert_eq!(secrets, texts(&site).into_iter().map(own_secret).collect());
        assert_eq!(cluster.get("secret p-passwd")["metadata"]["labels"]["team"], "hpc");
        assert!(!sh("kubectl get secrets -o json").ok().contains("last-applied"));

        // A write of the same data would not move a version, but this account cannot make one.
        let keys_only = account("keys", &["--verb get", "--verb patch --resource-name p-sshkey"]);
        assert_eq!(
            publish_as(&cluster, &keys_only, &site, "").ok().matches("unchanged").count(),
            4
        );
        site.write("sshkey", "a0:ssh-rsa new\n");
        let syslog = crate::machine::Syslog::listen();
        let output = publish_as(&cluster, &keys_only, &site, "").ok();
        let audited =
            "<85>publish --prefix p by uid 0: sshkey: 1 entries; 0 added, 1 changed, 2 removed";
        assert!(matches!(&syslog.lines()[..], [line] if line.starts_with(audited)));
        assert!(output.ends_with("unchanged\nSecret p-sshkey: 15 bytes, written\n"), "{output}");
        assert_eq!(in_pods(&cluster)["sshkey.cache"], b"a0:ssh-rsa new\n");

        sh("kubectl patch secret p-group -p 'stringData: {group.cache.ixgid: x}'").ok();
        assert!(publish(&cluster, &site, "").run().stderr.contains("also holds group.cache.ixgid"));

        fs::remove_file(site.text("sshkey")).unwrap();
        assert!(publish(&cluster, &site, "").run().stderr.contains("revocations: p-sshkey;"));

        // In the pods it would be root's, and trusted.
        site.chmod("passwd", 0o666);
        assert_refused(&mut publish(&cluster, &site, ""), &["passwd.cache: ", "writ"]);
        assert_refused(&mut publish(&cluster, &Site::empty(), ""), &["no <map>.cache file"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_map_is_warned_of_from_80_percent_and_refused_beyond_the_limit() {
    on_cluster!(|cluster| {
        let site = directory('a', 1, 0);
        let keys_of = |bytes: usize| format!("a0:{}\n", "k".repeat(bytes - 4));
        for (bytes, warning) in [(LIMIT * 4 / 5, ""), (LIMIT * 4 / 5 + 1, "80%"), (LIMIT, "100%")] {
            site.write("sshkey", keys_of(bytes));
            let ran = publish(&cluster, &site, "").run();
            assert_eq!((ran.code, ran.stderr.is_empty()), (Some(0), warning.is_empty()), "{ran:?}");
            assert!(ran.stderr.contains(warning) && in_pods(&cluster) == texts(&site));
        }
        let site = directory('b', 1, 0);
        site.write("sshkey", keys_of(LIMIT + 1));
        assert_refused(&mut publish(&cluster, &site, ""), &["p-sshkey", "1048577", "--parts N"]);

        sh("kubectl patch secret p-passwd -p '{\"stringData\": {\"note\": \"x\"}}'").ok();
        site.write("sshkey", "");
        site.write("passwd", format!("b0:x:1000:1000:{}:/:\n", "g".repeat(LIMIT - 19)));
        assert_refused(&mut publish(&cluster, &site, ""), &["p-passwd", "1048577"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_mass_removal_is_held_by_what_is_published_in_either_layout() {
    on_cluster!(|cluster| {
        let [all, most, few] = [100, 80, 60].map(|users| directory('a', users, 40));
        let too_many = "passwd would lose 40 of its 100 entries";
        for (published, next) in
            [("", ""), ("", "--parts 2"), ("--parts 3", "--parts 2"), ("--parts 2", "")]
        {
            sh("kubectl delete secrets --all").ok();
            publish(&cluster, &all, &format!("{published} --force-write")).ok();
            let held = [too_many, "--allow-removed 40"];
            assert_held(&cluster, &mut publish(&cluster, &few, next), &held);
            let strict = format!("{next} --max-removed-percent 10");
            assert_held(&cluster, &mut publish(&cluster, &most, &strict), &["would lose 20"]);
            let ran = publish(&cluster, &most, next).run();
            let is_other_layout = published.is_empty() != next.is_empty();
            assert_eq!(
                (ran.code, ran.stderr.contains("misses revocations")),
                (Some(0), is_other_layout)
            );
            publish(&cluster, &few, &format!("{next} --force-write")).ok();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_sync_into_an_empty_folder_knows_what_the_last_one_knew() {
    on_cluster!(|cluster| {
        for layout in ["", "--parts 2"] {
            sh("kubectl delete secrets --all").ok();
            let lab = group("lab", 10_000, "memberUid: u0\nmemberUid: u1\n");
            let slapd = Slapd::start(&format!("{TREE}{}{lab}", many_users(40)), "");
            configure(&Slapd::config(&slapd.uri), "");
            let job = |flags: &str| {
                let flags = format!("{} {layout} {flags}", cluster.flags(ADMIN_TOKEN_FILE));
                sh(&format!("rm -rf /etc/nsscache; nsscachectl sync --publish p {flags}"))
            };
            let text =
                |map: &str| String::from_utf8(in_pods(&cluster)[&format!("{map}.cache")].clone());
            let delete = |n| format!("dn: uid=u{n},ou=users,{SUFFIX}\nchangetype: delete\n\n");
            job("").ok();

            // By name alone, the newcomer would win u1's uid.
            slapd.modify(&(delete(0) + &user("uid=aaa", "aaa", 20_001, "")));
            let before = versions();
            assert!(job("--dry-run").ok().contains("0 added, 0 changed, 1 removed\n  - u0\n"));
            assert_eq!(versions(), before);
            // u0 goes, and stays out of the group that still lists her.
            for lost in ["p-none", "p-none", "p-part-1"] {
                sh(&format!("kubectl delete secret {lost} --ignore-not-found")).ok();
                job("").ok();
                assert_eq!(text("group").unwrap(), "lab:*:10000:u1\n");
                assert!(text("passwd").unwrap().starts_with("u1:x:20001:"));
            }
            assert_eq!(in_pods(&cluster), texts(&Site::on_node("/etc/nsscache")));
            if !layout.contains("parts") {
                assert_eq!(cluster.secrets()["p-passwd"]["shutout.cache"], b"u0:20000:\n");
            }

            slapd.modify(&(20..40).map(delete).collect::<String>());
            assert_held(&cluster, &mut job(""), &["passwd would lose 20 of its 39"]);
            assert_eq!(in_pods(&cluster), texts(&Site::on_node("/etc/nsscache")));
            job("--force-write").ok();
            assert_eq!(text("passwd").unwrap().lines().count(), 19);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_sync_that_cannot_publish_fails_but_still_writes_and_guards_its_own_files() {
    on_cluster!(|cluster| {
        let lab = group("lab", 10_000, "memberUid: u0\n");
        let serve = |users: &str| Slapd::start(&format!("{TREE}{users}{lab}"), "");
        let sync =
            |token: &str| sh(&format!("nsscachectl sync --publish p {}", cluster.flags(token)));
        let slapd = serve(&many_users(20));
        configure(&Slapd::config(&slapd.uri), "");
        // Nothing listens there.
        sync(ADMIN_TOKEN_FILE).env("HTTPS_PROXY", "http://127.0.0.1:1").ok();
        drop(slapd);

        // Of two ledgers from one second, the published one counts, and it knows other lasting ids.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let slapd = serve(&many_users(100));
        assert_refused(&mut sync(&account("idle", &[])), &["not published", "403"]);
        assert!(sh("id u99").ok().starts_with("uid=20099"));
        assert!(ctl(&["status"]).run().stderr.contains("not published"));

        // Not even the list of deleted users is written.
        slapd.modify(&format!("dn: uid=u0,ou=users,{SUFFIX}\nchangetype: delete\n"));
        sh("kubectl patch secret p-shadow -p 'immutable: true'").ok();
        assert_refused(&mut sync(ADMIN_TOKEN_FILE), &["no Secret was changed", "422"]);
        crate::sync::delete(&slapd, 21..100);
        assert_refused(&mut sync(ADMIN_TOKEN_FILE), &["passwd would lose 79 of its 99"]);
    });
}

#[test]
fn flags_that_cannot_work_are_usage_errors() {
    for arguments in [
        "publish",
        "publish --prefix ../x",
        "publish --prefix Slurm",
        "publish --prefix p --namespace a/b",
        "publish --prefix p --parts 0",
        "publish --prefix p --parts 257",
        "sync --parts 2",
        "sync --publish p -m passwd",
        "watch --from /parts",
    ] {
        assert_eq!(
            Site::empty().ctl().args(arguments.split(' ')).run().code,
            Some(2),
            "{arguments}"
        );
    }
}
