//! The users who are served, and finding one of them.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record};
use nsscache_generation::guard::{Guard, Names};
use nsscache_generation::named_lines;

use super::held::{UNKNOWN_ORIGIN, hold_users};
use super::homes::Homes;
use super::inputs::Inputs;
use super::ledger::{AccountTable, Assignment, Restriction, RestrictionKind};
use super::merge::Merged;
use super::rules::rank_of_origin;
use super::user_checks::UserChecks;
use crate::progress::{DeferredWarnings, Progress};
use crate::source::directory::{Bytes, Claim, Directory, Member, Origin, User};
use crate::source::list::List;
use crate::source::reasons::HAS_LEFT;

pub struct UserList {
    assignment: Assignment<User>,
    /// The accepted names side by side, or each of a million memberships would miss the CPU's cache.
    names: List,
    aliases: Vec<(Vec<u8>, Origin)>,
    /// The names and uids that these entries hold.
    locked_and_skipped: Vec<(Bytes, Option<u32>)>,
}

/// An index of a [`UserList`].
pub struct Users<'a> {
    /// Sorted by name.
    pub accepted: &'a [User],
    /// The name of each accepted user who is not disabled.
    pub active_names: Vec<Option<&'a [u8]>>,
    by_origin: HashMap<&'a [u8], usize>,
    by_name: HashMap<&'a [u8], usize>,
    /// The origins of the users whose renames are held, by the names that they would have.
    aliases: HashMap<&'a [u8], &'a [u8]>,
    pub skipped_names: HashSet<&'a [u8]>,
    pub skipped_origins: HashSet<&'a [u8]>,
    renumbered: &'a HashSet<(Bytes, Option<u32>)>,
    /// For each new name, the old one.
    pub renamed: &'a HashMap<Bytes, Bytes>,
    pub locked_and_skipped: &'a [(Bytes, Option<u32>)],
}

impl UserList {
    /// `merged` has the users' keys and shadow fields, and gets those of the users who are held.
    pub fn assign(
        inputs: &Inputs<'_>,
        mut users: Vec<User>,
        merged: &mut Merged,
        table: &mut AccountTable,
        guard: &mut Guard,
    ) -> Result<Self> {
        let homes = inputs.config.has_map(Map::Passwd).then(|| Homes::new(inputs));
        homes.iter().for_each(|homes| homes.refuse_taken(&mut users, table));
        let assign = |users, entries: &Directory, progress: &dyn Progress| {
            let mut checks = UserChecks::new(inputs, entries)?;
            let assigned = table.assign(
                users,
                &mut checks,
                (inputs.rules, inputs.read_at, inputs.is_forced),
                progress,
            );
            checks.tolerated.report(progress);
            anyhow::Ok(assigned)
        };
        let warnings = DeferredWarnings::default();
        let (mut assignment, mut next) = assign(users, &merged.entries, &warnings)?;
        match hold_users(inputs, (table, &mut assignment), merged, guard)? {
            Some(users) => (assignment, next) = assign(users, &merged.entries, inputs.progress)?,
            None => warnings.report(inputs.progress),
        }
        let locked = assignment.skipped.iter().filter(|it| it.disabled.is_some());
        let locked = locked.filter_map(|it| Some(&table.holders[it.claim.holder? as usize]));
        let locked_and_skipped = locked.map(|it| (it.name.clone(), it.id)).collect();
        *table = next;

        let disabled = assignment.accepted.iter().filter_map(|user| {
            Some(Restriction::new(RestrictionKind::Disabled, &user.claim, user.disabled?))
        });
        table.restrictions.extend(disabled);
        let kept = kept_leavers(inputs, table)?;
        if !kept.is_empty() {
            assignment.accepted.extend(kept);
            assignment.accepted.sort_by(|a, b| a.claim.name.cmp(&b.claim.name));
        }
        homes.iter().for_each(|homes| homes.note_former(&assignment.accepted, table));
        let names = assignment.accepted.iter().map(|user| &user.claim.name).collect();
        Ok(Self {
            assignment,
            names,
            locked_and_skipped,
            aliases: std::mem::take(&mut merged.aliases),
        })
    }

    pub fn accepted(&self) -> &[User] {
        &self.assignment.accepted
    }

    /// The users who are disabled, skipped or gone.
    pub fn shut_out(&self, table: &AccountTable) -> Names {
        let restricted = table.restrictions.iter().map(|restriction| &*restriction.name);
        let is_shut_out = |name: &&[u8]| self.named(name).is_none_or(|it| it.disabled.is_some());
        table.listed_leavers().chain(restricted).filter(is_shut_out).map(Vec::from).collect()
    }

    /// The old and the new uid of each user who has changed hers.
    pub fn renumberings(&self) -> Vec<(u32, u32)> {
        let renumbered = self.assignment.renumbered.iter();
        renumbered.filter_map(|(name, old)| old.zip(self.named(name)?.claim.valid_id())).collect()
    }

    pub fn named(&self, name: &[u8]) -> Option<&User> {
        self.assignment.position(name).map(|at| &self.assignment.accepted[at])
    }

    pub fn index(&self) -> Users<'_> {
        let Assignment { accepted, skipped, reserved, renumbered, renamed } = &self.assignment;
        let names = || (0..accepted.len()).zip(self.names.iter());
        let skipped_names = skipped.iter().map(|user| &user.claim.name).chain(reserved);
        let active = |(at, name): (usize, _)| accepted[at].disabled.is_none().then_some(name);
        Users {
            accepted,
            active_names: names().map(active).collect(),
            by_origin: accepted.iter().map(|user| &*user.claim.origin).zip(0..).collect(),
            by_name: names().map(|(at, name)| (name, at)).collect(),
            aliases: self.aliases.iter().map(|(name, origin)| (&name[..], &origin[..])).collect(),
            skipped_names: skipped_names.map(|name| &**name).collect(),
            skipped_origins: skipped.iter().map(|user| &*user.claim.origin).collect(),
            renumbered,
            renamed,
            locked_and_skipped: &self.locked_and_skipped,
        }
    }
}

/// The leavers who go on resolving, as disabled users with their last lines.
fn kept_leavers(inputs: &Inputs<'_>, table: &AccountTable) -> Result<Vec<User>> {
    let seconds = inputs.config.keep_leavers()?;
    let kept = table
        .reserved_leavers()
        .filter(|it| seconds > 0 && inputs.read_at < it.since.saturating_add(seconds));
    let mut kept =
        HashMap::from_iter(kept.map(|it| ((&*it.holder.name, it.holder.id), &it.holder)));
    let text = if kept.is_empty() { &[] } else { inputs.previous.text(Map::Passwd) };
    let user = |Passwd { name, uid, gid, gecos, home, shell, .. }| {
        let own = &inputs.rules
            [usize::from(rank_of_origin(inputs.rules, &kept.remove(&(name, Some(uid)))?.origin)?)];
        // Her DN may be another entry's by now.
        let origin = own.tagged(&[UNKNOWN_ORIGIN, name].concat());
        let claim = Claim {
            origin,
            name: name.into(),
            id: Some(uid.into()),
            rank: own.rank,
            ..Claim::default()
        };
        let [gecos, home, shell] = [gecos, home, shell].map(Bytes::from);
        Some(User {
            claim,
            gid: Some(gid.into()),
            gecos,
            home,
            shell,
            disabled: Some(HAS_LEFT),
            ..User::default()
        })
    };
    Ok(named_lines(Map::Passwd, text)
        .filter_map(|it| Passwd::parse(it.1).ok())
        .filter_map(user)
        .collect())
}

impl<'a> Users<'a> {
    pub fn position_of(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The name that she had in the last maps.
    pub fn last_name(&self, user: &'a User) -> &'a [u8] {
        self.renamed.get(&user.claim.name).unwrap_or(&user.claim.name)
    }

    /// The position among the accepted users of the one whom `member` means, if any.
    pub fn position(&self, member: Member<'_>) -> Option<usize> {
        match member {
            Member::Name(name) => self
                .by_name
                .get(name)
                .or_else(|| self.by_origin.get(self.aliases.get(name)?))
                .copied(),
            Member::Entry(origin) => self.by_origin.get(origin).copied(),
            Member::Group(_) | Member::Unmatched(_) => None,
        }
    }

    pub fn named(&self, name: &[u8]) -> Option<&'a User> {
        self.by_name.get(name).map(|&at| &self.accepted[at])
    }

    /// Whether the account that had this name and uid goes on under the name.
    pub fn continues(&self, name: &[u8], uid: u32) -> bool {
        self.named(name).is_some_and(|user| user.claim.valid_id() == Some(uid))
            || self.renumbered.contains(&(name.into(), Some(uid)))
    }

    /// Gives each accepted user with the item that comes from her own entry.
    pub fn with_own<T>(
        &self,
        items: &'a [T],
        origin: impl Fn(&T) -> &[u8],
    ) -> impl Iterator<Item = (&'a User, Option<&'a T>)> {
        let mut own = vec![None; self.accepted.len()];
        for item in items {
            self.by_origin.get(origin(item)).into_iter().for_each(|&at| own[at] = Some(item));
        }
        self.accepted.iter().zip(own)
    }
}
