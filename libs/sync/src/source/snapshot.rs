//! One full reading of every directory, from each of its sources.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result};
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::clock::now;

use super::background::{Background, GRACE, StillReading};
use super::bounds::Bounds;
use super::directory::{Directory, Member, Origin, User};
use super::ldap::Servers;
use super::map_files::{self, Downloads};
use super::plan::{self, Request, Source};
use super::{entra, ldap, scim};
use crate::config::Config;
use crate::progress::{DeferredWarnings, Progress, Summary};

/// The directories as they were at one time.
pub struct Snapshot {
    /// In the order of [`Config::directories`].
    pub(crate) directories: Vec<Result<Directory>>,
    /// Every change from before this is in those that could be read. Seconds since 1970.
    pub read_at: u64,
}

/// What a run reads.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub config: &'a Config,
    /// The users are read along with these, since they decide whose entries count.
    pub maps: &'a [Map],
    pub downloads: &'a Arc<dyn Downloads>,
}

/// How often the threads of merged directories are looked at.
const TICK: Duration = Duration::from_millis(20);

impl Sources<'_> {
    /// While one of several directories keeps the others waiting, these are read again and again,
    /// and `meanwhile` gets each such snapshot to write.
    pub fn fetch(
        &self,
        progress: &dyn Progress,
        meanwhile: &mut dyn FnMut(Snapshot),
    ) -> Result<Snapshot> {
        let read_at = now();
        if self.config.merged.is_empty() {
            let of = |directory| Snapshot { directories: vec![Ok(directory)], read_at };
            return self
                .fetch_one(self.config, progress, Some(&mut |it| meanwhile(of(it))))
                .map(of);
        }
        let ranks = 0..self.config.directories().count();
        let mut running = Vec::from_iter(ranks.clone().map(|it| Some(self.in_background(it))));
        let mut outcomes = Vec::from_iter(ranks.clone().map(|_| None::<Result<Directory>>));
        let (mut due, mut took) = (None::<Instant>, Duration::ZERO);
        while outcomes.iter().any(Option::is_none) {
            for (slot, outcome) in running.iter_mut().zip(&mut outcomes) {
                let Some(reading) = slot else { continue };
                let Some(new) = reading.wait(Instant::now() + TICK, progress) else { continue };
                if new.is_ok() {
                    took = took.max(reading.start.elapsed());
                    due.get_or_insert(Instant::now() + GRACE.max(took));
                }
                (*slot, *outcome) = (None, Some(new));
            }
            if due
                .take_if(|due| *due <= Instant::now() && outcomes.iter().any(Option::is_none))
                .is_some()
            {
                let copy = |it: &Option<Result<Directory>>| match it {
                    Some(Ok(directory)) => Ok(directory.clone()),
                    _ => Err(StillReading.into()),
                };
                meanwhile(Snapshot { directories: outcomes.iter().map(copy).collect(), read_at });
                for rank in ranks.clone().filter(|&it| matches!(outcomes[it], Some(Ok(_)))) {
                    running[rank].get_or_insert_with(|| self.in_background(rank));
                }
            }
        }
        Ok(Snapshot { directories: outcomes.into_iter().flatten().collect(), read_at })
    }

    pub(super) fn in_background(&self, rank: usize) -> Background {
        let (config, maps, downloads) =
            (self.config.clone(), self.maps.to_vec(), Arc::clone(self.downloads));
        Background::start(move |progress| {
            let own = config.directories().nth(rank).context("no such directory")?;
            Sources { config: &config, maps: &maps, downloads: &downloads }
                .fetch_one(own, progress, None)
        })
    }

    /// While a further server or source keeps the users' own waiting, that is read again and again,
    /// and `meanwhile` gets each such reading.
    fn fetch_one(
        &self,
        config: &Config,
        progress: &dyn Progress,
        mut meanwhile: Option<&mut dyn FnMut(Directory)>,
    ) -> Result<Directory> {
        let (plan, bounds) =
            (plan::for_directory(config, self.config, self.maps)?, &Bounds::read(config)?);
        let Some((first, others)) = plan.split_first() else { return Ok(Directory::default()) };
        let downloads = &**self.downloads;
        let read = |(source, request): &(Source, Request<'_>),
                    servers,
                    bounds: &Bounds,
                    progress: &dyn Progress| match *source {
            Source::Ldap => ldap::fetch(request, servers, bounds, progress),
            Source::Scim => scim::fetch(request, bounds, progress),
            Source::Entra => entra::fetch(request, bounds, progress),
            Source::Files(service) => {
                map_files::fetch(service, request, bounds, downloads, progress)
            }
        };
        let further =
            if first.0 == Source::Ldap { ldap::further_maps(&first.1)? } else { Vec::new() };
        let start = Instant::now();
        let mut directory = read(first, Servers::First, bounds, progress)?;
        let awaited =
            Vec::from_iter(further.iter().chain(others.iter().flat_map(|it| &it.1.maps)).copied());
        if awaited.is_empty() {
            return Ok(directory);
        }
        let (pause, (done, ended)) = (GRACE.max(start.elapsed()), mpsc::channel::<()>());
        let (of_further, of_others) = thread::scope(|scope| {
            let rest = scope.spawn(|| {
                let _done = done;
                let of_further =
                    (!further.is_empty()).then(|| read(first, Servers::Further, bounds, progress));
                (
                    of_further,
                    Vec::from_iter(
                        others.iter().map(|it| read(it, Servers::All, bounds, progress)),
                    ),
                )
            });
            while let Some(meanwhile) = meanwhile.as_mut()
                && ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
            {
                let quiet = DeferredWarnings::default();
                let again =
                    Bounds::read(config).and_then(|it| read(first, Servers::First, &it, &quiet));
                directory = again.unwrap_or(std::mem::take(&mut directory));
                let mut early = directory.clone();
                early.append(Directory::failed(awaited.iter().copied(), &StillReading.into()));
                meanwhile(early);
            }
            rest.join().unwrap_or_else(|it| panic::resume_unwind(it))
        });
        of_further.transpose()?.into_iter().for_each(|it| directory.append(it));
        for (part, (_, request)) in of_others.into_iter().zip(others) {
            let failed = |error| Directory::failed(request.maps.iter().copied(), &error);
            join_by_name(&mut directory, part.unwrap_or_else(failed), progress);
        }
        Ok(directory)
    }
}

const AMBIGUOUS: &str = "given nothing from another source, where several entries have the name";

/// Joins a map from another source to the users. Only their names are the same in both.
pub(super) fn join_by_name(all: &mut Directory, mut other: Directory, progress: &dyn Progress) {
    let origins = match_users(&mut all.users, std::mem::take(&mut other.users), progress);
    other.reassign_user_records(|origin| origins.get(origin).cloned());
    for group in other.groups.iter_mut().filter(|_| !origins.is_empty()) {
        group.members = group.members.rewritten(|member, new| match member {
            Member::Entry(it) => new.push(Member::Entry(origins.get(it).map_or(it, |own| own))),
            Member::Name(_) | Member::Group(_) | Member::Unmatched(_) => new.push(member),
        });
    }
    all.append(other);
}

/// Gives each user the locks of her match among `others`, and maps that one's origin to hers.
fn match_users(
    users: &mut [User],
    others: Vec<User>,
    progress: &dyn Progress,
) -> HashMap<Origin, Origin> {
    let mut by_name = HashMap::<&[u8], Vec<&User>>::default();
    others.iter().for_each(|user| by_name.entry(&user.claim.name).or_default().push(user));
    let (mut origins, mut summary) = (HashMap::default(), Summary::of("user"));
    for user in users {
        let Some(found) = by_name.get(&*user.claim.name) else { continue };
        let mut matches =
            found.iter().filter(|it| found.len() == 1 || it.claim.id == user.claim.id);
        let (Some(other), None) = (matches.next(), matches.next()) else {
            summary.add(AMBIGUOUS, || user.claim.label("user"));
            continue;
        };
        origins.entry(other.claim.origin.clone()).or_insert(user.claim.origin.clone());
        if user.disabled.is_none() {
            (user.disabled, user.is_lock_configured) = (other.disabled, other.is_lock_configured);
        }
        user.hidden_lock = user.hidden_lock.or(other.hidden_lock);
        user.shown_locks |= other.shown_locks;
        user.claim.changed_at = user.claim.changed_at.max(other.claim.changed_at);
        user.expires = user.expires.into_iter().chain(other.expires).min();
        user.primary_group = user.primary_group.take().or(other.primary_group.clone());
    }
    summary.report(progress);
    origins
}
