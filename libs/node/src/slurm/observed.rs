//! What Slurm has now, as its commands print it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::state::slurm::Rights;
use crate::system::slurm;

/// The first two refuse new jobs, and the others keep those that wait from starting. A QOS overrides
/// each one that it has too, so there are two of a kind.
pub const LIMITS: [&str; 4] = ["MaxSubmitJobs", "GrpSubmitJobs", "MaxJobs", "GrpJobs"];

/// What else an administrator can set on an association. The share is 1 unless she has.
const OTHER_SETTINGS: &str = "Share,Priority,QOS,DefaultQOS,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobsAccrue,\
    GrpWall,MaxTRES,MaxTRESMins,MaxTRESRunMins,MaxTRESPerNode,MaxJobsAccrue,MaxWall,MinPrioThreshold";

/// One argument may have 128 KiB.
pub const NAMES_A_CALL: usize = 500;

const TIMEOUT: Duration = Duration::from_secs(120);
const NO_UID: u32 = u32::MAX - 1;

/// One cluster's part of slurmdbd's records.
#[derive(Clone, Default)]
pub struct Tree {
    /// By account.
    pub parents: BTreeMap<String, String>,
    pub users: BTreeMap<String, Vec<Association>>,
}

#[derive(Clone, Debug, Default)]
pub struct Association {
    pub account: String,
    pub partition: String,
    /// Those of [`LIMITS`] that it has by itself. The others are empty.
    pub limits: [String; 4],
}

/// What slurmctld has.
#[derive(Default)]
pub struct Controller {
    /// It is `None` for a user whom its machine did not know when it heard of her.
    pub uids: BTreeMap<String, Option<u32>>,
    pub jobs: Vec<Job>,
}

/// A job or a task of an array that waits or runs.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// What scontrol and scancel take.
    pub name: String,
    pub uid: u32,
    pub account: String,
    pub state: JobState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum JobState {
    #[default]
    Waiting,
    HeldByOwner,
    HeldByAdmin,
    /// As after a failed launch. It goes on showing that reason, whoever holds it.
    HeldBySlurm,
    /// Since then.
    Running(u64),
    Ending,
}

/// What is asked only about the few users who need it.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub default: String,
    pub rights: Rights,
    /// The accounts in which she has a setting that was made by hand.
    pub customised: Vec<String>,
    /// Those in which her use counts for fair share.
    pub used: Vec<String>,
}

impl Tree {
    pub fn read(cluster: &str) -> Result<Self> {
        let mut tree = Self::default();
        let (filter, format) = (
            format!("clusters={cluster}"),
            format!("{},Account,Partition,ParentName,User", LIMITS.join(",")),
        );
        for row in show("assoc", &["woplimits", &filter], &format)?.lines() {
            let [a, b, c, d, account, partition, parent, user] = fields(row)?.map(String::from);
            if user.is_empty() {
                tree.parents.insert(account, parent);
            } else {
                tree.users.entry(user).or_default().push(Association {
                    account,
                    partition,
                    limits: [a, b, c, d],
                });
            }
        }
        Ok(tree)
    }
}

impl Association {
    pub fn key(&self) -> String {
        format!("{}/{}", self.account, self.partition)
    }
}

impl Controller {
    pub fn read() -> Result<Self> {
        let users = slurm::run(TIMEOUT, "scontrol", &["-o", "show", "assoc_mgr", "flags=users"])?;
        // Without enforcement, a job's account is any text, and could pass for further rows.
        let mark = format!("{:x}|", RandomState::new().hash_one(()));
        let format = format!("{mark}%i|%U|%T|%Q|%S|%r|%a");
        let rows = slurm::run(
            TIMEOUT,
            "squeue",
            &["-h", "-a", "-r", "--local", "-t", "all", "-o", &format],
        )?;
        let rows = rows.lines().filter_map(|row| row.strip_prefix(&mark));
        let jobs = rows.filter_map(|row| Job::parse(row).transpose()).collect::<Result<_>>()?;
        Ok(Self { uids: users.lines().filter_map(user_in).collect(), jobs })
    }
}

impl Job {
    fn parse(row: &str) -> Result<Option<Self>> {
        let [name, uid, state, priority, start, reason, account] = fields(row)?;
        let state = match (state, priority, reason) {
            ("PENDING", "0", "JobHeldAdmin") | ("SPECIAL_EXIT", ..) => JobState::HeldByAdmin,
            ("PENDING", "0", "JobHeldUser") => JobState::HeldByOwner,
            ("PENDING", "0", _) | ("REQUEUE_HOLD" | "RESV_DEL_HOLD", ..) => JobState::HeldBySlurm,
            ("PENDING" | "REQUEUED" | "REQUEUE_FED", ..) => JobState::Waiting,
            (
                "RUNNING" | "CONFIGURING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING",
                ..,
            ) => JobState::Running(start.parse().unwrap_or_default()),
            ("COMPLETING" | "STAGE_OUT", ..) => JobState::Ending,
            _ => return Ok(None),
        };
        let uid = uid.parse().with_context(|| format!("squeue printed {row:?}"))?;
        Ok(Some(Self { name: name.into(), uid, account: account.into(), state }))
    }
}

impl Details {
    /// `removable` are those of `users` for whom `customised` and `used` are needed.
    pub fn read(
        cluster: &str,
        users: &[&str],
        removable: &[&str],
    ) -> Result<BTreeMap<String, Self>> {
        let (mut all, filter) = (BTreeMap::<_, Self>::new(), format!("clusters={cluster}"));
        for names in users.chunks(NAMES_A_CALL).map(|it| format!("names={}", it.join(","))) {
            for row in show(
                "user",
                &["withcoord", &names, &filter],
                "DefaultAccount,AdminLevel,Coordinators,User",
            )?
            .lines()
            {
                let [default, level, accounts, user] = fields(row)?;
                let admin_level =
                    ["Operator", "Administrator"].contains(&level).then(|| level.into());
                let rights = Rights {
                    admin_level,
                    coordinates: accounts.split_terminator(',').map(String::from).collect(),
                };
                all.insert(
                    user.into(),
                    Self { default: default.into(), rights, ..Self::default() },
                );
            }
        }
        for names in removable.chunks(NAMES_A_CALL).map(|it| format!("users={}", it.join(","))) {
            for row in show(
                "assoc",
                &["woplimits", &names, &filter],
                &format!("User,Account,{OTHER_SETTINGS}"),
            )?
            .lines()
            {
                let [user, account, share, rest] = fields(row)?;
                if !["1", ""].contains(&share) || rest.contains(|it| it != '|') {
                    all.entry(user.into()).or_default().customised.push(account.into());
                }
            }
            for row in slurm::run(
                TIMEOUT,
                "scontrol",
                &["-o", "show", "assoc_mgr", "flags=assoc", &names],
            )?
            .lines()
            {
                let is_used = word_after(row, "UsageRaw/Norm/Efctv=")
                    .is_some_and(|it| !it.starts_with("0.00/"));
                if let (true, Some((user, _)), Some(account)) =
                    (is_used, user_in(row), word_after(row, "Account="))
                {
                    all.entry(user).or_default().used.push(account.into());
                }
            }
        }
        Ok(all)
    }
}

/// Those of every cluster.
pub fn all_accounts() -> Result<Vec<String>> {
    Ok(show("account", &[], "Account")?.lines().map(String::from).collect())
}

fn show(what: &str, filters: &[&str], format: &str) -> Result<String> {
    let format = format!("format={format}");
    slurm::run(TIMEOUT, "sacctmgr", &[&["-nP", "show", what], filters, &[&format]].concat())
}

fn fields<const N: usize>(row: &str) -> Result<[&str; N]> {
    Vec::from_iter(row.splitn(N, '|'))
        .try_into()
        .ok()
        .with_context(|| format!("Slurm printed {row:?}"))
}

fn word_after<'a>(row: &'a str, key: &str) -> Option<&'a str> {
    row.split(' ').find_map(|word| word.strip_prefix(key))
}

/// From `UserName=NAME(UID)`.
fn user_in(row: &str) -> Option<(String, Option<u32>)> {
    let (name, uid) = word_after(row, "UserName=")?.strip_suffix(')')?.rsplit_once('(')?;
    Some((name.into(), uid.parse().ok().filter(|it| *it != NO_UID)))
}
