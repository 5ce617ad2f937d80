//! `docs/guide/when-somebody-leaves.md`.

use std::process::Command;

use rig::accounting::{Accounting, ENFORCED, sbatch, state_of};
use rig::guide::Guide;
use rig::krb::wait_until;
use rig::node::{self, on_old_and_new_slurm};
use rig::slapd::{ADMIN, PASSWORD, Slapd};
use rig::ssh::{Connection, KeyPair, Sshd};
use rig::{Run, sh};

use super::start_directory;
use crate::machine::{ctl, reset_login_settings};
use crate::sync::{configure, group, replacing, user};

#[test]
#[ignore = "needs root"]
fn a_lock_stops_her_shell_tunnel_cron_job_and_waiting_job_and_none_of_a_colleagues() {
    on_old_and_new_slurm(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        reset_login_settings();
        let key = KeyPair::new("both");
        let ann = user(
            "uid=ann",
            "ann",
            10_002,
            &format!("homeDirectory: /tmp\nloginShell: /bin/sh\nsshPublicKey: {}\n", key.line()),
        );
        let slapd = start_directory(
            &key,
            &(ann + &group("proj-a", 10_005, "memberUid: jdoe\nmemberUid: ann\n")),
        );
        configure(&Slapd::config(&slapd.uri), "");
        sh("nsscachectl sync; nsscachectl enable; rm -rf /etc/crontab /etc/cron.d/* /var/spool/cron/*/*").ok();
        let (_sshd, _slurm) = (Sshd::start(), Accounting::start(ENFORCED, ""));
        let _follower = ctl(&["sync", "--follow"]).in_background();
        let mut guide = Guide::open("when-somebody-leaves")
            .without_systemd("nsscache-slurm")
            .replace(
                "ldaps://ldap.example.org -D cn=admin,dc=example,dc=org -W",
                &format!("{} -D {ADMIN} -w {PASSWORD}", slapd.uri),
            )
            .replace("dc=org", "dc=local");
        guide.step("Say what ends").ok();
        assert!(guide.step("Let Slurm follow").ok().contains("would add ann, jdoe to proj-a"));

        let start_work = |(name, uid, port): (&str, u32, u16)| {
            sh(&format!("echo '@reboot sleep {uid}' | crontab -u {name} -")).ok();
            let mut job = None;
            wait_until("she can submit", || {
                job = sbatch(uid, "-b now+1hour");
                job.is_some()
            });
            (Connection::shell(name, &key, ""), Connection::tunnel(name, &key, port), job.unwrap())
        };
        let [mut hers, mut anns] = [("jdoe", 10_001, 7001), ("ann", 10_002, 7002)].map(start_work);
        let _cron = Command::new("cron").arg("-f").in_background();
        let cron_jobs = || sh("pgrep -f '^sleep 1000[12]$' -a | cut -d' ' -f3 | sort | xargs").ok();
        wait_until("cron runs both jobs", || cron_jobs() == "10001 10002\n");

        guide.step("Lock her").ok();
        assert!(hers.0.wait_for_cut().contains("this user is disabled"));
        hers.1.wait_for_cut();
        wait_until("her cron job and her waiting job have stopped", || {
            cron_jobs() == "10002\n" && state_of(&hers.2) == "PENDING JobHeldAdmin"
        });
        for job in [&hers.2, &anns.2] {
            sh(&format!("scontrol update job={job} starttime=now")).ok();
        }
        wait_until("ann's job runs", || state_of(&anns.2).starts_with("RUNNING"));
        assert!(state_of(&hers.2).starts_with("PENDING") && anns.0.is_open() && anns.1.is_open());
        assert_eq!(guide.step("Check a node").ok(), "nothing to end\n");
        guide.step("If many are shut out at once").ok();

        slapd.modify(&replacing("uid=jdoe", "pwdAccountLockedTime", ""));
        wait_until("her job runs", || state_of(&hers.2).starts_with("RUNNING"));
    });
}
