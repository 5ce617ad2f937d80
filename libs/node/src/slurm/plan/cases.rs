//! Which of each user's associations are to be open, with the guard against losing too many at once.

use std::collections::{BTreeMap, BTreeSet};

use nsscache_common::count;
use nsscache_generation::guard::is_too_many;
use nsscache_generation::policy::is_slurm_name;

use crate::slurm::directory::{Obstacle, People, Status, Wanted};
use crate::slurm::observed::{Association, Controller, Tree};
use crate::state::slurm::{Closed, UserRecord};

const MAX_NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Open,
    NoNewJobs,
    Closed(Removal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Never,
    /// What is only absent may be a fault that passes.
    Later,
    /// Her group lists others and not her.
    Soon,
}

pub struct Case<'a> {
    /// As Slurm has it.
    pub name: String,
    /// As the maps have it.
    pub present_name: String,
    pub status: Status,
    pub associations: Vec<(&'a Association, Gate)>,
    /// The accounts that she is to get.
    pub missing: Vec<&'a str>,
    /// Whether we have made her before slurmctld could know her, so that it refuses her.
    pub is_stillborn: bool,
}

pub struct Limits {
    /// Without a policy, the loss of any association is held.
    pub has_policy: bool,
    pub percent: f64,
    pub allow_removed: usize,
    /// Whether a user whom slurmctld refuses is to be made again. Once in a run is enough.
    pub may_retry: bool,
}

pub struct Review<'a> {
    pub cases: Vec<Case<'a>>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Case<'_> {
    pub fn is_all_open(&self) -> bool {
        self.associations.iter().all(|it| it.1 == Gate::Open)
    }

    pub fn may_lose_any(&self) -> bool {
        self.is_stillborn
            || self
                .associations
                .iter()
                .any(|it| matches!(it.1, Gate::Closed(Removal::Soon | Removal::Later)))
    }
}

impl<'a> Review<'a> {
    pub fn of(
        (wanted, people): (&'a Wanted, &dyn People),
        (tree, controller): (&'a Tree, &Controller),
        records: &mut BTreeMap<String, UserRecord>,
        limits: &Limits,
    ) -> Self {
        follow_renames(people, tree, records);
        let mut review =
            Self { cases: Vec::new(), problems: Vec::new(), warnings: wanted.warnings.clone() };
        let mut unknown = Vec::new();
        for (name, associations) in &tree.users {
            let known = controller.uids.get(name).copied();
            let mut case = Case::of_known(
                name,
                associations,
                (wanted, people),
                known,
                records.entry(name.clone()).or_default(),
            );
            if known == Some(None)
                && case.status == Status::Admitted
                && !case.is_stillborn
                && !wanted.accounts_of(name).is_empty()
            {
                review.warnings.push(format!("slurmctld did not know {name} when it started, and refuses her for up to an hour; restart it"));
            }
            unknown.extend(case.is_stillborn.then(|| name.clone()));
            case.is_stillborn &= limits.may_retry;
            review.cases.push(case);
        }
        review.problems.extend((!unknown.is_empty()).then(|| {
            format!(
                "slurmctld does not know {} yet; a later run adds them again",
                some_of(&unknown)
            )
        }));
        let mut waiting = review
            .cases
            .iter()
            .filter_map(|it| if let Status::Waiting(why) = &it.status { Some(why) } else { None });
        review.problems.extend(waiting.next().map(|why| {
            format!("Slurm takes no new jobs from {}: {why}", count(waiting.count() + 1, "user"))
        }));
        review.add_newcomers(wanted, people, tree);
        review.guard(records, limits);
        review
    }

    fn add_newcomers(&mut self, wanted: &'a Wanted, people: &dyn People, tree: &Tree) {
        let mut taken = BTreeSet::from_iter(
            self.cases
                .iter()
                .flat_map(|it| [&it.name, &it.present_name])
                .map(|it| it.to_ascii_lowercase()),
        );
        let known = BTreeSet::from_iter(self.cases.iter().map(|it| it.present_name.clone()));
        let mut unresolved = Vec::new();
        for (name, accounts) in
            wanted.users.iter().filter(|it| !tree.users.contains_key(it.0) && !known.contains(it.0))
        {
            if people.status(name) != Status::Admitted {
                continue;
            }
            match people.obstacle(name) {
                Some(Obstacle::Unresolved) => unresolved.push(name.clone()),
                // slurmdbd compares names without their case, also where it keeps that.
                None if taken.insert(name.to_ascii_lowercase()) => self.cases.push(Case {
                    name: name.clone(),
                    present_name: name.clone(),
                    status: Status::Admitted,
                    associations: Vec::new(),
                    missing: accounts.iter().map(String::as_str).collect(),
                    is_stillborn: false,
                }),
                _ => self.warnings.push(format!(
                    "{name} is left out: capitals need Parameters=PreserveCaseUser in slurmdbd.conf, and no other user of that name"
                )),
            }
        }
        self.problems.extend((!unresolved.is_empty()).then(|| {
            format!("this machine does not resolve {}, so Slurm would refuse them; see `nsscachectl doctor`", some_of(&unresolved))
        }));
    }

    /// Leaves open what would be closed only for a lost membership, if that is too much at once.
    fn guard(&mut self, records: &mut BTreeMap<String, UserRecord>, limits: &Limits) {
        let before = records.values().map(|it| it.accounts.len()).sum();
        let mut absent = BTreeMap::new();
        for case in self.cases.iter().filter(|it| !matches!(it.status, Status::Barred { .. })) {
            let Some(record) = records.get(&case.name) else { continue };
            let is_closed =
                |it: &Association| record.closed.get(&it.key()).is_some_and(Closed::is_whole);
            let lost = case.associations.iter().filter(|it| {
                matches!(it.1, Gate::Closed(Removal::Soon | Removal::Later)) && !is_closed(it.0)
            });
            absent.extend(lost.map(|(it, _)| {
                ((case.name.clone(), it.account.clone()), record.held.contains(&it.account))
            }));
        }
        let is_held = !limits.has_policy
            || is_too_many(
                absent.values().filter(|was_held| !**was_held).count(),
                before,
                limits.percent,
            );
        absent.retain(|_, was_held| *was_held || is_held);
        if absent.len() <= limits.allow_removed {
            absent.clear();
        }
        for case in &mut self.cases {
            let held = absent
                .range((case.name.clone(), String::new())..)
                .take_while(|it| it.0.0 == case.name);
            let held = BTreeSet::from_iter(held.map(|it| it.0.1.clone()));
            let open = if matches!(case.status, Status::Waiting(_)) {
                Gate::NoNewJobs
            } else {
                Gate::Open
            };
            case.associations
                .iter_mut()
                .filter(|it| held.contains(&it.0.account))
                .for_each(|it| it.1 = open);
            records.get_mut(&case.name).into_iter().for_each(|it| it.held = held.clone());
        }
        self.problems.extend((!absent.is_empty()).then(|| {
            let names = Vec::from_iter(absent.keys().map(|(user, account)| format!("{user} in {account}")));
            let (cause, number) = (if limits.has_policy { "they are too many at once" } else { "no policy is in force" }, names.len());
            format!("the loss of {} is held, since {cause}: {}; `nsscachectl slurm --allow-removed {number}` lets it through", count(number, "association"), some_of(&names))
        }));
    }
}

impl<'a> Case<'a> {
    /// `known` is the uid that slurmctld has for her, if it has heard of her.
    fn of_known(
        name: &str,
        associations: &'a [Association],
        (wanted, people): (&'a Wanted, &dyn People),
        known: Option<Option<u32>>,
        record: &mut UserRecord,
    ) -> Self {
        let mut status = people.status(name);
        let renamed = record
            .uid
            .or(known.flatten())
            .filter(|_| status == Status::Unknown && !record.has_left)
            .and_then(|it| people.name_of(it));
        let present_name = renamed
            .filter(|it| it != name && people.may_have_been(it, name))
            .inspect(|it| status = people.status(it))
            .unwrap_or(name.into());
        let (hers, has) = (wanted.accounts_of(&present_name), |account: &str| {
            associations.iter().any(|it| it.account == account)
        });

        record.accounts.retain(|it| has(it));
        record.closed.retain(|key, _| associations.iter().any(|it| it.key() == *key));
        let is_adopted = |it: &&Association| {
            status != Status::Unknown && wanted.accounts.get(&it.account).is_some_and(|it| it.adopt)
        };
        record.accounts.extend(associations.iter().filter(is_adopted).map(|it| it.account.clone()));
        record.uid =
            people.uid_of(&present_name).or(record.uid).filter(|_| !record.accounts.is_empty());
        record.is_new &= known.flatten().is_none();

        record.has_left = match status {
            Status::Barred { is_gone, .. } => is_gone,
            Status::Admitted => false,
            Status::Waiting(_) | Status::Unknown => record.has_left,
        };
        // Another service's user is let in again. One whom nobody knows any more is not.
        let has_saved = !record.closed.is_empty() || record.rights != Default::default();
        if status == Status::Unknown && has_saved && people.resolves(name) {
            status = Status::Admitted;
        }

        let gate = |association: &Association| {
            let (account, was_closed) = (
                &association.account,
                record.closed.get(&association.key()).is_some_and(Closed::is_whole),
            );
            let (is_ours, is_lost) = (record.accounts.contains(account), !hers.contains(account));
            let has_others = wanted.accounts.get(account).is_some_and(|it| it.has_members);
            match &status {
                Status::Barred { is_gone: true, .. } if is_ours => Gate::Closed(Removal::Later),
                Status::Barred { .. } => Gate::Closed(Removal::Never),
                Status::Admitted if is_ours && is_lost && has_others => Gate::Closed(Removal::Soon),
                Status::Waiting(_) if was_closed => Gate::Closed(Removal::Never),
                _ if is_ours && is_lost => Gate::Closed(Removal::Later),
                Status::Unknown if was_closed => Gate::Closed(Removal::Never),
                Status::Waiting(_) => Gate::NoNewJobs,
                Status::Admitted | Status::Unknown => Gate::Open,
            }
        };
        let may_gain = status == Status::Admitted && present_name == name;
        Self {
            name: name.into(),
            associations: associations.iter().map(|it| (it, gate(it))).collect(),
            missing: hers.iter().map(String::as_str).filter(|it| may_gain && !has(it)).collect(),
            is_stillborn: may_gain && record.is_new && known == Some(None),
            present_name,
            status,
        }
    }

    /// Whether Slurm can be told her present name.
    pub fn can_be_renamed(&self, people: &dyn People, tree: &Tree) -> bool {
        let to = &self.present_name;
        *to != self.name
            && is_slurm_name(to.as_bytes())
            && !tree.users.keys().any(|it| it.eq_ignore_ascii_case(to))
            && people.obstacle(to).is_none()
    }
}

/// Moves the record of each user whom Slurm now has under her new name, and drops those whom it lacks.
fn follow_renames(people: &dyn People, tree: &Tree, records: &mut BTreeMap<String, UserRecord>) {
    let gone = Vec::from_iter(records.keys().filter(|it| !tree.users.contains_key(*it)).cloned());
    for record in
        Vec::from_iter(gone.iter().filter_map(|it| records.remove(it)).filter(|it| !it.has_left))
    {
        if let Some(name) =
            record.uid.and_then(|it| people.name_of(it)).filter(|it| tree.users.contains_key(it))
        {
            records.entry(name).or_insert(record);
        }
    }
}

fn some_of(names: &[String]) -> String {
    let more = (names.len() > MAX_NAMED).then(|| format!("and {} more", names.len() - MAX_NAMED));
    Vec::from_iter(names.iter().take(MAX_NAMED).cloned().chain(more)).join(", ")
}
