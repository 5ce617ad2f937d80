//! Refusing a generation that loses more than is to be believed.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::record::{Netgroup, Record, Shadow};

use crate::{Change, Contents, Texts, count_entries, named_lines};

/// So few may always go, however small the map.
const FREE_REMOVALS: usize = 10;

/// Unless the site sets another.
pub const MAX_REMOVED_PERCENT: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Entries,
    Memberships,
}

/// What the guard judges.
pub struct Loss {
    map: Map,
    unit: Unit,
    before: usize,
    removed: usize,
    /// Whether a map that no site can do without would be empty, and was not known to be.
    is_emptied: bool,
}

impl Loss {
    pub fn map(&self) -> Map {
        self.map
    }

    pub fn removed(&self) -> usize {
        self.removed
    }

    /// The same, where an empty map is no sign of a fault.
    pub fn even_to_nothing(self) -> Self {
        Self { is_emptied: false, ..self }
    }

    /// Where the old entries are known only by their number.
    pub fn between_counts(map: Map, before: usize, after: usize) -> Self {
        let is_emptied = map.about().is_basic && after == 0 && before > 0;
        Self { map, unit: Unit::Entries, before, removed: before.saturating_sub(after), is_emptied }
    }

    /// Where `change` loses `lost`, and the runs just before it have lost `earlier`.
    pub fn after_earlier(change: &Change<'_>, unit: Unit, earlier: usize, lost: usize) -> Self {
        let before = if unit == Unit::Entries { change.before } else { memberships_before(change) };
        let (map, before, removed) = (change.map, before + earlier, earlier + lost);
        Self { map, unit, before, removed, is_emptied: false }
    }
}

#[derive(Default)]
pub struct Guard {
    /// How much of each map one run may remove.
    pub percents: BTreeMap<Map, f64>,
    /// So many may go from each map, whatever share of it they are.
    pub allow_removed: usize,
    /// So many more may go, since the guards of their own directories have passed them.
    pub passed: BTreeMap<Map, usize>,
    /// The likely cause of an empty map.
    pub hints: BTreeMap<Map, String>,
    /// Users who are disabled or gone. Their memberships go with them, and do not count again.
    pub shut_out: HashSet<Vec<u8>>,
}

impl Guard {
    /// Finds who is shut out, for a publisher that has only the texts.
    pub fn shut_out_by(held: &Contents, new: &Texts) -> HashSet<Vec<u8>> {
        let text = |map| new.get(&map).map_or(&[][..], Vec::as_slice);
        let users = Change::between(
            Map::Passwd,
            held.text(Map::Passwd).unwrap_or_default(),
            text(Map::Passwd),
        );
        let shadows = named_lines(Map::Shadow, text(Map::Shadow))
            .filter_map(|(_, line)| Shadow::parse(line).ok());
        let disabled = shadows.filter(|shadow| shadow.expire == Some(1)).map(|shadow| shadow.name);
        users.removed.iter().map(|user| user.name).chain(disabled).map(Vec::from).collect()
    }

    /// Judges every map that `new` would change in `held`.
    pub fn check_all(&self, held: &Contents, new: &Texts) -> Result<()> {
        self.check(Map::ALL.into_iter().flat_map(|map| self.losses_in(held, map, new)).collect())
    }

    /// What `map` would lose in `held`.
    pub fn losses_in(&self, held: &Contents, map: Map, new: &Texts) -> Vec<Loss> {
        let (old, new) = (held.text(map), new.get(&map).map(Vec::as_slice));
        let [old_text, new_text] = [old, new].map(Option::unwrap_or_default);
        match held.counts.get(&map) {
            _ if new.is_none() && !held.is_replaced_whole => Vec::new(),
            Some(&before) => vec![Loss::between_counts(map, before, count_entries(map, new_text))],
            None if old == new => Vec::new(),
            None => self.losses(&Change::between(map, old_text, new_text), old.is_none()),
        }
    }

    /// `is_first` says that there was no such map, not even an empty one.
    pub fn losses(&self, change: &Change<'_>, is_first: bool) -> Vec<Loss> {
        let &Change { map, before, after, .. } = change;
        let is_emptied = map.about().is_basic && after == 0 && (before > 0 || is_first);
        let of_entries =
            Loss { map, unit: Unit::Entries, before, removed: change.removed.len(), is_emptied };
        [of_entries].into_iter().chain(self.memberships_lost(change)).collect()
    }

    pub fn check(&self, losses: Vec<Loss>) -> Result<()> {
        let percent = |map| self.percents.get(&map).copied().unwrap_or(MAX_REMOVED_PERCENT);
        let hint = |map| self.hints.get(&map).map(|hint| format!(" ({hint})")).unwrap_or_default();
        if let Some(&Loss { map, .. }) = losses.iter().find(|loss| loss.is_emptied) {
            bail!("refused: {} would be empty{}; --force-write allows that", map.name(), hint(map));
        }
        let is_believable = |loss: &Loss| {
            let passed = self.passed.get(&loss.map).copied().unwrap_or_default();
            // It grants nothing, and follows passwd.
            loss.map == Map::Origin
                || loss.removed <= FREE_REMOVALS.max(self.allow_removed) + passed
                || loss.removed as f64 * 100.0 <= percent(loss.map) * loss.before as f64
        };
        let refused: Vec<_> = losses.iter().filter(|loss| !is_believable(loss)).collect();
        let Some(&&Loss { map, unit, before, removed, .. }) = refused.first() else {
            return Ok(());
        };
        let unit = if unit == Unit::Entries { "entries" } else { "memberships" };
        bail!(
            "refused: {} would lose {removed} of its {before} {unit}, more than max_removed_percent ({}){}; \
             --dry-run shows who would go, --allow-removed {} lets that many go, and --force-write lifts every guard",
            map.name(),
            percent(map),
            hint(map),
            refused.iter().map(|loss| loss.removed).max().unwrap_or(removed),
        )
    }

    /// How many the groups that stay have lost, and gained. Those of a group that goes are part of
    /// that one entry.
    pub fn memberships_moved(&self, change: &Change<'_>) -> (usize, usize) {
        let (map, mut moved) = (change.map, (0, 0));
        let has_members = matches!(map, Map::Group | Map::Netgroup);
        for [old, new] in change.changed.iter().filter(|_| has_members) {
            let (old, new) = (old.items(map), new.items(map));
            moved.0 += old.difference(&new).filter(|it| !self.shut_out.contains(*it)).count();
            moved.1 += new.difference(&old).count();
        }
        moved
    }

    fn memberships_lost(&self, change: &Change<'_>) -> Option<Loss> {
        let (lost, _) = self.memberships_moved(change);
        (lost > FREE_REMOVALS).then(|| Loss::after_earlier(change, Unit::Memberships, 0, lost))
    }
}

fn memberships_before(&Change { map, old_text, .. }: &Change<'_>) -> usize {
    let count = |(_, line)| match map == Map::Netgroup {
        true => Netgroup::parse(line).map_or(0, |netgroup| netgroup.members.count()),
        false => map.keys(line).map_or(0, |keys| keys.members.count()),
    };
    named_lines(map, old_text).map(count).sum()
}
