//! The policy in force, and what it says of one user.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use nsscache_common::Places;
use nsscache_common::access::{Door, Files, User, decide};

use super::steps::Steps;
use crate::policy::PolicyStatus;

const STEP: &str = "policy";
const APPLY: &str = "run `nsscachectl policy apply`, or see why the pull does not";

pub fn check(user: Option<&OsStr>, steps: &mut Steps) {
    let state = PolicyStatus::of(Places::Standard)
        .inspect_err(|error| steps.fail(STEP, format!("{error:#}"), APPLY));
    let state = state.ok().flatten();
    if let Some(state) = &state {
        let (problems, warnings) = state.findings(Places::Standard);
        problems.iter().for_each(|problem| steps.fail(STEP, problem, APPLY));
        warnings
            .iter()
            .for_each(|warning| steps.warn(STEP, warning, "see docs/reference/policy.md"));
    }
    let files = Files::new(Places::Standard);
    let Some(user) = user else { return };
    let fix =
        "if that is wrong, change the item or the user's groups; `nsscachectl allow` undoes `deny`";
    match decide(User::named(user.as_bytes()), Door::Login, SystemTime::now(), &files) {
        Err(refusal) => steps.fail(STEP, format!("refuses the user: {refusal}"), fix),
        Ok(it) if state.is_some() => steps.ok(STEP, format!("admits the user: {}", it.permission)),
        Ok(_) => {}
    }
}
