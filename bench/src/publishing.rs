//! Publishing the directory as parts to a real API server, and what each node then costs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use data_encoding::BASE64;
use rig::cluster::{self, ADMIN_TOKEN_FILE, CA_FILE, Cluster, NAMESPACE, SERVER};
use rig::{Background, Run, sh, wait_until};

use crate::contestant::Contestant::{self, Floor, Ours};
use crate::data::Directory;
use crate::measure::{afresh_sample, timed};
use crate::report::Row;
use crate::work::Work::{self, *};

/// A million users would be beyond the design.
pub const MOST_USERS: u32 = 100_000;

const ROUNDS: u32 = 5;

/// How many kubelets are imitated.
const NODES: usize = 20;

const FOLDER: &str = "/run/publishing";

/// Prints the rows of all the works of Kubernetes.
pub fn run(sizes: impl Iterator<Item = u32>) {
    if !cluster::programs().exists() {
        return eprintln!("leaving out Kubernetes, which it takes micromamba to install");
    }
    let cluster = Cluster::start();
    for users in sizes {
        eprintln!("publishing {users} users");
        sh(&format!("kubectl delete secrets --all; rm -rf {FOLDER}; mkdir -p {FOLDER}/maps")).ok();
        Directory::new(users).write(&Path::new(FOLDER).join("maps"));
        let parts = fewest_parts(&cluster);
        let mut samples = vec![(Parts, Ours, parts as f64)];
        (0..ROUNDS).for_each(|_| samples.extend(publish_and_install(&cluster, parts)));
        let kubelets = Kubelets::start(parts);
        (0..ROUNDS).for_each(|_| samples.extend(kubelets.cost_of_a_change(&cluster, parts)));
        samples.sort_by_key(|&(work, contestant, _)| (work as u8, contestant as u8));
        for row in samples.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let values = row.iter().map(|sample| sample.2).collect();
            println!("{}", Row::of_samples(row[0].0, users, row[0].1, values));
        }
    }
}

/// Into an empty folder, as an init container does.
pub fn install() -> f64 {
    in_folder("rm -rf pod").ok();
    let (nanos, _) =
        timed(|| in_folder("exec nsscachectl watch --once --from parts --dir pod").ok());
    in_folder("for map in maps/*; do cmp $map pod/${map#*/}; done").ok();
    nanos
}

fn publish_and_install(cluster: &Cluster, parts: usize) -> Vec<(Work, Contestant, f64)> {
    add_group();
    let [changed, unchanged] = ["written", "unchanged"].map(|action| {
        let (nanos, output) = timed(|| publish(cluster, "p", parts).ok());
        assert_eq!(output.matches(action).count(), parts);
        nanos
    });

    in_folder("mkdir -p parts").ok();
    let (mut bytes, mut manifests) = (0, String::new());
    let ours = cluster.secrets().into_iter().filter(|(name, _)| name.starts_with("p-"));
    for (key, part) in ours.flat_map(|(_, data)| data) {
        bytes += part.len();
        manifests += &format!(
            r#"{{"apiVersion":"v1","kind":"Secret","metadata":{{"name":"peer-{key}"}},"data":{{"{key}":"{}"}}}}"#,
            BASE64.encode(&part)
        );
        fs::write(format!("{FOLDER}/parts/{key}"), part).unwrap();
    }
    fs::write(format!("{FOLDER}/peer.json"), manifests).unwrap();
    let (applied, _) = timed(|| in_folder("exec kubectl apply --server-side -f peer.json").ok());
    let (indexed, _) = timed(|| in_folder("exec nsscachectl index --dir maps --out indexes").ok());
    in_folder("rm -r indexes").ok();
    let installed = install();
    vec![
        (PartBytes, Ours, bytes as f64),
        (PartBytes, Floor, bytes_in("maps")),
        (Publish, Ours, changed),
        (Publish, Floor, applied),
        (PublishUnchanged, Ours, unchanged),
        (Install, Ours, installed),
        (Install, Floor, indexed),
        (InstalledBytes, Ours, bytes_in("pod")),
        (InstallMemory, Ours, afresh_sample(InstallMemory, 0)),
    ]
}

/// Each holds one HTTP/2 connection with a watch on each part, and asks for protobuf.
struct Kubelets {
    _processes: Vec<Background>,
}

impl Kubelets {
    fn start(parts: usize) -> Self {
        let watch = format!(
            "exec curl -s --no-buffer --parallel --parallel-max 300 --no-progress-meter --cacert {CA_FILE} \
             --oauth2-bearer $(cat {ADMIN_TOKEN_FILE}) -H 'Accept: application/vnd.kubernetes.protobuf' \
             -o nodes/$$-#1 '{SERVER}/api/v1/namespaces/{NAMESPACE}/secrets?watch=1&fieldSelector=metadata.name%3Dp-part-[0-{}]'",
            parts - 1
        );
        in_folder("mkdir nodes").ok();
        let processes = (0..NODES).map(|_| in_folder(&watch).in_background()).collect();
        wait_for_a_generation(0.0);
        Self { _processes: processes }
    }

    /// The server's time for the same publishing with no node listening is taken off.
    fn cost_of_a_change(&self, cluster: &Cluster, parts: usize) -> [(Work, Contestant, f64); 2] {
        let server_time = || cluster.processor_time().as_nanos() as f64;
        add_group();
        let (start, received) = (server_time(), bytes_in("nodes"));
        publish(cluster, "unwatched", parts).ok();
        let middle = server_time();
        publish(cluster, "p", parts).ok();
        wait_for_a_generation(received);
        let for_nodes = (server_time() - middle) - (middle - start);
        let bytes = bytes_in("nodes") - received;
        [(NodeTime, Ours, for_nodes / NODES as f64), (NodeBytes, Ours, bytes / NODES as f64)]
    }
}

fn wait_for_a_generation(received: f64) {
    wait_until("every node has every part", || {
        let before = bytes_in("nodes");
        sleep(Duration::from_millis(200));
        before - received >= bytes_in("parts") * NODES as f64 && before == bytes_in("nodes")
    });
}

/// As the error for too few says.
fn fewest_parts(cluster: &Cluster) -> usize {
    let refusal = publish(cluster, "p", 1).run().stderr;
    let (_, count) = refusal.split_once("at least ").unwrap_or(("", "1"));
    count.trim_end_matches(" parts\n").parse().unwrap()
}

/// The smallest change makes a whole new generation.
fn add_group() {
    in_folder("n=$(wc -l <maps/group.cache); echo new$n:*:$((9000000 + n)): >>maps/group.cache")
        .ok();
}

fn publish(cluster: &Cluster, prefix: &str, parts: usize) -> Command {
    let flags = cluster.flags(ADMIN_TOKEN_FILE);
    in_folder(&format!(
        "exec nsscachectl publish --dir maps --parts {parts} --prefix {prefix} {flags}"
    ))
}

fn in_folder(script: &str) -> Command {
    let mut command = sh(script);
    command.current_dir(FOLDER);
    command
}

fn bytes_in(folder: &str) -> f64 {
    let files = Path::new(FOLDER).join(folder).read_dir().unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().len() as f64).sum()
}
