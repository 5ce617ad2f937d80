//! The policy in force, and what the decision says of one user.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use nsscache_common::Places;
use nsscache_common::access::{Door, FOLDER, Files, User, decide};

use super::steps::{ENABLE, Steps};
use crate::policy::PolicyStatus;
use crate::refusals::{self, Refused};
use crate::state::StateFile;
use crate::state::sessions::SessionRecord;
use crate::system::pam;

const STEP: &str = "policy";
const ACCESS: &str = "access";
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
    for problem in
        SessionRecord::read(Path::new(FOLDER)).ok().flatten().unwrap_or_default().problems
    {
        steps.fail("sessions", problem, "see docs/reference/sessions.md");
    }
    if StateFile::enabled().path.exists() {
        for path in pam::unhooked() {
            steps.fail(
                ACCESS,
                format!("{path} lacks our check, so it admits users who are shut out"),
                ENABLE,
            );
        }
    }
    let (files, Some(user)) = (Files::new(Places::Standard), user.map(OsStr::as_bytes)) else {
        return;
    };
    let fix = "if that is wrong, change her entry, her groups or the item; `nsscachectl allow` undoes `deny`";
    let refusals = refusals::of_user(user, &[Door::Key, Door::Login, Door::Command], &files);
    for Refused { doors, reason, .. } in &refusals {
        steps.fail(ACCESS, format!("refuses the user for {}: {reason}", doors.join(", ")), fix);
    }
    if let (Ok(it), []) =
        (decide(User::named(user), Door::Login, SystemTime::now(), &files), &refusals[..])
    {
        steps.ok(ACCESS, format!("admits the user: {}", it.permission));
    }
}
