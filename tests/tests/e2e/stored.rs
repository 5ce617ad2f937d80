//! What a machine holds in each released format, which every later release has to read.

use std::fs;

use rig::accounting::{Accounting, ENFORCED, as_uid, sacctmgr};
use rig::graph::{self, Tenant};
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, Slapd, TREE};
use rig::sso::on_laptop;
use rig::{Run, built, sh, wait_until};

use crate::machine::{ctl, json, reset_login_settings};
use crate::sync::{configure, group, many_users, user};

/// It is enabled. Its directory had lost `u0`, and then its last sync was refused.
fn restore_node() {
    node::install();
    reset_login_settings();
    sh(&format!("cp -r --no-preserve=mode {}/tests/stored/node-1/* /", node::PROJECT)).ok();
}

#[test]
#[ignore = "needs root"]
fn its_indexes_and_the_outcome_of_its_last_sync_are_read() {
    on_node(|| {
        restore_node();
        let report = json(&mut ctl(&["status", "--json"]));
        let maps = report["maps"].as_array().unwrap();
        assert_eq!(maps.iter().map(|map| &map["index"]).collect::<Vec<_>>(), ["copied"; 4]);
        assert!(maps.iter().all(|map| map["sync_age_seconds"].is_u64()), "{report}");
        assert!(report["problems"].to_string().contains("passwd would be empty"), "{report}");
        assert_eq!(sh("id u1").ok(), "uid=20001(u1) gid=10000(lab) groups=10000(lab)\n");
    });
}

#[test]
#[ignore = "needs root"]
fn its_deleted_user_stays_out_of_her_group() {
    on_node(|| {
        restore_node();
        let lab = group("lab", 10_000, "memberUid: u0\nmemberUid: u1\n");
        let slapd = Slapd::start(&format!("{TREE}{}{lab}", many_users(3)), "");
        slapd.modify(&format!("dn: uid=u0,ou=users,{SUFFIX}\nchangetype: delete\n"));
        configure(&Slapd::config(&slapd.uri), "");
        ctl(&["sync"]).ok();
        assert_eq!(sh("getent group lab").ok(), "lab:*:10000:u1\n");
        assert!(!fs::exists("/etc/nsscache/.nsscache-departed").unwrap());
        ctl(&["sync"]).ok();
        assert_eq!(sh("getent group lab").ok(), "lab:*:10000:u1\n");
    });
}

#[test]
#[ignore = "needs root"]
fn disable_takes_back_just_what_its_enable_did() {
    on_node(|| {
        restore_node();
        ctl(&["disable"]).ok();
        let before = b"# caf\xe9\npasswd: files\ngroup: files cache\n";
        assert_eq!(fs::read("/etc/nsswitch.conf").unwrap(), before);
        assert_eq!(sh("find /etc/sudoers.d /etc/ssh -name '*nsscache*'").ok(), "");
    });
}

/// Its last good sync skipped `aaa`, who wants the uid of `u1`. The one after that was killed.
#[test]
#[ignore = "needs root"]
fn the_first_ledger_and_the_files_beside_it_are_read() {
    on_node(|| {
        restore_node();
        sh(&format!("cp {}/tests/stored/ledger-1/files/.nss* /etc/nsscache", node::PROJECT)).ok();
        let report = json(&mut ctl(&["status", "--json"]));
        assert_eq!(report["maps"][0]["skipped"], 1);
        assert!(report["problems"].to_string().contains("it was killed"), "{report}");
        assert!(ctl(&["doctor", "aaa"]).run().stdout.contains("duplicate uid"));

        sh("rm /etc/nsscache/*.cache").ok();
        let users = user("uid=aaa", "aaa", 20_001, "") + &user("uid=u1", "u1", 20_001, "");
        let lab = group("lab", 10_000, "memberUid: u0\nmemberUid: u1\n");
        let slapd = Slapd::start(&format!("{TREE}{users}{lab}"), "");
        configure(&Slapd::config(&slapd.uri), "");
        ctl(&["sync"]).ok();
        assert_eq!(sh("id -nu 20001; getent group lab").ok(), "u1\nlab:*:10000:u1\n");
    });
}

fn restore(sample: &str, folder: &str) {
    sh(&format!("cp -rT --no-preserve=mode {}/tests/stored/{sample} {folder}", node::PROJECT)).ok();
}

/// It holds u0 to u11 of 40 users, and has seen u39 expired in 2020.
#[test]
#[ignore = "needs root"]
fn the_second_ledger_keeps_its_hold_and_its_times() {
    on_node(|| {
        node::install();
        restore("ledger-2", "/etc/nsscache");
        let one = |n: u32| {
            let year = if n == 39 { 2019 } else { 2021 };
            let time = format!(
                "entryCSN: {year}0101000000.000001Z#000000#000#000000\nhomeDirectory: /home/u\n"
            );
            user(&format!("uid=u{n}"), &format!("u{n}"), 20_000 + n, &time)
        };
        let users = String::from_iter((2..40).map(one));
        let slapd = Slapd::start(&format!("{TREE}{users}{}", group("lab", 10_000, "")), "");
        configure(&Slapd::config(&slapd.uri), "");
        let failure = ctl(&["sync"]).run().stderr;
        assert!(failure.contains("kept: u0, u1;") && failure.contains("kept: u39;"), "{failure}");
        assert_eq!(sh("getent shadow u39").ok(), "u39:*::::::5:\n");
    });
}

/// It has published those maps to `/srv/feed`, with a policy that denies u20, and holds the same users.
#[test]
#[ignore = "needs root"]
fn a_publishers_files_carry_its_feed_its_policy_and_its_hold_on() {
    on_node(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        ["ledger-2", "publisher-1"].iter().for_each(|sample| restore(sample, "/srv/maps"));
        let publish = "nsscachectl publish --dir /srv/maps --feed /srv/feed --sign-key /srv/key";
        sh(&format!(
            "ssh-keygen -q -t ed25519 -N '' -f /srv/key; cd /srv/maps; cp .nsscache-held-* /tmp
            {publish}; cp /tmp/.nsscache-held-* .; sed -i /^u0:/d passwd.cache"
        ))
        .ok();
        assert!(sh(publish).run().stderr.contains("kept: u0;"));
        sh("grep 5adf0aa75b0e7ffbe663b599b8ef09cf /srv/feed/manifest
            nsscachectl pull /srv/feed --trust /srv/key.pub; grep u20 /etc/nsscache/.nsscache-login")
        .ok();
    });
}

/// Its feed denies u20, its operator u21, and its own item `local.toml` u22.
#[test]
#[ignore = "needs root"]
fn a_nodes_denials_and_last_items_are_read() {
    on_node(|| {
        node::install();
        ["ledger-2", "denials-1"].iter().for_each(|sample| restore(sample, "/etc/nsscache"));
        let apply = "mkdir /tmp/items; cd /tmp/items; touch local.toml other.toml
            nsscachectl policy apply --from .";
        assert!(sh(apply).run().stderr.contains("local.toml: it is empty"));
        assert_eq!(
            sh("grep -o 'u2.' /etc/nsscache/.nsscache-login | sort").ok(),
            "u20\nu21\nu22\n"
        );
    });
}

/// Its sync has seen a lock (u2), a leaver (u3), a rename (u4 to u4b) and a deleted group (old, with u5).
/// Its policy denies u4 and old. The node shares gid 7001, which u6 has, and u1's address is kim's.
#[test]
#[ignore = "needs root"]
fn the_first_shutout_names_and_identity_maps_and_what_a_node_keeps_are_read() {
    on_node(|| {
        node::install();
        restore("access-1", "/etc/nsscache");
        sh("echo scanner:x:7001: >>/etc/group").ok();
        let refused = sh("nsscachectl refused | cut -d: -f1,3 | cut -c-20").ok();
        assert_eq!(refused, "u2: this user is dis\nu4b: deny user u4, i\nu5: deny group old, \n");
        assert_eq!(sh("PAM_USER=u3 nsscache-authkeys --pam").run().code, Some(1));
        assert!(
            sh("nsscache-kube why kim@example.org get pods").run().stdout.contains("ok    enabled")
        );

        let slapd = Slapd::start(&format!("{TREE}{}", user("uid=u3", "u3", 7777, "")), "");
        configure(&Slapd::config(&slapd.uri), "");
        assert!(ctl(&["sync", "--dry-run"]).run().stderr.contains("`nsscachectl release u3`"));
    });
}

/// The node grants to two users of a merged directory, which had only gus first. Ann's account has ended.
#[test]
#[ignore = "needs root"]
fn the_first_records_of_grants_and_of_shadows_ends_are_read() {
    on_node(|| {
        node::install();
        restore("upkeep-1", "/etc/nsscache");
        sh("cd /etc/nsscache; printf '%s:x:%s:7000::/:/bin/sh\\n' ann 5001 gus 5002 vera 5003 >passwd.cache
            printf '%s:+merged\\n' gus vera >names.cache; printf '%s:*:::::::\\n' ann gus vera >shadow.cache
            chmod 600 shadow.cache; touch -r shadow.cache .nsscache-shutout-1").ok();
        let refusal = |user| {
            let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
            sh(&format!("PAM_USER={user} {as_nobody} nsscache-authkeys --pam")).run().stderr
        };
        assert!(refusal("ann").contains("is disabled"), "{}", refusal("ann"));
        assert!(refusal("vera").contains("after this node granted"), "{}", refusal("vera"));
        assert_eq!(refusal("gus"), "");
    });
}

/// Its policy has `on_revoke = "end"` and an account for the group gpu. u1 to u30 were locked at once, and
/// u1's process is held. So was mira, an operator with a limit of 5 jobs.
#[test]
#[ignore = "needs root"]
fn a_held_session_stays_and_a_slurm_user_gets_back_what_was_taken() {
    on_node(|| {
        node::install();
        restore("leavers-1", "/");
        let mut hers = as_uid(20_001, "exec sleep 600").in_background();
        wait_until("it is held", || ctl(&["index"]).run().stderr.contains("are held: u1;"));
        ctl(&["end", "--held"]).ok();
        hers.0.wait().unwrap();

        let _slurm = Accounting::start(ENFORCED, "");
        sacctmgr("add account gpu");
        sacctmgr("add user mira account=gpu maxjobs=0 grpjobs=0 maxsubmit=0 grpsubmit=0");
        sh("sed -i /^mira:/d /etc/nsscache/shutout.cache; nsscachectl slurm").ok();
        assert_eq!(
            sacctmgr("show user mira withassoc format=adminlevel,maxjobs,grpsubmit"),
            "Operator|5|\n"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn an_access_map_admits_whom_it_did() {
    on_node(|| {
        node::install();
        restore("sssd-1", "/etc/nsscache");
        let admits = |(user, service)| {
            sh("nsscache-authkeys --pam")
                .envs([("PAM_USER", user), ("PAM_SERVICE", service)])
                .run()
                .code
                == Some(0)
        };
        assert_eq!(
            [("ann", "sshd"), ("ann", "cron"), ("bob", "sshd")].map(admits),
            [true, false, false]
        );
    });
}

/// Its tenant had two users called ann and a group. The id of a third user, who was released, is retired.
#[test]
#[ignore = "needs root"]
fn assigned_ids_an_authority_and_a_users_profile_are_read() {
    on_node(|| {
        built::make_with_programs("install").ok();
        configure(&graph::config(), "assign_ids = 2076997071-2076997079");
        let tenant = Tenant::start();
        let ids = ["one@a.org", "two@a.org"].map(|it| tenant.add_user(it));
        tenant.add_group("Renamed", &[&ids[0], &ids[1]]);
        let synced = || {
            sh("nsscachectl sync >/dev/null; cd /etc/nsscache; cut -d: -f1,3 passwd.cache; grep hpc group.cache").ok()
        };
        let expected = "ann:2004590027\nann2:2053246866\nhpc-users:*:2017086848:ann,ann2\n";
        restore("cloud-1", "/etc/nsscache");
        let line = sh("nsscache-authkeys ann").ok();
        assert!(
            line.starts_with("cert-authority,principals=\"2004590027:ann\" ssh-ed25519 "),
            "{line}"
        );
        assert_eq!(synced(), expected);
        sh("grep -q ^retired.2076997071 /etc/nsscache/.nsscache-ledger").ok();

        restore("cloud-1", "/etc/nsscache");
        sh("find /etc/nsscache /var/lib/nsscache -name '*ledger*' -delete").ok();
        assert_eq!(synced(), expected);

        let renew = "mkdir -p .ssh/nsscache/default; cp /etc/nsscache/profile.json .ssh/nsscache/default; nsscache-ssh renew";
        assert!(on_laptop(renew).run().stderr.contains("not logged in at https://127.0.0.1:9001"));
    });
}
