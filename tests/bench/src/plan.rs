//! What one run measures. It interleaves the contestants, so that a change in the machine's speed falls on all alike.

use std::env::consts::ARCH;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use rig::{Repl, built, released};

use crate::contestant::{CONTESTANTS, Contestant, MOST_USERS_OF_A_DAEMON};
use crate::report::Row;
use crate::work::{
    self, OF_A_CLOUD, OF_A_DOMAIN, OF_FEED, OF_KERBEROS, OF_KUBECTL, OF_KUBERNETES, OF_LEAVERS,
    Work,
};
use crate::{feed, kerberos, kubectl, peers, publishing, syncing};

const SIZES: [u32; 4] = [1_000, 10_000, 100_000, 1_000_000];

pub struct Plan {
    sizes: Vec<u32>,
    works: Vec<Work>,
    pub has_kubernetes: bool,
    has_feed: bool,
    pub has_kerberos: bool,
    pub has_kubectl: bool,
    pub has_leavers: bool,
    pub has_domain: bool,
    pub has_cloud: bool,
    /// Whether `/etc` is an overlay, as in a container. `stat` costs more there than on a node.
    is_overlay: bool,
    /// Whether the programs are those of `make dist`.
    pub is_dist: bool,
    /// Whether this is the node on which the last release stands in for ours.
    pub is_released: bool,
    /// Whether to leave out the last release where it would need a node of its own.
    is_alone: bool,
    rounds: usize,
    /// A contestant that has taken this long over one work sits out the remaining rounds.
    patience: Duration,
}

impl Plan {
    pub fn from_arguments(arguments: &[&str]) -> Option<Self> {
        let (flags, mut names): (Vec<&str>, Vec<&str>) = arguments.iter().partition(|word| {
            matches!(**word, "--quick" | "--overlay" | "--dist" | "--alone" | "--released")
        });
        let size = |word: &str| word.parse().ok().filter(|it| SIZES.contains(it));
        let asked = Vec::from_iter(names.iter().filter_map(|it| size(it)));
        names.retain(|it| size(it).is_none());
        let works: Vec<_> = names.into_iter().map(work::find).collect::<Option<_>>()?;
        let is_quick = flags.contains(&"--quick");
        // These take minutes at any pace.
        let is_slow = |work: &Work| {
            [
                &OF_KUBERNETES[..],
                &OF_FEED,
                &OF_KERBEROS,
                &OF_KUBECTL,
                &OF_LEAVERS,
                &OF_A_DOMAIN,
                &OF_A_CLOUD,
            ]
            .concat()
            .contains(work)
        };
        let usual = work::all().filter(|work| !is_quick || !is_slow(work));
        let mut works = if works.is_empty() { usual.collect() } else { works };
        let has_kubernetes = works.extract_if(.., |work| OF_KUBERNETES.contains(work)).count() > 0;
        let has_feed = works.extract_if(.., |work| OF_FEED.contains(work)).count() > 0;
        let has_kerberos = works.extract_if(.., |work| OF_KERBEROS.contains(work)).count() > 0;
        let has_kubectl = works.extract_if(.., |work| OF_KUBECTL.contains(work)).count() > 0;
        let is_released = flags.contains(&"--released");
        // The last release has none of that.
        let has_leavers =
            works.extract_if(.., |work| OF_LEAVERS.contains(work)).count() > 0 && !is_released;
        let has_domain =
            works.extract_if(.., |work| OF_A_DOMAIN.contains(work)).count() > 0 && !is_released;
        let has_cloud =
            works.extract_if(.., |work| OF_A_CLOUD.contains(work)).count() > 0 && !is_released;
        if is_released {
            // It has been interleaved with the others on the first node.
            works.clear();
        }
        let (sizes, rounds, patience) = if is_quick {
            (&SIZES[..3], 6, Duration::from_millis(150))
        } else {
            (&SIZES[..], 40, Duration::from_secs(8))
        };
        Some(Self {
            sizes: if asked.is_empty() { sizes.into() } else { asked },
            works,
            has_kubernetes,
            has_feed,
            has_kerberos,
            has_kubectl,
            has_leavers,
            has_domain,
            has_cloud,
            is_overlay: flags.contains(&"--overlay"),
            is_dist: flags.contains(&"--dist"),
            is_released,
            is_alone: flags.contains(&"--alone"),
            rounds,
            patience,
        })
    }

    /// Some works have servers of their own, so that contestants cannot be interleaved.
    pub fn needs_a_node_for_the_release(&self) -> bool {
        !self.is_alone
            && (self.has_feed || self.has_kubernetes || self.has_kubectl || self.has_kerberos)
    }

    /// The folder of the programs that are measured.
    pub fn programs(&self) -> PathBuf {
        if self.is_released {
            return released::shipped_programs();
        }
        let portable = format!("portable/{ARCH}-unknown-linux-gnu/release");
        built::target().join(if self.is_dist { &portable } else { "release" })
    }
}

struct Entrant {
    contestant: Contestant,
    users: u32,
    worker: Repl,
}

/// Prints one row for each work, size and contestant.
pub fn run(plan: &Plan) {
    peers::install();
    let delivered = plan.sizes.iter().copied().filter(|&users| users <= publishing::MOST_USERS);
    if plan.has_feed {
        // The last release would take half a minute for each lock among a million users.
        feed::run(plan.sizes.iter().copied().filter(|&it| !plan.is_released || it < 1_000_000));
    }
    if plan.has_kubernetes {
        publishing::run(delivered);
    }
    if plan.has_kubectl {
        kubectl::run(plan.rounds);
    }
    let (mut entrants, mut servers) = (Vec::new(), Vec::new());
    for &users in plan.sizes.iter().filter(|_| !plan.works.is_empty()) {
        eprintln!("preparing {users} users");
        let takes_part = |contestant: &Contestant| {
            plan.works.iter().any(|work| work.is_for(*contestant))
                && (!contestant.is_daemon() || users <= MOST_USERS_OF_A_DAEMON)
        };
        let contestants: Vec<_> = CONTESTANTS.into_iter().filter(takes_part).collect();
        peers::prepare(&contestants, users);
        if plan.works.iter().any(|work| matches!(work, Work::Sync | Work::SyncMemory)) {
            servers.push(syncing::serve(&peers::texts(users), users));
        }
        if plan.works.contains(&Work::FleetReport) {
            crate::fleet::prepare(users);
        }
        for contestant in contestants {
            let mut worker = Command::new("unshare");
            worker.arg("--mount").arg(built::program("nsscache-bench"));
            worker.args([
                "worker".into(),
                format!("{contestant:?}"),
                users.to_string(),
                plan.is_overlay.to_string(),
            ]);
            entrants.push(Entrant { contestant, users, worker: Repl::start(&mut worker) });
        }
    }
    for &work in &plan.works {
        eprintln!("measuring {work:?}");
        interleave(
            plan,
            work,
            entrants.iter_mut().filter(|entrant| work.is_for(entrant.contestant)),
        );
    }
    // Last, because it takes over the node's own `/etc`.
    if plan.has_kerberos {
        drop((entrants, servers));
        kerberos::run(plan.rounds);
    }
}

fn interleave<'a>(plan: &Plan, work: Work, entrants: impl Iterator<Item = &'a mut Entrant>) {
    let mut tallies: Vec<_> =
        entrants.map(|entrant| (entrant, Vec::new(), Duration::ZERO)).collect();
    for (entrant, ..) in &mut tallies {
        entrant.worker.ask(format!("warm {work:?}"));
    }
    for _ in 0..plan.rounds {
        for (entrant, samples, spent) in &mut tallies {
            if *spent < plan.patience {
                let start = Instant::now();
                let reply = entrant.worker.ask(format!("turn {work:?}"));
                samples.extend(reply.split(' ').map(|sample| sample.parse::<f64>().unwrap()));
                *spent += start.elapsed();
            }
        }
    }
    for (entrant, samples, _) in tallies {
        println!("{}", Row::of_samples(work, entrant.users, entrant.contestant, samples));
    }
}
