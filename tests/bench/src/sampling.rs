//! Taking one sample, in this process or in a new one.

use std::fs;
use std::process::Command;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rig::{Background, Run, built};

use crate::work::Work;

pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let outcome = work();
    (start.elapsed().as_nanos() as f64, outcome)
}

pub fn afresh_sample(work: Work, users: u32) -> f64 {
    let arguments = ["afresh".into(), format!("{work:?}"), users.to_string()];
    Command::new(built::program("nsscache-bench")).args(arguments).ok().trim().parse().unwrap()
}

/// The processor time of a command in nanoseconds, and its peak memory in MB.
pub fn afresh_usage(command: &str) -> (f64, f64) {
    let usage =
        Command::new(built::program("nsscache-bench")).arg("usage").args(command.split(' ')).ok();
    let (nanos, megabytes) = usage.trim().split_once(' ').unwrap();
    (nanos.parse().unwrap(), megabytes.parse().unwrap())
}

pub fn peak_megabytes(process: &Background) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn print_usage(command: &[&str]) {
    Command::new(command[0]).args(&command[1..]).ok();
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let nanos = (usage.user_time() + usage.system_time()).num_nanoseconds();
    println!("{nanos} {}", usage.max_rss() as f64 * 1024.0 / 1e6);
}
