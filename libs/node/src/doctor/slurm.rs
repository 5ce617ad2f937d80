//! Whether Slurm heeds the limits of `nsscachectl slurm`, on a machine that has to do with that.

use std::path::Path;

use nsscache_common::access::FOLDER;

use super::steps::Steps;
use crate::Warnings;
use crate::policy::Enforcer;
use crate::slurm::Settings;
use crate::state::slurm::{self, SlurmRecord};
use crate::system::programs;

const STEP: &str = "slurm";

pub fn check(steps: &mut Steps) {
    let record = SlurmRecord::read(Path::new(slurm::FOLDER)).ok().flatten();
    let leavers =
        Enforcer::new(Path::new(FOLDER), true, &Warnings(&|_| {})).leavers().ok().flatten();
    let has_rules = leavers.is_some_and(|it| !it.slurm_accounts.is_empty());
    if record.is_none() && !(has_rules && programs::find("scontrol").is_some()) {
        return;
    }
    let fault = match Settings::read() {
        Ok(settings) => settings.fault(),
        Err(error) => return steps.warn(STEP, format!("{error:#}"), "see whether slurmctld runs"),
    };
    match &fault {
        Some(fault) => steps.fail(
            STEP,
            fault,
            "use slurmdbd with AccountingStorageEnforce=associations,limits in slurm.conf",
        ),
        None => steps.ok(STEP, "Slurm enforces the limits of associations"),
    }
    for qos in Settings::overriding_qos().unwrap_or_default() {
        steps.warn(STEP, qos, "clear its GrpSubmitJobs and GrpJobs; until then, `nsscachectl slurm --follow` holds or cancels such jobs");
    }
    for account in Settings::self_governed_accounts() {
        let detail = format!(
            "every user of {account} is its coordinator, and can lift our limits while she is shut out"
        );
        steps.warn(STEP, detail, "give it Flags=NoUsersAreCoords, and name its coordinators");
    }
    let problems = record.into_iter().flat_map(|it| it.problems);
    for problem in problems.filter(|it| Some(it) != fault.as_ref()) {
        steps.fail(STEP, problem, "see `nsscachectl slurm --dry-run`");
    }
}
