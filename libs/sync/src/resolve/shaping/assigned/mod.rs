//! `assign_ids`: an id, and where needed a name, for each entry that has none. Both are made once, and
//! from then on the entry asks for what the ledger has for it. `docs/reference/cloud.md` has the rules.

mod ids;
mod known;
mod names;
#[cfg(test)]
mod tests;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::Escaped;
use nsscache_generation::identity::MADE;

use super::private_groups;
use crate::progress::Summary;
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{Ledger, release_advice};
use crate::resolve::rules::DirectoryRules;
use crate::source::directory::{Bytes, Claim, Directory, Member, Origin, USUAL_SHELL, User};
pub use ids::ranges;
use ids::{Ids, Range};
use known::Known;
pub use known::{ENTRY_MARK, mark_of};
use names::{Kind, Names};

/// The gid of `users`, for a site that wants no private groups.
const USERS_GID: i64 = 100;

/// What is taken, in all directories. Users and groups share it, since each user has a group.
struct Assigner<'a> {
    inputs: &'a Inputs<'a>,
    ledger: &'a Ledger,
    ids: Ids<'a>,
    names: Names,
}

/// An entry that has no id of its own.
struct Applicant<'c> {
    claim: &'c mut Claim,
    /// What its name is made of, unless the directory gives it one.
    source: Option<Bytes>,
    is_a_newcomer: bool,
}

/// `directories` are in the order of their ranks.
pub fn assign_all(
    inputs: &Inputs<'_>,
    directories: &mut [Option<Directory>],
    ledger: &Ledger,
) -> Result<()> {
    let ranges = ranges(inputs)?;
    if ranges.iter().all(Option::is_none) {
        return Ok(());
    }
    let (ids, names) = (Ids::new(ledger, directories), Names::new(inputs, ledger, directories)?);
    let mut assigner = Assigner { inputs, ledger, ids, names };
    for ((own, directory), range) in inputs.rules.iter().zip(directories).zip(ranges) {
        if let Some((directory, range)) = directory.as_mut().zip(range) {
            assigner.assign(own, directory, &range)?;
        }
    }
    Ok(())
}

impl Assigner<'_> {
    fn assign(
        &mut self,
        own: &DirectoryRules<'_>,
        directory: &mut Directory,
        range: &Range,
    ) -> Result<()> {
        let (settings, Directory { users, groups, .. }) = (own.config.user_settings(), directory);
        drop_repeats(users);
        drop_repeats(groups);
        let has_names =
            groups.iter().flat_map(|it| it.members.iter()).any(|it| matches!(it, Member::Name(_)));
        let before =
            Vec::from_iter(users.iter().take_while(|_| has_names).map(|it| it.claim.name.clone()));

        let known = Known::users(self.inputs, own, &self.ledger.users, users)?;
        let gids = Vec::from_iter(users.iter().map(|it| (it.claim.id, it.gid)));
        let entries = users.iter_mut().map(|it| (names::address_of(it), &mut it.claim)).collect();
        let assigned = self.assign_to(own, (Kind::User, entries), &known, range);
        let shared_gid = (!private_groups::are_wanted(&settings)?).then_some(USERS_GID);
        for at in assigned {
            let (User { claim, gid, shell, primary_group, identities, .. }, (passed_over, given)) =
                (&mut users[at], gids[at]);
            // One that has come with the id which she does not take is passed over too.
            let has_come = passed_over.is_some() && primary_group.take().is_some();
            *gid = given.filter(|_| given != passed_over && !has_come).or(shared_gid).or(claim.id);
            if claim.has_made_name {
                let mark = format!("{MADE}{:016x}", own.entry_id(claim));
                *identities = [mark.as_bytes()].into_iter().chain(identities.iter()).collect();
            }
            if shell.is_empty() {
                *shell = USUAL_SHELL.as_bytes().into();
            }
        }

        let known = Known::groups(self.inputs, own, &self.ledger.groups, groups)?;
        let entries =
            groups.iter_mut().map(|it| (Some(it.claim.name.clone()), &mut it.claim)).collect();
        self.assign_to(own, (Kind::Group, entries), &known, range);
        self.ids.warn_if_filling(range, &settings, self.inputs.progress);

        // A group lists a user as the directory calls her.
        let mut origins = HashMap::<_, Option<&Origin>>::default();
        for (name, user) in before.iter().zip(&*users).filter(|it| it.1.claim.has_made_name) {
            origins.entry(&**name).and_modify(|it| *it = None).or_insert(Some(&user.claim.origin));
        }
        for group in groups.iter_mut().filter(|_| !origins.is_empty()) {
            group.members = group.members.rewritten(|member, new| {
                let named =
                    origins.get(member.value()).filter(|_| matches!(member, Member::Name(_)));
                new.push(named.copied().flatten().map_or(member, |it| Member::Entry(it)));
            });
        }
        Ok(())
    }

    /// Gives the positions of the entries whose ids are not the directory's.
    fn assign_to(
        &mut self,
        own: &DirectoryRules<'_>,
        (kind, entries): (Kind, Vec<(Option<Bytes>, &mut Claim)>),
        known: &Known<'_>,
        range: &Range,
    ) -> Vec<usize> {
        let (mut summary, avoided) = (Summary::of(kind.word()), names::avoided(own));
        let contested = kind.contested(entries.iter().map(|it| &*it.1.name));
        let (mut assigned, mut applicants) = (Vec::new(), Vec::new());
        for (at, (source, claim)) in
            entries.into_iter().enumerate().filter(|it| it.1.1.fault.is_none())
        {
            let holder = known.holder(at, claim, range);
            let held = holder.and_then(|it| it.id);
            if let Some(id) = claim.id {
                let is_assigned = held.is_some_and(|it| range.contains(&it) && i64::from(it) != id);
                if !is_assigned || self.inputs.is_forced {
                    self.ids.refuse_retired(own, claim, held);
                    continue;
                }
                let cause = "keeps its assigned id, though the directory now gives one; --force-write takes that";
                summary.add(cause, || claim.label(kind.word()));
            } else if claim.name.is_empty() && source.is_none() && holder.is_none() {
                continue;
            }
            claim.id = held.map(i64::from);
            let was_made = holder.is_some_and(|it| known.made.contains(&*it.name));
            let mut source =
                source.or_else(|| (was_made || claim.name.is_empty()).then(|| claim.name.clone()));
            let wanted = source.as_ref().filter(|_| !known.gone.is_empty()).map(|it| kind.safe(it));
            if source.is_some() {
                (claim.has_made_name, claim.other_names) = (true, Default::default());
                let kept = holder.map(|it| own.unsuffixed(&it.name));
                if let Some(name) = kept.filter(|it| !avoided.contains(*it)) {
                    (claim.name, source) = (name.into(), None);
                }
            }
            // One that was deleted and made again must go on denying.
            if let Some(old) =
                wanted.filter(|it| known.gone.contains(&*own.suffixed(it.as_bytes())))
                && holder.is_none_or(|it| own.unsuffixed(&it.name) != old.as_bytes())
            {
                claim.other_names = [&old].into_iter().collect();
                let cause = "only denials take it for the group of that name that has gone";
                summary.add(cause, || {
                    format!(
                        "{}; with its name in avoid_names, {}",
                        claim.label(kind.word()),
                        release_advice(&own.suffixed(old.as_bytes()))
                    )
                });
            }
            assigned.push(at);
            applicants.extend((claim.id.is_none() || source.is_some()).then_some(Applicant {
                claim,
                source,
                is_a_newcomer: holder.is_none(),
            }));
        }
        // So that the order of a server's pages decides nothing.
        applicants.sort_by_cached_key(|it| (it.source.clone(), it.claim.entry_id()));
        for Applicant { claim, .. } in applicants.iter_mut().filter(|it| it.claim.id.is_none()) {
            self.ids.give(own, claim, range);
        }
        let mut unnamed = Vec::from_iter(
            applicants
                .into_iter()
                .filter_map(|it| Some((kind.safe(&it.source?), it.claim, it.is_a_newcomer))),
        );
        // All that can have their own names come first, or `ann2` could go to the second ann.
        unnamed.retain_mut(|(name, claim, is_a_newcomer)| {
            let is_free = self.names.is_free(own, name) && !avoided.contains(name.as_bytes());
            if is_free && *is_a_newcomer && contested.contains(name) {
                // Neither gets it, but a denial of that name means both.
                claim.other_names = [&name].into_iter().collect();
            } else if is_free {
                self.names.give(own, claim, name);
                return false;
            }
            true
        });
        for (name, claim, _) in unnamed {
            let (wanted, mut others) =
                (claim.name.clone(), kind.alternatives(&name, claim.entry_id()));
            let other =
                others.find(|it| self.names.is_free(own, it) && !avoided.contains(it.as_bytes()));
            self.names.give(own, claim, &other.unwrap_or_default());
            summary.add("given another name, since its own is taken or kept", || {
                format!("{} for \"{}\"", claim.label(kind.word()), Escaped(&wanted))
            });
        }
        summary.report(self.inputs.progress);
        assigned
    }
}

/// Paging can repeat an entry, which must not pass for its own rival.
fn drop_repeats<T: AsRef<Claim>>(entries: &mut Vec<T>) {
    let mut seen = HashSet::default();
    entries.retain(|it| seen.insert(it.as_ref().origin.clone()));
}
