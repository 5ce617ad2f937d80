//! One run: read both sides, take the steps, and read back until nothing is left to do.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nsscache_common::access::Door;
use nsscache_common::clock::now;
use nsscache_common::{Escaped, Places, count};
use nsscache_generation::policy::{Leavers, OnRevoke, is_slurm_name};

use super::directory::{Directory, Status, Wanted};
use super::observed::{Controller, Details, JobState, Tree, all_accounts};
use super::plan::{Limits, Planner, Review, plan_accounts, plan_jobs};
use super::settings::Settings;
use super::steps::Steps;
use crate::Notes;
use crate::revoked::{Guard, Revoked, Sample, Standing, stamps};
use crate::state::lock;
use crate::state::slurm::SlurmRecord;

/// Each of these waits for the one before: closing, a new association, the default, a removal.
const MAX_PASSES: usize = 6;
const ATTEMPTS: usize = 5;

pub struct Options<'a> {
    pub places: Places<'a>,
    /// The folder of the record.
    pub state: &'a Path,
    /// It is `None` if no policy is in force.
    pub leavers: Option<Leavers>,
    pub allow_removed: usize,
    pub cancels_held: bool,
    pub dry_run: bool,
}

#[derive(Default)]
struct Pass {
    steps: Steps,
    problems: Vec<String>,
    warnings: Vec<String>,
}

/// `notes` are told each change. Gives whether there was any. It fails after doing all that it can.
pub fn run(options: &Options<'_>, notes: &dyn Notes) -> Result<bool> {
    let _lock =
        (!options.dry_run).then(|| lock::wait_for(options.state, lock::SLURM)).transpose()?;
    let mut saved = SlurmRecord::read(options.state)?.unwrap_or_default();
    let mut record = saved.clone();
    let mut save = |record: &SlurmRecord| {
        if *record != saved && !options.dry_run {
            record.write(options.state)?;
            saved = record.clone();
        }
        anyhow::Ok(())
    };
    let outcome = converge(options, &mut record, &mut save, notes);
    record.problems = Vec::from_iter(outcome.as_ref().err().map(|it| format!("{it:#}")));
    let is_saved = save(&record);
    outcome.and_then(|has_changed| is_saved.map(|()| has_changed))
}

fn converge(
    options: &Options<'_>,
    record: &mut SlurmRecord,
    save: &mut dyn FnMut(&SlurmRecord) -> Result<()>,
    notes: &dyn Notes,
) -> Result<bool> {
    let settings = find_cluster(record)?;
    let (mut last, mut complaints) = (Steps::default(), BTreeSet::new());
    let mut number = 0;
    loop {
        let Pass { steps, mut problems, warnings } =
            steady_pass(options, record, settings.is_ok(), number == 0)?;
        if options.dry_run {
            steps
                .parts()
                .for_each(|(step, names)| notes.tell(&format!("would {}", step.describe(names))));
        } else if !steps.0.is_empty() && steps != last && number < MAX_PASSES {
            save(record)?;
            steps.take(&record.cluster, options.state, |step, names, outcome| match outcome {
                Ok(()) => notes.tell(&step.describe(names)),
                Err(error) => drop(complaints.insert(format!("{error:#}"))),
            });
            (last, number) = (steps, number + 1);
            continue;
        }
        warnings.iter().for_each(|it| notes.warn(it));
        problems.extend(settings.map_or_else(|error| Some(format!("{error:#}")), |it| it.fault()));
        let complaints = String::from_iter(complaints.iter().take(3).map(|it| format!("; {it}")));
        let undone = |is_tidying| {
            let mut parts =
                steps.parts().filter(|it| it.0.is_tidying() == is_tidying && !options.dry_run);
            let (step, names) = parts.next()?;
            let more = Some(parts.count())
                .filter(|it| *it > 0)
                .map(|it| format!(", and {}", count(it, "other step")));
            Some(format!(
                "Slurm did not {}{}{complaints}",
                step.describe(names),
                more.unwrap_or_default()
            ))
        };
        undone(true).inspect(|it| notes.warn(it));
        problems.extend(undone(false));
        ensure!(problems.is_empty(), problems.join("; "));
        return Ok(number > 0 || !steps.0.is_empty());
    }
}

/// While slurmctld is down, the limits can still be set that it will start with.
fn find_cluster(record: &mut SlurmRecord) -> Result<Result<Settings>> {
    let settings = match Settings::read() {
        Err(error) if record.cluster.is_empty() => return Err(error),
        Err(error) => return Ok(Err(error)),
        Ok(settings) => settings,
    };
    let (ours, cluster) = (&record.cluster, &settings.cluster);
    ensure!(
        is_slurm_name(cluster.as_bytes()),
        "sacctmgr would mistake the cluster's name {cluster:?}"
    );
    ensure!(
        ours.is_empty() || ours == cluster,
        "the record is that of the cluster {ours}, and this is {cluster}; see --state"
    );
    record.cluster = cluster.clone();
    Ok(Ok(settings))
}

/// A plan from half of one generation and half of the next could take a lock for a lost group.
fn steady_pass(
    options: &Options<'_>,
    record: &mut SlurmRecord,
    has_controller: bool,
    is_first: bool,
) -> Result<Pass> {
    for _ in 0..ATTEMPTS {
        let cluster = record.cluster.clone();
        let read_slurm = || {
            anyhow::Ok((Tree::read(&cluster)?, has_controller.then(Controller::read).transpose()?))
        };
        let (before, rules) = (
            stamps(options.places),
            options.leavers.as_ref().map_or(&[][..], |it| &it.slurm_accounts),
        );
        let (maps, slurm) = thread::scope(|scope| {
            let slurm = scope.spawn(read_slurm);
            let directory = Standing::new(options.places, Door::Job).and_then(Directory::read);
            let maps =
                directory.and_then(|it| Ok((it.wanted(rules)?, it))).context("nothing is changed");
            ((maps, stamps(options.places) == before), slurm.join())
        });
        let ((wanted, mut directory), (tree, controller)) = match maps {
            (maps, true) => (maps?, slurm.map_err(|_| anyhow!("reading Slurm has failed"))??),
            (_, false) => continue,
        };
        let is_new_with_capitals =
            |it: &String| it.contains(char::is_uppercase) && !tree.users.contains_key(it);
        directory.preserves_case =
            wanted.users.keys().any(is_new_with_capitals) && Settings::preserves_case()?;
        return pass(
            options,
            (&wanted, &directory),
            (&tree, controller.as_ref()),
            record,
            is_first,
        );
    }
    bail!("the maps keep changing")
}

fn pass(
    options: &Options<'_>,
    (wanted, directory): (&Wanted, &Directory<'_>),
    (tree, controller): (&Tree, Option<&Controller>),
    saved: &mut SlurmRecord,
    may_retry: bool,
) -> Result<Pass> {
    let (leavers, none, mut record) =
        (options.leavers.clone().unwrap_or_default(), Controller::default(), saved.clone());
    let (has_policy, known) = (options.leavers.is_some(), controller.unwrap_or(&none));
    let limits = Limits {
        has_policy,
        percent: leavers.percent(),
        allow_removed: options.allow_removed,
        may_retry,
    };
    let Review { cases, mut problems, warnings } =
        Review::of((wanted, directory), (tree, known), &mut record.users, &limits);

    let due = Vec::from_iter(cases.iter().filter(|it| {
        record.users.get(&it.name).is_some_and(|record| Planner::needs_details(it, record))
    }));
    let removable = due.iter().filter(|it| it.may_lose_any() && controller.is_some());
    let [due, removable] = [due.clone(), removable.copied().collect()]
        .map(|all| Vec::from_iter(all.iter().map(|it| it.name.as_str())));
    let details = Details::read(&record.cluster, &due, &removable)?;
    let has_saved = cases
        .iter()
        .filter(|it| it.status == Status::Admitted)
        .any(|it| record.users.get(&it.name).is_some_and(|it| !it.rights.coordinates.is_empty()));
    let all_accounts = &if has_saved { all_accounts()? } else { Vec::new() };

    let mut steps = Steps::default();
    plan_accounts(wanted, tree, &mut record.accounts, &mut steps);
    let mut planner = Planner {
        people: directory,
        tree,
        jobs: &known.jobs,
        all_accounts,
        now: now(),
        steps: &mut steps,
        problems: &mut problems,
    };
    for case in &cases {
        planner.plan(
            case,
            details.get(&case.name),
            record.users.entry(case.name.clone()).or_default(),
        );
    }
    record.users.retain(|_, it| *it != Default::default());
    match controller {
        Some(controller) => {
            let ended = users_to_end(
                options,
                &leavers,
                (&directory.standing, controller),
                &mut record,
                &mut problems,
            )?;
            plan_jobs(&controller.jobs, (&cases, directory), &ended, &mut record, &mut steps);
        }
        // Without it, we cannot tell what a removal would lose.
        None => steps.0.retain(|step, _| !step.is_tidying()),
    }
    *saved = record;
    Ok(Pass { steps, problems, warnings })
}

/// Those whose running jobs `on_revoke` ends, less those whom the guard holds.
fn users_to_end(
    options: &Options<'_>,
    leavers: &Leavers,
    (standing, controller): (&Standing<'_>, &Controller),
    record: &mut SlurmRecord,
    problems: &mut Vec<String>,
) -> Result<Vec<Revoked>> {
    if leavers.on_revoke != Some(OnRevoke::End) {
        return Ok(Vec::new());
    }
    let running = controller.jobs.iter().filter(|it| matches!(it.state, JobState::Running(_)));
    let (present, before) = (BTreeSet::from_iter(running.map(|it| it.uid)), stamps(options.places));
    let revoked =
        present.iter().filter_map(|&it| standing.revoked(it).transpose()).collect::<Result<_>>()?;
    let guard = Guard {
        now: now(),
        percent: leavers.percent(),
        is_agreed: options.cancels_held,
        present: present.len(),
        is_shut_out: &|name| standing.against(name).is_some(),
        sample: &|| Sample::take(standing),
    };
    let mut surge = record.surge.clone();
    let [ended, held] = guard.judge(&mut surge, revoked)?;
    // The guard must not judge by other maps than those that shut her out.
    if stamps(options.places) != before {
        return users_to_end(
            options,
            leavers,
            (&Standing::new(options.places, Door::Job)?, controller),
            record,
            problems,
        );
    }
    record.surge = surge;
    problems.extend(held.first().map(|first| {
        format!(
            "many users were shut out at once, so the running jobs of {} go on, such as {}'s; `nsscachectl slurm --cancel-held` ends them",
            count(held.len(), "user"),
            Escaped(&first.name)
        )
    }));
    Ok(ended)
}
