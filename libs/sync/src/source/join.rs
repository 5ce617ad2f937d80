//! Joining a map from another source to the users. Only their names are the same in both.

use foldhash::HashMap;

use crate::progress::Progress;
use crate::source::directory::{Directory, Member, Origin, User};
use crate::summary::Summary;

const AMBIGUOUS: &str = "given nothing from another source, where several entries have the name";

pub fn by_name(all: &mut Directory, mut other: Directory, progress: &dyn Progress) {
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
