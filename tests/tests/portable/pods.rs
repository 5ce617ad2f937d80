//! Our images and our chart under a real kubelet, from the directory to an ssh login.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::cluster::Cluster;
use rig::kubelet::{self, Kubelet, NODE};
use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh};

use crate::machine::JDOE_ID;

const LOGIN: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: login}
spec:
  selector: {matchLabels: {app: login}}
  template:
    metadata: {labels: {app: login}}
    spec:
      containers:
        - {name: sshd, image: 'login:1', command: [sh, -ec, 'mkdir -p /run/sshd; exec /usr/sbin/sshd -D -e']}";

/// `volume` names the login pod's snippet.
fn admits_her_until_she_is_locked(cluster: &Cluster, values: &str, volume: &str) {
    let key = KeyPair::new("jdoe");
    let helm = |more: &str| {
        let script = format!(
            "printf %s \"$values\" | helm upgrade --install nsscache {}/deploy/helm/nsscache -f -",
            node::PROJECT
        );
        let ldif = format!(
            "dn: cn=slurm-users,dc=example,dc=local\nobjectClass: posixGroup\ncn: slurm-users\ngidNumber: 10000\n
dn: uid=jdoe,dc=example,dc=local\nobjectClass: account\nobjectClass: posixAccount\nobjectClass: shadowAccount
objectClass: ldapPublicKey\nuid: jdoe\ncn: j\nuidNumber: 10001\ngidNumber: 10000\nhomeDirectory: /
loginShell: /bin/sh\nsshPublicKey: {}\n{more}",
            key.line()
        );
        let values =
            format!("{values}\nfetchInterval: 1\nopenldap: {{enabled: true, ldif: {ldif:?}}}");
        sh(&script).env("values", values).ok();
    };
    helm("");
    cluster.apply(LOGIN);
    sh(&format!(
        "for it in secrets login {volume}; do kubectl patch deployment login --patch-file {}/deploy/pods/$it.yaml; done
         kubectl get deployments -o name | xargs -I@ kubectl patch @ -p '
             spec: {{strategy: {{type: Recreate, rollingUpdate: null}}, template: {{spec: {{nodeName: {NODE}, hostNetwork: true}}}}}}'
         echo 127.0.0.1 nsscache-sync-ldap slurm-nsscache-feed >>/etc/hosts",
        node::PROJECT
    ))
    .ok();
    kubelet::forward("127.0.0.1:389", 1389);
    kubelet::forward("127.0.0.1:80", 8080);
    let kubelet = Kubelet::start(cluster);
    let wait_until = |what: &str, holds: &dyn Fn() -> bool| {
        let start = Instant::now();
        while !holds() {
            assert!(
                start.elapsed().as_secs() < 180,
                "gave up waiting until {what}\n{}",
                kubelet.report()
            );
            sleep(Duration::from_millis(500));
        }
    };
    let ready =
        || sh("kubectl get deployments -o jsonpath='{.items[*].status.readyReplicas}'").ok();
    wait_until("every pod is ready", &|| ready() == "1 1 1");
    wait_until("sshd listens", &|| std::net::TcpStream::connect("127.0.0.1:22").is_ok());
    let log_in = || Sshd::login_at(22, "jdoe", &key, "id; find -L /etc/nsscache/shadow* -readable");
    assert_eq!(log_in().as_deref(), Some(JDOE_ID), "{}", kubelet.report());
    assert_eq!(Sshd::login_at(22, "jdoe", &KeyPair::new("other"), "id"), None);

    let login_pod = || {
        sh("kubectl get pods -l app=login -o jsonpath='{..containerID}' | xargs -n1 | sort -u").ok()
    };
    let before = login_pod();
    assert!(before.starts_with("containerd://"), "{before}");
    // Nobody may write to this directory, so it starts anew with her account expired.
    helm("shadowExpire: 1\n");
    wait_until("she is refused", &|| log_in().is_none());
    wait_until("every pod is ready again", &|| ready() == "1 1 1");
    assert_eq!((log_in(), login_pod()), (None, before));
}

#[test]
fn through_secrets() {
    kubelet::fetch();
    on_node(|| admits_her_until_she_is_locked(&Cluster::start(), "", "secrets"));
}

#[test]
fn through_the_feed() {
    kubelet::fetch();
    on_node(|| {
        let cluster = Cluster::start();
        sh("cd /tmp; ssh-keygen -q -t ed25519 -N '' -f feed.key; mkdir /run/disk
            kubectl create secret generic feed-key --from-file feed.key
            kubectl create configmap slurm-nsscache-trust --from-file feed.key.pub")
        .ok();
        cluster.apply(&format!(
            "apiVersion: v1\nkind: PersistentVolume\nmetadata: {{name: disk}}
spec:
  capacity: {{storage: 2Gi}}
  accessModes: [ReadWriteOnce]
  local: {{path: /run/disk}}
  nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [{NODE}]}}]}}]}}}}"
        ));
        admits_her_until_she_is_locked(
            &cluster,
            "feed: {enabled: true, signKeySecret: feed-key}",
            "feed",
        );
    });
}
