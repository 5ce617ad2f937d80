//! What Slurm says, through its own commands, which outlast changes of its protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use nsscache_node::system::slurm::run;

/// The short timeout applies while a caller waits for the answer.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
pub const LONG_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum TimeLimit {
    Seconds(u64),
    Unlimited,
}

impl TimeLimit {
    /// Reads a limit as Slurm prints one: `[[DAYS-]HOURS:]MINUTES:SECONDS`.
    pub fn parse(text: &str) -> Option<Self> {
        if matches!(text, "UNLIMITED" | "infinite") {
            return Some(Self::Unlimited);
        }
        let parts = text.rsplit([':', '-']).zip([1, 60, 3_600, 86_400]);
        let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
        seconds.sum::<Option<_>>().map(Self::Seconds)
    }
}

#[derive(Clone)]
pub struct Job {
    pub uid: u32,
    /// Where it runs. There are none while it waits, or once it is ending.
    pub nodes: BTreeSet<String>,
}

pub fn job(id: u32) -> Result<Option<Job>> {
    let arguments = ["-h", "-a", "-t", "all", "-o", "%A %U %T %N", "-j", &id.to_string()];
    let rows = match run(SHORT_TIMEOUT, "squeue", &arguments) {
        Err(error) if error.to_string().contains("Invalid job id") => return Ok(None),
        rows => rows?,
    };
    // An array's id also lists its other tasks.
    let start = format!("{id} ");
    let Some(row) = rows.lines().find_map(|row| row.strip_prefix(&start)) else { return Ok(None) };
    let mut words = row.split(' ');
    let uid = words.next().and_then(|uid| uid.parse().ok()).context("squeue gave no uid")?;
    let running = ["RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"];
    let list = match (words.next(), words.next()) {
        (Some(state), Some(list)) if running.contains(&state) => list,
        _ => "",
    };
    let nodes = if list.contains('[') {
        let names = run(SHORT_TIMEOUT, "scontrol", &["show", "hostnames", list])?;
        names.lines().map(String::from).collect()
    } else {
        list.split_terminator(',').map(String::from).collect()
    };
    Ok(Some(Job { uid, nodes }))
}

/// The users who have a job that waits or runs.
pub fn uids_with_jobs() -> Result<BTreeSet<u32>> {
    // Left to itself, squeue lists only some of the states from which a job goes on.
    let rows = run(LONG_TIMEOUT, "squeue", &["-h", "-a", "-t", "all", "-o", "%U %T"])?;
    let ended =
        "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT";
    let is_live = |row: &&str| !ended.split(' ').any(|state| row.split(' ').nth(1) == Some(state));
    let uid = |row: &str| row.split(' ').next()?.parse().ok();
    rows.lines().filter(is_live).map(|row| uid(row).context("squeue gave no uid")).collect()
}

/// The cluster's nodes and partitions, which seldom change.
#[derive(Default)]
pub struct Layout {
    /// Each node's `NodeName`, `NodeHostname` and `NodeAddr`, in lower case.
    pub names: BTreeMap<String, [String; 3]>,
    /// Each partition's limit for a job that names none. The default partition is also `""`.
    limits: BTreeMap<String, u64>,
}

impl Layout {
    pub fn read(timeout: Duration) -> Result<Self> {
        let mut layout = Self::default();
        for row in run(timeout, "sinfo", &["-h", "-a", "-N", "-o", "%N %n %o %P %L %l"])?.lines() {
            let [node, host, address, partition, default, max] = Vec::from_iter(row.split(' '))[..]
            else {
                continue;
            };
            layout.names.insert(node.into(), [node, host, address].map(str::to_lowercase));
            let limit = TimeLimit::parse(default).or(TimeLimit::parse(max));
            if let Some(TimeLimit::Seconds(limit)) = limit {
                layout.limits.insert(partition.trim_end_matches('*').into(), limit);
                layout.limits.extend(partition.ends_with('*').then(|| (String::new(), limit)));
            }
        }
        Ok(layout)
    }

    pub fn time_limit(&self, partitions: Option<&str>) -> Option<u64> {
        let names = partitions.unwrap_or_default().split(',');
        names.filter_map(|name| self.limits.get(name)).max().copied()
    }
}
