//! `nsscache-kube` as a webhook or a proxy on a node, with the maps in `/etc/nsscache`.

use std::fs::{self, File};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use nsscache_net::tls::ClientConfig;
use serde_json::{Value, json};

use crate::cluster::{self, ADMIN_TOKEN_FILE};
use crate::https::{self, CA_FILE, Connection, FOLDER};
use crate::{Background, Run, sh, wait_until};

pub const POLICY: &str = "/run/policy";
pub const WEBHOOK_PORT: u16 = 8443;
pub const PROXY_PORT: u16 = 8444;

/// Replaces the one item.
pub fn write_policy(item: &str) {
    fs::create_dir_all(POLICY).unwrap();
    fs::write(format!("{POLICY}/.draft"), item).unwrap();
    fs::rename(format!("{POLICY}/.draft"), format!("{POLICY}/site.toml")).unwrap();
}

/// The flags with which an API server asks the webhook.
pub fn flags_for_webhook() -> String {
    https::make_certificates();
    let script = format!(
        "export KUBECONFIG={FOLDER}/webhook.yaml; config=\"$programs/kubectl config\"
        $config set-cluster w --server=https://127.0.0.1:{WEBHOOK_PORT}/review --certificate-authority={CA_FILE}
        $config set-credentials w --client-certificate={FOLDER}/client.crt --client-key={FOLDER}/client.key
        $config set-context w --cluster=w --user=w; $config use-context w"
    );
    sh(&script).env("programs", cluster::programs()).ok();
    let flag = "--authentication-token-webhook";
    format!("{flag}-config-file={FOLDER}/webhook.yaml {flag}-cache-ttl=0s")
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

pub fn token_review(token: &str) -> Value {
    json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}})
}

pub struct Server {
    pub process: Background,
    port: u16,
    tls: ClientConfig,
}

impl Server {
    pub fn webhook(flags: &str) -> Self {
        Self::start(&format!("webhook {flags}"), WEBHOOK_PORT)
    }

    /// In front of the rig's cluster.
    pub fn proxy(flags: &str) -> Self {
        let (server, ca) = (cluster::SERVER, cluster::CA_FILE);
        let upstream = format!("--server {server} --ca-file {ca} --token-file {ADMIN_TOKEN_FILE}");
        Self::start(&format!("proxy {upstream} {flags}"), PROXY_PORT)
    }

    fn start(words: &str, port: u16) -> Self {
        https::make_certificates();
        let tls = format!("--cert {FOLDER}/server.crt --key {FOLDER}/server.key");
        let mut command =
            sh(&format!("exec nsscache-kube {words} --listen 127.0.0.1:{port} {tls}"));
        let [audit, log] = ["audit", "log"].map(|it| File::create(format!("/run/{port}.{it}")));
        let process = command.stdout(audit.unwrap()).stderr(log.unwrap()).in_background();
        let mut server = Self { process, port, tls: https::trusting(CA_FILE) };
        wait_until("nsscache-kube listens", || {
            assert!(server.process.0.try_wait().unwrap().is_none(), "{}", server.log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.port, &self.tls)
    }

    /// The webhook's `status`, once its last look at the files no longer holds.
    pub fn review(&self, token: &str) -> Value {
        sleep(Duration::from_millis(5));
        self.connect().exchange_json("POST /review", "", &token_review(token))["status"].take()
    }

    /// `name` may have labels.
    pub fn metric(&self, name: &str) -> f64 {
        let own = if self.port == PROXY_PORT { "/nsscache" } else { "" };
        let (_, all) = self.connect().exchange(&format!("GET {own}/metrics"), "", "");
        let value = all.lines().find_map(|it| it.strip_prefix(&format!("nsscache_kube_{name} ")));
        value.expect(&all).parse().unwrap()
    }

    pub fn audit(&self) -> Vec<Value> {
        let text = fs::read_to_string(format!("/run/{}.audit", self.port)).unwrap();
        text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(format!("/run/{}.log", self.port)).unwrap()
    }
}
