//! A publisher and a node under real systemd, set up with real packages by the fleet guide.

use std::fs;
use std::path::Path;

use rig::guide::Guide;
use rig::nginx::{self, Nginx};
use rig::slapd::{SUFFIX, SYNCPROV, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::systemd::Host;
use rig::{Run, node, wait_until};

pub const PACKAGES: &str = "libnss-cache-rs,nsscache-authkeys,nsscachectl";

const USERS: u32 = 40;

pub fn user(number: u32, key: &KeyPair) -> String {
    format!(
        "dn: uid=u{number},ou=users,{SUFFIX}\nobjectClass: account\nobjectClass: posixAccount
objectClass: ldapPublicKey\nuid: u{number}\ncn: u\nuidNumber: {}\ngidNumber: 10000\nhomeDirectory: /
loginShell: /bin/sh\nsshPublicKey: {}\n\n",
        20_000 + number,
        key.line()
    )
}

/// It has u0 to u39 with this key, of whom u0 and u1 are listed in the group lab.
pub fn start_directory(key: &KeyPair) -> Slapd {
    let lab = format!(
        "dn: cn=lab,ou=groups,{SUFFIX}\nobjectClass: posixGroup\ncn: lab\ngidNumber: 10000\nmemberUid: u0\nmemberUid: u1\n\n"
    );
    let users = String::from_iter((0..USERS).map(|number| user(number, key)));
    let settings = format!("moduleload ppolicy\n{SYNCPROV}overlay ppolicy");
    Slapd::start(&format!("{TREE}{users}{lab}"), &settings)
}

pub fn lock(slapd: &Slapd, number: u32) {
    slapd.modify(&format!(
        "dn: uid=u{number},ou=users,{SUFFIX}\nchangetype: modify\nreplace: pwdAccountLockedTime
pwdAccountLockedTime: 000001010000Z\n"
    ));
}

pub struct Fleet {
    pub publisher: Host,
    pub node: Host,
    pub slapd: Slapd,
    pub key: KeyPair,
    _nginx: Nginx,
}

impl Fleet {
    /// The folders have the packages of the publisher and of the node.
    pub fn set_up(of_publisher: &Path, of_node: &Path) -> Self {
        node::tmpfs("/srv", "mode=755");
        let key = KeyPair::new("key");
        let slapd = start_directory(&key);
        let (publisher, node) = (Host::boot("publisher", false), Host::boot("n1", true));
        publisher.install(of_publisher, PACKAGES);
        node.install(of_node, PACKAGES);
        let config = Slapd::config(&slapd.uri) + "follow_heartbeat_seconds = 1\n";
        publisher.write("/etc/nsscache.conf", &config);
        let mut guide = Guide::open("fleet")
            // The rig's nginx serves that example from outside, with a certificate of its own.
            .replace("examples/nginx-feed.conf /etc/nginx/conf.d", "examples/nginx-feed.conf .")
            .omit("sudoedit /etc/nginx/conf.d/nginx-feed.conf")
            .omit("sudo systemctl reload nginx")
            .replace(nginx::TOKEN_FILE, "/srv/feed-token.conf")
            .replace("scp feed.example.org:/etc", "cp /srv")
            .replace("ssh feed.example.org sudo cat /etc", "cat /srv")
            .replace("--apply-policy", "--ca-file /etc/feed-ca.pem --apply-policy");

        publisher.sh(&(guide.script("Publish") + &guide.script("Serve"))).ok();
        publisher.sh("cp /etc/nsscache-sign.key.pub /etc/nsscache-feed.token /srv").ok();
        let nginx = Nginx::start_with_token_in("/srv/feed-token.conf");
        node.write("/etc/feed-ca.pem", &fs::read_to_string(nginx::CA_FILE).unwrap());
        wait_until("there is a feed", || fs::exists("/srv/feed/manifest").unwrap());
        node.sh(&(guide.script("Enable each node") + &guide.script("Monitor"))).ok();
        let fleet = Self { publisher, node, slapd, key, _nginx: nginx };
        assert!(fleet.node.is_active("nsscache-pull") && fleet.admits(1));
        fleet
    }

    /// What a command prints that a user runs on the node by SSH.
    pub fn run_as(&self, number: u32, command: &str) -> Option<String> {
        wait_until("sshd listens", || std::net::TcpStream::connect("127.0.0.1:22").is_ok());
        Sshd::login_at(22, &format!("u{number}"), &self.key, command)
    }

    pub fn admits(&self, number: u32) -> bool {
        self.run_as(number, "true").is_some()
    }

    #[track_caller]
    pub fn assert_a_lock_arrives(&self, number: u32) {
        assert!(self.admits(number));
        lock(&self.slapd, number);
        wait_until("she is refused", || !self.admits(number));
    }

    /// Grants u1 sudo and takes it away again, and denies a user.
    #[track_caller]
    pub fn assert_the_policy_arrives(&self, denied: u32) {
        let has_sudo = || self.run_as(1, "sudo -n whoami || true").unwrap() == "root\n";
        self.publisher.write("/srv/policy/site.toml", "sudo = [{user = 'u1'}]");
        wait_until("u1 has sudo", has_sudo);
        let denial = format!("login = [{{user = 'u{denied}', allow = false}}]");
        self.publisher.write("/srv/policy/site.toml", &denial);
        wait_until("she is denied, and u1 has lost sudo", || !self.admits(denied) && !has_sudo());
    }
}
