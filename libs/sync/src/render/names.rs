//! The names map: each further name by which a denial means a user, and what a node has to know of a name.
//! `docs/reference/files.md` has its lines. A name stays in it until it is released.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::access::names::{
    ENTRY, GROUP, IN_MERGED, MERGED, PRIVILEGED, PRIVILEGED_GID, folded,
};
use nsscache_common::record::{Host, Record};
use nsscache_generation::guard::KeptMembers;
use nsscache_generation::named_lines;

use crate::resolve::ledger::{Assignment, Ledger};
use crate::resolve::{
    ENTRY_MARK, Inputs, Limits, Merged, Resolver, Users, is_private, listed_as, mark_of, name_fault,
};
use crate::source::directory::{Age, Claim, Group, digest, valid_id};

/// Marks a group that had a line when it went, so that the ledger decides who may have its name next.
const SERVED: &[u8] = b"+served";

type Lines<'a> = HashMap<&'a [u8], Vec<&'a [u8]>>;

struct Writer<'a> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    ledger: &'a Ledger,
    old: Lines<'a>,
    /// The lines that are about groups.
    of_groups: BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>,
    /// The entries that each user is in, by her position.
    memberships: HashMap<usize, Vec<u64>>,
    /// The entries whose last known members stay.
    gone: HashSet<&'a [u8]>,
    in_merged: HashSet<usize>,
}

fn lines_of(text: &[u8]) -> Lines<'_> {
    let lines = named_lines(Map::Names, text).filter_map(|it| Host::parse(it.1).ok());
    lines.map(|it| (it.name, it.hosts.collect())).collect()
}

pub fn entry_key(id: u64) -> Vec<u8> {
    [ENTRY, format!("{id:016x}").as_bytes()].concat()
}

/// Whether some line has this as a further name.
pub fn has_name(text: &[u8], name: &[u8]) -> bool {
    lines_of(text).values().any(|words| words.contains(&name))
}

/// For each further name in lower case, after a `%` if it is a group's, the users whom it means.
pub fn meanings(text: &[u8]) -> HashMap<Vec<u8>, Vec<&[u8]>> {
    let (lines, mut all) = (lines_of(text), HashMap::<_, Vec<_>>::default());
    for (&user, words) in lines.iter().filter(|it| !it.0.starts_with(ENTRY)) {
        for word in words.iter().filter(|it| !it.starts_with(b"+")) {
            let groups = lines.get(word).filter(|_| word.starts_with(ENTRY)).into_iter().flatten();
            let names = groups
                .map(|it| [b"%", *it].concat())
                .chain((!word.starts_with(ENTRY)).then(|| word.to_vec()));
            names.for_each(|name| all.entry(folded(&name)).or_default().push(user));
        }
    }
    all
}

/// Without `groups`, all that is about groups stays as it is.
pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    groups: Option<&Assignment<Group>>,
    merged: &Merged,
    ledger: &Ledger,
) -> Result<Vec<u8>> {
    let (of_groups, memberships, gone, in_merged) = Default::default();
    let old = lines_of(inputs.previous.text(Map::Names));
    let mut writer = Writer { inputs, users, ledger, old, of_groups, memberships, gone, in_merged };
    let present = groups.map(|groups| writer.add_present(groups, merged)).transpose()?;
    writer.keep_absent(groups.zip(present.as_ref()));
    groups.into_iter().for_each(|_| writer.add_deleted());
    writer.into_text(groups.is_some())
}

impl<'a> Writer<'a> {
    fn old_words(&self, key: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        let is_released = |word: &[u8]| self.ledger.just_released.iter().any(|it| **it == *word);
        self.old.get(key).into_iter().flatten().copied().filter(move |word| !is_released(word))
    }

    /// Gives the keys of all the entries.
    fn add_present(
        &mut self,
        groups: &Assignment<Group>,
        merged: &Merged,
    ) -> Result<HashSet<Vec<u8>>> {
        let (&mut Self { inputs, users, ledger, .. }, kept) = (&mut *self, KeptMembers::default());
        let mut resolver = Resolver::new(
            inputs,
            users,
            groups,
            (&merged.contributions, &kept),
            &ledger.users,
            true,
        )?;
        let (limits, mut present) = (inputs.by_rank(Map::Group, Limits::read)?, HashSet::default());
        let nests = inputs.by_rank(Map::Group, |it| it.nests_groups())?;
        let holders = HashMap::from_iter(ledger.groups.holders.iter().map(|it| (&*it.origin, it)));
        let by_gid = std::cell::LazyCell::new(|| by_primary_gid(users));
        let has_disabled = users.accepted.iter().any(|it| it.disabled.is_some());
        // No line has her while she is disabled, also where a guard keeps a group's last members.
        let mut still_in = HashMap::<_, Vec<_>>::default();
        for (at, user) in users.accepted.iter().enumerate().filter(|it| it.1.disabled.is_some()) {
            self.old_words(users.last_name(user))
                .for_each(|key| still_in.entry(key).or_default().push(at));
        }
        for at in 0..resolver.faulty.end {
            let (claim, is_served) = (&resolver.groups[at].claim, at < groups.accepted.len());
            let (own, holder) =
                (&inputs.rules[usize::from(claim.rank)], holders.get(&*claim.origin));
            let (key, is_merged) =
                (entry_key(claim.entry_id()), is_served && own.can_take_names(inputs.rules));
            // A replica that still has a deleted group knows less of its members than we do.
            if !is_served && claim.age == Age::Older && self.old.contains_key(&*key) {
                continue;
            }
            let is_listed =
                is_served && limits[usize::from(claim.rank)].lists(&claim.name, claim.valid_id());
            for (mark, _) in
                [(MERGED, is_merged), (PRIVILEGED, is_listed)].into_iter().filter(|it| it.1)
            {
                self.of_groups
                    .entry([GROUP, &claim.name].concat())
                    .or_default()
                    .insert(mark.into());
            }
            if is_served && own.config.assigns_ids() && !is_private(claim) {
                self.mark_entry(claim);
            }
            let former =
                groups.renamed.get(&claim.name).filter(|_| is_served).or(holder.map(|it| &it.name));
            let mut names = BTreeSet::from_iter(
                self.old_words(&key).chain(claim.other_names.iter()).chain(former.map(|it| &**it)),
            );
            names.remove(&*claim.name);
            let may_lack_members = !is_served || claim.age == Age::Replaced;
            let may_hold_faulty = nests[usize::from(claim.rank)] && !resolver.faulty.is_empty();
            // The members of a directory that is down are as they were.
            if !merged.is_fallback[usize::from(claim.rank)] || is_served {
                present.insert(key.clone());
            }
            let may_mark_others = is_merged && own.names_others();
            if names.is_empty()
                && !(may_lack_members || may_hold_faulty || has_disabled || may_mark_others)
            {
                continue;
            }
            let listing = resolver.list(at, &|_| None);
            let members = || listing.names.iter().filter_map(|it| users.position_of(it));
            self.in_merged.extend(is_merged.then(members).into_iter().flatten());
            names.extend(
                (may_lack_members || listing.has_faulty || listing.has_replaced)
                    .then_some(&*claim.name),
            );
            let disabled =
                listing.disabled.iter().chain(still_in.get(&*key).into_iter().flatten()).copied();
            if !names.is_empty() {
                let primary =
                    holder.and_then(|it| by_gid.get(&it.id?)).into_iter().flatten().copied();
                self.add_entry(claim.entry_id(), names, members().chain(primary).chain(disabled));
            } else if disabled.clone().next().is_some() {
                // Its line lacks them, so they would be forgotten if it went.
                self.add_entry(claim.entry_id(), [&*claim.name], disabled);
            }
        }
        // The ledger knows one that was absent when it was mended only by its name.
        for gone in ledger.groups.reserved_leavers().filter(|it| it.holder.lasting_id.is_none()) {
            let key = [GROUP, &gone.holder.name].concat();
            if let Some(mark) = self.old_mark(&key) {
                self.of_groups.entry(key).or_default().insert(mark.into());
            }
        }
        Ok(present)
    }

    fn old_mark(&self, key: &[u8]) -> Option<&'a [u8]> {
        self.old_words(key).find(|it| it.starts_with(ENTRY_MARK.as_bytes()))
    }

    /// With this, a group keeps its assigned gid and name when the ledger is lost.
    fn mark_entry(&mut self, claim: &Claim) {
        let key = [GROUP, &claim.name].concat();
        let kept =
            self.old_mark(&key).filter(|_| claim.lasting_id.is_none() && claim.age == Age::Absent);
        let mark = kept.map_or_else(|| mark_of(claim.entry_id()), Vec::from);
        self.of_groups.entry(key).or_default().insert(mark);
    }

    fn add_entry<'n>(
        &mut self,
        id: u64,
        names: impl IntoIterator<Item = &'n [u8]>,
        members: impl Iterator<Item = usize>,
    ) {
        let names =
            Vec::from_iter(names.into_iter().filter(|it| name_fault(it).is_none()).map(Vec::from));
        if !names.is_empty() {
            self.of_groups.entry(entry_key(id)).or_default().extend(names);
            members.for_each(|at| self.memberships.entry(at).or_default().push(id));
        }
    }

    /// An entry that has gone keeps its names, but for those that have passed to another by right.
    fn keep_absent(&mut self, read: Option<(&Assignment<Group>, &HashSet<Vec<u8>>)>) {
        let is_absent = |key: &[u8]| {
            read.is_none_or(|(_, present)| !present.contains(key) && !key.starts_with(GROUP))
        };
        let skipped =
            HashSet::from_iter(read.iter().flat_map(|it| &it.0.skipped).map(|it| &*it.claim.name));
        for key in Vec::from_iter(
            self.old.keys().copied().filter(|key| key.starts_with(ENTRY) && is_absent(key)),
        ) {
            let (was_served, is_reloading) =
                (self.old[key].contains(&SERVED), self.ledger.is_reloading);
            let has_passed = |name: &[u8]| {
                let is_served = read.and_then(|(it, _)| {
                    Some(it.accepted[it.position(name)?].claim.age != Age::Replaced)
                });
                (is_served == Some(true) && (was_served || is_reloading))
                    || (is_reloading && !was_served && skipped.contains(name))
            };
            let words = BTreeSet::from_iter(
                self.old_words(key).filter(|it| !has_passed(it)).map(Vec::from),
            );
            if words.iter().any(|word| word != SERVED) {
                self.of_groups.entry(key.into()).or_default().extend(words);
                self.gone.insert(key);
            }
        }
    }

    /// The groups that lose their lines in this run.
    fn add_deleted(&mut self) {
        let Self { inputs, users, ledger, .. } = *self;
        let mut gone = HashMap::from_iter(
            ledger.groups.reserved_leavers().map(|it| (&*it.holder.name, &it.holder)),
        );
        let text = if gone.is_empty() { &[] } else { inputs.previous.text(Map::Group) };
        let new_names = HashMap::from_iter(users.renamed.iter().map(|(new, old)| (&**old, &**new)));
        let by_gid = std::cell::LazyCell::new(|| by_primary_gid(users));
        for (holder, line) in named_lines(Map::Group, text)
            .filter_map(|(name, line)| Some((gone.remove(name)?, line)))
        {
            let id = holder.lasting_id.unwrap_or_else(|| {
                digest(if holder.origin.is_empty() { &holder.name } else { &holder.origin })
            });
            let listed = Map::Group.keys(line).into_iter().flat_map(|it| it.members);
            let listed =
                listed.filter_map(|name| users.position_of(new_names.get(name).unwrap_or(&name)));
            self.add_entry(
                id,
                [&*holder.name],
                listed
                    .chain(holder.id.and_then(|it| by_gid.get(&it)).into_iter().flatten().copied()),
            );
            self.of_groups.entry(entry_key(id)).or_default().insert(SERVED.into());
        }
    }

    fn into_text(mut self, has_groups: bool) -> Result<Vec<u8>> {
        let Self { inputs, users, ledger, .. } = self;
        let limits = inputs.rules.iter().map(|own| Limits::read(&own.config.user_settings()));
        let (limits, mut lines) =
            (limits.collect::<Result<Vec<_>>>()?, std::mem::take(&mut self.of_groups));
        let stays = |word: &&[u8]| match word {
            [b'+', ..] => !has_groups && *word == IN_MERGED,
            _ => !word.starts_with(ENTRY) || self.gone.contains(word),
        };
        for (at, user) in users.accepted.iter().enumerate() {
            let (claim, last_name) = (&user.claim, users.last_name(user));
            let (limits, listed) = (&limits[usize::from(claim.rank)], listed_as(&claim.name));
            let is_merged = inputs.rules[usize::from(claim.rank)].can_take_names(inputs.rules);
            let marks = [
                (MERGED, is_merged),
                (IN_MERGED, !is_merged && self.in_merged.contains(&at)),
                (PRIVILEGED, limits.lists(listed, claim.valid_id())),
                (PRIVILEGED_GID, limits.lists(listed, valid_id(user.gid))),
            ];
            let names = claim.other_names.iter().chain([last_name]).filter(|it| {
                **it != *claim.name && name_fault(it).is_none() && !it.contains(&b'/')
            });
            let kept = self.old_words(last_name).filter(stays).filter(|it| **it != *claim.name);
            let words = names
                .chain(kept)
                .chain(marks.into_iter().filter(|it| it.1).map(|it| it.0))
                .map(Vec::from);
            let words =
                BTreeSet::from_iter(words.chain(
                    self.memberships.get(&at).into_iter().flatten().map(|&id| entry_key(id)),
                ));
            lines.extend((!words.is_empty()).then(|| (claim.name.to_vec(), words)));
        }
        // One who is skipped or has left may come back.
        let skipped = users.skipped_names.iter().copied();
        for name in skipped
            .chain(ledger.users.reserved_leavers().map(|it| &*it.holder.name))
            .filter(|it| users.named(it).is_none())
        {
            let is_known = |word: &&[u8]| !word.starts_with(ENTRY) || lines.contains_key(*word);
            let words = BTreeSet::from_iter(self.old_words(name).filter(is_known).map(Vec::from));
            lines.extend((!words.is_empty()).then(|| (name.into(), words)));
        }
        let line = |(key, words): (Vec<u8>, BTreeSet<_>)| {
            [key, b":".into(), Vec::from_iter(words).join(&b','), b"\n".into()].concat()
        };
        Ok(lines.into_iter().flat_map(line).collect())
    }
}

fn by_primary_gid(users: &Users<'_>) -> HashMap<u32, Vec<usize>> {
    let mut all = HashMap::<_, Vec<_>>::default();
    for (at, gid) in
        users.accepted.iter().enumerate().filter_map(|(at, it)| Some((at, valid_id(it.gid)?)))
    {
        all.entry(gid).or_default().push(at);
    }
    all
}
