//! The policy in force, and what it says of one user.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use nsscache_common::{Places, access};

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
    match user.map(|user| access::judge(Places::Standard, user.as_bytes())) {
        Some(verdict) if !verdict.is_admitted => steps.fail(
            STEP,
            format!("refuses the user: {}", verdict.why),
            "if that is wrong, change the item or the user's groups; `nsscachectl allow` undoes `deny`",
        ),
        Some(verdict) if state.is_some() => steps.ok(STEP, format!("admits the user: {}", verdict.why)),
        _ => {}
    }
}
