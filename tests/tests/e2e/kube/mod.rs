//! The directory's users in Kubernetes, through a real API server, kubectl and issuer.

mod chart;
mod control_plane;
mod habits;
mod identities;
mod issuers;
mod login;
mod proxy;
mod tenants;
mod webhook;

use std::fs;
use std::process::Command;

use rig::cluster::{self, Cluster};
use rig::https::{self, CA_FILE};
use rig::kube::{self, POLICY, Server, bearer, write_policy};
use rig::oidc::{self, Provider};
use rig::{Ran, Run, Site, built, node, sh, wait_until};
use serde_json::{Value, json};

/// Runs the body of a test on a new node that has the product and kubectl.
macro_rules! on_kube_node {
    ($body:block) => {{
        let programs = (rig::cluster::programs(), rig::oidc::packages()).0;
        rig::node::on_node(|| {
            rig::built::make_with_programs("install").ok();
            std::os::unix::fs::symlink(programs.join("kubectl"), "/usr/local/bin/kubectl").unwrap();
            $body
        })
    }};
}
pub(crate) use on_kube_node;

const FROM_FOLDER: &str = "--policy /run/policy";

const GROUPS: &str = "lab:*:10000:\nteam-a:*:10001:ann,cy\nteam-b:*:10002:bob\n";
const SHADOW: &str = "ann:*:::::::\nbob:*:::::::\ncy:*:::::::\neve:*::::::1:\n";

/// All are in `lab` by their gid. eve is disabled.
fn write_maps() -> Site {
    let site = Site::on_node("/etc/nsscache");
    let users = ["ann", "bob", "cy", "eve"].iter().zip(20_001..);
    let passwd = users.map(|(name, uid)| format!("{name}:x:{uid}:10000::/:/bin/sh\n"));
    site.write("passwd", passwd.collect::<String>());
    site.write("group", GROUPS);
    site.write("shadow", SHADOW);
    site
}

/// With no controller manager, Kubernetes's own `view` and `edit` have no rules.
pub fn create_namespaces_and_role() {
    sh("kubectl create namespace team-a; kubectl create namespace team-b
        kubectl create clusterrole tenant --verb=get,list,watch,create \\
            --resource=configmaps,pods,pods/log,pods/exec,pods/portforward")
    .ok();
}

fn tenant(namespace: &str, group: &str, role: &str) -> String {
    format!("[[tenant]]\nnamespace = '{namespace}'\ngroup = '{group}'\nrole = '{role}'\n")
}

fn bind(tenants: &str, flags: &str) -> Ran {
    fs::write("/run/tenants.toml", tenants).unwrap();
    sh(&format!("nsscache-kube bind --tenants /run/tenants.toml {flags}")).run()
}

/// What the API server behind `port` takes the bearer of `token` for, or its refusal.
pub fn whoami(port: u16, ca_file: &str, token: &str) -> Value {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let line = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews";
    let mut connection = https::Connection::open(port, &https::trusting(ca_file));
    let reply = connection.exchange_json(line, &bearer(token), &review);
    reply["status"].get("userInfo").unwrap_or(&reply).clone()
}

/// A script of a user with this home.
pub fn as_user(home: &str, script: &str) -> Command {
    fs::create_dir_all(home).unwrap();
    let mut command = sh(script);
    command.env("HOME", home).current_dir(home);
    command
}

#[track_caller]
fn assert_refused(status: &Value, cause: &str) {
    assert_eq!((&status["authenticated"], status.get("user")), (&json!(false), None), "{cause}");
    assert!(status["error"].as_str().unwrap().contains(cause), "{cause}: {status}");
}

#[track_caller]
pub fn assert_fails(ran: &Ran, cause: &str) {
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(ran.code == Some(1) && said.contains(cause), "{cause}: {ran:?}");
}
