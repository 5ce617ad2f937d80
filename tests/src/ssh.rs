//! Real keys, and a real sshd on a node.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use crate::{Background, Run, node, wait_until};

pub struct KeyPair {
    folder: TempDir,
}

impl KeyPair {
    pub fn new(comment: &str) -> Self {
        Self::of_type("ed25519", comment)
    }

    pub fn of_type(key_type: &str, comment: &str) -> Self {
        let key = Self { folder: TempDir::new().unwrap() };
        Command::new("ssh-keygen")
            .args(["-q", "-t", key_type, "-N", "", "-C", comment, "-f"])
            .arg(key.private())
            .ok();
        key
    }

    pub fn private(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    pub fn public(&self) -> PathBuf {
        self.folder.path().join("key.pub")
    }

    /// The public key as a line of `authorized_keys`, without a newline.
    pub fn line(&self) -> String {
        fs::read_to_string(self.public()).unwrap().trim_end().into()
    }

    pub fn blob(&self) -> String {
        self.line().split(' ').nth(1).unwrap().into()
    }

    pub fn fingerprint(&self, hash: &str) -> String {
        let listing =
            Command::new("ssh-keygen").args(["-l", "-E", hash, "-f"]).arg(self.public()).ok();
        listing.split(' ').nth(1).unwrap().into()
    }

    /// Gives `key` a certificate, which `ssh` then offers.
    pub fn certify(&self, key: &Self, principal: &str) {
        Command::new("ssh-keygen")
            .args(["-q", "-I", "test", "-n", principal, "-s"])
            .args([self.private(), key.public()])
            .ok();
    }
}

pub struct Sshd(pub Background);

impl Sshd {
    /// Starts sshd with our key command, given these arguments.
    pub fn with_key_command(arguments: &str) -> Self {
        Self::configure(&format!(
            "AuthorizedKeysCommand /usr/local/bin/nsscache-authkeys {arguments}\n\
             AuthorizedKeysCommandUser nobody\n"
        ));
        Self::start()
    }

    /// Writes an `sshd_config` that lets nobody in, other than by these settings.
    pub fn configure(settings: &str) {
        assert!(node::is_inside());
        crate::sh(
            "mkdir -p /run/sshd; rm -rf /etc/ssh/sshd_config.d/* /etc/ssh/ssh_host_*
                   ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key",
        )
        .ok();
        let base = "ListenAddress 127.0.0.1\nHostKey /etc/ssh/ssh_host_ed25519_key\nUsePAM yes\n\
                    PasswordAuthentication no\nKbdInteractiveAuthentication no\n";
        fs::write("/etc/ssh/sshd_config", format!("{base}{settings}")).unwrap();
    }

    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(arguments: &[&str]) -> Self {
        let _ = fs::remove_file("/run/sshd.pid");
        let sshd = Command::new("/usr/sbin/sshd")
            .args(["-D", "-E", "/run/sshd.log"])
            .args(arguments)
            .in_background();
        Self::wait_for_pid_file();
        Self(sshd)
    }

    /// Runs `work`, which has to make sshd reload, and waits until it listens again.
    pub fn reloaded_by<T>(&self, work: impl FnOnce() -> T) -> T {
        let starts =
            || fs::read_to_string("/run/sshd.log").unwrap().matches("Server listening").count();
        let before = starts();
        let outcome = work();
        wait_until("sshd has reloaded", || starts() > before);
        Self::wait_for_pid_file();
        outcome
    }

    fn wait_for_pid_file() {
        wait_until("sshd is up", || {
            fs::read("/run/sshd.pid").is_ok_and(|pid| pid.ends_with(b"\n"))
        });
    }

    /// What `command` prints for `user`, or `None` if the key is refused.
    pub fn login(&self, user: &str, key: &KeyPair, command: &str) -> Option<String> {
        Self::login_at(22, user, key, command)
    }

    pub fn login_at(port: u16, user: &str, key: &KeyPair, command: &str) -> Option<String> {
        let ran =
            Self::client(user, key).args(["-p", &port.to_string(), "127.0.0.1", command]).run();
        // A revocation can also cut a login that it has come just too late to refuse.
        let is_refused = ["Permission denied", "Connection closed by", "closed by remote host"]
            .iter()
            .any(|sign| ran.stderr.contains(sign));
        assert!(ran.code == Some(0) || is_refused, "{ran:?}");
        (ran.code == Some(0)).then_some(ran.stdout)
    }

    pub fn admits_password(user: &str, password: &str) -> bool {
        let script = r#"printf '#!/bin/sh\nprintf "%%s\\n" "$password"\n' >/run/askpass; chmod +x /run/askpass
            SSH_ASKPASS=/run/askpass SSH_ASKPASS_REQUIRE=force exec ssh -F none -oStrictHostKeyChecking=no \
                -oUserKnownHostsFile=/dev/null -oPreferredAuthentications=password -oNumberOfPasswordPrompts=1 \
                -l "$user" 127.0.0.1 true"#;
        let ran = crate::sh(script).envs([("user", user), ("password", password)]).run();
        let is_refused = ["Permission denied (", "Connection closed by"]
            .iter()
            .any(|it| ran.stderr.contains(it));
        assert!(ran.code == Some(0) || is_refused, "{ran:?}");
        !is_refused
    }

    /// It lacks only the host and the command.
    pub fn client(user: &str, key: &KeyPair) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args([
            "-F",
            "none",
            "-oBatchMode=yes",
            "-oIdentitiesOnly=yes",
            "-oStrictHostKeyChecking=no",
        ])
        .args(["-oUserKnownHostsFile=/dev/null", "-oKexAlgorithms=curve25519-sha256", "-i"])
        .arg(key.private())
        .args(["-l", user]);
        ssh
    }
}

/// A connection that stays open.
pub struct Connection {
    ssh: Background,
    output: NamedTempFile,
}

impl Connection {
    /// Returns once `script` has run, in a terminal.
    pub fn shell(user: &str, key: &KeyPair, script: &str) -> Self {
        let script = format!("{script}\necho is open; exec sleep 600");
        Self::open(Sshd::client(user, key).args(["-tt", "127.0.0.1", &script]), "is open")
    }

    /// One with no shell, that forwards this port to sshd's own.
    pub fn tunnel(user: &str, key: &KeyPair, port: u16) -> Self {
        let forward = format!("-L127.0.0.1:{port}:127.0.0.1:22");
        Self::open(
            Sshd::client(user, key).args(["-vN", &forward, "127.0.0.1"]),
            "Entering interactive session",
        )
    }

    fn open(ssh: &mut Command, sign: &str) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || fs::File::options().append(true).open(output.path()).unwrap();
        let mut connection =
            Self { ssh: ssh.stdout(file()).stderr(file()).in_background(), output };
        wait_until("the connection is open", || {
            assert!(connection.is_open(), "{}", connection.output());
            connection.output().contains(sign)
        });
        connection
    }

    pub fn is_open(&mut self) -> bool {
        self.ssh.0.try_wait().unwrap().is_none()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    /// Gives all that it has shown.
    #[track_caller]
    pub fn wait_for_cut(&mut self) -> String {
        wait_until("the connection is cut", || !self.is_open());
        self.output()
    }
}
