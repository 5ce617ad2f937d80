//! `nsscache-ssh-ca` on a node, and a user of it.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::https::{self, CA_FILE, Connection, FOLDER};
use crate::kube::bearer;
use crate::oidc::{self, Provider};
use crate::{Background, Run, sh, wait_until};

pub const PORT: u16 = 8445;
pub const SIGNING_KEY: &str = "/run/ssh-ca";

/// It is not root's, so ssh has to be told where the settings are.
pub const HOME: &str = "/run/laptop of ann";
pub const SSH: &str = "ssh -F \"$HOME/.ssh/config\" -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null";

pub struct Authority(pub Background);

/// Makes a new signing key, and gives the entry of a policy that trusts it.
pub fn new_signing_key() -> String {
    sh(&format!("cd /run; rm -f new; ssh-keygen -q -t ed25519 -N '' -f new; mv new {SIGNING_KEY}"))
        .ok();
    format!("[[ssh_authority]]\nkey = '{}'\n", fs::read_to_string("/run/new.pub").unwrap().trim())
}

impl Authority {
    pub fn start(issuer: &Provider) -> Self {
        https::make_certificates();
        let tls = format!("--cert {FOLDER}/server.crt --key {FOLDER}/server.key");
        let words = format!(
            "serve --signing-key {SIGNING_KEY} --listen 127.0.0.1:{PORT} {tls} --issuer {}",
            issuer.url
        );
        let process =
            sh(&format!("exec nsscache-ssh-ca {words} >>/run/ssh-ca.audit")).in_background();
        wait_until("the authority listens", || TcpStream::connect(("127.0.0.1", PORT)).is_ok());
        Self(process)
    }

    /// The status and the body.
    pub fn sign(&self, token: &str, key: &str) -> (u16, String) {
        Connection::open(PORT, &https::trusting(CA_FILE)).exchange(
            "POST /sign",
            &bearer(token),
            key,
        )
    }

    pub fn audit(&self) -> Vec<Value> {
        let text = fs::read_to_string("/run/ssh-ca.audit").unwrap();
        text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}

/// A script on her own machine.
pub fn on_laptop(script: &str) -> Command {
    fs::create_dir_all(HOME).unwrap();
    let mut command = sh(script);
    command.env("HOME", HOME).current_dir(HOME);
    command
}

/// They are for the host 127.0.0.1.
pub fn setup_flags(issuer: &Provider) -> String {
    let authority = format!("--server https://127.0.0.1:{PORT} --server-ca {CA_FILE}");
    format!("--host '127.0.0.?' {authority} --issuer {} --issuer-ca {CA_FILE}", issuer.url)
}

pub fn set_up(issuer: &Provider) {
    on_laptop(&format!("nsscache-ssh setup {}", setup_flags(issuer))).ok();
}

/// Runs `script`, and plays the browser for the one sign-in that it asks for. Gives all that it has shown.
pub fn sign_in(script: &str, user: &str) -> String {
    let (said, read) =
        (File::create("/run/said").unwrap(), || fs::read_to_string("/run/said").unwrap());
    let mut process =
        on_laptop(script).stdout(said.try_clone().unwrap()).stderr(said).in_background();
    oidc::browse(&oidc::shown_address("/run/said"), user);
    assert!(process.0.wait().unwrap().success(), "{}", read());
    read()
}
