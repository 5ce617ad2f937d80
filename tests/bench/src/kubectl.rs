//! The webhook and the proxy of a real API server, with maps that follow a real slapd.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rig::cluster::{self, ADMIN_TOKEN_FILE, Cluster};
use rig::https::{self, Connection};
use rig::kube::{self, POLICY, Server, bearer, token_review};
use rig::oidc::Provider;
use rig::slapd::{SUFFIX, SYNCPROV, Slapd};
use rig::{Run, sh, wait_until};
use serde_json::{Value, json};

use crate::contestant::Contestant::{self, Floor, Ours};
use crate::data::Directory;
use crate::report::print_rows;
use crate::sampling::{peak_megabytes, timed};
use crate::syncing;
use crate::work::Work::{self, *};

const USERS: u32 = 100_000;

/// `Work::label` repeats it. Each is another user's.
const CONNECTIONS: u32 = 1_000;

const REMOVALS: u32 = 3;
const REQUESTS_A_ROUND: usize = 50;
const POLL: Duration = Duration::from_millis(20);

const FOLDER: &str = "/run/kubectl";

/// `everyone` may read the first, and only `tenth` the second.
const SHARED: &str = "/api/v1/namespaces/everyone/configmaps";
const GUARDED: &str = "/api/v1/namespaces/tenth/configmaps";

type Samples = Vec<(Work, Contestant, f64)>;

struct Site {
    slapd: Slapd,
    issuer: Provider,
    webhook: Server,
    proxy: Server,
}

pub fn run(rounds: usize) {
    if !cluster::programs().exists() {
        return eprintln!("leaving out kubectl, whose servers it takes micromamba to install");
    }
    eprintln!("measuring the webhook and the proxy");
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let (texts, maps) = (format!("{FOLDER}/slapd"), format!("{FOLDER}/maps"));
    fs::create_dir_all(&texts).unwrap();
    let directory = Directory::new(USERS);
    directory.write(Path::new(&texts));
    let slapd = syncing::serve_on(&texts, syncing::port(USERS) + 200, SYNCPROV);
    fs::write(format!("{FOLDER}/conf"), Slapd::config(&slapd.uri).replace("/etc/nsscache", &maps))
        .unwrap();
    let follower = sh(&format!("exec nsscachectl sync --follow -c {FOLDER}/conf"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .in_background();
    let cluster = start_cluster();
    let issuer = Provider::start(9001, &["rsa"]);
    kube::write_policy(&format!("max_age = '1h'\n{}", issuer.entry("")));
    let status = format!("sleep 0.2; nsscachectl status --dir {maps}");
    wait_until("there are maps", || sh(&status).run().code == Some(0));
    let sources = format!("--policy {POLICY} --dir {maps}");
    let (webhook, proxy) = (Server::webhook(&sources), Server::proxy(&sources));
    let site = Site { slapd, issuer, webhook, proxy };

    // Spread over the maps, and with a tenth of them in the largest group.
    let users = (0..CONNECTIONS).map(|number| number * (USERS / CONNECTIONS - 1));
    let tokens = Vec::from_iter(users.clone().map(|user| site.token(user, 0)));
    let mut samples = site.reviews(&directory, &Vec::from_iter(users.zip(&tokens)), rounds);
    samples.extend(site.small_requests(&tokens[1], rounds));
    let open = Vec::from_iter(tokens.iter().map(|token| site.hold_open(token)));
    (1..=REMOVALS).for_each(|number| samples.extend(site.removal(number * 10)));
    for (work, server) in [(WebhookMemory, &site.webhook), (ProxyMemory, &site.proxy)] {
        assert!(server.metric("connections") > CONNECTIONS.into());
        samples.push((work, Ours, peak_megabytes(&server.process)));
    }
    print_rows(USERS, samples);
    drop((open, follower, site, cluster));
    fs::remove_dir_all(FOLDER).unwrap();
}

/// The proxy gets an account with the chart's rights, since an administrator's would skip RBAC.
fn start_cluster() -> Cluster {
    sh("rm -rf /run/cluster").ok();
    let cluster = Cluster::start_with(&kube::flags_for_webhook());
    cluster.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: proxy}, rules: [
          {apiGroups: [''], resources: [users, groups], verbs: [impersonate]},
          {apiGroups: [authentication.k8s.io], resources: [uids, userextras/nsscache-issuer], verbs: [impersonate]}]}",
    );
    sh(&format!(
        "kubectl create serviceaccount proxy
        kubectl create clusterrolebinding proxy --clusterrole=proxy --serviceaccount={}:proxy
        kubectl create token proxy >{ADMIN_TOKEN_FILE}
        kubectl create clusterrole reader --verb=get,list,watch --resource=configmaps
        for group in everyone tenth; do
            kubectl create namespace $group
            kubectl -n $group create rolebinding reader --clusterrole=reader --group=dir:$group
            kubectl -n $group create configmap small --from-literal a=b
        done",
        cluster::NAMESPACE
    ))
    .ok();
    cluster
}

impl Site {
    /// The API server has not seen one with a new `serial`.
    fn token(&self, user: u32, serial: u32) -> String {
        self.issuer.token(&Directory::name(user), json!({"jti": serial.to_string()}))
    }

    /// Each round's means, by the webhook's own clocks. The first round only warms it.
    fn reviews(&self, directory: &Directory, tokens: &[(u32, &String)], rounds: usize) -> Samples {
        let mut connection = self.webhook.connect();
        let totals = || ["review", "signature"].map(|it| format!("{it}_seconds_sum"));
        let totals = || totals().map(|name| self.webhook.metric(&name) * 1e9);
        let round = |_| {
            let before = totals();
            let ask = |(_, token): &(u32, &String)| {
                connection.exchange("POST /review", "", &token_review(token).to_string()).1
            };
            let answers = Vec::from_iter(tokens.iter().map(ask));
            let after = totals();
            for (&(user, _), answer) in tokens.iter().zip(answers) {
                let groups = directory.groups_of(user).into_iter();
                let mut groups = Vec::from_iter(groups.map(|(_, name)| format!("dir:{name}")));
                groups.sort();
                let answer: Value = serde_json::from_str(&answer).unwrap();
                assert_eq!(answer["status"]["user"]["groups"], json!(groups));
            }
            let mean = |at: usize| (after[at] - before[at]) / tokens.len() as f64;
            [(Review, Ours, mean(0)), (Review, Floor, mean(1))]
        };
        (0..=rounds).flat_map(round).skip(2).collect()
    }

    /// The same request with the same token, by turns straight and through the proxy.
    fn small_requests(&self, token: &str, rounds: usize) -> Samples {
        let (mut straight, mut proxied) = (api_server(), self.proxy.connect());
        let time = |connection: &mut Connection| {
            let (nanos, status) = timed(|| get(connection, SHARED, token));
            assert_eq!(status, 200);
            nanos
        };
        let pair = |_| [(Kubectl, Floor, time(&mut straight)), (Kubectl, Ours, time(&mut proxied))];
        let mut samples = Vec::from_iter((0..rounds * REQUESTS_A_ROUND).flat_map(pair));
        let median = |contestant| {
            let mut all =
                Vec::from_iter(samples.iter().filter(|it| it.1 == contestant).map(|it| it.2));
            all.sort_by(f64::total_cmp);
            all[all.len() / 2]
        };
        samples.push((ProxyAdded, Ours, median(Ours) - median(Floor)));
        samples
    }

    /// One to the webhook that has had a review, and a watch through the proxy.
    fn hold_open(&self, token: &str) -> [Connection; 2] {
        let mut kept = self.webhook.connect();
        let answer = kept.exchange_json("POST /review", "", &token_review(token));
        assert_eq!(answer["status"]["authenticated"], true);
        [kept, self.watch(SHARED, token)]
    }

    fn watch(&self, path: &str, token: &str) -> Connection {
        let (mut connection, line) =
            (self.proxy.connect(), format!("GET {path}?watch=1&resourceVersion=0"));
        assert_eq!(connection.ask(&line, &bearer(token), "").status, 200);
        assert!(connection.chunk().contains("ADDED"));
        connection
    }

    /// Takes her out of `tenth`.
    fn removal(&self, user: u32) -> Samples {
        let (token, mut straight, mut proxied) =
            (self.token(user, 0), api_server(), self.proxy.connect());
        let watch = self.watch(GUARDED, &token);
        let is_let_in = |connection: &mut Connection, token: &str| {
            let status = get(connection, GUARDED, token);
            assert!(matches!(status, 200 | 403), "{status}");
            status == 200
        };
        assert!(is_let_in(&mut straight, &token) && is_let_in(&mut proxied, &token));
        let start = Instant::now();
        let nanos = || start.elapsed().as_nanos() as f64;
        let until_refused = |connection: &mut Connection, token: &str| {
            wait_until("she is refused", || {
                sleep(POLL);
                !is_let_in(connection, token)
            });
            nanos()
        };
        self.slapd.modify(&format!(
            "dn: cn=tenth,ou=groups,{SUFFIX}\nchangetype: modify\ndelete: memberUid\nmemberUid: {}\n",
            Directory::name(user)
        ));
        thread::scope(|scope| {
            let by_proxy = scope.spawn(|| until_refused(&mut proxied, &token));
            let cut = scope.spawn(|| (watch.rest(), nanos()).1);
            // The worst case: a token that the API server has cached just before the maps change.
            let (mut last, mut serial) = (token.clone(), 0);
            wait_until("a new token is refused", || {
                sleep(POLL * 5);
                serial += 1;
                let new = self.token(user, serial);
                is_let_in(&mut straight, &new).then(|| last = new).is_none()
            });
            vec![
                (WebhookRemoval, Ours, until_refused(&mut straight, &last)),
                (ProxyRemoval, Ours, by_proxy.join().unwrap()),
                (WatchCut, Ours, cut.join().unwrap()),
            ]
        })
    }
}

fn api_server() -> Connection {
    Connection::open(6443, &https::trusting(cluster::CA_FILE))
}

fn get(connection: &mut Connection, path: &str, token: &str) -> u16 {
    connection.exchange(&format!("GET {path}/small"), &bearer(token), "").0
}
