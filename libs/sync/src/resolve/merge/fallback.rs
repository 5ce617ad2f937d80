//! The entries of a directory that cannot be used, as the ledger and the maps have them.

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{claimed_name, lines};

use super::{DirectoryRules, directory_of, rank_of};
use crate::resolve::ledger::{AccountTable, Holder, Ledger, RestrictionKind};
use crate::resolve::previous::PreviousState;
use crate::source::directory::{Claim, Directory, Group, Member, User};
use crate::source::map_files::lines::Reader;

pub fn entries(
    own: &DirectoryRules<'_>,
    rules: &[DirectoryRules<'_>],
    ledger: &Ledger,
    previous: &PreviousState<'_>,
) -> Result<Directory> {
    let mut holders = ledger.users.holders.iter().chain(&ledger.groups.holders);
    let could_be_its = own.rank == 0 || previous.first_with(Map::Origin).is_some();
    ensure!(
        !(could_be_its && holders.any(|holder| holder.origin.is_empty())),
        "no ledger tells which entries are those of the directory {}",
        own.name
    );
    ensure!(
        !ledger.users.holders.is_empty() || usize::from(own.rank) + 1 == rules.len(),
        "a first run needs the directory {}, or those below it could take its names",
        own.name
    );
    let rank = |holder: &Holder| {
        rank_of(rules, directory_of(&holder.origin)).filter(|_| !holder.origin.is_empty())
    };
    let [mut users, mut groups] = [&ledger.users, &ledger.groups].map(|table: &AccountTable| {
        let its = table.holders.iter().filter(|holder| rank(holder) == Some(own.rank));
        its.map(|holder| (&*holder.name, holder)).collect::<HashMap<_, _>>()
    });

    let mut reader = Reader::default();
    for map in [Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey, Map::Host] {
        let is_its = |name: &[u8]| {
            if map == Map::Group {
                groups.contains_key(name) || own.may_join(name)
            } else {
                users.contains_key(name)
            }
        };
        // A line that is not valid gives nobody anything now either.
        lines(previous.text(map))
            .filter(|line| is_its(claimed_name(line)))
            .for_each(|line| reader.add(map, line).unwrap_or_default());
    }
    let mut kept = reader.directory;
    kept.reassign_user_records(|name| Some(users.get(name)?.origin.clone()));
    let claim = |holder: &Holder, fault: Option<&str>| Claim {
        origin: holder.origin.clone(),
        lasting_id: holder.lasting_id,
        name: holder.name.clone(),
        id: holder.id.map(i64::from),
        rank: own.rank,
        fault: fault.map(Box::from),
        ..Claim::default()
    };

    // What the other directories have put into its groups is theirs to say again.
    let ranks: HashMap<_, _> =
        ledger.users.holders.iter().map(|holder| (&*holder.name, rank(holder))).collect();
    for mut group in std::mem::take(&mut kept.groups) {
        let holder = groups.remove(&*group.claim.name);
        let stays = |name: &[u8]| match ranks.get(name).copied().flatten() {
            Some(rank) => rank == own.rank || (holder.is_some() && own.may_name(rank)),
            None => holder.is_some(),
        };
        group.members = group.members.rewritten(|member, new| {
            if matches!(member, Member::Name(name) if stays(name)) {
                new.push(member);
            }
        });
        match holder {
            Some(holder) => kept.groups.push(Group { claim: claim(holder, None), ..group }),
            None => {
                (group.claim.rank, group.claim.origin) = (own.rank, own.tagged(&group.claim.name));
                kept.contributions.push(group);
            }
        }
    }
    let disabled = ledger
        .users
        .restrictions
        .iter()
        .filter(|restriction| restriction.kind == RestrictionKind::Disabled);
    let disabled: HashSet<_> = disabled.map(|restriction| &restriction.name).collect();
    kept.users.retain_mut(|user| {
        user.disabled = disabled
            .contains(&user.claim.name)
            .then_some("it was when its directory was last read");
        users.remove(&*user.claim.name).map(|holder| user.claim = claim(holder, None)).is_some()
    });
    // Those without a line keep their names and ids.
    let unserved = |holder| claim(holder, Some("it was when its directory was last read"));
    kept.users
        .extend(users.into_values().map(|it| User { claim: unserved(it), ..User::default() }));
    kept.groups
        .extend(groups.into_values().map(|it| Group { claim: unserved(it), ..Group::default() }));
    Ok(kept)
}
