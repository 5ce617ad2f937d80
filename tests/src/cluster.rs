//! A real kube-apiserver and etcd on a node.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use data_encoding::BASE64;
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Background, Run, built, node, sh, wait_until};

pub const NAMESPACE: &str = "tenant-slurm";
pub const SERVER: &str = "https://127.0.0.1:6443";
pub const CA_FILE: &str = "/run/cluster/certs/apiserver.crt";
pub const ADMIN_TOKEN_FILE: &str = "/run/cluster/admin.token";
const FOLDER: &str = "/run/cluster";

/// The folder of the programs. A node has no network, so a test asks for it before it goes there.
pub fn programs() -> PathBuf {
    let packages = "etcd kubernetes-client kubernetes-helm kubernetes-server";
    built::conda_packages("kubernetes", packages).join("bin")
}

/// The API server of the oldest release that we claim.
pub fn oldest_server() -> PathBuf {
    built::conda_packages("kubernetes-1.30", "kubernetes-server=1.30").join("bin/kube-apiserver")
}

pub struct Cluster {
    api_server: Background,
    _etcd: Background,
}

impl Cluster {
    /// Also puts `kubectl` and `helm` on the node, as an admin in [`NAMESPACE`].
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `flags` are the API server's.
    pub fn start_with(flags: &str) -> Self {
        Self::start_from(&programs().join("kube-apiserver"), flags)
    }

    pub fn start_from(server: &Path, flags: &str) -> Self {
        assert!(node::is_inside());
        fs::create_dir(FOLDER).unwrap();
        let script = format!(
            "ln -sf $programs/kubectl $programs/helm /usr/local/bin
            openssl genrsa -out sa.key 2048
            (umask 77; echo admin-token >{ADMIN_TOKEN_FILE})
            echo admin-token,admin,1,system:masters >tokens.csv
            kubectl config set-cluster rig --server={SERVER} --certificate-authority={CA_FILE}
            kubectl config set-credentials admin --token=admin-token
            kubectl config set-context rig --cluster=rig --user=admin --namespace={NAMESPACE}
            kubectl config use-context rig"
        );
        sh(&script).env("programs", programs()).current_dir(FOLDER).ok();
        let serve = |program: &Path, arguments: &str| {
            let log =
                File::create(format!("{FOLDER}/{}.log", program.file_name().unwrap().display()))
                    .unwrap();
            let mut command = Command::new(program);
            command.args(arguments.split_whitespace()).current_dir(FOLDER);
            command.stdout(log.try_clone().unwrap()).stderr(log).in_background()
        };
        let etcd = serve(&programs().join("etcd"), "--data-dir=etcd");
        let mut api_server = serve(
            server,
            &format!(
                "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --secure-port=6443
                --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
                --token-auth-file=tokens.csv --authorization-mode=RBAC
                --service-account-issuer={SERVER} --service-account-key-file=sa.key
                --service-account-signing-key-file=sa.key --service-cluster-ip-range=10.0.0.0/24
                {flags}"
            ),
        );
        wait_until("the API server is ready", || {
            let log = || sh("tail kube-apiserver.log").current_dir(FOLDER).ok();
            assert!(api_server.0.try_wait().unwrap().is_none(), "{}", log());
            sh("sleep 0.2; kubectl get --raw /readyz").run().code == Some(0)
        });
        sh(&format!("kubectl create namespace {NAMESPACE}")).ok();
        Self { api_server, _etcd: etcd }
    }

    /// The flags with which `nsscachectl` reaches it from outside.
    pub fn flags(&self, token_file: &str) -> String {
        format!(
            "--server {SERVER} --namespace {NAMESPACE} --ca-file {CA_FILE} --token-file {token_file}"
        )
    }

    /// What the API server has used so far.
    pub fn processor_time(&self) -> Duration {
        clock_getcpuclockid(self.process()).unwrap().now().unwrap().into()
    }

    /// Sends it to the API server.
    pub fn signal(&self, signal: Signal) {
        kill(self.process(), signal).unwrap();
    }

    fn process(&self) -> Pid {
        Pid::from_raw(self.api_server.0.id().try_into().unwrap())
    }

    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&sh(&format!("kubectl get {object} -o json")).ok()).unwrap()
    }

    pub fn apply(&self, yaml: &str) {
        sh("printf %s \"$yaml\" | kubectl apply -f -").env("yaml", yaml).ok();
    }

    /// Each Secret's values, by its name and their keys.
    pub fn secrets(&self) -> BTreeMap<String, BTreeMap<String, Vec<u8>>> {
        let secrets = self.get("secrets");
        let named =
            |secret: &Value| (secret["metadata"]["name"].as_str().unwrap().into(), data_of(secret));
        secrets["items"].as_array().unwrap().iter().map(named).collect()
    }
}

/// The values of a Secret or a ConfigMap.
pub fn data_of(object: &Value) -> BTreeMap<String, Vec<u8>> {
    let decoded = |(key, value): (&String, &Value)| {
        let value = value.as_str().unwrap().as_bytes();
        let is_encoded = object["kind"] == "Secret";
        (key.clone(), if is_encoded { BASE64.decode(value).unwrap() } else { value.into() })
    };
    object["data"].as_object().into_iter().flatten().map(decoded).collect()
}
