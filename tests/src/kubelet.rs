//! A real kubelet, containerd and controller manager beside a [`Cluster`], on a node.
//!
//! They get no cgroup and no kernel setting of the machine. With no scheduler and no pod network,
//! a pod has to name the node [`NODE`] and use the host's network, which is the node's loopback.

use std::fs::{self, File};
use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use crate::cluster::{self, CA_FILE, Cluster};
use crate::images::ARCHIVES;
use crate::{Background, Run, built, node, sh, wait_until};

pub const NODE: &str = "localhost";
const FOLDER: &str = "/run/kubelet-rig";

/// The kubelet exits unless it finds these values or can set them, so it is shown plain files.
const SHIELD_THE_MACHINE: &str = "
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
    file=$(mktemp -p .); echo ${setting#*=} >$file; echo $file /proc/sys/${setting%=*}
done >settings
mount --bind /proc/sys /proc/sys
for place in /proc/sys $(findmnt -rno TARGET -R /sys); do mount -o remount,bind,ro $place; done
while read -r file place; do mount --bind $file $place; done <settings
for place in /var/lib/containerd /var/lib/kubelet /var/log; do mkdir -p $place; mount -t tmpfs -o mode=755 none $place; done
mount --make-rshared /var/lib/kubelet
ln -s /dev/null /dev/kmsg; mkdir /dev/shm";

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
"#;

const KUBELET: &str = "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
volumePluginDir: /run/volumes
resolvConf: ''
evictionHard: {memory.available: '0%'}
imageGCHighThresholdPercent: 100
syncFrequency: 2s
featureGates: {KubeletInUserNamespace: true}
";

/// A node has no network, so a test calls this before it goes there.
pub fn fetch() -> [PathBuf; 2] {
    cluster::programs();
    let _ = &*ARCHIVES;
    ["containerd", "runc"].map(built::unpacked)
}

pub struct Kubelet {
    _processes: [Background; 3],
}

impl Kubelet {
    pub fn start(_: &Cluster) -> Self {
        assert!(node::is_inside());
        let [containerd, runc] = fetch();
        fs::create_dir(FOLDER).unwrap();
        let run = |script: &str| {
            sh(script)
                .envs([("containerd", &containerd), ("runc", &runc), ("images", &*ARCHIVES)])
                .current_dir(FOLDER)
                .ok()
        };
        run(SHIELD_THE_MACHINE);
        run(r#"ln -sf $containerd/usr/bin/* /usr/local/bin; ip address add 10.0.0.1/32 dev lo
            printf '#!/bin/sh\nexec %s --rootless=true "$@"\n' $runc/usr/sbin/runc >/usr/local/sbin/runc
            chmod +x /usr/local/sbin/runc"#);
        fs::write(format!("{FOLDER}/containerd.toml"), CONTAINERD).unwrap();
        fs::write(format!("{FOLDER}/kubelet.yaml"), KUBELET).unwrap();
        // The Service `kubernetes`.
        forward("10.0.0.1:443", 6443);

        let containerd = serve("/usr/local/bin/containerd".into(), "--config=containerd.toml");
        wait_until("containerd listens", || fs::exists("/run/containerd/containerd.sock").unwrap());
        run("for archive in $images/*.tar; do ctr -n k8s.io images import $archive; done");
        let controllers = serve(
            cluster::programs().join("kube-controller-manager"),
            &format!(
                "--kubeconfig=/root/.kube/config --leader-elect=false --secure-port=0 --root-ca-file={CA_FILE}
                --flex-volume-plugin-dir=/run/volumes
                --controllers=deployment,replicaset,serviceaccount,root-ca-cert-publisher,persistentvolume-binder"
            ),
        );
        let kubelet = serve(
            cluster::programs().join("kubelet"),
            "--kubeconfig=/root/.kube/config --config=kubelet.yaml --node-ip=10.0.0.1",
        );
        Self { _processes: [kubelet, controllers, containerd] }
    }

    /// What tells why a pod does not work.
    pub fn report(&self) -> String {
        let script = "kubectl get pods,pvc; kubectl get events | tail -n 20
            tail -n 8 /var/log/pods/*/*/*.log kubelet.log containerd.log | cut -c-400";
        let ran = sh(script).current_dir(FOLDER).run();
        ran.stdout + &ran.stderr
    }
}

fn serve(program: PathBuf, arguments: &str) -> Background {
    let log =
        File::create(format!("{FOLDER}/{}.log", program.file_name().unwrap().display())).unwrap();
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(FOLDER);
    command.stdout(log.try_clone().unwrap()).stderr(log).in_background()
}

/// Does for one port of a Service what kube-proxy would.
pub fn forward(address: &str, target_port: u16) {
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", target_port)) else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(std::net::Shutdown::Write)
                });
            }
        }
    });
}
