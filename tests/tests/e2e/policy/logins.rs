//! Who gets in.

use rig::node::on_old_and_new_nodes;
use rig::slapd::{Slapd, TREE};

use super::*;
use crate::sync::{configure, lab, user};

#[test]
#[ignore = "needs root"]
fn rules_hold_for_every_way_in_and_never_for_a_local_account() {
    on_old_and_new_nodes(|| {
        let host = SshHost::start();
        let getent = || sh("getent passwd; getent group; getent shadow; id bob").ok();
        let (before, answers) = (everything(), getent());
        assert_eq!(host.logins_of("bob"), [true; 4]);
        let item = rule("group", "admins", true)
            + &rule("user", "root", false)
            + &rule("user", "local", false);
        assert!(try_to_apply(&item, "--dry-run").stdout.contains("/etc/nsscache/.nsscache-login"));
        assert_eq!(everything(), before);

        // The newer sshd is built without PAM.
        let (warnings, lacks_pam) = (apply(&item), node::has_newer_programs());
        assert_eq!(warnings.contains("only for directory keys"), lacks_pam, "{warnings}");
        assert_eq!(host.logins_of("bob"), [false, lacks_pam, lacks_pam, lacks_pam]);
        assert_eq!([host.logins_of("ann"), host.logins_of("cy")], [[true; 4]; 2]);
        assert_eq!(getent(), answers);
        assert_eq!(sh("su bob -c whoami").ok(), "bob\n");

        sh("echo damaged >/etc/nsscache/.nsscache-login").ok();
        assert_eq!(with_keys(), "");
        sh("mv /usr/local/bin/nsscache-authkeys /tmp").ok();
        assert_eq!(
            [host.logins_of("local"), host.logins_of("root")],
            [[false, true, true, true]; 2]
        );
        sh("mv /tmp/nsscache-authkeys /usr/local/bin").ok();

        ctl(&["deny", "ann"]).ok();
        host.sshd.reloaded_by(|| sh("nsscachectl disable").ok());
        host.sshd.reloaded_by(|| sh("nsscachectl enable").ok());
        assert_eq!(everything(), before);
    });
}

#[test]
#[ignore = "needs root"]
fn a_rule_that_denies_wins_and_groups_count_as_they_are_at_the_login() {
    on_node(|| {
        let host = SshHost::start();
        let doctor = |user| ctl(&["doctor", user]).run().stdout;
        apply(&rule("group", "guests", false));
        host.assert_lets_in("ann cy");
        sh("mv /etc/nsscache/group.cache /tmp").ok();
        host.assert_lets_in("");
        sh("mv /tmp/group.cache /etc/nsscache").ok();
        assert!(apply("select = {role = 'admn'}").contains("no item selects this node"));
        apply(
            &(rule("group", "lab", true)
                + &rule("user", "bob", true)
                + &rule("group", "guests", false)),
        );
        host.assert_lets_in("ann");
        assert!(
            doctor("ann")
                .contains("ok    access      admits the user: allow group lab, in site.toml")
        );
        assert!(
            doctor("bob")
                .contains("FAIL  access      refuses the user for keys, ssh, sudo: deny group guests, in site.toml")
        );
        assert!(doctor("cy").contains("refuses the user for keys, ssh: some rules allow"));

        sh("cd /etc/nsscache; sed -i 's/:bob/:ann/; s/10000:/&cy/' group.cache; nsscachectl index")
            .ok();
        host.assert_lets_in("bob cy");
        sh("groupadd operators; sed -i 's/^operators.*/&ann/' /etc/group").ok();
        assert!(
            apply(&(rule("group", "operators", true) + &rule("group", "opreators", true)))
                .contains("no group opreators")
        );
        host.assert_lets_in("ann");
        apply("");
        host.assert_lets_in("ann bob cy");
    });
}

#[test]
#[ignore = "needs root"]
fn deny_shuts_one_user_out_whatever_the_policy_says_and_each_refusal_is_logged() {
    on_node(|| {
        let host = SshHost::start();
        let before = everything();
        ctl(&["deny", "bob"]).ok();
        assert_eq!(host.logins_of("bob"), [false; 4]);
        assert!(ctl(&["status"]).ok().ends_with("denied: bob\n"));
        sh("sed -i /pam_exec/d /etc/pam.d/common-account").ok();
        assert!(ctl(&["status"]).run().stderr.contains("/etc/pam.d/common-account has drifted"));
        ctl(&["allow", "bob", "--dir", "/etc"]).ok();
        assert_eq!(everything(), before);

        for (name, cause) in
            [("root", "local account"), ("local", "local account"), ("a\nb", "no user's name")]
        {
            let ran = ctl(&["deny", name]).run();
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
        }
        assert!(ctl(&["deny", "bobb"]).run().stderr.contains("there is no user bobb"));
        ctl(&["deny", "bob"]).ok();
        apply(&rule("user", "bob", true));
        host.assert_lets_in("");
        apply("");
        host.assert_lets_in("ann cy");

        let syslog = Syslog::listen();
        for (key, via) in [(&host.listed, "scan"), (&host.own, "pam")] {
            host.sshd.login("bob", key, "true");
            let lines = syslog.lines_of("nsscache-authkeys");
            assert!(
                matches!(&lines[..], [line] if line.contains(via) && line.contains("refused: `nsscachectl deny`")),
                "{lines:?}"
            );
        }
        ctl(&["allow", "bob"]).ok();
        assert!(matches!(&syslog.lines()[..], [line] if line.contains("allow bob by uid 0")));
        host.assert_lets_in("ann bob cy");
    });
}

#[test]
#[ignore = "needs root"]
fn maps_past_max_age_admit_only_the_exempt() {
    on_node(|| {
        let host = SshHost::start();
        let item = "max_age = '100s'\nmax_age_exempt = ['admins']";
        let ran = try_to_apply(item, "");
        assert!(
            ran.code == Some(1) && ran.stderr.contains("site.toml:1: max_age is refused"),
            "{ran:?}"
        );
        host.assert_lets_in("ann bob cy");

        sh("cd /tmp; ssh-keygen -q -t ed25519 -N '' -f key; cp -r /etc/nsscache maps
            nsscachectl publish --dir maps --feed feed --sign-key key --with-hashes; nsscachectl pull feed --trust key.pub")
        .ok();
        apply(item);
        let aged = |seconds: i32| {
            let script = format!(
                "sed -i -E \"s/(success.:)[0-9]+/\\1$(($(date +%s) - {seconds}))/g\" /etc/nsscache/.nsscache-sync"
            );
            sh(&script).ok();
            let report = json(&mut ctl(&["status", "--json"]));
            ["warnings", "problems"].map(|kind| report[kind].to_string().contains("max_age"))
        };
        assert_eq!(
            [aged(-1000), aged(10), aged(55)],
            [[false, false], [false, false], [true, false]]
        );
        host.assert_lets_in("ann bob cy");
        for seconds in [105, -10_000] {
            assert_eq!(aged(seconds), [false, true]);
            host.assert_lets_in("ann cy");
        }
        assert_eq!(host.logins_of("local"), [false, true, true, true]);
        assert!(
            ctl(&["doctor", "bob"])
                .run()
                .stdout
                .contains("refuses the user for keys, ssh, sudo: max_age, in site.toml")
        );
        sh("cd /tmp; nsscachectl pull feed --trust key.pub").ok();
        host.assert_lets_in("ann bob cy");
    });
}

#[test]
#[ignore = "needs root"]
fn the_host_attribute_and_nested_groups_come_from_the_directory() {
    on_node(|| {
        let host = SshHost::start();
        let ran = try_to_apply("host_attribute = true", "");
        assert!(ran.code == Some(1) && ran.stderr.contains("there is no host map"), "{ran:?}");
        sh("rm -r /etc/nsscache").ok();
        let entry = |name: &str, uid, hosts: &str| {
            let hosts: String =
                hosts.split_whitespace().map(|host| format!("host: {host}\n")).collect();
            user(
                &format!("uid={name}"),
                name,
                uid,
                &format!("{hosts}sshPublicKey: {}\n", host.listed.line()),
            )
        };
        let group = |name, gid, member| {
            crate::sync::group(name, gid, &format!("member: {member},dc=example,dc=local\n"))
        };
        let entries = [
            entry("ann", 20_001, "N1 n2.example.org"),
            entry("bob", 20_002, "* !n2"),
            entry("cy", 20_003, ""),
            lab(&[]),
            group("inner", 10_001, "uid=cy,ou=users"),
            group("outer", 10_002, "cn=inner,ou=groups"),
        ];
        let slapd = Slapd::start(&format!("{TREE}{}", entries.concat()), "");
        configure(
            &Slapd::config(&slapd.uri),
            "maps = passwd, group, shadow, sshkey, host\nldap_rfc2307bis = true\nldap_nested_groups = true",
        );
        sh("nsscachectl sync; nsscachectl check").ok();
        assert_eq!(
            fs::read_to_string("/etc/nsscache/host.cache").unwrap(),
            "ann:N1,n2.example.org\nbob:!n2,*\ncy:\n"
        );
        for (name, expected) in
            [("n1.example.org", "ann bob"), ("n2.example.org", "ann"), ("n3", "bob")]
        {
            assert_eq!(
                try_to_apply("host_attribute = true", &format!("--label host={name}")).code,
                Some(0)
            );
            host.assert_lets_in(expected);
        }
        apply(&format!("max_age = '1h'\n{}", rule("group", "outer", true)));
        host.assert_lets_in("cy");
    });
}

#[test]
#[ignore = "needs root"]
fn the_first_format_of_each_file_of_a_policy_is_read() {
    on_node(|| {
        node::install();
        write_maps("/etc/nsscache", &KeyPair::new(""));
        sh(&format!(
            "cp --no-preserve=mode {}/tests/stored/policy-1/node/.nss* /etc/nsscache",
            node::PROJECT
        ))
        .ok();
        assert_eq!(with_keys(), "ann");
        let report = json(&mut ctl(&["status", "--json"]));
        assert_eq!(
            (report["policy"]["items"][0].as_str(), &report["ok"]),
            (Some("site.toml"), &true.into())
        );

        let stored = format!("{}/tests/stored/policy-1", node::PROJECT);
        sh(&format!("nsscachectl pull {stored}/feed --trust {stored}/feed.key.pub --dir /tmp/node --apply-policy")).ok();
        sh("cmp /tmp/node/.nsscache-login /etc/nsscache/.nsscache-login").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn rules_in_another_folder_count_where_the_key_command_is_led_there() {
    on_node(|| {
        node::install();
        write_maps("/tmp/maps", &KeyPair::new(""));
        assert!(
            try_to_apply(&rule("group", "admins", true), "--dir /tmp/maps")
                .stderr
                .contains("only for directory keys")
        );
        for way in [
            "NSSCACHE_DIR=/tmp/maps nsscache-authkeys",
            "nsscache-authkeys --cache-file /tmp/maps/sshkey.cache",
        ] {
            assert_eq!(
                ["ann", "bob"].map(|user| sh(&format!("{way} {user}")).ok().is_empty()),
                [false, true]
            );
        }
        sh("ln -s /tmp/maps/*.cache /etc").ok();
        assert_eq!(with_keys(), "ann cy");
    });
}

#[test]
#[ignore = "needs root"]
fn a_rule_can_name_a_netgroup() {
    on_node(|| {
        let host = SshHost::start();
        let write = |text: &str| fs::write("/etc/nsscache/netgroup.cache", text).unwrap();
        write(
            "ops inner far (localhost,-,)\ninner (-,ann,) (LOCALHOST,cy,) ops\nfar (elsewhere,bob,)\n",
        );
        apply(&rule("netgroup", "ops", true));
        host.assert_lets_in("ann cy");
        write("ops (,bob,)\n");
        host.assert_lets_in("bob");
        apply(&rule("netgroup", "ops", false));
        host.assert_lets_in("ann cy");
        // Whom it would deny is not known.
        fs::remove_file("/etc/nsscache/netgroup.cache").unwrap();
        fs::write("/etc/netgroup", "").unwrap();
        host.assert_lets_in("");
        fs::write("/etc/netgroup", "ops (,bob,)\n").unwrap();
        host.assert_lets_in("ann cy");
    });
}
