//! What a synced user can do on the node.

use rig::ssh::{KeyPair, Sshd};

use super::*;

pub struct Logins {
    pub key: KeyPair,
    sshd: Sshd,
}

impl Logins {
    /// The key opens an account if the directory lists it, and also from a file, as one in a home.
    pub fn start(sudo_group: &str) -> Self {
        let key = KeyPair::new("key");
        fs::write("/etc/sudoers", format!("%{sudo_group} ALL=(ALL) NOPASSWD: ALL\n")).unwrap();
        Sshd::configure(
            "AuthorizedKeysCommand /usr/local/bin/nsscache-authkeys\n\
             AuthorizedKeysCommandUser nobody\nAuthorizedKeysFile /etc/ssh/keys-%u\n",
        );
        Self { key, sshd: Sshd::start() }
    }

    pub fn run(&self, user: &str, command: &str) -> Option<String> {
        self.sshd.login(user, &self.key, command)
    }

    #[track_caller]
    pub fn assert_let_in(&self, user: &str) {
        assert_eq!(self.run(user, "sudo -n whoami").as_deref(), Some("root\n"), "{user}");
    }

    /// She keeps her passwd line, so that her files keep their owner.
    #[track_caller]
    pub fn assert_shut_out(&self, user: &str) {
        let own_file = format!("/etc/ssh/keys-{user}");
        fs::copy(self.key.public(), &own_file).unwrap();
        assert_eq!(self.run(user, "true"), None, "{user}");
        fs::remove_file(own_file).unwrap();
        // As a session of hers that is still open would.
        let script = "nsscache-authkeys $user; id -u $user >/dev/null
                      setpriv --reuid $user --regid 4000 --init-groups sudo -n whoami || echo refused";
        assert_eq!(sh(script).env("user", user).ok(), "refused\n");
        assert!(!text("group").split([':', ',', '\n']).any(|member| member == user));
    }
}
