//! `sync --follow` writes a generation for each burst of changes.

use std::time::{Duration, Instant};

use anyhow::Result;
use nsscache_node::state::lock::Locked;
use nsscache_sync::schedule::{ConfigStamps, Gathering, Outcome, Schedule, Step};
use nsscache_sync::{Bounds, Follower, Unreachable};

use super::ahead::Ahead;
use super::setup::Setup;
use super::syncer::Syncer;
use crate::report::console::Console;
use crate::report::output::warning;
use crate::report::repeats::RepeatFilter;
use crate::service::{self, Pause, jittered, return_freed_texts};

const DEFAULT_PERIOD: Duration = Duration::from_secs(60);

struct Service<'a> {
    syncer: Syncer<'a>,
    /// The pause between polls, and after a fault that will not pass by itself.
    period: Duration,
    /// A server that tells of no changes is polled until then, and then asked again.
    poll_until: Option<Instant>,
    policy_warnings: RepeatFilter,
    failures: RepeatFilter,
}

pub fn run(syncer: Syncer<'_>) -> Result<bool> {
    return_freed_texts();
    let period = syncer.args.every.unwrap_or(DEFAULT_PERIOD);
    let (poll_until, policy_warnings, failures) = Default::default();
    let mut follow = Service { syncer, period, poll_until, policy_warnings, failures };
    service::run(|| Ok(follow.round()))
}

impl Service<'_> {
    fn round(&mut self) -> Pause {
        if self.poll_until.is_some_and(|end| Instant::now() < end) {
            return self.poll();
        }
        self.reread().unwrap_or_else(|error| {
            self.syncer.audit(&[], Some(&error));
            self.failures.report_round(Some(&error), "directory");
            self.syncer.warnings.next_round();
            // Quick attempts with a wrong password would lock the account.
            Pause::Retry { instead: (!error.is::<Unreachable>()).then_some(self.period) }
        })
    }

    fn poll(&mut self) -> Pause {
        self.syncer.period = Some(self.period);
        self.failures.report_round(self.syncer.run().err().as_ref(), "directory");
        Pause::About(self.period)
    }

    /// Reads the feed's key, the configuration and the directory anew.
    fn reread(&mut self) -> Result<Pause> {
        (self.syncer.feed, self.syncer.basis) = (None, None);
        // The policy goes out even while the directory is down. A fault in it has had its warning.
        let _ = self.publish_policy();
        let (console, stamps) = (self.syncer.console(), ConfigStamps::of(&self.syncer.config));
        let setup = Setup::read(&self.syncer.config, self.syncer.args, &console)?;
        self.follow(&setup, stamps, console).inspect_err(|error| setup.files.record_failure(error))
    }

    /// Returns when it is time to read everything again.
    fn follow(&mut self, setup: &Setup, stamps: ConfigStamps, console: Console) -> Result<Pause> {
        let config = &setup.config;
        let (bounds, heartbeat) = (Bounds::read(config)?, config.heartbeat()?);
        let (length, stamps) = (jittered(config.reread_period()?), stamps.with_merged(config));
        self.syncer.accept_other_runs(setup);
        let ahead =
            Ahead::new(&self.syncer.args.feed, config).filter(|_| !self.syncer.args.dry_run);
        let send = |revoked| ahead.iter().zip([revoked]).for_each(|(it, revoked)| it.send(revoked));
        let send = ahead.as_ref().map(|_| &send as _);
        let started = Follower::start(setup.sources(), &bounds, self.period, send, &console)?;
        drop(console);
        let end = Instant::now() + length;
        let mut follower = match started {
            Ok(follower) => follower,
            Err(why) => return Ok(self.start_polling(&why, end)),
        };
        self.syncer.period =
            Some(if config.merged.is_empty() { heartbeat } else { heartbeat.max(self.period) });
        let has_secrets = self.syncer.args.publish.is_some();
        let (mut schedule, mut step) =
            (Schedule::new(stamps, heartbeat, end, has_secrets), Some(Step::Write));
        let mut gathering = Gathering::new(heartbeat, Instant::now());
        while let Some(due) = step {
            let outcome = self.take_step(due, setup, &mut follower)?;
            let ledger = self.syncer.basis.as_ref().map(|it| &it.ledger);
            ahead.iter().for_each(|it| it.note_run(self.syncer.is_holding, ledger.cloned()));
            let has_changed =
                follower.wait(schedule.wait_limit(outcome), &self.syncer.console())?;
            if has_changed && outcome == Outcome::Current {
                self.gather(&mut gathering, &mut follower)?;
            }
            step = schedule.next_step(outcome, has_changed, self.syncer.is_overtaken(setup));
        }
        Ok(Pause::Exactly(Duration::ZERO))
    }

    /// Returns when the changes so far are due.
    fn gather(&self, gathering: &mut Gathering, follower: &mut Follower<'_>) -> Result<()> {
        while !follower.may_revoke() {
            let delay = gathering.delay(Instant::now());
            if delay.is_zero() {
                gathering.note_generation(Instant::now());
                break;
            }
            follower.wait(delay, &self.syncer.console())?;
        }
        Ok(())
    }

    fn start_polling(&mut self, why: &str, end: Instant) -> Pause {
        if self.poll_until.replace(end).is_none() {
            let period = humantime::format_duration(self.period);
            warning(&format!("{why}; reading all of it every {period} instead"));
        }
        self.poll()
    }

    /// It fails only if the directory is lost meanwhile.
    fn take_step(
        &mut self,
        step: Step,
        setup: &Setup,
        follower: &mut Follower<'_>,
    ) -> Result<Outcome> {
        let policy = self.publish_policy();
        let mut listened = Ok(());
        let is_current = match step {
            Step::Write => {
                let console = self.syncer.console();
                let written;
                (written, listened) =
                    follower.lend(|copy| self.syncer.write(setup, &console, Some(copy)));
                self.syncer.finish(console, written).map(|()| true)
            }
            Step::Renew => self.syncer.renew(setup, follower.read_at()),
        };
        let outcome = match &is_current {
            Ok(true) => Outcome::Current,
            Ok(false) => Outcome::Outdated,
            Err(error) if error.is::<Locked>() => return Ok(Outcome::Locked),
            Err(_) if step == Step::Write && self.syncer.is_holding => Outcome::Current,
            Err(_) => Outcome::Failed,
        };
        let failure = is_current
            .and_then(|_| self.syncer.held())
            .and_then(|()| self.syncer.record_policy(setup, policy, &warning))
            .err();
        self.failures.report_round(failure.as_ref(), "directory");
        listened.map(|()| outcome)
    }

    fn publish_policy(&mut self) -> Result<()> {
        let published = self.syncer.publish_policy(&|message| self.policy_warnings.warn(message));
        self.policy_warnings.next_round();
        published
    }
}
