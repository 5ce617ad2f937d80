//! Ending what has been chosen: a word to her terminals, then SIGTERM, then SIGKILL until nothing is left.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use nsscache_common::{Escaped, count, shown};
use rustix::process::Signal;

use super::choice::{Choice, Chooser};
use super::process::{Proc, Process, Processes};
use super::{daemon, signals, terminal};
use crate::fs::remove_if_present;
use crate::revoked::Revoked;

/// For sshd to pass the message on.
const TELLING: Duration = Duration::from_millis(150);
/// For an editor to save, and for systemd to stop her units.
const GRACE: Duration = Duration::from_secs(2);
/// Only a process that hangs in the kernel outlasts SIGKILL for so long.
const LIMIT: Duration = Duration::from_secs(7);
const PAUSE: Duration = Duration::from_millis(20);

const LINGER: &str = "/var/lib/systemd/linger";

/// Of a fork bomb, the first say enough.
const MAX_NAMED: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Connections,
    Everything,
}

/// What has become of one user's processes.
pub struct Outcome {
    pub user: Revoked,
    reach: Reach,
    /// All that any round has taken, and what the last has left.
    choice: Choice,
    /// What the last round has found still running.
    running: Vec<Process>,
    linger: Option<PathBuf>,
    is_dry_run: bool,
    faults: BTreeSet<String>,
}

impl Outcome {
    /// What ending her would come to.
    pub fn planned(user: Revoked, reach: Reach, all: &Processes) -> Self {
        let is_a_name = !user.name.contains(&b'/') && reach == Reach::Everything;
        let linger = Some(Path::new(LINGER).join(OsStr::from_bytes(&user.name)))
            .filter(|it| is_a_name && it.is_file());
        let (choice, running, faults) = Default::default();
        let mut outcome = Self { user, reach, choice, running, linger, is_dry_run: true, faults };
        outcome.look(all);
        outcome
    }

    pub fn is_empty(&self) -> bool {
        self.choice.taken.is_empty() && self.linger.is_none()
    }

    /// One line for each act, and for each reason to leave something.
    pub fn lines(&self) -> Vec<String> {
        let (user, taken) = (self.name(), &self.choice.taken);
        let done = |act: &'static str, past: &'static str| match self.is_dry_run {
            true => format!("{user}: would {act}"),
            false => format!("{user}: {past}"),
        };
        let ended = Vec::from_iter(
            taken.iter().filter(|it| self.is_dry_run || !is_among(it, &self.running)),
        );
        let what = match (self.reach, ended.len()) {
            (Reach::Connections, number) => {
                format!("{} {}", done("cut", "cut"), count(number, "SSH connection"))
            }
            (Reach::Everything, 1) => format!("{} 1 process", done("end", "ended")),
            (Reach::Everything, number) => format!("{} {number} processes", done("end", "ended")),
        };
        let mut lines = Vec::from_iter(
            (!ended.is_empty())
                .then(|| format!("{what}, since {}: {}", self.user.reason, list(&ended))),
        );
        lines.extend(
            self.linger.iter().map(|it| format!("{} {}", done("remove", "removed"), shown(it))),
        );
        let mut left = BTreeMap::<_, Vec<_>>::new();
        self.choice
            .left
            .iter()
            .for_each(|(it, why)| left.entry(why.to_string()).or_default().push(it));
        lines.extend(
            left.iter().map(|(why, all)| format!("{} {}: {why}", done("leave", "left"), list(all))),
        );
        lines
    }

    pub fn failure(&self) -> Option<String> {
        let running = Vec::from_iter(self.running.iter().filter(|_| !self.is_dry_run));
        let still = (!running.is_empty()).then(|| format!("{} could not be ended", list(&running)));
        let all = Vec::from_iter(still.into_iter().chain(self.faults.iter().cloned()));
        (!all.is_empty()).then(|| format!("{}: {}", self.name(), all.join(": ")))
    }

    fn name(&self) -> String {
        format!("{} (uid {})", Escaped(&self.user.name), self.user.uid)
    }

    fn chooser<'a>(&self, all: &'a Processes) -> Chooser<'a> {
        Chooser::new(self.user.uid, all, process::id().cast_signed())
    }

    fn look(&mut self, all: &Processes) {
        let found = match self.reach {
            Reach::Connections => self.chooser(all).connections(),
            Reach::Everything => {
                self.chooser(all).everything(&daemon::recogniser(all), &self.choice)
            }
        };
        let Choice { taken, left, doors, has_all_of_her_uid } = found;
        self.note_taken(&taken);
        (self.running, self.choice.left) = (taken, left);
        (self.choice.doors, self.choice.has_all_of_her_uid) = (doors, has_all_of_her_uid);
    }

    fn note_taken(&mut self, processes: &[Process]) {
        let known = BTreeSet::from_iter(self.choice.taken.iter().map(|it| (it.pid, it.start)));
        self.choice
            .taken
            .extend(processes.iter().filter(|it| !known.contains(&(it.pid, it.start))).cloned());
    }

    fn tell(&self, all: &Processes) -> bool {
        let hers = self.chooser(all).below(self.running.iter().map(|it| it.pid));
        terminal::tell(self.user.uid, hers.iter().filter_map(|it| all.get(it)), &self.user.reason)
    }

    /// Linger goes first, or logind would keep her manager.
    fn ask_to_end(&mut self, all: &Processes) {
        if let Some(Err(error)) = self.linger.as_deref().map(remove_if_present) {
            self.linger = None;
            self.faults.insert(format!("{error:#}"));
        }
        // sudo would pass SIGTERM on to a daemon that is to stay.
        let above_spared = self.chooser(all).above(self.choice.left.iter().map(|it| it.0.pid));
        for process in &self.running {
            let is_gentle = self.reach == Reach::Everything && !above_spared.contains(&process.pid);
            let signals =
                if is_gentle { &[Signal::TERM, Signal::CONT][..] } else { &[Signal::KILL] };
            let sent = signals.iter().try_for_each(|&it| process.signal(it));
            self.faults
                .extend(sent.err().map(|error| format!("signalling needs CAP_KILL: {error}")));
        }
    }

    fn kill(&mut self, proc: &Proc, all: &Processes) {
        self.running.iter().for_each(|it| _ = it.signal(Signal::KILL));
        if self.reach == Reach::Connections {
            return;
        }
        let in_use = all.values().flat_map(|it| [it.uid, it.saved_uid]).collect();
        if !self.choice.has_all_of_her_uid || signals::kill_all(self.user.uid, &in_use).is_err() {
            let ours = BTreeSet::from_iter(self.choice.left.iter().map(|it| it.0.pid));
            let chooser = self.chooser(all);
            let caught =
                signals::chase(proc, |it| chooser.is_her_own(it) && !ours.contains(&it.pid));
            self.note_taken(&caught);
        }
    }
}

/// `all` are the processes from which they were planned.
pub fn carry_out(outcomes: &mut [Outcome], proc: &Proc, all: &Processes) -> Result<()> {
    if outcomes.iter().filter(|it| it.tell(all)).count() > 0 {
        thread::sleep(TELLING);
    }
    for outcome in outcomes.iter_mut() {
        outcome.is_dry_run = false;
        outcome.ask_to_end(all);
    }
    let is_for_everything = outcomes.iter().any(|it| it.reach == Reach::Everything);
    let (start, mut has_killed) = (Instant::now(), false);
    loop {
        thread::sleep(PAUSE);
        let all = proc.all(if is_for_everything && has_killed {
            signals::CHASE
        } else {
            Duration::ZERO
        })?;
        outcomes.iter_mut().for_each(|it| it.look(&all));
        let is_clear = outcomes.iter().all(|it| it.running.is_empty());
        let is_hopeless = outcomes.iter().all(|it| it.running.is_empty() || !it.faults.is_empty());
        if has_killed && (is_hopeless || start.elapsed() > LIMIT) {
            return Ok(());
        }
        // An empty scan proves nothing, so this comes at least once.
        if is_clear || has_killed || start.elapsed() > GRACE {
            outcomes.iter_mut().for_each(|it| it.kill(proc, &all));
            has_killed = true;
        }
    }
}

fn is_among(process: &Process, all: &[Process]) -> bool {
    all.iter().any(|it| (it.pid, it.start) == (process.pid, process.start))
}

fn list(all: &[&Process]) -> String {
    let more =
        all.len().checked_sub(MAX_NAMED).filter(|it| *it > 0).map(|it| format!("and {it} more"));
    Vec::from_iter(all.iter().take(MAX_NAMED).map(|it| it.to_string()).chain(more)).join(", ")
}
