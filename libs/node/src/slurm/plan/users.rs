//! The steps that bring one user's limits, rights, default account and associations to what her case says.

use std::collections::BTreeSet;
use std::iter;

use nsscache_generation::policy::is_slurm_name;

use super::cases::{Case, Gate, Removal};
use crate::slurm::directory::{People, Status};
use crate::slurm::observed::{Association, Details, Job, LIMITS, Tree};
use crate::slurm::steps::{Place, Step, Steps};
use crate::state::slurm::{Closed, UserRecord};

/// A closed association stays for this many seconds, since its use for fair share would go with it.
const KEPT_FOR: u64 = 7 * 24 * 3600;

pub struct Planner<'a> {
    pub people: &'a dyn People,
    pub tree: &'a Tree,
    pub jobs: &'a [Job],
    /// Those of every cluster. They are needed only to return a coordinator's rights.
    pub all_accounts: &'a [String],
    pub now: u64,
    pub steps: &'a mut Steps,
    pub problems: &'a mut Vec<String>,
}

impl Planner<'_> {
    pub fn needs_details(case: &Case<'_>, record: &UserRecord) -> bool {
        let has_closed = case.associations.iter().any(|it| matches!(it.1, Gate::Closed(_)));
        let is_due = has_closed
            || case.is_stillborn
            || record.default.is_some()
            || record.rights != Default::default();
        is_due && is_slurm_name(case.name.as_bytes())
    }

    pub fn plan(&mut self, case: &Case<'_>, details: Option<&Details>, record: &mut UserRecord) {
        let name = &case.name;
        if !is_slurm_name(name.as_bytes()) {
            self.problems.extend((!case.is_all_open()).then(|| {
                format!("the associations of {name:?} stay open, since sacctmgr could take that name for another")
            }));
            return;
        }
        self.plan_limits(case, record);
        if !record.accounts.is_empty() && case.can_be_renamed(self.people, self.tree) {
            self.steps.add(Step::Rename { to: case.present_name.clone() }, name);
            return self.plan_rights(case, details, record);
        }
        let default =
            case.missing.first().filter(|_| case.associations.is_empty()).map(|&it| it.to_owned());
        record.is_new |= default.is_some();
        for &account in case.missing.iter().filter(|_| !case.is_stillborn) {
            self.steps
                .add(Step::AddUser { account: account.into(), default: default.clone() }, name);
            record.accounts.insert(account.into());
            record.uid = self.people.uid_of(name);
        }
        self.plan_rights(case, details, record);
        if let Some(details) = details {
            self.plan_default(case, details, record);
            self.plan_removals(case, details, record);
        }
    }

    fn plan_limits(&mut self, case: &Case<'_>, record: &mut UserRecord) {
        let is_uniform =
            case.associations.windows(2).all(|it| closed_limits(it[0].1) == closed_limits(it[1].1));
        let (mut closing, mut opening) = (BTreeSet::new(), Vec::new());
        for &(association, gate) in &case.associations {
            let (number, key) = (closed_limits(gate), association.key());
            let mut closed = record.closed.remove(&key).unwrap_or_default();
            let (is_due, restored) = compare(&association.limits, number, &mut closed);
            let place = Some((association.account.clone(), association.partition.clone()));
            closing.extend(is_due.then(|| (place.clone().filter(|_| !is_uniform), number)));
            opening.push((place, restored));
            closed.since =
                (number == LIMITS.len() && !is_due).then(|| closed.since.unwrap_or(self.now));
            record.closed.extend((closed != Closed::default()).then_some((key, closed)));
        }
        let why = match &case.status {
            Status::Waiting(reason) | Status::Barred { reason, .. } => reason.clone(),
            Status::Admitted => "no group of hers has that account".into(),
            Status::Unknown => "the maps lack her".into(),
        };
        for (place, number) in closing {
            let limits = LIMITS[..number].iter().map(|it| format!("{it}=0")).collect();
            self.steps.add(Step::Close { place, limits, why: why.clone() }, &case.name);
        }
        // One command then serves all who had no limits of their own.
        if opening.windows(2).all(|it| it[0].1 == it[1].1) {
            opening = Vec::from_iter(opening.pop().map(|it| (Place::None, it.1)));
        }
        for (place, limits) in opening.into_iter().filter(|it| !it.1.is_empty()) {
            self.steps.add(Step::Reopen { place, limits }, &case.name);
        }
    }

    /// An operator or a coordinator could lift her own limits and holds.
    fn plan_rights(&mut self, case: &Case<'_>, details: Option<&Details>, record: &mut UserRecord) {
        let (Some(Details { rights: present, .. }), saved, name) =
            (details, &mut record.rights, &case.name)
        else {
            return;
        };
        match case.status {
            Status::Barred { .. } => {
                if present.admin_level.is_some() {
                    saved.admin_level = present.admin_level.clone();
                    self.steps.add(Step::TakeAdminLevel, name);
                }
                // Slurm lists the accounts below hers too, and those return with it.
                let above = |account: &String| {
                    iter::successors(self.tree.parents.get(account), |it| {
                        self.tree.parents.get(*it)
                    })
                };
                let is_top =
                    |account: &&String| !above(account).any(|it| present.coordinates.contains(it));
                for account in present.coordinates.iter().filter(is_top) {
                    saved.coordinates.insert(account.clone());
                    self.steps.add(Step::TakeCoordination(account.clone()), name);
                }
            }
            Status::Admitted => {
                saved.admin_level.take_if(|_| present.admin_level.is_some());
                saved.coordinates.retain(|it| {
                    !present.coordinates.contains(it) && self.all_accounts.contains(it)
                });
                saved
                    .admin_level
                    .iter()
                    .for_each(|it| self.steps.add(Step::ReturnAdminLevel(it.clone()), name));
                saved
                    .coordinates
                    .iter()
                    .for_each(|it| self.steps.add(Step::ReturnCoordination(it.clone()), name));
            }
            Status::Waiting(_) | Status::Unknown => {}
        }
    }

    /// A plain `sbatch` has to go on working, and her own choice comes back with its account.
    fn plan_default(&mut self, case: &Case<'_>, details: &Details, record: &mut UserRecord) {
        let open = Vec::from_iter(
            case.associations.iter().filter(|it| it.1 == Gate::Open).map(|it| &it.0.account),
        );
        let is_ours = |[own, given]: &[String; 2]| {
            *given == details.default || (*own == details.default && !open.contains(&own))
        };
        record.default = record.default.take().filter(is_ours);
        let own = record.default.as_ref().map_or(&details.default, |it| &it[0]).clone();
        let best = [&own, &details.default]
            .into_iter()
            .find(|it| open.contains(it))
            .or(open.first().copied());
        if let Some(best) = best.filter(|it| **it != details.default) {
            self.steps.add(Step::SetDefault(best.clone()), &case.name);
            if *best != own {
                record.default = Some([own.clone(), best.clone()]);
            }
        }
    }

    /// Only what holds nothing of the site's is deleted. The rest stays closed.
    fn plan_removals(&mut self, case: &Case<'_>, details: &Details, record: &UserRecord) {
        // With rights, she could make it again as one that is not ours. They would also go with her last.
        if [&details.rights, &record.rights].iter().any(|it| **it != Default::default()) {
            return;
        }
        // So would her choice of a default account.
        let has_a_choice_to_lose =
            case.associations.len() > 1 && case.associations.iter().all(|it| it.1 != Gate::Open);
        let is_due = |&(association, gate): &(&Association, Gate)| {
            let (account, closed) = (&association.account, record.closed.get(&association.key()));
            let is_old = closed
                .and_then(|it| it.since)
                .map(|since| self.now.saturating_sub(since) >= KEPT_FOR);
            let has_own_limits = match closed {
                Some(closed) => closed.saved.iter().any(|it| it.as_deref() != Some("")),
                None => association.limits.iter().any(|it| !it.is_empty()),
            };
            let is_time = match gate {
                Gate::Closed(Removal::Soon) => is_old.is_some_and(|it| {
                    it || !(details.used.contains(account) || has_a_choice_to_lose)
                }),
                Gate::Closed(Removal::Later) => is_old == Some(true),
                Gate::Closed(Removal::Never) | Gate::NoNewJobs => false,
                Gate::Open => case.is_stillborn && record.accounts.contains(account),
            };
            is_time
                && !has_own_limits
                && association.partition.is_empty()
                && !details.customised.contains(account)
                && !self.jobs.iter().any(|it| Some(it.uid) == record.uid && it.account == *account)
        };
        let kept = BTreeSet::from_iter(
            case.associations.iter().filter(|it| !is_due(it)).map(|it| &it.0.account),
        );
        let may_all_go = kept.is_empty() && case.missing.is_empty();
        for account in
            case.associations.iter().map(|it| &it.0.account).filter(|it| !kept.contains(it))
        {
            let is_default = *account == details.default || case.associations.len() == 1;
            if may_all_go || (!is_default && !case.is_stillborn) {
                self.steps.add(Step::Remove { is_default, account: account.clone() }, &case.name);
            }
        }
    }
}

/// How many of [`LIMITS`] are to be 0.
fn closed_limits(gate: Gate) -> usize {
    match gate {
        Gate::Open => 0,
        Gate::NoNewJobs => 2,
        Gate::Closed(_) => LIMITS.len(),
    }
}

/// Gives whether any of the first `number` limits has yet to become 0, and the settings that bring
/// the others back. A value that is not our 0 is the site's.
fn compare(present: &[String; 4], number: usize, closed: &mut Closed) -> (bool, Vec<String>) {
    let (mut is_due, mut restored) = (false, Vec::new());
    for (at, (present, saved)) in present.iter().zip(&mut closed.saved).enumerate() {
        match (at < number, present == "0") {
            (true, false) => (*saved, is_due) = (Some(present.clone()), true),
            (true, true) => {}
            (false, true) => {
                restored.extend(
                    saved.as_ref().map(|it| {
                        format!("{}={}", LIMITS[at], if it.is_empty() { "-1" } else { it })
                    }),
                );
            }
            (false, false) => *saved = None,
        }
    }
    (is_due, restored)
}
