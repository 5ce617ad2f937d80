//! Refusing a generation that loses more than is to be believed.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_common::record::{Netgroup, Record, Shadow};

use crate::{Change, Contents, ShutOut, Texts, count_entries, named_lines};

/// So few may always go, however small the map.
const FREE_REMOVALS: usize = 10;

/// How much of a map one run may remove, unless the site sets another share.
pub const MAX_REMOVED_PERCENT: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Entries,
    Memberships,
}

/// What one map would lose, of its entries or of its memberships.
#[derive(Clone)]
pub struct Loss {
    pub map: Map,
    unit: Unit,
    before: usize,
    pub removed: usize,
    /// Whether a map that no site can do without would be empty, and was not known to be.
    pub is_emptied: bool,
}

impl Loss {
    /// `is_first` says that there was no such map, not even an empty one.
    pub fn in_change(change: &Change<'_>, is_first: bool, shut_out: &ShutOut) -> Vec<Self> {
        let (&Change { map, before, after, .. }, removed) = (change, change.removed.len());
        let is_emptied = map.about().is_basic && after == 0 && (before > 0 || is_first);
        let mut losses = vec![Self { map, unit: Unit::Entries, before, removed, is_emptied }];
        let (lost, _) = change.memberships_moved(shut_out);
        if lost > FREE_REMOVALS {
            losses.push(Self::after_earlier(change, Unit::Memberships, 0, lost));
        }
        losses
    }

    /// What `map` would lose if `new` were written over `current`.
    pub fn in_contents(current: &Contents, map: Map, new: &Texts, shut_out: &ShutOut) -> Vec<Self> {
        let (old, new) = (current.text(map), new.get(&map).map(Vec::as_slice));
        let [old_text, new_text] = [old, new].map(Option::unwrap_or_default);
        match current.counts.get(&map) {
            _ if new.is_none() && !current.is_replaced_whole => Vec::new(),
            Some(&before) => vec![Self::between_counts(map, before, count_entries(map, new_text))],
            None if old == new => Vec::new(),
            None => {
                Self::in_change(&Change::between(map, old_text, new_text), old.is_none(), shut_out)
            }
        }
    }

    /// For a map whose old entries are known only by their number.
    pub fn between_counts(map: Map, before: usize, after: usize) -> Self {
        let is_emptied = map.about().is_basic && after == 0 && before > 0;
        Self { map, unit: Unit::Entries, before, removed: before.saturating_sub(after), is_emptied }
    }

    /// For a `change` that loses `lost`, after the runs just before it have lost `earlier`.
    pub fn after_earlier(change: &Change<'_>, unit: Unit, earlier: usize, lost: usize) -> Self {
        let before = if unit == Unit::Entries { change.before } else { memberships_before(change) };
        let (map, before, removed) = (change.map, before + earlier, earlier + lost);
        Self { map, unit, before, removed, is_emptied: false }
    }
}

#[derive(Default)]
pub struct Guard {
    /// Whether `--force-write` lets everything through.
    pub is_lifted: bool,
    /// How much of each map one run may remove.
    pub percents: BTreeMap<Map, f64>,
    /// So many may go from each map, whatever share of it they are.
    pub allow_removed: usize,
    /// So many more may go, since the guards of their own directories have passed them.
    pub passed: BTreeMap<Map, usize>,
    /// The likely cause of an empty map.
    pub hints: BTreeMap<Map, String>,
    pub shut_out: ShutOut,
}

impl Guard {
    /// Finds who is shut out, for a publisher that has only the texts.
    pub fn shut_out_by(current: &Contents, new: &Texts) -> ShutOut {
        let text = |map| new.get(&map).map_or(&[][..], Vec::as_slice);
        let old_passwd = current.text(Map::Passwd).unwrap_or_default();
        let users = Change::between(Map::Passwd, old_passwd, text(Map::Passwd));
        let shadows = named_lines(Map::Shadow, text(Map::Shadow));
        let shadows = shadows.filter_map(|(_, line)| Shadow::parse(line).ok());
        let disabled = shadows.filter(|shadow| shadow.expire == Some(1)).map(|shadow| shadow.name);
        users.removed.iter().map(|user| user.name).chain(disabled).map(Vec::from).collect()
    }

    /// Checks every map that `new` would change in `current`.
    pub fn check_all(&self, current: &Contents, new: &Texts) -> Result<()> {
        let losses = |map| Loss::in_contents(current, map, new, &self.shut_out);
        if self.is_lifted { Ok(()) } else { self.check(&Map::ALL.map(losses).concat()) }
    }

    pub fn check(&self, losses: &[Loss]) -> Result<()> {
        let percent = |map| self.percents.get(&map).copied().unwrap_or(MAX_REMOVED_PERCENT);
        let hint = |map| self.hints.get(&map).map(|hint| format!(" ({hint})")).unwrap_or_default();
        if let Some(&Loss { map, .. }) = losses.iter().find(|loss| loss.is_emptied) {
            bail!("refused: {} would be empty{}; --force-write allows that", map.name(), hint(map));
        }
        let is_believable = |loss: &Loss| {
            let passed = self.passed.get(&loss.map).copied().unwrap_or_default();
            // The origin map grants nothing, and follows passwd.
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
}

fn memberships_before(&Change { map, old_text, .. }: &Change<'_>) -> usize {
    let count = |(_, line)| match map == Map::Netgroup {
        true => Netgroup::parse(line).map_or(0, |netgroup| netgroup.members.count()),
        false => map.keys(line).map_or(0, |keys| keys.members.count()),
    };
    named_lines(map, old_text).map(count).sum()
}
