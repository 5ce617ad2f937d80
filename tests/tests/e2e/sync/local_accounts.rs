//! The directory takes over none of this machine's own accounts.

use rig::node::on_node;

use super::logins::Logins;
use super::*;

#[test]
#[ignore = "needs root"]
fn a_user_with_a_local_accounts_uid_gets_no_keys() {
    on_node(|| {
        let slapd = serve(&(many_users(1) + &lab(&[])));
        let logins = Logins::start("lab");
        let key = logins.key.line();
        sh("useradd -u 30000 ops").ok();
        slapd.modify(&user("uid=eve", "eve", 30_000, &format!("sshPublicKey: {key}\n")));
        assert!(sync().contains("\"eve\" has the uid 30000 of \"ops\""));
        assert_eq!(logins.run("eve", "true"), None);
        assert_eq!(sh("nsscache-authkeys --allow-local eve eve").ok(), key + "\n");
        for doctor in [&["doctor"][..], &["doctor", "eve"]] {
            let report = json(ctl(doctor).arg("--json"));
            let names_it = |step: &serde_json::Value| {
                step["verdict"] == "fail"
                    && step["detail"].to_string().contains("uid of the local account ops")
            };
            assert!(report["steps"].as_array().unwrap().iter().any(names_it), "{report}");
        }
        sh("userdel ops").ok();
        assert_eq!(logins.run("eve", "id -un").as_deref(), Some("eve\n"));
    });
}

#[test]
#[ignore = "needs root"]
fn no_order_of_runs_of_single_maps_leaves_keys_without_a_passwd_line() {
    on_node(|| {
        let slapd = serve(&(many_users(1) + &lab(&["ann"])));
        let key = format!("sshPublicKey: {}\n", rig::ssh::KeyPair::new("ann").line());
        let (mut rng, mut is_there, mut had_keys) = (fastrand::Rng::with_seed(1), false, 0);
        for _ in 0..120 {
            if rng.u8(..5) == 0 {
                slapd.modify(&if is_there {
                    dn("uid=ann") + "changetype: delete\n"
                } else {
                    user("uid=ann", "ann", 30_000, &key)
                });
                is_there = !is_there;
            }
            let map = rng.choice(["passwd", "sshkey", "sshkey", "shadow", "group"]).unwrap();
            ctl(&["sync", "-m", map]).ok();
            let has_her = |map: &str| {
                fs::read_to_string(format!("/etc/nsscache/{map}.cache"))
                    .is_ok_and(|it| it.starts_with("ann:"))
            };
            assert!(has_her("passwd") || !has_her("sshkey"), "after -m {map}");
            had_keys += u32::from(has_her("sshkey"));
        }
        assert!(had_keys > 10);
    });
}

#[test]
#[ignore = "needs root"]
fn names_and_ids_that_mean_something_here_are_refused_unless_the_maps_had_them() {
    on_node(|| {
        let names = ["a/b", ".", "..", "c1\u{85}x", "c1\u{9b}x"];
        let users =
            names.iter().zip(30_000..).map(|(name, uid)| user(&format!("cn={uid}"), name, uid, ""));
        let groups =
            ["adm", "Admin", "disk", "lxd", "libvirt", "incus-admin", "sudo", "wheel", "docker"];
        let groups =
            groups.iter().zip(11_000..).map(|(name, gid)| group(name, gid, "memberUid: u0\n"));
        let nobodys = [
            user("uid=squashed", "squashed", 65_534, ""),
            user("uid=grouped", "grouped", 31_000, "gidNumber: 65534\n"),
            group("unmapped", 4_294_967_294, ""),
        ];
        let slapd = serve(
            &users
                .chain(groups)
                .chain(nobodys)
                .chain([many_users(1), lab(&[])])
                .collect::<String>(),
        );
        let warned = sync();
        assert_eq!(warned.matches("warning: skipped ").count(), 17, "{warned}");
        assert!(!warned.contains(['\u{85}', '\u{9b}']));
        assert_eq!((text("passwd").lines().count(), &*text("group")), (1, "lab:*:10000:\n"));

        slapd.modify(&(user("uid=late", "late", 32_000, "")));
        sync();
        slapd.modify(&replacing("uid=late", "gidNumber", "65534"));
        for _ in ["served", "skipped"] {
            assert!(sync().contains("\"late\"") && !text("passwd").contains("late"));
        }

        // As a release that let them through has left the maps.
        sh("cd /etc/nsscache; rm .nsscache-ledger; echo 'lxd:*:11003:u0' >>group.cache
            echo 'squashed:x:65534:10000:::' >>passwd.cache")
        .ok();
        for _ in ["seeded", "kept"] {
            assert_eq!(sync().matches("only because the maps had it").count(), 2);
            assert!(
                text("group").contains("lxd:*:11003:u0") && text("passwd").contains("squashed")
            );
        }
    });
}
