//! `docs/guide/one-node.md`.

use rig::guide::{Guide, INSTALL_PACKAGES};
use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh};

use crate::machine::{JDOE_ID, fill_etc, reset_login_settings};

#[test]
#[ignore = "needs root"]
fn a_user_logs_in_with_a_new_home_and_sudo_until_it_is_undone() {
    on_node(|| {
        let key = KeyPair::new("jdoe");
        node::install();
        reset_login_settings();
        fill_etc(&format!("jdoe:{}\n", key.line()));
        let mut guide = Guide::open("one-node")
            .omit("make deb")
            .omit(INSTALL_PACKAGES)
            .replace("/usr/bin/nsscachectl", "/usr/local/bin/nsscachectl")
            .replace("hpc-admins", "slurm-users");
        let sshd = Sshd::start();
        let log_in = || sshd.login("jdoe", &key, "stat -c %U ~; sudo -n whoami");

        guide.step("Install").ok();
        assert_eq!(log_in(), None);
        sshd.reloaded_by(|| guide.step("Enable logins").ok());
        guide.step("Create homes").ok();
        assert_eq!(log_in().as_deref(), Some("jdoe\nroot\n"));
        assert!(guide.step("Check").ok().starts_with(JDOE_ID));

        sshd.reloaded_by(|| guide.step("Undo").ok());
        assert_eq!(log_in(), None);
        assert_eq!(sh("getent passwd jdoe").run().code, Some(2));
    });
}
