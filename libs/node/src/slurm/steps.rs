//! The changes that can be asked of Slurm, each for many names at once.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_common::shown;
use nsscache_generation::policy::is_slurm_name;

use super::observed::NAMES_A_CALL;
use crate::fs::remove_if_present;
use crate::system::slurm;

/// `load` first reads every user and association, which is slower than a few `add`s.
const MAX_SINGLE_ADDS: usize = 8;

const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TASK_LIST: usize = 1000;
const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);

/// They are taken in this order: what takes access away comes first, and of that the rights with
/// which she could undo the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    TakeAdminLevel,
    TakeCoordination(String),
    Close {
        place: Place,
        limits: Vec<String>,
        why: String,
    },
    Hold {
        user: String,
    },
    Cancel {
        user: String,
        why: String,
    },
    Rename {
        to: String,
    },
    /// A parent has a smaller depth than its children.
    AddAccount {
        depth: usize,
        parent: String,
    },
    /// A new user gets her default account with each.
    AddUser {
        account: String,
        default: Option<String>,
    },
    MoveAccount {
        parent: String,
    },
    Reopen {
        place: Place,
        limits: Vec<String>,
    },
    ReturnAdminLevel(String),
    ReturnCoordination(String),
    SetDefault(String),
    Release {
        to_owner: bool,
    },
    /// Slurm lets a default association go only as the last.
    Remove {
        is_default: bool,
        account: String,
    },
}

/// An account and a partition, or else all of her associations.
pub type Place = Option<(String, String)>;

/// The users, accounts or jobs of each step.
#[derive(Default, PartialEq)]
pub struct Steps(pub BTreeMap<Step, Vec<String>>);

impl Steps {
    pub fn add(&mut self, step: Step, name: &str) {
        self.0.entry(step).or_default().push(name.into());
    }

    /// Tasks of an array that follow each other go as a range, or Slurm would keep a record for each.
    pub fn add_job(&mut self, step: Step, name: &str) {
        let names = self.0.entry(step).or_default();
        let extended = || {
            let ((array, task), (last_array, tasks)) =
                (name.split_once('_')?, names.last()?.split_once('_')?);
            let (task, tasks) = (task.parse::<u32>().ok()?, tasks.trim_matches(['[', ']']));
            let (start, last) = tasks.split_at(tasks.rfind([',', '-']).map_or(0, |it| it + 1));
            let tasks = match (last.parse::<u32>().ok()? + 1 == task, start.ends_with('-')) {
                (true, true) => format!("{start}{task}"),
                (true, false) => format!("{tasks}-{task}"),
                (false, _) => format!("{tasks},{task}"),
            };
            (array == last_array && tasks.len() < MAX_TASK_LIST)
                .then(|| format!("{array}_[{tasks}]"))
        };
        match extended() {
            Some(range) => drop(names.splice(names.len() - 1.., [range])),
            None => names.push(name.into()),
        }
    }

    /// Goes on after a failure. `done` hears of each part, and how its command went.
    pub fn take(
        &self,
        cluster: &str,
        state: &Path,
        mut done: impl FnMut(&Step, &[String], &Result<()>),
    ) {
        let is_new = |step: &Step| matches!(step, Step::AddAccount { .. } | Step::AddUser { .. });
        let (mut loaded, new) = (None, Vec::from_iter(self.0.iter().filter(|it| is_new(it.0))));
        let is_bulk = new.iter().map(|it| it.1.len()).sum::<usize>() > MAX_SINGLE_ADDS
            || new.iter().any(|it| matches!(it.0, Step::AddAccount { .. }));
        for (step, names) in self.parts() {
            match step.command(cluster, names).filter(|_| !(is_bulk && is_new(step))) {
                Some((program, words)) => done(
                    step,
                    names,
                    &step
                        .check(names)
                        .and_then(|()| slurm::run(TIMEOUT, program, &words))
                        .map(drop),
                ),
                None => done(
                    step,
                    names,
                    loaded.get_or_insert_with(|| self.load(cluster, &state.join("slurm-load.cfg"))),
                ),
            }
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = (&Step, &[String])> {
        self.0.iter().flat_map(|(step, names)| names.chunks(NAMES_A_CALL).map(move |it| (step, it)))
    }

    /// One `load` takes a fraction of the time of an `add` for each account.
    fn load(&self, cluster: &str, file: &Path) -> Result<()> {
        let mut text = format!("Cluster - '{cluster}'\n");
        for (step, names) in &self.0 {
            let (parent, kind, options) = if let Step::AddAccount { parent, .. } = step {
                (parent, "Account", None)
            } else if let Step::AddUser { account, default } = step {
                (account, "User", default.as_ref().map(|it| format!(":DefaultAccount='{it}'")))
            } else {
                continue;
            };
            step.check(names)?;
            text += &format!("Parent - '{parent}'\n");
            text.extend(
                names.iter().map(|it| {
                    format!("{kind} - '{it}'{}\n", options.as_deref().unwrap_or_default())
                }),
            );
        }
        fs::write(file, text).with_context(|| shown(file))?;
        let loaded = slurm::run(
            LOAD_TIMEOUT,
            "sacctmgr",
            &["-iQ", "load", &format!("file={}", file.display())],
        );
        remove_if_present(file).and(loaded).map(drop)
    }
}

impl Step {
    /// Whether nobody's access depends on it.
    pub fn is_tidying(&self) -> bool {
        matches!(self, Self::Remove { .. })
    }

    /// The last line of defence: to sacctmgr, a name that is empty or has a comma means other users.
    fn check(&self, names: &[String]) -> Result<()> {
        let is_of_jobs =
            matches!(self, Self::Hold { .. } | Self::Cancel { .. } | Self::Release { .. });
        let is_a_job = |it: &str| it.starts_with(|it: char| it.is_ascii_digit());
        let is_safe =
            |it: &String| if is_of_jobs { is_a_job(it) } else { is_slurm_name(it.as_bytes()) };
        ensure!(
            !names.is_empty() && names.iter().all(is_safe),
            "Slurm would take a name for another"
        );
        Ok(())
    }

    /// It is `None` for what is always loaded from a file.
    fn command(&self, cluster: &str, names: &[String]) -> Option<(&'static str, Vec<String>)> {
        let (listed, cluster) =
            (format!("names={}", names.join(",")), format!("clusters={cluster}"));
        let sacctmgr = |words: &[&str]| {
            Some(("sacctmgr", ["-iQ"].iter().chain(words).map(|&it| it.into()).collect()))
        };
        let modify = |filters: &[&str], setting: &str| {
            sacctmgr(&[&["modify", "user", "where", &listed], filters, &["set", setting]].concat())
        };
        let on_jobs = |program, verb: &[&str]| {
            Some((program, verb.iter().map(|&it| it.into()).chain(names.to_vec()).collect()))
        };
        match self {
            Self::TakeAdminLevel => modify(&[], "adminlevel=None"),
            Self::ReturnAdminLevel(level) => modify(&[], &format!("adminlevel={level}")),
            Self::TakeCoordination(account) => {
                sacctmgr(&["delete", "coordinator", &listed, &format!("accounts={account}")])
            }
            Self::ReturnCoordination(account) => {
                sacctmgr(&["add", "coordinator", &listed, &format!("accounts={account}")])
            }
            Self::Close { place, limits, .. } | Self::Reopen { place, limits } => {
                let of_place = place.iter().flat_map(|(account, partition)| {
                    [format!("accounts={account}"), format!("partitions=\"{partition}\"")]
                });
                let words = Vec::from_iter(
                    [listed.clone(), cluster]
                        .into_iter()
                        .chain(of_place)
                        .chain(["set".into()])
                        .chain(limits.clone()),
                );
                sacctmgr(&Vec::from_iter(
                    ["modify", "user", "where"].into_iter().chain(words.iter().map(String::as_str)),
                ))
            }
            Self::Hold { .. } => on_jobs("scontrol", &["hold"]),
            Self::Release { to_owner } => {
                on_jobs("scontrol", &[if *to_owner { "uhold" } else { "release" }])
            }
            Self::Cancel { .. } => on_jobs("scancel", &[]),
            Self::Rename { to } => modify(&[], &format!("newname={to}")),
            Self::AddAccount { .. } => None,
            Self::AddUser { account, default } => {
                let (account, default) = (
                    format!("accounts={account}"),
                    default.as_ref().map(|it| format!("defaultaccount={it}")),
                );
                let words = ["add", "user", &listed, &cluster, &account];
                sacctmgr(&Vec::from_iter(words.into_iter().chain(default.as_deref())))
            }
            Self::MoveAccount { parent } => sacctmgr(&[
                "modify",
                "account",
                "where",
                &listed,
                &cluster,
                "set",
                &format!("parent={parent}"),
            ]),
            Self::SetDefault(account) => modify(&[&cluster], &format!("defaultaccount={account}")),
            Self::Remove { account, .. } => sacctmgr(&[
                "delete",
                "user",
                "where",
                &listed,
                &cluster,
                &format!("accounts={account}"),
            ]),
        }
    }

    pub fn describe(&self, names: &[String]) -> String {
        let names = names.join(", ").escape_debug().to_string();
        let at = |place: &Place| match place {
            None => "every account".into(),
            Some((account, partition)) if partition.is_empty() => account.clone(),
            Some((account, partition)) => format!("{account} in partition {partition}"),
        };
        match self {
            Self::TakeAdminLevel => format!("take the admin level of {names}"),
            Self::TakeCoordination(account) => {
                format!("take the coordination of {account} from {names}")
            }
            Self::Close { place, why, .. } => format!("close {} to {names}: {why}", at(place)),
            Self::Hold { user } => format!("hold the jobs of {user}: {names}"),
            Self::Cancel { user, why } => {
                format!("cancel the jobs of {user}, since {why}: {names}")
            }
            Self::Rename { to } => format!("rename {names} to {to}"),
            Self::AddAccount { parent, .. } => format!("add the account {names} below {parent}"),
            Self::AddUser { account, .. } => format!("add {names} to {account}"),
            Self::MoveAccount { parent } => format!("move the account {names} below {parent}"),
            Self::Reopen { place, .. } => format!("open {} again to {names}", at(place)),
            Self::ReturnAdminLevel(level) => format!("return the admin level {level} to {names}"),
            Self::ReturnCoordination(account) => {
                format!("return the coordination of {account} to {names}")
            }
            Self::SetDefault(account) => format!("make {account} the default account of {names}"),
            Self::Release { to_owner: false } => format!("release the jobs {names}"),
            Self::Release { to_owner: true } => {
                format!("return the hold on the jobs {names} to their owners")
            }
            Self::Remove { account, .. } => format!("remove {names} from {account}"),
        }
    }
}
