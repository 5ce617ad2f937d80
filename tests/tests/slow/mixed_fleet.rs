//! A fleet that is upgraded from the last release one machine at a time, under real systemd.

use std::fs;
use std::path::Path;

use rig::node::on_node;
use rig::slapd::SUFFIX;
use rig::systemd::{self, Host};
use rig::{Run, built, released, wait_until};

use crate::site::{Fleet, PACKAGES, lock};

/// Also checks that the unit now runs the new program.
fn upgrade(host: &Host, packages: &Path, unit: &str) {
    host.install(packages, PACKAGES);
    let pid = format!("$(systemctl show --value -p MainPID {unit})");
    let same = format!("cmp /proc/{pid}/exe /mnt/release/nsscachectl");
    wait_until("the unit has restarted", || host.sh(&same).run().code == Some(0));
}

fn assert_all_is_well(host: &Host) {
    wait_until("its status is good", || host.sh("nsscachectl status").run().code == Some(0));
}

#[test]
fn a_node_of_the_last_release_pulls_from_an_upgraded_publisher() {
    let (new, old, _) = (&*built::PACKAGES, released::packages(), systemd::base());
    on_node(|| {
        let fleet = Fleet::set_up(&old, &old);
        upgrade(&fleet.publisher, new, "nsscache-follow");
        fleet.assert_a_lock_arrives(2);
        fleet.assert_the_policy_arrives(3);
        assert_all_is_well(&fleet.publisher);

        // What the new publisher does in trouble needs nothing of the node.
        (10..25).for_each(|number| lock(&fleet.slapd, number));
        wait_until("many locks have come", || !fleet.admits(24));
        fs::remove_dir_all("/srv/feed").unwrap();
        fleet.assert_a_lock_arrives(4);
        let deletion =
            |number| format!("dn: uid=u{number},ou=users,{SUFFIX}\nchangetype: delete\n\n");
        fleet.slapd.modify(&String::from_iter((25..40).map(deletion)));
        fleet.assert_a_lock_arrives(5);
        assert!(fleet.admits(39));

        upgrade(&fleet.node, new, "nsscache-pull");
        assert!(!fleet.admits(3));
        fleet.assert_a_lock_arrives(6);
        assert_all_is_well(&fleet.node);
    });
}

#[test]
fn an_upgraded_node_pulls_from_a_publisher_of_the_last_release() {
    let (new, old, _) = (&*built::PACKAGES, released::packages(), systemd::base());
    on_node(|| {
        let fleet = Fleet::set_up(&old, &old);
        upgrade(&fleet.node, new, "nsscache-pull");
        fleet.assert_a_lock_arrives(2);
        fleet.assert_the_policy_arrives(3);
        assert_all_is_well(&fleet.node);
    });
}

/// The site follows the last release's manual, and has each thing that this one is stricter about.
#[test]
fn an_upgrade_takes_access_only_from_those_who_should_not_have_had_it() {
    let (new, old, _) = (&*built::PACKAGES, released::packages(), systemd::base());
    on_node(|| {
        let fleet = Fleet::set_up(&old, &old);
        let (Fleet { publisher, node, slapd, .. }, groups) =
            (&fleet, format!("ou=groups,{SUFFIX}"));
        let change = |number, lines: &str| {
            slapd.modify(&format!("dn: uid=u{number},ou=users,{SUFFIX}\nchangetype: {lines}\n"))
        };
        node.sh("echo u2:*:20002:10000::/:/bin/sh >>/etc/passwd; groupadd -g 10005 scanner; nsscachectl deny u4").ok();
        slapd.modify(&format!("dn: cn=scanner,{groups}\nchangetype: add\nobjectClass: posixGroup\ncn: scanner\ngidNumber: 10005\nmemberUid: u3\n"));
        [6, 7]
            .into_iter()
            .for_each(|it| change(it, "modify\nreplace: homeDirectory\nhomeDirectory: /home/u6"));
        change(8, "delete");
        let item = "sudo = [{user = 'u1'}, {user = 'u4'}]\nlogin = [{user = 'u5', allow = false}]";
        publisher.write("/srv/policy/site.toml", item);
        let has_sudo = |user: &str| {
            node.sh(&format!("setpriv --reuid {user} sudo -n true")).run().code == Some(0)
        };
        wait_until("all that has come", || has_sudo("u4") && !fleet.admits(8));
        let admitted = || Vec::from_iter((0..10).filter(|&it| fleet.admits(it)));
        assert_eq!(admitted(), [0, 1, 2, 3, 6, 7, 9]);

        let foreseen = node.sh("/mnt/release/nsscachectl refused").run();
        let refused = Vec::from_iter(
            foreseen.stdout.lines().filter(|it| it.contains("sudo")).map(|it| &it[..2]),
        );
        assert!(
            refused == ["u4", "u5"] && foreseen.stderr.contains("local group scanner"),
            "{foreseen:?}"
        );
        upgrade(node, new, "nsscache-pull");
        assert!(admitted() == [0, 1, 2, 3, 6, 7, 9] && has_sudo("u1") && !has_sudo("u4"));
        upgrade(publisher, new, "nsscache-follow");
        fleet.assert_a_lock_arrives(10);
        assert!(admitted() == [0, 1, 2, 3, 6, 7, 9] && has_sudo("u1") && !has_sudo("u4"));

        // The old ledger's leaver keeps her uid.
        change(9, "modify\nreplace: uidNumber\nuidNumber: 20008");
        fleet.assert_a_lock_arrives(11);
        assert_eq!(node.sh("getent passwd 20008").run().stdout, "");
        [publisher, node].into_iter().for_each(assert_all_is_well);
    });
}
