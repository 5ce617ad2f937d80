//! The entries of a directory that cannot be used, as the ledger and the maps have them.

use std::mem::take;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{claimed_name, lines};

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Holder, Ledger, RestrictionKind};
use crate::resolve::rules::{DirectoryRules, rank_of_origin};
use crate::source::directory::{Claim, Directory, Group, Member, User};
use crate::source::map_files::lines::Reader;
use crate::source::reasons::{self, AS_BEFORE};

/// A directory's holders, by name.
type Holders<'a> = HashMap<&'a [u8], &'a Holder>;

struct Fallback<'a> {
    inputs: &'a Inputs<'a>,
    own: &'a DirectoryRules<'a>,
    ledger: &'a Ledger,
}

/// The groups with which it only joins other directories' groups are given apart.
pub fn entries(
    inputs: &Inputs,
    own: &DirectoryRules,
    ledger: &Ledger,
) -> Result<(Directory, Vec<Group>)> {
    let fallback = Fallback { inputs, own, ledger };
    fallback.check_ledger()?;
    let (users, groups) = (fallback.holders(&ledger.users), fallback.holders(&ledger.groups));
    let mut directory = fallback.read_maps(&users, &groups);
    fallback.restore_users(&mut directory.users, users);
    let contributions = fallback.restore_groups(&mut directory.groups, groups);
    Ok((directory, contributions))
}

impl<'a> Fallback<'a> {
    fn check_ledger(&self) -> Result<()> {
        let (Self { inputs, ledger, .. }, name, rank) = (self, self.own.name, self.own.rank);
        let mut holders = ledger.users.holders.iter().chain(&ledger.groups.holders);
        let could_be_its = rank == 0 || inputs.previous.has(Map::Origin);
        ensure!(
            !(could_be_its && holders.any(|holder| holder.origin.is_empty())),
            "no ledger tells which entries are those of the directory {name}"
        );
        ensure!(
            !ledger.users.holders.is_empty() || usize::from(rank) + 1 == inputs.rules.len(),
            "a first run needs the directory {name}, or those below it could take its names"
        );
        Ok(())
    }

    fn rank(&self, holder: &Holder) -> Option<u8> {
        rank_of_origin(self.inputs.rules, &holder.origin).filter(|_| !holder.origin.is_empty())
    }

    fn holders(&self, table: &'a AccountTable) -> Holders<'a> {
        let its = table.holders.iter().filter(|holder| self.rank(holder) == Some(self.own.rank));
        its.map(|holder| (&*holder.name, holder)).collect()
    }

    fn read_maps(&self, users: &Holders<'_>, groups: &Holders<'_>) -> Directory {
        let mut reader = Reader::default();
        for map in [Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey, Map::Host] {
            let is_its = |name: &[u8]| match map == Map::Group {
                true => groups.contains_key(name) || self.own.may_join(name),
                false => users.contains_key(name),
            };
            // A line that is not valid has granted nothing so far either, so it is left out.
            lines(self.inputs.previous.text(map))
                .filter(|line| is_its(claimed_name(line)))
                .for_each(|line| reader.add(map, line).unwrap_or_default());
        }
        reader.directory.reassign_user_records(|name| Some(users.get(name)?.origin.clone()));
        reader.directory
    }

    /// A holder who has no line keeps her name and id, as a skipped entry.
    fn restore_users(&self, users: &mut Vec<User>, mut holders: Holders<'_>) {
        let disabled = self.ledger.users.restricted(RestrictionKind::Disabled);
        let disabled: HashMap<_, _> =
            disabled.map(|it| (&it.name, reasons::known(&it.why))).collect();
        users.retain_mut(|user| {
            user.disabled = disabled.get(&user.claim.name).copied();
            holders.remove(&*user.claim.name).map(|it| user.claim = self.claim(it, None)).is_some()
        });
        let fault = self.inputs.config.has_map(Map::Passwd).then_some(AS_BEFORE);
        let skipped = self.ledger.users.skipped_origins();
        users.extend(holders.into_values().map(|it| User {
            claim: self.claim(it, fault.or(skipped.contains(&*it.origin).then_some(AS_BEFORE))),
            disabled: disabled.get(&it.name).copied(),
            ..User::default()
        }));
    }

    /// The members that other directories have added are left out, since those say so again.
    fn restore_groups(&self, groups: &mut Vec<Group>, mut holders: Holders<'_>) -> Vec<Group> {
        let (own, users, mut contributions) = (self.own, &self.ledger.users.holders, Vec::new());
        let ranks: HashMap<_, _> = users.iter().map(|it| (&*it.name, self.rank(it))).collect();
        for mut group in take(groups) {
            let holder = holders.remove(&*group.claim.name);
            let stays = |name: &[u8]| match ranks.get(name).copied().flatten() {
                Some(rank) => rank == own.rank || (holder.is_some() && own.may_name(rank)),
                None => holder.is_some(),
            };
            group.members = group.members.rewritten(|member, new| {
                if matches!(member, Member::Name(name) if stays(name)) {
                    new.push(member);
                }
            });
            if let Some(holder) = holder {
                groups.push(Group { claim: self.claim(holder, None), ..group });
            } else {
                (group.claim.rank, group.claim.origin) = (own.rank, own.tagged(&group.claim.name));
                contributions.push(group);
            }
        }
        let skipped = holders.into_values().map(|holder| self.claim(holder, Some(AS_BEFORE)));
        groups.extend(skipped.map(|claim| Group { claim, ..Group::default() }));
        contributions
    }

    fn claim(&self, holder: &Holder, fault: Option<&str>) -> Claim {
        let Holder { name, id, lasting_id, origin } = holder.clone();
        let (id, rank, fault) = (id.map(i64::from), self.own.rank, fault.map(Box::from));
        Claim { origin, lasting_id, name, id, rank, fault, ..Claim::default() }
    }
}
