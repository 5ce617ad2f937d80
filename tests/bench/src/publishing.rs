//! Publishing the directory as parts to a real API server, and what each node then costs.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::Duration;

use data_encoding::BASE64;
use rig::cluster::{self, ADMIN_TOKEN_FILE, CA_FILE, Cluster, NAMESPACE, SERVER};
use rig::{Background, Run, sh, wait_until};

use crate::contestant::Contestant::{self, Floor, Ours};
use crate::data::Directory;
use crate::report::print_rows;
use crate::sampling::{afresh_sample, timed};
use crate::work::Work::{self, *};

/// A million users would be beyond the design.
pub const MOST_USERS: u32 = 100_000;

const ROUNDS: u32 = 5;

/// Enough for their cost to stand out from that of publishing. `Work::label_of` repeats it.
const NODES: usize = 200;

/// The server counts as done after this long with nothing to send.
const QUIET: Duration = Duration::from_millis(200);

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
        let unwatched = |_| server_time_of_a_change(&cluster, parts, || sleep(QUIET));
        samples.extend((0..ROUNDS).map(unwatched).map(|time| (ServerTime, Floor, time)));
        let kubelets = Kubelets::start(parts);
        (0..ROUNDS).for_each(|_| samples.extend(kubelets.cost_of_a_change(&cluster, parts)));
        print_rows(users, samples);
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
    processes: Vec<Background>,
    received: Arc<AtomicUsize>,
}

impl Kubelets {
    fn start(parts: usize) -> Self {
        // Without a version, the server can give up waiting for its cache to catch up with etcd.
        let watch = format!(
            "exec curl -sS --no-buffer --parallel --parallel-max 300 --no-progress-meter --cacert {CA_FILE} \
             --oauth2-bearer $(cat {ADMIN_TOKEN_FILE}) -H 'Accept: application/vnd.kubernetes.protobuf' \
             '{SERVER}/api/v1/namespaces/{NAMESPACE}/secrets?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dp-part-[0-{}]'",
            parts - 1
        );
        let mut kubelets = Self { processes: Vec::new(), received: Arc::default() };
        // One at a time: curl would not renew a watch that a busy server dropped.
        for _ in 0..NODES {
            kubelets.add(sh(&watch).stdout(Stdio::piped()).in_background());
            wait_until("the node has every part", || {
                kubelets.received_by_each() >= bytes_in("parts")
            });
        }
        kubelets
    }

    fn add(&mut self, mut process: Background) {
        let (mut events, received) = (process.0.stdout.take().unwrap(), self.received.clone());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(bytes @ 1..) = events.read(&mut buffer) {
                received.fetch_add(bytes, Relaxed);
            }
        });
        self.processes.push(process);
    }

    fn cost_of_a_change(&self, cluster: &Cluster, parts: usize) -> [(Work, Contestant, f64); 2] {
        let before = self.received_by_each();
        let time = server_time_of_a_change(cluster, parts, || self.wait_for_a_generation(before));
        [(ServerTime, Ours, time), (NodeBytes, Ours, self.received_by_each() - before)]
    }

    fn received_by_each(&self) -> f64 {
        self.received.load(Relaxed) as f64 / self.processes.len() as f64
    }

    fn wait_for_a_generation(&self, before: f64) {
        wait_until("every node has every part", || {
            let so_far = self.received_by_each();
            sleep(QUIET);
            so_far - before >= bytes_in("parts") && so_far == self.received_by_each()
        });
    }
}

fn server_time_of_a_change(cluster: &Cluster, parts: usize, wait: impl Fn()) -> f64 {
    add_group();
    let start = cluster.processor_time();
    publish(cluster, "p", parts).ok();
    wait();
    (cluster.processor_time() - start).as_nanos() as f64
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
