//! Limits are not enough for jobs: a QOS can override them, and Slurm may be set to ignore them.

use std::collections::{BTreeMap, HashMap};

use nsscache_common::Escaped;

use super::cases::{Case, Gate};
use crate::revoked::Revoked;
use crate::slurm::directory::{People, Status};
use crate::slurm::observed::{Job, JobState};
use crate::slurm::steps::{Step, Steps};
use crate::state::slurm::SlurmRecord;

/// A job may start in the moment between the limits and the hold, and clocks differ a little.
const LEEWAY: u64 = 2;

/// `ended` are the users whose running jobs are to end.
pub fn plan_jobs(
    jobs: &[Job],
    (cases, people): (&[Case<'_>], &dyn People),
    ended: &[Revoked],
    record: &mut SlurmRecord,
    steps: &mut Steps,
) {
    let cases = HashMap::<_, _>::from_iter(cases.iter().map(|it| (it.present_name.as_str(), it)));
    let (mut owners, mut held) = (HashMap::new(), BTreeMap::new());
    for job in jobs {
        let owner = |name: String| (people.status(&name), name);
        let (status, name) = owners.entry(job.uid).or_insert_with(|| {
            people.name_of(job.uid).map_or((Status::Unknown, String::new()), owner)
        });
        let (case, user) = (cases.get(name.as_str()), Escaped(name.as_bytes()).to_string());
        let is_barred = matches!(status, Status::Barred { .. });
        let closed = case.into_iter().flat_map(|it| &it.associations).filter(|(it, gate)| {
            matches!(gate, Gate::Closed(_)) && (is_barred || it.account == job.account)
        });
        let is_closed = is_barred || closed.clone().next().is_some();
        let may_return = !is_closed && !name.is_empty() && !matches!(status, Status::Waiting(_));
        match (job.state, record.jobs.get(&job.name).copied()) {
            (JobState::Waiting | JobState::HeldByOwner, saved)
            | (JobState::HeldBySlurm, saved @ None)
                if is_closed =>
            {
                held.insert(job.name.clone(), saved.unwrap_or(job.state != JobState::Waiting));
                steps.add_job(Step::Hold { user }, &job.name);
            }
            (JobState::HeldByAdmin | JobState::HeldBySlurm, Some(to_owner)) => {
                // Of the second kind, no reading would tell that it is done.
                if !may_return || job.state == JobState::HeldByAdmin {
                    held.insert(job.name.clone(), to_owner);
                }
                if may_return {
                    steps.add_job(Step::Release { to_owner }, &job.name);
                }
            }
            (JobState::Running(start), _) => {
                let of_user = case.and_then(|it| record.users.get(&it.name));
                let since = closed.filter_map(|it| of_user?.closed.get(&it.0.key())?.since).max();
                let slipped = since
                    .filter(|it| start > it + LEEWAY)
                    .map(|_| "they have started past her limits".into());
                let why = ended
                    .iter()
                    .find(|it| it.uid == job.uid)
                    .map(|it| it.reason.clone())
                    .or(slipped);
                why.into_iter().for_each(|why| {
                    steps.add_job(Step::Cancel { user: user.clone(), why }, &job.name)
                });
            }
            _ => {}
        }
    }
    record.jobs = held;
}
