//! From a change in a real slapd to nodes that pull from a real nginx, and what that costs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rig::nginx::{self, Nginx};
use rig::slapd::{SUFFIX, SYNCPROV, Slapd};
use rig::{Background, Run, node, sh, wait_until};

use crate::contestant::Contestant::{self, Floor, Ours, Sssd};
use crate::data::Directory;
use crate::report::print_rows;
use crate::sampling::{afresh_usage, peak_megabytes, timed};
use crate::work::Work::{self, *};
use crate::{peers, syncing};

/// `Work::label` repeats these four.
const CHURN_ROUNDS: u32 = 10;
const FLEET: usize = 50;
const FLEET_USERS: u32 = 1_000;
const SSSD_WAIT: Duration = Duration::from_secs(60);

const ROUNDS: u32 = 9;

/// Two renewals of the manifest fall into it.
const QUIET: Duration = Duration::from_secs(20);

const FOLDER: &str = "/run/feeding";

type Samples = Vec<(Work, Contestant, f64)>;

/// Prints the rows of all the works of the feed.
pub fn run(sizes: impl Iterator<Item = u32>) {
    for users in sizes {
        eprintln!("following {users} users");
        node::tmpfs("/srv", "mode=755");
        sh(&format!("mkdir -p {FOLDER}/slapd; ssh-keygen -q -t ed25519 -N '' -f {FOLDER}/key"))
            .ok();
        Directory::new(users).write(&Path::new(FOLDER).join("slapd"));
        let slapd =
            syncing::serve_on(&format!("{FOLDER}/slapd"), syncing::port(users) + 100, SYNCPROV);
        let config = Slapd::config(&slapd.uri).replace("/etc/nsscache", &format!("{FOLDER}/maps"));
        fs::write(format!("{FOLDER}/conf"), config + "ldap_attr_nsaccountlock = description\n")
            .unwrap();
        let follower = in_folder(
            "exec nsscachectl sync --follow -c conf --feed /srv/feed --sign-key key 2>log",
        )
        .stdout(Stdio::null())
        .in_background();
        wait_until("there is a feed", || fs::exists("/srv/feed/manifest").unwrap());

        wait_until("its first run is over", || {
            !fs::exists(format!("{FOLDER}/maps/.nsscache-running-1")).unwrap()
        });
        let of_start = processor_ticks(&follower);
        let mut site = Site { slapd, next_user: 0, rng: Rng::with_seed(1) };
        let nginx = Nginx::start();
        let mut samples = site.one_node(&nginx);
        samples.extend(site.cost_of_a_change(&nginx));
        samples.push((FollowMemory, Ours, peak_megabytes(&follower)));
        let (node, before) = ([Node::start()], processor_ticks(&follower));
        site.delay(&node);
        samples.push((FollowTime, Ours, (processor_ticks(&follower) - before) / of_start));
        samples.push((ChurnDelay, Ours, site.delay_under_churn(&node[0])));
        drop(node);
        if users == FLEET_USERS {
            let fleet: Vec<_> = (0..FLEET).map(|_| Node::start()).collect();
            samples.extend((0..ROUNDS).map(|_| (FleetDelay, Ours, site.delay(&fleet))));
            samples.extend(site.stale_membership(&fleet[0]));
            drop((fleet, follower, nginx));
            samples.extend(polls_a_second());
        }
        print_rows(users, samples);
        sh(&format!("rm -r {FOLDER}; umount -l /srv")).ok();
    }
}

/// The user and system time of all its threads.
fn processor_ticks(process: &Background) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|it| it.parse::<f64>().unwrap()).sum()
}

struct Site {
    slapd: Slapd,
    next_user: u32,
    rng: Rng,
}

impl Site {
    fn one_node(&mut self, nginx: &Nginx) -> Samples {
        let (node, mut samples) = ([Node::start()], Vec::new());
        for _ in 0..ROUNDS {
            samples.push((Delay, Ours, self.delay(&node)));
        }
        samples.extend((0..3).map(|_| (MemberDelay, Ours, self.member_delay(&node[0]))));
        for _ in 0..3 {
            samples.push((Delay, Floor, timed(|| syncing::ldapsearch(&self.slapd.uri)).0 + 1e9));
        }
        nginx.served();
        sleep(QUIET);
        let polls = nginx.served();
        assert!(polls.iter().all(|poll| poll.path == "/feed/manifest"));
        let bytes: u64 = polls.iter().map(|poll| poll.bytes).sum();
        samples.push((QuietBytes, Ours, bytes as f64 / polls.len() as f64));
        samples
    }

    /// Until the last of `nodes` withholds the keys of a user who is locked.
    fn delay(&mut self, nodes: &[Node]) -> f64 {
        // Any moment between two polls, and after the last change has been indexed.
        sleep(Duration::from_secs_f64(1.5 + self.rng.f64()));
        let name = self.victim();
        assert!(nodes.iter().all(|node| !node.keys(&name).is_empty()));
        let before: Vec<_> = nodes.iter().map(Node::version_of_keys).collect();
        let start = Instant::now();
        self.lock(&name);
        for (node, before) in nodes.iter().zip(&before) {
            wait_until("the node has the news", || {
                node.lists(&name) || node.version_of_keys() != *before
            });
        }
        let nanos = start.elapsed().as_nanos() as f64;
        assert!(nodes.iter().all(|node| node.keys(&name).is_empty()));
        for (node, before) in nodes.iter().zip(before) {
            wait_until("the node has new keys", || node.version_of_keys() != before);
        }
        nanos
    }

    /// The slowest of the locks that come a second apart, while ten full names change each second.
    fn delay_under_churn(&mut self, node: &Node) -> f64 {
        let victims = Vec::from_iter((0..CHURN_ROUNDS).map(|_| self.victim()));
        let (site, is_over) = (&*self, AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
                    let (start, name) = (Instant::now(), Directory::name(number % 90 * 10 + 1));
                    site.slapd.modify(&format!("dn: uid={name},ou=users,{SUFFIX}\nchangetype: modify\nreplace: gecos\ngecos: {number}\n"));
                    sleep(Duration::from_millis(100).saturating_sub(start.elapsed()));
                }
            });
            let mut rng = Rng::with_seed(2);
            let delay = |name: &String| {
                sleep(Duration::from_secs_f64(0.5 + rng.f64()));
                let start = Instant::now();
                site.lock(name);
                wait_until("the node withholds her keys", || {
                    sleep(Duration::from_millis(20));
                    node.keys(name).is_empty()
                });
                start.elapsed().as_nanos() as f64
            };
            let slowest = victims.iter().map(delay).fold(0.0, f64::max);
            is_over.store(true, Relaxed);
            slowest
        })
    }

    /// Until the node's group has lost a member.
    fn member_delay(&mut self, node: &Node) -> f64 {
        sleep(Duration::from_secs_f64(1.5 + self.rng.f64()));
        let (name, version) =
            (self.victim(), || fs::metadata(node.file("group.cache")).unwrap().ino());
        let (before, start) = (version(), Instant::now());
        self.slapd.modify(&format!("dn: cn=tenth,ou=groups,{SUFFIX}\nchangetype: modify\ndelete: memberUid\nmemberUid: {name}\n"));
        wait_until("the node has new groups", || version() != before);
        let nanos = start.elapsed().as_nanos() as f64;
        assert!(!node.run("id").arg(&name).ok().contains("(tenth)"));
        nanos
    }

    /// The leaver goes from all four maps, and from the largest group.
    fn cost_of_a_change(&mut self, nginx: &Nginx) -> Samples {
        let pull = format!("nsscachectl pull {} --dir {FOLDER}/node", access());
        let mut samples = vec![(FirstPullMemory, Ours, afresh_usage(&pull).1)];
        for _ in 0..ROUNDS {
            let name = self.victim();
            self.slapd.modify(&format!("dn: uid={name},ou=users,{SUFFIX}\nchangetype: delete\n"));
            let has_her =
                || in_folder(&format!("grep -q ^{name}: maps/passwd.cache")).run().code == Some(0);
            wait_until("it is published", || {
                !has_her() && !fs::exists(format!("{FOLDER}/maps/.nsscache-running-1")).unwrap()
            });
            nginx.served();
            let (nanos, megabytes) = afresh_usage(&pull);
            let bytes: u64 = nginx.served().iter().map(|served| served.bytes).sum();
            in_folder("for map in maps/*.cache; do cmp $map node/${map#*/}; done; rm -rf indexes")
                .ok();
            let (of_index, _) = afresh_usage(&format!(
                "nsscachectl index --dir {FOLDER}/node --out {FOLDER}/indexes"
            ));
            samples.extend([
                (ChangeBytes, Ours, bytes as f64),
                (PullTime, Ours, nanos),
                (PullTime, Floor, of_index),
                (PullMemory, Ours, megabytes),
            ]);
        }
        samples
    }

    /// How long `id` goes on showing a group that the user has been taken out of.
    fn stale_membership(&mut self, node: &Node) -> Samples {
        let sssd = peers::SssdOnLdap::start(&self.slapd.uri);
        let name = self.victim();
        let shows = |id: &mut Command| id.arg(&name).ok().contains("(tenth)");
        let mut ids: [(_, &dyn Fn() -> Command); 2] =
            [(Ours, &|| node.run("id")), (Sssd, &|| sssd.run("id"))];
        assert!(ids.iter_mut().all(|(_, id)| shows(&mut id())));
        let start = Instant::now();
        self.slapd.modify(&format!(
            "dn: cn=tenth,ou=groups,{SUFFIX}\nchangetype: modify\ndelete: memberUid\nmemberUid: {name}\n"
        ));
        let stale_for = |(contestant, id): (_, &dyn Fn() -> Command)| {
            while shows(&mut id()) && start.elapsed() < SSSD_WAIT {
                sleep(Duration::from_millis(20));
            }
            (StaleMembership, contestant, start.elapsed().min(SSSD_WAIT).as_nanos() as f64)
        };
        ids.map(stale_for).into()
    }

    /// One of the group `tenth`.
    fn victim(&mut self) -> String {
        self.next_user += 10;
        Directory::name(self.next_user)
    }

    fn lock(&self, name: &str) {
        self.slapd.modify(&format!(
            "dn: uid={name},ou=users,{SUFFIX}\nchangetype: modify\nadd: description\ndescription: true\n"
        ));
    }
}

/// A `pull` with an `/etc/nsscache` of its own, that polls each second.
struct Node(Background);

impl Node {
    fn start() -> Self {
        let script = format!(
            "mkdir -p /etc/nsscache; mount -t tmpfs none /etc/nsscache; exec nsscachectl pull {} --every 1s",
            access()
        );
        let mut pull = Command::new("unshare");
        let node = Self(
            pull.args(["--mount", "sh", "-ec", &script]).stdout(Stdio::null()).in_background(),
        );
        wait_until("the node has the maps", || {
            fs::exists(node.file(".nsscache-sync")).unwrap_or(false)
        });
        node
    }

    fn file(&self, name: &str) -> String {
        format!("/proc/{}/root/etc/nsscache/{name}", self.0.0.id())
    }

    fn lists(&self, name: &str) -> bool {
        fs::read_to_string(self.file(".nsscache-revoked-1"))
            .is_ok_and(|it| it.contains(&format!(":{name}\n")))
    }

    fn version_of_keys(&self) -> u64 {
        fs::metadata(self.file("sshkey.cache")).unwrap().ino()
    }

    fn run(&self, program: &str) -> Command {
        peers::beside(&self.0, program)
    }

    fn keys(&self, name: &str) -> String {
        self.run("nsscache-authkeys").arg(name).ok()
    }
}

/// For each second of nginx's processor time, over TLS and with the shipped example.
fn polls_a_second() -> Samples {
    let nginx = Nginx::start_with(|example| example);
    let tag = sh(&format!("curl -sI {}/manifest | sed -n 's/^ETag: //p'", nginx::HTTP)).ok();
    let processor_seconds = || {
        let stat = fs::read_to_string(format!("/proc/{}/schedstat", nginx.0.0.id())).unwrap();
        stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };
    let sample = |(work, header): (Work, String)| {
        let (start, url) = (processor_seconds(), format!("{}/manifest", nginx::HTTPS));
        let report = Command::new("wrk").args(["-t1", "-c50", "-d3s", "-H", &header, &url]).ok();
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        let (polls, _) =
            report.lines().find_map(|line| line.trim().split_once(" requests in ")).unwrap();
        (work, Ours, polls.parse::<f64>().unwrap() / (processor_seconds() - start))
    };
    let works = [
        (QuietPolls, format!("If-None-Match: {}", tag.trim())),
        (FullPolls, "Accept: */*".into()),
        (NewPolls, "Connection: close".into()),
    ];
    (0..3).flat_map(|_| works.clone()).map(sample).collect()
}

fn access() -> String {
    format!("{} --ca-file {} --trust {FOLDER}/key.pub", nginx::HTTPS, nginx::CA_FILE)
}

fn in_folder(script: &str) -> Command {
    let mut command = sh(script);
    command.current_dir(FOLDER);
    command
}
