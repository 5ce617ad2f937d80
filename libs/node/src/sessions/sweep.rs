//! Doing what `on_revoke` says to each user who is shut out and still has processes here.
//!
//! A look goes by the present state and not by news, so a node that has missed some catches up.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use nsscache_common::access::{Door, FOLDER, Local, folder_of_rules, folders_for_services};
use nsscache_common::clock::now;
use nsscache_common::{Escaped, Places, Stamp, count};
use nsscache_generation::policy::OnRevoke;

use super::ending::{Outcome, Reach, carry_out};
use super::process::{Proc, Processes};
use crate::Warnings;
use crate::fs::is_replaceable;
use crate::policy::Enforcer;
use crate::revoked::{Guard, Sample, Standing, is_reserved, stamps};
use crate::state::lock;
use crate::state::sessions::SessionRecord;

/// Long enough to see a process that keeps forking.
const WATCH: Duration = Duration::from_millis(10);
const MAX_NAMED: usize = 10;
const ATTEMPTS: usize = 5;

pub struct Sweeper {
    folder: PathBuf,
    /// It stands in for the file where the disk is full or read-only.
    unsaved: Option<SessionRecord>,
}

#[derive(Default)]
pub struct Swept {
    pub outcomes: Vec<Outcome>,
    /// What is held, and what has failed.
    pub problems: Vec<String>,
}

struct Plan {
    swept: Swept,
    all: Processes,
    record: SessionRecord,
}

impl Sweeper {
    /// It is `None` unless logins on this machine go by the maps in this folder, and we are root.
    pub fn of(maps: &Path) -> Option<Self> {
        let folder = folder_of_rules(Places::Folder(maps));
        let is_linked = || {
            folder
                .canonicalize()
                .is_ok_and(|it| folders_for_services(Places::Standard).contains(&it))
        };
        let is_ours = geteuid().is_root() && (folder == Path::new(FOLDER) || is_linked());
        is_ours.then(|| Self { folder: folder.into(), unsaved: None })
    }

    /// Those of the files that a look goes by.
    pub fn stamps(&self) -> Vec<Option<Stamp>> {
        stamps(self.places())
    }

    /// `is_agreed` lets through what is held. An error means that nothing was ended.
    pub fn look(&mut self, is_agreed: bool, dry_run: bool) -> Result<Swept> {
        let proc = Proc::open()?;
        let looked = self.look_at(&proc, is_agreed, dry_run);
        // Most machines have nobody whom a fault could concern.
        let is_local = |uid: u32, local: &Local| is_reserved(uid) || local.has_uid(uid);
        let is_empty = || {
            Local::read().is_ok_and(|local| {
                proc.uids(Duration::ZERO)
                    .is_ok_and(|all| all.iter().all(|&it| is_local(it, &local)))
            })
        };
        if looked.is_err() && is_empty() {
            Ok(Swept::default())
        } else {
            looked.context("no session is ended")
        }
    }

    fn look_at(&mut self, proc: &Proc, is_agreed: bool, dry_run: bool) -> Result<Swept> {
        Standing::new(self.places(), Door::Session)?;
        let is_writable =
            !dry_run && (is_replaceable(&self.folder.join("any")) || !self.folder.exists());
        let _lock = is_writable.then(|| lock::wait_for(&self.folder, lock::SESSIONS).ok());
        let saved = SessionRecord::read(&self.folder).ok().flatten();
        let last = self.unsaved.clone().or(saved.clone()).unwrap_or_default();
        let Plan { mut swept, all, mut record } = self.steady_plan(proc, &last, is_agreed)?;
        if dry_run {
            return Ok(swept);
        }
        if !swept.outcomes.is_empty() {
            swept.problems.extend(
                carry_out(&mut swept.outcomes, proc, &all).err().map(|it| format!("{it:#}")),
            );
        }
        swept.problems.extend(swept.outcomes.iter().filter_map(Outcome::failure));
        record.problems = swept.problems.clone();
        let is_saved =
            saved.as_ref() == Some(&record) || (is_writable && record.write(&self.folder).is_ok());
        self.unsaved = (!is_saved).then_some(record);
        Ok(swept)
    }

    /// The guard must not judge by other maps than those that shut her out.
    fn steady_plan(&self, proc: &Proc, last: &SessionRecord, is_agreed: bool) -> Result<Plan> {
        for _ in 0..ATTEMPTS {
            let before = self.stamps();
            let plan = self.plan(proc, last.clone(), is_agreed);
            if self.stamps() == before {
                return plan;
            }
        }
        bail!("the maps keep changing")
    }

    fn plan(&self, proc: &Proc, mut record: SessionRecord, is_agreed: bool) -> Result<Plan> {
        let notes = Warnings(&|_| {});
        let leavers = Enforcer::new(&self.folder, true, &notes).leavers()?.unwrap_or_default();
        let (reach, watch) = match leavers.on_revoke.unwrap_or_default() {
            OnRevoke::Keep => {
                return Ok(Plan { swept: Swept::default(), all: Processes::new(), record });
            }
            OnRevoke::Disconnect => (Reach::Connections, Duration::ZERO),
            OnRevoke::End => (Reach::Everything, WATCH),
        };
        let standing = Standing::new(self.places(), Door::Session)?;
        let present =
            Vec::from_iter(proc.uids(watch)?.into_iter().filter(|&it| !standing.is_protected(it)));
        let mut revoked = present
            .iter()
            .filter_map(|&it| standing.revoked(it).transpose())
            .collect::<Result<Vec<_>>>()?;
        let all = if revoked.is_empty() { Processes::new() } else { proc.all(watch)? };
        revoked.retain(|it| !Outcome::planned(it.clone(), Reach::Everything, &all).is_empty());
        let guard = Guard {
            now: now(),
            percent: leavers.percent(),
            is_agreed,
            present: present.len(),
            is_shut_out: &|name| standing.against(name).is_some(),
            sample: &|| Sample::take(&standing),
        };
        let [outcomes, held] = guard.judge(&mut record.surge, revoked)?.map(|users| {
            Vec::from_iter(
                users
                    .into_iter()
                    .map(|it| Outcome::planned(it, reach, &all))
                    .filter(|it| !it.is_empty()),
            )
        });
        let problems = Vec::from_iter((!held.is_empty()).then(|| describe_held(&held)));
        Ok(Plan { swept: Swept { outcomes, problems }, all, record })
    }

    fn places(&self) -> Places<'_> {
        if self.folder == Path::new(FOLDER) {
            Places::Standard
        } else {
            Places::Folder(&self.folder)
        }
    }
}

fn describe_held(held: &[Outcome]) -> String {
    let names =
        Vec::from_iter(held.iter().take(MAX_NAMED).map(|it| Escaped(&it.user.name).to_string()))
            .join(", ");
    format!(
        "many users were shut out at once, so the sessions of {} are held: {names}{}; `nsscachectl end --held` ends them",
        count(held.len(), "user"),
        if held.len() > MAX_NAMED { " and others" } else { "" }
    )
}
