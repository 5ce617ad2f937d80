//! Doing what `on_revoke` says to each user who is shut out and still has processes here.
//!
//! A look goes by the present state and not by news, so a node that has missed some catches up.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use nix::unistd::geteuid;
use nsscache_common::access::{Door, FOLDER, Local, folder_of_rules, folders_for_services};
use nsscache_common::clock::now;
use nsscache_common::{Escaped, Map, MapFile, Places, Stamp, count};
use nsscache_generation::policy::OnRevoke;

use super::ending::{Outcome, Reach, carry_out};
use super::neighbours;
use super::process::{Proc, Processes};
use crate::Warnings;
use crate::fs::is_replaceable;
use crate::policy::Enforcer;
use crate::revoked::{Guard, Revoked, Sample, Standing, is_reserved, stamps};
use crate::state::lock;
use crate::state::sessions::SessionRecord;
use crate::system::timeout::within;

/// Long enough to see a process that keeps forking.
const WATCH: Duration = Duration::from_millis(10);
const LOCK_LIMIT: Duration = Duration::from_secs(15);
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

    /// `is_agreed` lets through what is held.
    pub fn look(&mut self, is_agreed: bool, dry_run: bool) -> Swept {
        // Without users, there is nobody whom a machine could shut out.
        if !MapFile::new(Map::Passwd, self.places()).stamp().is_ok_and(|it| it.size > 0) {
            return Swept::default();
        }
        let is_writable =
            !dry_run && (is_replaceable(&self.folder.join("any")) || !self.folder.exists());
        let _lock = is_writable.then(|| self.lock());
        let saved = SessionRecord::read(&self.folder).ok().flatten();
        let mut record = self.unsaved.clone().or(saved.clone()).unwrap_or_default();
        let swept = self.act(&mut record, is_agreed, dry_run).unwrap_or_else(|error| {
            let problem = has_strangers().then(|| format!("no session is ended: {error:#}"));
            Swept { problems: Vec::from_iter(problem), outcomes: Vec::new() }
        });
        if !dry_run {
            record.problems = swept.problems.clone();
            let is_saved = saved.as_ref() == Some(&record)
                || (is_writable && record.write(&self.folder).is_ok());
            self.unsaved = (!is_saved).then_some(record);
        }
        swept
    }

    /// Two that act at once only tell her twice, so a holder that hangs must not stop us.
    fn lock(&self) -> Option<File> {
        let folder = self.folder.clone();
        within(LOCK_LIMIT, move || lock::wait_for(&folder, lock::SESSIONS).ok()).flatten()
    }

    fn act(&self, record: &mut SessionRecord, is_agreed: bool, dry_run: bool) -> Result<Swept> {
        let proc = Proc::open()?;
        let Plan { mut swept, all, record: judged } = self.steady_plan(&proc, record, is_agreed)?;
        *record = judged;
        if !dry_run && !swept.outcomes.is_empty() {
            swept.problems.extend(
                carry_out(&mut swept.outcomes, &proc, &all).err().map(|it| format!("{it:#}")),
            );
            swept.problems.extend(swept.outcomes.iter().filter_map(Outcome::failure));
        }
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
        let reach = match leavers.on_revoke.unwrap_or_default() {
            OnRevoke::Keep => {
                return Ok(Plan { swept: Swept::default(), all: Processes::new(), record });
            }
            OnRevoke::Disconnect => Reach::Connections,
            OnRevoke::End => Reach::Everything,
        };
        let (standing, mut all) = (Standing::new(self.places(), Door::Session)?, Processes::new());
        let mut present = if reach == Reach::Everything {
            all = proc.all(WATCH)?;
            all.values().flat_map(|it| [Some(it.uid), it.login_uid, it.owner]).flatten().collect()
        } else {
            proc.uids()?
        };
        present.retain(|&it| !standing.is_protected(it));
        let mut revoked = present
            .iter()
            .filter_map(|&it| standing.revoked(it).transpose())
            .collect::<Result<Vec<_>>>()?;
        if reach == Reach::Connections && !revoked.is_empty() {
            all = proc.all(Duration::ZERO)?;
        }
        revoked.retain(|it| {
            !Outcome::planned(it.clone(), reach, &all).is_empty()
                && !neighbours::have_local_account(&all, it.uid)
        });
        let guard = Guard {
            now: now(),
            percent: leavers.percent(),
            is_agreed,
            present: present.len(),
            is_shut_out: &|name| standing.against(name).is_some(),
            sample: &|| Sample::take(&standing),
        };
        let [passed, held] = guard.judge(&mut record.surge, revoked)?;
        let outcomes = passed.into_iter().map(|it| Outcome::planned(it, reach, &all)).collect();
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

/// Whether anybody runs here whom a fault could concern.
fn has_strangers() -> bool {
    let (local, uids) = (Local::read().unwrap_or_default(), Proc::open().and_then(|it| it.uids()));
    uids.is_ok_and(|all| all.iter().any(|&uid| !is_reserved(uid) && !local.has_uid(uid)))
}

fn describe_held(held: &[Revoked]) -> String {
    let names = Vec::from_iter(held.iter().take(MAX_NAMED).map(|it| Escaped(&it.name).to_string()))
        .join(", ");
    format!(
        "many users were shut out at once, so the sessions of {} are held: {names}{}; `nsscachectl end --held` ends them",
        count(held.len(), "user"),
        if held.len() > MAX_NAMED { " and others" } else { "" }
    )
}
