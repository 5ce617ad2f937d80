//! One run of the sync, step by step: read, resolve and guard, write.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use nsscache_common::Map;
use nsscache_generation::guard::{Guard, Held, Holds, Limits, LossHistory, deliver};
use nsscache_generation::policy::Subject;
use nsscache_generation::sudoers::Visudo;
use nsscache_generation::{Change, Destination, Generation, Texts, Update, WriteLock};

use crate::config::Config;
use crate::excerpt::{Basis, Revision, revise};
use crate::guard::{self, DestinationFacts};
use crate::progress::Progress;
use crate::proposal::Proposal;
use crate::resolve::{DirectoryRules, Inputs, PreviousState};
use crate::source::{Mirrored, Snapshot};

pub struct Run<'a> {
    pub config: &'a Config,
    pub maps: &'a [Map],
    /// This machine's `/etc/passwd` and `/etc/group`.
    pub local: &'a Texts,
    pub force_write: bool,
    /// So many may go from each map, whatever share of it they are.
    pub allow_removed: usize,
    pub dry_run: bool,
    /// The names that this run releases.
    pub released: &'a [Vec<u8>],
    /// The users and groups to whom a policy or `--sudo-group` grants something.
    pub grantees: &'a BTreeSet<Subject>,
    /// Within how many seconds the next run will have read the directory, if that is known.
    pub renews_every: Option<u64>,
    pub visudo: Visudo<'a>,
    pub progress: &'a dyn Progress,
    /// The run holds it from its first write to its end.
    pub write_lock: &'a WriteLock,
}

/// What a run has of the directories.
pub enum Entries<'a> {
    Read(Snapshot),
    /// A follower's copy, and what the run that had it last has left.
    Followed(&'a dyn Mirrored, Option<Basis>),
}

impl Entries<'_> {
    pub fn read_at(&self) -> u64 {
        match self {
            Self::Read(snapshot) => snapshot.read_at,
            Self::Followed(copy, _) => copy.read_at(),
        }
    }
}

/// A run that has written its maps.
pub struct Synced {
    /// When the directory was last known to be as the maps have it, but for what is held.
    pub read_at: u64,
    /// Whether that is the time of this reading.
    pub is_current: bool,
    /// How many entries of each map were skipped.
    pub skipped: BTreeMap<Map, usize>,
    pub held: Vec<Held>,
    /// Why a directory, a map or a rule is not as the source has it.
    pub failures: Vec<String>,
    /// Whether it has looked only at the entries that a change touches.
    pub is_of_an_excerpt: bool,
    /// With this, a follower's next run may get by with an excerpt.
    pub basis: Option<Basis>,
}

impl Run<'_> {
    /// `own` is this machine. A destination that cannot be written fails the run, but holds up no other.
    pub fn sync(
        &self,
        entries: Entries<'_>,
        history: &mut LossHistory,
        own: &mut dyn Destination,
        others: &mut [&mut dyn Destination],
    ) -> Result<Synced> {
        let &Self { config, maps, local, progress, force_write: is_forced, allow_removed, .. } =
            self;
        let (previous, rules) =
            (PreviousState::read(own, others)?, DirectoryRules::of_all(config)?);
        let inputs = Inputs {
            config,
            maps,
            local,
            rules: &rules,
            previous: &previous,
            progress,
            read_at: entries.read_at(),
            is_forced,
            released: self.released,
            grantees: self.grantees,
        };
        let limits = guard::percents(
            &rules,
            Limits { is_lifted: is_forced, allow_removed, ..Limits::default() },
        )?;
        let mut guard = Guard { limits, history: history.clone(), ..Guard::default() };
        let is_followed = matches!(entries, Entries::Followed(..));
        let (mut proposal, revision) = self.propose(&inputs, entries, &mut guard)?;
        proposal.generation.renews_every = self.renews_every;
        let is_of_an_excerpt = revision.is_some();

        let _writing = self.write_lock.hold();
        let written = self.write(own, &previous, &proposal.generation, revision);
        let published = self.publish(others, &previous, &mut proposal, &mut guard);
        let Proposal { generation, shut_out, roles, skipped, failures, is_current, is_settled } =
            proposal;
        let (Generation { read_at, texts, ledger, .. }, counts) =
            (generation, written.as_ref().ok().cloned());
        let is_a_basis = is_followed && is_settled && guard.held.is_empty() && !self.dry_run;
        // Indexing takes as much memory again as the texts, so all go that are not needed.
        let basis = ledger.zip(counts).filter(|_| is_a_basis).map(|(ledger, counts)| Basis {
            texts,
            ledger,
            read_at,
            shut_out,
            roles,
            skipped: skipped.clone(),
            counts,
        });
        drop(previous);
        progress.held(&guard.held);
        if written.is_ok() && !self.dry_run {
            *history = guard.history;
        }
        self.finish(own, written.map(drop), published).map_err(|error| {
            match guard.held.first() {
                Some(held) => error.context(format!("held: {}; besides", held.cause)),
                None => error,
            }
        })?;
        Ok(Synced {
            read_at,
            is_current,
            skipped,
            held: guard.held,
            failures,
            is_of_an_excerpt,
            basis,
        })
    }

    fn propose(
        &self,
        inputs: &Inputs<'_>,
        entries: Entries<'_>,
        guard: &mut Guard,
    ) -> Result<(Proposal, Option<Revision>)> {
        let snapshot = match entries {
            Entries::Read(snapshot) => snapshot,
            Entries::Followed(copy, basis) => {
                match basis.and_then(|it| revise(inputs, (copy, it), guard, self.visudo)) {
                    Some((proposal, revision)) => return Ok((proposal, Some(revision))),
                    None => copy.snapshot(self.progress),
                }
            }
        };
        Ok((Proposal::new(inputs, snapshot.directories, guard, self.visudo)?, None))
    }

    /// Gives how many entries each map has.
    fn write(
        &self,
        own: &mut dyn Destination,
        previous: &PreviousState,
        new: &Generation,
        revision: Option<Revision>,
    ) -> Result<BTreeMap<Map, usize>> {
        own.write(Update {
            current: &previous.own,
            new,
            recheck: &|_| Ok(()),
            dry_run: self.dry_run,
        })?;
        let of_whole =
            new.texts.iter().map(|(&map, new)| Change::between(map, previous.text(map), new));
        let changes = revision.as_ref().map_or_else(|| of_whole.collect(), Revision::changes);
        self.progress.changed(&changes);
        Ok(changes.iter().map(|it| (it.map, it.after)).collect())
    }

    /// Tries every destination, and gives the first failure.
    fn publish(
        &self,
        others: &mut [&mut dyn Destination],
        previous: &PreviousState,
        Proposal { generation: new, shut_out, .. }: &mut Proposal,
        guard: &mut Guard,
    ) -> Result<()> {
        // The other texts are this machine's own, and were only trimmed.
        new.texts.retain(|map, _| self.maps.contains(map));
        let facts = DestinationFacts::new(previous, &new.texts, shut_out);
        let publish = |(other, current): (&mut &mut dyn Destination, &Result<_>)| {
            let current = current.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            let mut own = Guard::new(guard.limits.clone(), Holds::default());
            let published =
                deliver(*other, (current, new), (&mut own, &facts), self.dry_run, &mut |_, _| {});
            guard.held.extend(own.held);
            published
        };
        Vec::from_iter(others.iter_mut().zip(&previous.others).map(publish)).into_iter().collect()
    }

    fn finish(
        &self,
        own: &mut dyn Destination,
        written: Result<()>,
        published: Result<()>,
    ) -> Result<()> {
        if self.dry_run || written.is_err() {
            return written.and(published);
        }
        published.context("the files are written, but not published").and(own.finish())
    }
}
