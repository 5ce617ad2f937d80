//! Running Slurm's own commands, which outlast changes of its protocol.

use std::env;
use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::timeout::output_within;

/// These could hide jobs and nodes, spare jobs, or reach another cluster.
const MISLEADING: [&str; 5] = ["SQUEUE_", "SINFO_", "SCONTROL_", "SCANCEL_", "SLURM_CLUSTERS"];

pub fn run(timeout: Duration, program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if MISLEADING.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    // Times then come as seconds since 1970.
    command.env("SLURM_TIME_FORMAT", "%s");
    output_within(timeout, command.args(arguments))
}
