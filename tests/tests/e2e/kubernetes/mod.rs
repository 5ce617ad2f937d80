//! Delivery through Kubernetes, against a real API server and an imitated kubelet.

pub mod chart;
mod faults;
mod ledger;
mod parts;
mod secrets;
mod slurm;
mod stepped;
mod values;
mod watch_from;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use rig::cluster::{self, ADMIN_TOKEN_FILE, Cluster};
use rig::{Run, Site, node, sh, wait_until};

use crate::machine::ctl;

const MAPS: [&str; 4] = ["passwd", "group", "shadow", "sshkey"];

/// Runs the body of a test on a new node that has the product and a cluster.
macro_rules! on_cluster {
    (|$cluster:ident| $body:block) => {{
        rig::cluster::programs();
        rig::node::on_node(|| {
            rig::node::install();
            let $cluster = rig::cluster::Cluster::start();
            $body
        })
    }};
}
pub(crate) use on_cluster;

/// The users `<letter>0` and up, each with a key line of `key_bytes` that does not compress.
fn directory(letter: char, users: u32, key_bytes: usize) -> Site {
    let mut rng = fastrand::Rng::with_seed(letter.into());
    let mut key = || (0..key_bytes).map(|_| rng.alphanumeric()).collect::<String>();
    let lines = |line: &mut dyn FnMut(u32) -> String| -> String {
        (0..users).map(|n| format!("{letter}{n}:{}\n", line(n))).collect()
    };
    Site::with(&[
        ("passwd", lines(&mut |n| format!("x:{}:10000::/:/bin/sh", 20_000 + n))),
        ("group", format!("lab:*:10000:{letter}0\n")),
        ("shadow", lines(&mut |_| "*:::::::".into())),
        ("sshkey", lines(&mut |_| format!("ssh-rsa {}", key()))),
    ])
}

/// Under the prefix `p`.
fn publish_as(cluster: &Cluster, token_file: &str, site: &Site, flags: &str) -> Command {
    let mut command = ctl(&["publish", "--prefix", "p", "--dir"]);
    command.arg(&site.folder).args(cluster.flags(token_file).split(' '));
    command.args(flags.split_whitespace());
    command
}

fn publish(cluster: &Cluster, site: &Site, flags: &str) -> Command {
    publish_as(cluster, ADMIN_TOKEN_FILE, site, flags)
}

fn texts(site: &Site) -> BTreeMap<String, Vec<u8>> {
    let text = |map: &str| Some((format!("{map}.cache"), fs::read(site.text(map)).ok()?));
    MAPS.into_iter().filter_map(text).collect()
}

/// What a pod would make of the Secrets `p-*`: its maps, or none if the parts make no whole.
fn in_pods(cluster: &Cluster) -> BTreeMap<String, Vec<u8>> {
    let secrets = cluster
        .secrets()
        .into_iter()
        .filter(|(name, _)| name.starts_with("p-") && !name.starts_with("p-state"));
    let files: BTreeMap<_, _> =
        secrets.flat_map(|(_, data)| data).filter(|it| it.0 != "shutout.cache").collect();
    if !files.keys().any(|name| name.starts_with("part-")) {
        return files;
    }
    let (parts, pod) = (Site::empty(), Site::empty());
    files.iter().for_each(|(name, content)| fs::write(parts.folder.join(name), content).unwrap());
    ctl(&["watch", "--once", "--from"]).arg(&parts.folder).arg("--dir").arg(&pod.folder).run();
    texts(&pod)
}

/// Holds each Secret's version, which every write moves.
fn versions() -> String {
    sh("kubectl get secrets -o custom-columns=N:metadata.name,V:metadata.resourceVersion").ok()
}

#[track_caller]
fn assert_refused(command: &mut Command, causes: &[&str]) {
    let (before, ran) = (versions(), command.run());
    assert!(ran.code == Some(1) && causes.iter().all(|it| ran.stderr.contains(it)), "{ran:?}");
    assert_eq!(versions(), before);
}

#[track_caller]
fn assert_held(cluster: &Cluster, command: &mut Command, causes: &[&str]) {
    let (before, ran) = (in_pods(cluster), command.run());
    assert!(ran.code == Some(1) && causes.iter().all(|it| ran.stderr.contains(it)), "{ran:?}");
    assert!(in_pods(cluster) == before);
}

/// The token file of a new service account, with roles made of these `kubectl create role` flags.
fn account(name: &str, roles: &[&str]) -> String {
    sh(&format!(
        "umask 77; kubectl create sa {name}; kubectl create token {name} >/run/{name}.token"
    ))
    .ok();
    for (number, flags) in roles.iter().enumerate() {
        let (role, namespace) = (format!("{name}-{number}"), cluster::NAMESPACE);
        sh(&format!(
            "kubectl create role {role} --resource secrets {flags}
             kubectl create rolebinding {role} --role {role} --serviceaccount {namespace}:{name}"
        ))
        .ok();
    }
    let rules = format!("kubectl auth can-i --list --token $(cat /run/{name}.token)");
    wait_until("the roles count", || sh(&rules).ok().matches("\nsecrets ").count() >= roles.len());
    format!("/run/{name}.token")
}

/// Runs `helm VERB` on our chart as the release `nsscache`, with these values.
fn helm(verb: &str, values: &str) -> Command {
    fs::write("/run/values.yaml", values).unwrap();
    sh(&format!("helm {verb} nsscache {}/deploy/helm/nsscache -f /run/values.yaml", node::PROJECT))
}

pub fn create_statefulset(cluster: &Cluster, name: &str, container: &str) {
    cluster.apply(&format!(
        "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {{name: {name}}}
spec:
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec: {{containers: [{{name: {container}, image: slurm}}]}}"
    ));
}

/// A StatefulSet whose one container is named as in `deploy/pods/<role>.yaml`, patched with that
/// file and `<volume>.yaml`. Gives its name.
pub fn slurm_pods(cluster: &Cluster, role: &str, container: &str, volume: &str) -> String {
    let name = format!("{role}-{volume}");
    create_statefulset(cluster, &name, container);
    // Parts are what a cluster moves on to.
    for snippet in ["secrets", role, volume] {
        let file = format!("{}/deploy/pods/{snippet}.yaml", node::PROJECT);
        sh(&format!("kubectl patch statefulset {name} --patch-file {file}")).ok();
    }
    format!("statefulset/{name}")
}
