//! Interleaving the contestants, so that a change in the machine's speed falls on all alike.

use std::process::Command;
use std::time::{Duration, Instant};

use rig::{Repl, built};

use crate::contestant::{CONTESTANTS, Contestant, MOST_USERS_OF_A_DAEMON};
use crate::peers;
use crate::report::Row;
use crate::work::{self, WORKS, Work};

const FEWEST_ROUNDS: usize = 3;

pub struct Plan {
    sizes: &'static [u32],
    works: Vec<Work>,
    rounds: usize,
    /// A contestant that has taken this long over one work sits out the remaining rounds.
    patience: Duration,
}

impl Plan {
    pub fn from_arguments(arguments: &[&str]) -> Option<Self> {
        let names = arguments.strip_prefix(&["--quick"]);
        let works: Vec<_> = names
            .unwrap_or(arguments)
            .iter()
            .map(|name| work::find(name))
            .collect::<Option<_>>()?;
        let works = if works.is_empty() { WORKS.into() } else { works };
        Some(match names {
            Some(_) => Self {
                sizes: &[1_000, 10_000, 100_000],
                works,
                rounds: 6,
                patience: Duration::from_millis(400),
            },
            None => Self {
                sizes: &[1_000, 10_000, 100_000, 1_000_000],
                works,
                rounds: 30,
                patience: Duration::from_secs(5),
            },
        })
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
    let mut entrants = Vec::new();
    for &users in plan.sizes {
        eprintln!("preparing {users} users");
        let takes_part = |contestant: &Contestant| {
            plan.works.iter().any(|work| work.is_for(*contestant))
                && (!contestant.is_daemon() || users <= MOST_USERS_OF_A_DAEMON)
        };
        let contestants: Vec<_> = CONTESTANTS.into_iter().filter(takes_part).collect();
        peers::prepare(&contestants, users);
        for contestant in contestants {
            let mut worker = Command::new("unshare");
            worker.arg("--mount").arg(built::release("nsscache-bench"));
            worker.args(["worker".into(), format!("{contestant:?}"), users.to_string()]);
            entrants.push(Entrant { contestant, users, worker: Repl::start(&mut worker) });
        }
    }
    for &work in &plan.works {
        eprintln!("measuring {work:?}");
        take_turns(
            plan,
            work,
            entrants.iter_mut().filter(|entrant| work.is_for(entrant.contestant)),
        );
    }
}

fn take_turns<'a>(plan: &Plan, work: Work, entrants: impl Iterator<Item = &'a mut Entrant>) {
    let mut tallies: Vec<_> =
        entrants.map(|entrant| (entrant, Vec::new(), Duration::ZERO)).collect();
    for (entrant, ..) in &mut tallies {
        entrant.worker.ask(format!("warm {work:?}"));
    }
    for round in 0..plan.rounds {
        for (entrant, samples, spent) in &mut tallies {
            if round < FEWEST_ROUNDS || *spent < plan.patience {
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
