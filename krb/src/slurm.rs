//! What Slurm says, through its own commands, which outlast changes of its protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::time::output_within;

/// For a caller who waits.
pub const SHORT: Duration = Duration::from_secs(3);
pub const LONG: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum TimeLimit {
    Seconds(u64),
    Unlimited,
}

impl TimeLimit {
    /// As Slurm prints one: `[[DAYS-]HOURS:]MINUTES:SECONDS`.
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
    let rows = match run(
        SHORT,
        "squeue",
        &["-h", "-a", "-t", "all", "-o", "%A %U %T %N", "-j", &id.to_string()],
    ) {
        Err(error) if error.to_string().contains("Invalid job id") => return Ok(None),
        rows => rows?,
    };
    // An array's id also lists its other tasks.
    let start = format!("{id} ");
    let Some(row) = rows.lines().find_map(|row| row.strip_prefix(&start)) else { return Ok(None) };
    let mut words = row.split(' ');
    let uid = words.next().and_then(|uid| uid.parse().ok()).context("squeue gave no uid")?;
    let runs = ["RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"];
    let list = match (words.next(), words.next()) {
        (Some(state), Some(list)) if runs.contains(&state) => list,
        _ => "",
    };
    let nodes = if list.contains('[') {
        run(SHORT, "scontrol", &["show", "hostnames", list])?.lines().map(String::from).collect()
    } else {
        list.split_terminator(',').map(String::from).collect()
    };
    Ok(Some(Job { uid, nodes }))
}

/// Those with a job that waits or runs.
pub fn busy_uids() -> Result<BTreeSet<u32>> {
    // Left to itself, squeue lists only some of the states from which a job goes on.
    let rows = run(LONG, "squeue", &["-h", "-a", "-t", "all", "-o", "%U %T"])?;
    let over =
        "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT";
    let is_live = |row: &&str| !over.split(' ').any(|state| row.split(' ').nth(1) == Some(state));
    let uid = |row: &str| row.split(' ').next()?.parse().ok();
    rows.lines().filter(is_live).map(|row| uid(row).context("squeue gave no uid")).collect()
}

/// What seldom changes.
#[derive(Default)]
pub struct Layout {
    /// Each node's `NodeName`, `NodeHostname` and `NodeAddr`, in lower case.
    pub names: BTreeMap<String, Vec<String>>,
    /// Each partition's limit for a job that names none. The default partition is also `""`.
    limits: BTreeMap<String, u64>,
}

impl Layout {
    pub fn read(patience: Duration) -> Result<Self> {
        let mut layout = Self::default();
        for row in run(patience, "sinfo", &["-h", "-a", "-N", "-o", "%N %n %o %P %L %l"])?.lines() {
            let [node, host, address, partition, default, most] =
                Vec::from_iter(row.split(' '))[..]
            else {
                continue;
            };
            layout.names.insert(node.into(), [node, host, address].map(str::to_lowercase).into());
            let limit = TimeLimit::parse(default).or(TimeLimit::parse(most));
            if let Some(TimeLimit::Seconds(limit)) = limit {
                layout.limits.insert(partition.trim_end_matches('*').into(), limit);
                layout.limits.extend(partition.ends_with('*').then(|| (String::new(), limit)));
            }
        }
        Ok(layout)
    }

    pub fn time_limit(&self, partitions: Option<&str>) -> Option<u64> {
        partitions
            .unwrap_or_default()
            .split(',')
            .filter_map(|it| self.limits.get(it))
            .max()
            .copied()
    }
}

fn run(patience: Duration, program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    // These could hide jobs and nodes, or show another cluster's.
    let starts = ["SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_CLUSTERS"];
    for (name, _) in env::vars_os() {
        if starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    output_within(patience, command.args(arguments))
}
