//! Which id a newcomer gets.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;

use crate::config::{ASSIGN_IDS, Settings};
use crate::progress::Progress;
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::Ledger;
use crate::resolve::limits::{Limits, NOBODYS_IDS};
use crate::resolve::rules::{DirectoryRules, range};
use crate::source::directory::{Claim, Directory, valid_id};

/// From this share of a range on, each run warns.
const FILLING_PERCENT: u64 = 80;

pub type Range = RangeInclusive<u32>;

pub struct Ids<'a> {
    ledger: &'a Ledger,
    taken: HashSet<u32>,
    /// The id of each entry that was released.
    retired: HashMap<u64, u32>,
    /// A range in which a search has found nothing.
    full: Option<Range>,
}

/// By rank.
pub fn ranges(inputs: &Inputs<'_>) -> Result<Vec<Option<Range>>> {
    let read = |own: &DirectoryRules<'_>| {
        let settings = own.config.user_settings();
        let (Some(text), place) = (settings.get(ASSIGN_IDS), settings.place(ASSIGN_IDS)) else {
            return Ok(None);
        };
        let ids = range(text)
            .and_then(|it| Some(valid_id(Some(*it.start()))?..=valid_id(Some(*it.end()))?));
        let ids = ids.with_context(|| {
            format!("{place}: {text:?} is not of the form 2001000000-2099999999")
        })?;
        for settings in [settings, own.config.settings(Map::Group)] {
            let min_id = Limits::read(&settings)?.min_id;
            ensure!(*ids.start() >= min_id.max(1), "{place}: it starts below min_id ({min_id})");
        }
        let is_outside = |id: &u32| own.range_fault("id", Some((*id).into())).is_some();
        ensure!(
            !is_outside(ids.start()) && !is_outside(ids.end()),
            "{place}: it is not within id_range"
        );
        ensure!(
            settings.list("may_join_groups").is_empty(),
            "{place}: it does not go with may_join_groups, since anybody may be able to make a group of such a name"
        );
        Ok(Some(ids))
    };
    inputs.rules.iter().map(read).collect()
}

/// The id that an entry gets unless it is taken.
pub fn derived(claim: &Claim, range: &Range) -> u32 {
    range.start() + (claim.entry_id() % size(range)) as u32
}

impl<'a> Ids<'a> {
    /// This machine's own accounts do not count, or two publishers would disagree.
    pub fn new(ledger: &'a Ledger, directories: &[Option<Directory>]) -> Self {
        let mut taken =
            HashSet::from_iter(NOBODYS_IDS.into_iter().chain(ledger.retired.keys().copied()));
        for table in [&ledger.users, &ledger.groups] {
            taken.extend(table.accounts().filter_map(|it| it.id));
            taken.extend(table.leavers.iter().filter_map(|it| it.id));
        }
        for Directory { users, groups, .. } in directories.iter().flatten() {
            let of_users = users.iter().flat_map(|it| [it.claim.id, it.gid]);
            taken.extend(of_users.chain(groups.iter().map(|it| it.claim.id)).filter_map(valid_id));
        }
        let retired = ledger.retired.iter().map(|(&id, &entry)| (entry, id)).collect();
        Self { ledger, taken, retired, full: None }
    }

    pub fn give(&mut self, own: &DirectoryRules<'_>, claim: &mut Claim, range: &Range) {
        let (first, returned) =
            (derived(claim, range), self.retired.get(&own.entry_id(claim)).copied());
        let all = (first..=*range.end()).chain(*range.start()..first);
        let mut all = all.take_while(|_| self.full.as_ref() != Some(range));
        let id = returned
            .or_else(|| all.find(|id| !self.ledger.ranges.has(*id) && self.taken.insert(*id)));
        claim.id = id.map(i64::from);
        if id.is_none() {
            self.full = Some(range.clone());
            claim.fault = Some(format!("no id is left in {ASSIGN_IDS}; widen it").into());
        }
    }

    /// For an entry with an id of its own. `held` is what the ledger has for it.
    pub fn refuse_retired(&self, own: &DirectoryRules<'_>, claim: &mut Claim, held: Option<u32>) {
        let owner = claim
            .valid_id()
            .filter(|&id| Some(id) != held)
            .and_then(|id| self.ledger.retired.get(&id));
        if owner.is_some_and(|&it| it != own.entry_id(claim)) {
            claim.fault =
                Some("its id was assigned to another entry, and is never given again".into());
        }
    }

    pub fn warn_if_filling(&self, range: &Range, settings: &Settings<'_>, progress: &dyn Progress) {
        let (used, size) =
            (self.taken.iter().filter(|id| range.contains(id)).count() as u64, size(range));
        if used * 100 >= size * FILLING_PERCENT {
            let place = settings.place(ASSIGN_IDS);
            progress.warn(&format!(
                "{place}: {used} of its {size} ids are taken; widen it, which changes no id"
            ));
        }
    }
}

fn size(range: &Range) -> u64 {
    u64::from(range.end() - range.start()) + 1
}
