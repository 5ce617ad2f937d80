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
