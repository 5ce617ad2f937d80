//! Taking one sample, in this process or in a new one.

use std::env;
use std::process::Command;
use std::time::Instant;

use rig::Run;

use crate::work::Work;

pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let outcome = work();
    (start.elapsed().as_nanos() as f64, outcome)
}

pub fn afresh_sample(work: Work, users: u32) -> f64 {
    let arguments = ["afresh".into(), format!("{work:?}"), users.to_string()];
    Command::new(env::current_exe().unwrap()).args(arguments).ok().trim().parse().unwrap()
}
