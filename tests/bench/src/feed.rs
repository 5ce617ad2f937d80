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

/// `Work::label` repeats these three.
const FLEET: usize = 50;
const FLEET_USERS: u32 = 1_000;
const SSSD_WAIT: Duration = Duration::from_secs(60);

const ROUNDS: u32 = 9;

/// The size that most targets are for. A larger one has only its delays and the follower's costs measured.
const USUAL_USERS: u32 = 100_000;

/// No further lock is timed under churn once this has passed.
const CHURN_LIMIT: Duration = Duration::from_secs(240);
const CHURN_ROUNDS: usize = 100;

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
        let mut follower = in_folder(
            "exec nsscachectl sync --follow -c conf --feed /srv/feed --sign-key key 2>log",
        )
        .stdout(Stdio::null())
        .in_background();
        while !fs::exists("/srv/feed/manifest").unwrap() {
            assert!(follower.0.try_wait().unwrap().is_none(), "the follower has ended");
            sleep(Duration::from_millis(20));
        }
        wait_until("its first run is over", is_idle);
        let of_start = processor_ticks(&follower);
        let mut site = Site { slapd, next_user: 0, nginx: Nginx::start() };
        let (node, mut samples) = ([Node::start()], Vec::new());
        for round in 0..ROUNDS {
            let before = processor_ticks(&follower);
            samples.push((Delay, Ours, site.delay(&node, phase(round, ROUNDS))));
            wait_until("the run is over", is_idle);
            samples.push((FollowTime, Ours, (processor_ticks(&follower) - before) / of_start));
        }
        samples.extend(
            (0..5).map(|it| (MemberDelay, Ours, site.member_delay(&node[0], phase(it, 5)))),
        );
        if users <= USUAL_USERS {
            samples.extend(site.quiet_polls());
        }
        if users == USUAL_USERS {
            samples.push((ChurnDelay, Ours, site.delay_under_churn(&node[0])));
        }
        drop(node);
        if users <= USUAL_USERS {
            samples.extend(site.cost_of_a_change());
        }
        samples.push((FollowMemory, Ours, peak_megabytes(&follower)));
        let before = processor_ticks(&follower);
        site.move_a_home();
        samples.push((WholeRunTime, Ours, (processor_ticks(&follower) - before) / of_start));
        samples.push((WholeRunMemory, Ours, peak_megabytes(&follower)));
        if users == FLEET_USERS {
            let fleet: Vec<_> = (0..FLEET).map(|_| Node::start()).collect();
            samples.extend(
                (0..ROUNDS).map(|it| (FleetDelay, Ours, site.delay(&fleet, phase(it, ROUNDS)))),
            );
            drop(fleet);
            samples.extend(site.beside_sssd(&Node::start()));
            drop((follower, site));
            samples.extend(polls_a_second());
        }
        print_rows(users, samples);
        sh(&format!("rm -r {FOLDER}; umount -l /srv")).ok();
    }
}

/// The rounds fall evenly between two polls. At random, a median of so few would vary by tenths of a second.
pub fn phase(round: u32, rounds: u32) -> Duration {
    Duration::from_secs(1) * (2 * round + 1) / (2 * rounds)
}

fn is_idle() -> bool {
    !fs::exists(format!("{FOLDER}/maps/.nsscache-running-1")).unwrap()
}

/// The user and system time of all its threads.
fn processor_ticks(process: &Background) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|it| it.parse::<f64>().unwrap()).sum()
}

struct Site {
    slapd: Slapd,
    next_user: u32,
    nginx: Nginx,
}

impl Site {
    fn quiet_polls(&self) -> Samples {
        let (nginx, mut samples) = (&self.nginx, Vec::new());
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
    fn delay(&mut self, nodes: &[Node], phase: Duration) -> f64 {
        let name = self.victim();
        assert!(nodes.iter().all(|node| !node.keys(&name).is_empty()));
        self.wait_for(phase);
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

    /// Returns this long after a poll, once the last change has had time to be indexed.
    fn wait_for(&self, phase: Duration) {
        sleep(Duration::from_millis(1500));
        self.nginx.wait_for_a_request();
        sleep(phase);
    }

    /// The 99th percentile of locks that come a second apart, while ten full names change each second.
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
            let end = Instant::now() + CHURN_LIMIT;
            let mut delays =
                Vec::from_iter(victims.iter().take_while(|_| Instant::now() < end).map(delay));
            is_over.store(true, Relaxed);
            delays.sort_by(f64::total_cmp);
            delays[(delays.len() * 99).div_ceil(100) - 1]
        })
    }

    /// Until the node's group has lost a member.
    fn member_delay(&mut self, node: &Node, phase: Duration) -> f64 {
        self.wait_for(phase);
        let (name, version) =
            (self.victim(), || fs::metadata(node.file("group.cache")).unwrap().ino());
        let (before, start) = (version(), Instant::now());
        self.remove_member(&name);
        wait_until("the node has new groups", || version() != before);
        let nanos = start.elapsed().as_nanos() as f64;
        assert!(!node.run("id").arg(&name).ok().contains("(tenth)"));
        nanos
    }

    /// The leaver goes from all four maps, and from the largest group.
    fn cost_of_a_change(&mut self) -> Samples {
        let pull = format!("nsscachectl pull {} --dir {FOLDER}/node", access());
        let mut samples = vec![(FirstPullMemory, Ours, afresh_usage(&pull).1)];
        for _ in 0..ROUNDS {
            let name = self.victim();
            self.slapd.modify(&format!("dn: uid={name},ou=users,{SUFFIX}\nchangetype: delete\n"));
            let has_her =
                || in_folder(&format!("grep -q ^{name}: maps/passwd.cache")).run().code == Some(0);
            wait_until("it is published", || !has_her() && is_idle());
            self.nginx.served();
            let (nanos, megabytes) = afresh_usage(&pull);
            let bytes: u64 = self.nginx.served().iter().map(|served| served.bytes).sum();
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

    /// How long each goes on with what it knew just before a lock, and before a member's removal.
    fn beside_sssd(&mut self, node: &Node) -> Samples {
        let (sssd, mut samples) = (peers::SssdOnLdap::start(&self.slapd.uri), Vec::new());
        for round in 0..3 {
            let name = &self.victim();
            self.wait_for(phase(round, 3));
            let admits: [&(dyn Fn() -> bool + std::marker::Sync); 2] =
                [&|| !node.keys(name).is_empty(), &|| sssd.admits(name)];
            samples.extend(outlast(StaleLock, admits, || self.lock(name)));
        }
        let name = &self.victim();
        let shows = |mut id: Command| id.arg(name).ok().contains("(tenth)");
        self.wait_for(phase(0, 1));
        samples.extend(outlast(
            StaleMembership,
            [&|| shows(node.run("id")), &|| shows(sssd.run("id"))],
            || self.remove_member(name),
        ));
        samples
    }

    /// No excerpt can tell whether the new one is free.
    fn move_a_home(&mut self) {
        let name = self.victim();
        self.slapd.modify(&format!(
            "dn: uid={name},ou=users,{SUFFIX}\nchangetype: modify\nreplace: homeDirectory\nhomeDirectory: /moved/home\n"
        ));
        wait_until("it is published", || {
            is_idle()
                && in_folder("grep -q /moved/home maps/passwd.cache").run().code == Some(0)
                && is_idle()
        });
    }

    fn remove_member(&self, name: &str) {
        self.slapd.modify(&format!(
            "dn: cn=tenth,ou=groups,{SUFFIX}\nchangetype: modify\ndelete: memberUid\nmemberUid: {name}\n"
        ));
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

/// How long our answer and SSSD's stay true after `change`.
fn outlast(
    work: Work,
    answers: [&(dyn Fn() -> bool + std::marker::Sync); 2],
    change: impl FnOnce(),
) -> Samples {
    assert!(answers.iter().all(|is_so| is_so()));
    let start = Instant::now();
    change();
    thread::scope(|scope| {
        let waits = answers.map(|is_so| {
            scope.spawn(move || {
                while is_so() && start.elapsed() < SSSD_WAIT {
                    sleep(Duration::from_millis(20));
                }
                start.elapsed().min(SSSD_WAIT).as_nanos() as f64
            })
        });
        [Ours, Sssd]
            .into_iter()
            .zip(waits)
            .map(|(who, it)| (work, who, it.join().unwrap()))
            .collect()
    })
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
