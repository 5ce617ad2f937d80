//! One full reading of every directory, from each of its sources.

use anyhow::Result;
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::clock::now;

use super::bounds::Bounds;
use super::directory::{Directory, Member, Origin, User};
use super::map_files::{self, Downloads};
use super::plan::{self, Source};
use super::{ldap, parallel, scim};
use crate::config::Config;
use crate::progress::{Progress, Summary};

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
    pub downloads: &'a dyn Downloads,
}

impl Sources<'_> {
    pub fn fetch(&self, progress: &dyn Progress) -> Result<Snapshot> {
        let (read_at, fetch) = (now(), |directory| self.fetch_one(directory, progress));
        let directories = match self.config.merged.is_empty() {
            true => vec![Ok(fetch(self.config)?)],
            false => parallel::map(self.config.directories(), fetch),
        };
        Ok(Snapshot { directories, read_at })
    }

    pub(super) fn fetch_one(&self, config: &Config, progress: &dyn Progress) -> Result<Directory> {
        let plan = plan::for_directory(config, self.config, self.maps)?;
        let (bounds, downloads) = (&Bounds::read(config)?, self.downloads);
        let mut parts = plan.iter().map(|(source, request)| match *source {
            Source::Ldap => ldap::fetch(request, bounds, progress),
            Source::Scim => scim::fetch(request, bounds, progress),
            Source::Files(service) => {
                map_files::fetch(service, request, bounds, downloads, progress)
            }
        });
        let mut directory = parts.next().transpose()?.unwrap_or_default();
        for part in parts {
            join_by_name(&mut directory, part?, progress);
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
        user.disabled = user.disabled.or(other.disabled);
        user.expires = user.expires.into_iter().chain(other.expires).min();
        user.primary_group = user.primary_group.take().or(other.primary_group.clone());
    }
    summary.report(progress);
    origins
}
