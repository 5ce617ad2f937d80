//! Joining a map from another source to the users. Only their names are the same in both.

use foldhash::HashMap;

use crate::progress::Progress;
use crate::source::directory::{Directory, Member, Origin, User};
use crate::summary::Summary;

pub fn by_name(all: &mut Directory, mut other: Directory, progress: &dyn Progress) {
    let theirs = std::mem::take(&mut other.users);
    let mut namesakes = HashMap::<&[u8], Vec<&User>>::default();
    theirs.iter().for_each(|user| namesakes.entry(&user.claim.name).or_default().push(user));
    let (mut origins, mut summary) = (HashMap::<&[u8], Origin>::default(), Summary::of("user"));
    for user in &mut all.users {
        let Some(found) = namesakes.get(&*user.claim.name) else { continue };
        let mut fitting =
            found.iter().filter(|it| found.len() == 1 || it.claim.id == user.claim.id);
        let (Some(twin), None) = (fitting.next(), fitting.next()) else {
            summary.add(
                "given nothing from another source, where several entries have the name",
                || user.claim.label("user"),
            );
            continue;
        };
        origins.entry(&twin.claim.origin).or_insert(user.claim.origin.clone());
        user.disabled = user.disabled.or(twin.disabled);
        user.expires = user.expires.into_iter().chain(twin.expires).min();
        user.primary_group = user.primary_group.take().or(twin.primary_group.clone());
    }
    summary.report(progress);
    other.reassign_user_records(|origin| origins.get(origin).cloned());
    for group in other.groups.iter_mut().filter(|_| !origins.is_empty()) {
        group.members = group.members.rewritten(|member, new| match member {
            Member::Entry(origin) => {
                new.push(Member::Entry(origins.get(origin).map_or(origin, |it| it)))
            }
            Member::Name(_) | Member::Group(_) | Member::Unmatched(_) => new.push(member),
        });
    }
    all.append(other);
}
