//! Several directories as one. `docs/reference/merge.md` has the rules.

mod conflicts;

mod fallback;
mod holders;
mod homes;
mod rules;

use anyhow::Result;
use foldhash::HashMap;

use crate::resolve::ledger::Ledger;
use crate::resolve::previous::PreviousState;
use crate::source::directory::{Bytes, Claim, Directory, Member, Origin, lasting_id};
pub use holders::HolderDirectories;
pub use rules::{DirectoryRules, directory_of, rank_of};

/// `None` stands for a directory that cannot be used, whose entries stay as the maps have them.
pub fn combine(
    rules: &[DirectoryRules<'_>],
    mut directories: Vec<Option<Directory>>,
    ledger: &Ledger,
    previous: &PreviousState<'_>,
) -> Result<Directory> {
    for (own, directory) in rules.iter().zip(&mut directories) {
        directory.iter_mut().for_each(|directory| mark(own, directory));
    }
    let fill = |(own, directory): (&DirectoryRules<'_>, Option<Directory>)| match directory {
        Some(directory) => Ok((directory, true)),
        None => fallback::entries(own, rules, ledger, previous).map(|directory| (directory, false)),
    };
    let filled = rules.iter().zip(directories).map(fill).collect::<Result<Vec<_>>>()?;
    let (mut all, mut are_fresh) = (Directory::default(), Vec::new());
    for (directory, is_fresh) in filled {
        all.append(directory);
        are_fresh.push(is_fresh);
    }
    all.is_partly_kept = are_fresh.contains(&false);
    for own in rules.iter().filter(|own| are_fresh[usize::from(own.rank)] && own.changes_entries())
    {
        mark_members(own, rules, &mut all);
    }
    if rules.len() > 1 {
        holders::check_order(rules, ledger)?;
        conflicts::refuse(rules, &mut all, ledger, previous);
        homes::refuse_shared(rules, &mut all.users, previous);
    }
    for user in &mut all.users {
        let own = &rules[usize::from(user.claim.rank)];
        let gid = user.gid.filter(|_| rules.len() == 1).filter(|&gid| gid != conflicts::USERS_GID);
        user.claim.fault = user.claim.fault.take().or_else(|| own.range_fault("gid", gid));
    }
    Ok(all)
}

/// Gives the entries the marks of their directory, so that none can pass for another's.
fn mark(own: &DirectoryRules<'_>, directory: &mut Directory) {
    if !own.changes_entries() {
        return;
    }
    let mark_claim = |claim: &mut Claim, id_word| {
        claim.rank = own.rank;
        claim.origin = own.tagged(&claim.origin);
        if own.rank > 0 {
            claim.lasting_id =
                claim.lasting_id.and_then(|id| lasting_id(own.name, &id.to_be_bytes()));
        }
        claim.name = own.suffixed(&claim.name);
        claim.other_names = claim.other_names.iter().map(|name| own.suffixed(name)).collect();
        claim.fault = claim.fault.take().or_else(|| own.range_fault(id_word, claim.id));
    };
    let mark_sid =
        |sid: &mut Option<Bytes>| *sid = sid.take().map(|sid| own.tagged(&sid)[..].into());
    for user in &mut directory.users {
        if let Some(home) = own.suffixed_home(&user.home, &user.claim.name) {
            user.home = home;
        }
        mark_claim(&mut user.claim, "uid");
        mark_sid(&mut user.primary_group);
    }
    for mut group in std::mem::take(&mut directory.groups) {
        let name = group.claim.name.clone();
        mark_claim(&mut group.claim, "gid");
        mark_sid(&mut group.sid);
        if own.may_join(&name) {
            group.claim.name = name;
            directory.contributions.push(group);
        } else {
            directory.groups.push(group);
        }
    }
    directory.reassign_user_records(|origin| Some(own.tagged(origin)));
    directory.withheld_members =
        directory.withheld_members.values().map(|&silence| (own.rank, silence)).collect();
}

/// A member is one of the directory's own, unless it has no such user and may name another's.
fn mark_members(own: &DirectoryRules<'_>, rules: &[DirectoryRules<'_>], all: &mut Directory) {
    let (mut by_name, mut by_origin) = (HashMap::default(), HashMap::default());
    for Claim { name, origin, rank, .. } in
        all.users.iter().map(|user| &user.claim).filter(|_| own.names_others())
    {
        by_name.entry((&**name, *rank)).or_insert(origin);
        by_origin.insert(&**origin, origin);
    }
    let others = || rules.iter().filter(|other| other.rank != own.rank && own.may_name(other.rank));
    let of_name = |name: &[u8]| -> Option<Origin> {
        let theirs = others().find_map(|other| by_name.get(&(name, other.rank)))?;
        Some(Origin::clone(by_name.get(&(&*own.suffixed(name), own.rank)).unwrap_or(theirs)))
    };
    let of_origin = |origin: &[u8]| {
        let known = [own]
            .into_iter()
            .chain(others())
            .find_map(|it| by_origin.get(&*it.tagged(origin)).copied());
        known.cloned().unwrap_or_else(|| own.tagged(origin))
    };
    let groups = all.groups.iter_mut().chain(&mut all.contributions);
    for group in groups.filter(|group| group.claim.rank == own.rank) {
        for members in
            group.unread.iter_mut().map(|(_, members)| members).chain([&mut group.members])
        {
            *members = members.rewritten(|member, new| match member {
                Member::Name(name) => match of_name(name) {
                    Some(origin) => new.push(Member::Entry(&origin)),
                    None => new.push(Member::Name(&own.suffixed(name))),
                },
                Member::Entry(origin) => new.push(Member::Entry(&of_origin(origin))),
                Member::Group(origin) => new.push(Member::Group(&own.tagged(origin))),
                Member::Unmatched(_) => new.push(member),
            });
        }
    }
}
