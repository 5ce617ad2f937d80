//! Ending sessions under the confined units, with real logind.

use rig::accounting::{Accounting, ENFORCED, sbatch};
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, Slapd};
use rig::ssh::{Connection, KeyPair};
use rig::systemd::{self, Host};
use rig::{Run, built, sh, wait_until};

use crate::site::{Fleet, PACKAGES, lock, start_directory};

fn shell(number: u32, key: &KeyPair, script: &str) -> Connection {
    wait_until("sshd listens", || std::net::TcpStream::connect("127.0.0.1:22").is_ok());
    Connection::shell(&format!("u{number}"), key, script)
}

#[test]
fn a_pull_ends_her_units_her_linger_and_her_sudo_and_leaves_a_daemon() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let Fleet { publisher, node, slapd, key, .. } = &Fleet::set_up(packages, packages);
        node.sh("systemctl stop nsscache-watch").ok();
        publisher.write("/srv/policy/site.toml", "on_revoke = 'end'\nsudo = [{user = 'u1'}]");
        wait_until("the policy has come", || {
            node.sh("sudo -l -U u1 /bin/true").run().code == Some(0)
        });
        let mut colleague = shell(2, key, "systemd-run --user sleep 901");
        let mut hers = shell(
            1,
            key,
            "sudo loginctl enable-linger u1; systemd-run --user -p Restart=always sleep 801
            sudo setsid -f sleep 802 </dev/null >/dev/null 2>&1
            sudo /usr/sbin/sshd -p 2222 -oPidFile=none </dev/null >/dev/null 2>&1; sudo systemctl restart ssh",
        );
        let sleepers = || {
            node.sh("cat /proc/*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'sleep [89]0[12]' | sort | xargs").run().stdout
        };
        wait_until("all run", || sleepers() == "sleep 801 sleep 802 sleep 901\n");

        slapd.modify(&format!("dn: uid=u1,ou=users,{SUFFIX}\nchangetype: delete\n"));
        assert!(hers.wait_for_cut().contains("this session is being ended"));
        wait_until("all of hers has ended", || {
            sleepers() == "sleep 901\n" && !node.is_active("user@20001")
        });
        node.sh("test ! -e /var/lib/systemd/linger/u1").ok();
        assert!(colleague.is_open() && node.is_active("ssh"));
        assert!(std::net::TcpStream::connect("127.0.0.1:2222").is_ok());
        wait_until("it is in the journal", || {
            node.sh("journalctl -t nsscachectl")
                .ok()
                .contains("on_revoke by uid 0: u1 (uid 20001): ended")
        });
    });
}

#[test]
fn each_unit_that_brings_maps_cuts_her_connection() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let key = KeyPair::new("key");
        let (slapd, host) = (start_directory(&key), Host::boot("n1", true));
        host.install(packages, PACKAGES);
        host.write("/etc/nsscache.conf", &Slapd::config(&slapd.uri));
        host.sh("nsscachectl sync; nsscachectl enable; systemctl stop nsscache-watch").ok();
        for (number, unit) in [(1, "sync"), (2, "follow"), (3, "watch")] {
            let mut hers = shell(number, &key, "");
            match unit {
                "watch" => drop(host.sh("echo u3:20003: >>/etc/nsscache/shutout.cache").ok()),
                _ => lock(&slapd, number),
            }
            host.sh(&format!("systemctl start nsscache-{unit}")).ok();
            assert!(hers.wait_for_cut().contains("this user is disabled"), "{unit}");
            host.sh(&format!("systemctl stop nsscache-{unit}")).ok();
        }
    });
}

/// Slurm runs beside the host, which gets its commands, its settings and munge's socket.
#[test]
fn the_unit_for_slurm_adds_and_stops_users() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        sh("cd /etc; echo ann:*:20001:10000::/:/bin/sh >passwd.cache; echo lab:*:10000: >group.cache").ok();
        let _slurm = Accounting::start(ENFORCED, "");
        // The rig hides the cgroups from slurmd, and systemd needs them.
        sh("umount -l /sys/fs/cgroup").ok();
        let host = Host::boot("n1", false);
        sh("cd /; mkdir /srv/munge; cp /etc/passwd.cache /etc/group.cache /etc/slurm/slurm.conf /srv
            tar chf /srv/slurm.tar usr/bin/sacctmgr usr/bin/scontrol usr/bin/squeue usr/bin/scancel usr/lib/*/slurm-wlm \
                usr/lib/*/libmunge.so.* usr/lib/*/libreadline.so.* usr/lib/*/libhistory.so.*").ok();
        let _munged = sh("exec munged -F --force --key-file=/run/munge/key -S /srv/munge/socket --pid-file=/run/munge/2.pid 2>/dev/null").in_background();
        host.install(packages, PACKAGES);
        host.write("/etc/policy/site.toml", "slurm_account = [{group = 'lab'}]");
        host.sh("tar xf /srv/slurm.tar -C /; cp /srv/*.cache /etc; mkdir -p /etc/slurm
            (cat /srv/slurm.conf; echo AuthInfo=socket=/srv/munge/socket; echo AccountingStoragePass=/srv/munge/socket) >/etc/slurm/slurm.conf
            nsscachectl enable; nsscachectl policy apply --from /etc/policy; systemctl start nsscache-slurm").ok();
        rig::krb::wait_until("she can submit", || sbatch(20_001, "-H").is_some());
        host.sh("nsscachectl deny ann").ok();
        rig::krb::wait_until("she cannot", || sbatch(20_001, "-H").is_none());
    });
}
