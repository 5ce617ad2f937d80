//! `docs/guide/who-may-log-in.md`.

use rig::Run;
use rig::guide::Guide;
use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};

use crate::machine::{ctl, fill_etc, reset_login_settings};

#[test]
#[ignore = "needs root"]
fn only_the_group_logs_in_and_runs_its_command_and_deny_shuts_a_member_out() {
    on_node(|| {
        let key = KeyPair::new("both");
        node::install();
        node::tmpfs("/srv", "mode=755");
        reset_login_settings();
        fill_etc(&format!("jdoe:{0}\nann:{0}\n", key.line()));
        ctl(&["enable"]).ok();
        // Only ann is in cache-admins.
        let mut guide = Guide::open("who-may-log-in")
            .replace("hpc-admins", "cache-admins")
            .replace("/usr/bin/scontrol", "/usr/bin/whoami")
            .replace("jdoe", "ann");
        let sshd = Sshd::start();
        let log_in = || ["ann", "jdoe"].map(|user| sshd.login(user, &key, "true").is_some());

        assert!(guide.step("Write an item").ok().contains("admin-nodes"));
        assert_eq!(log_in(), [true, true]);
        guide.step("Apply it").ok();
        assert_eq!(log_in(), [true, false]);
        let with_sudo = sshd.login("ann", &key, "sudo -n whoami; sudo -n id || echo refused");
        assert_eq!(with_sudo.as_deref(), Some("root\nrefused\n"));

        guide.step("Shut one user out").ok();
        assert_eq!(log_in(), [false, false]);
        guide.step("Let her back in").ok();
        assert_eq!(log_in(), [true, false]);
    });
}
