//! A generation whose work follows the change. The usual rules run on an *excerpt*: the entries that
//! have changed, those that they touch, and their lines in the last texts and ledger.
//!
//! Wherever an entry outside it could have a say, this gives `None`, and the run is a whole one. A guard
//! sees only the excerpt, of which any loss is a larger share, so what passes here would pass there.

mod basis;
mod entries;
mod news;
#[cfg(test)]
mod tests;
mod texts;

use std::collections::BTreeMap;
use std::mem::take;

use nsscache_common::Map;
use nsscache_common::clock::day_of;
use nsscache_generation::guard::{Guard, Kind, Subject};
use nsscache_generation::sudoers::Visudo;
use nsscache_generation::{Change, Contents, Generation, Text};

use crate::progress::DeferredWarnings;
use crate::proposal::Proposal;
use crate::resolve::ledger::{Ledger, LedgerText};
use crate::resolve::{Inputs, PreviousState, reshapes};
use crate::source::Mirrored;
use crate::source::mirrored::Edited;
pub use basis::Basis;
use entries::Entries;
use news::News;
use texts::{Edits, TextExcerpt};

/// The maps that an excerpt makes anew.
const MAPS: [Map; 8] = [
    Map::Passwd,
    Map::Group,
    Map::Shadow,
    Map::Sshkey,
    Map::Host,
    Map::Shutout,
    Map::Names,
    Map::Identity,
];

/// The lines that an excerpt has changed in each map, as they were and as they are.
pub struct Revision {
    lines: BTreeMap<Map, [Vec<u8>; 2]>,
    counts: BTreeMap<Map, usize>,
}

impl Revision {
    pub fn changes(&self) -> Vec<Change<'_>> {
        let changes = self.lines.iter().map(|(&map, [old, new])| {
            let (change, before) = (Change::between(map, old, new), self.counts[&map]);
            Change { before, after: before + change.after - change.before, ..change }
        });
        changes.collect()
    }
}

/// The proposal that a whole run would make of `copy`, which has been edited since `basis`.
pub fn revise(
    inputs: &Inputs<'_>,
    (copy, basis): (&dyn Mirrored, Basis),
    guard: &mut Guard,
    visudo: Visudo<'_>,
) -> Option<(Proposal, Revision)> {
    let (Edited { origins, before }, warnings) =
        (copy.edited().filter(|_| holds(inputs, &basis))?, DeferredWarnings::default());
    let now = copy.entries_at(&origins, &DeferredWarnings::default());
    let news = News::between(&before, &now).filter(|it| !it.concerns_others(copy, &basis))?;
    let mut entries = Entries::touched((copy, &basis), (&origins, &now, &news), &warnings)?;
    let directory = take(&mut entries.directory);

    let ledger = LedgerText(&basis.ledger).excerpt(&entries.users, &entries.groups);
    let groups = Ledger::parse(&ledger.text()).ok()?.groups.holders.into_iter().map(|it| it.name);
    let texts =
        TextExcerpt { basis: &basis, entries: &entries, news: &news, groups: groups.collect() };
    let maps = &Vec::from_iter(inputs.maps.iter().copied().filter(|it| MAPS.contains(it)));
    let own = Contents {
        texts: texts.texts(maps),
        ledger: Some(ledger.text().into()),
        ..Contents::default()
    };
    let (previous, mut trial) = (&PreviousState { own, others: Vec::new() }, guard.clone());
    let of_excerpt = Inputs { maps, previous, progress: &warnings, ..*inputs };
    let new = Proposal::new(&of_excerpt, vec![Ok(directory)], &mut trial, visudo).ok()?;
    // Whether these are held depends on all the other users.
    let needs_all = |it: &Subject| matches!(it.kind, Kind::HiddenLock | Kind::ConfiguredLock);
    (new.is_settled && !trial.weighed.iter().any(needs_all)).then_some(())?;

    let ledger = ledger.replaced_by(new.generation.ledger.as_ref()?)?;
    let edit = |(&map, text): (&Map, &Text)| Some((map, texts.edits(map, text, &new.shut_out)?));
    let edits = new.generation.texts.iter().map(edit).collect::<Option<BTreeMap<_, _>>>()?;
    let mut changed = Vec::from_iter(news.users().map(|it| &*it.claim.name));
    changed.extend(
        entries
            .names
            .iter()
            .map(|it| &**it)
            .filter(|it| basis.shut_out.contains(*it) != new.shut_out.contains(*it)),
    );
    (!may_change_other_maps(inputs, &basis, &edits, (&news, &changed))).then_some(())?;

    warnings.report(inputs.progress);
    // A group that the excerpt shows as emptied has other members.
    guard.history.take_over(trial.history, &Subject::new("", Map::Group, Kind::Members));
    let Basis { mut texts, mut shut_out, roles, skipped, counts, .. } = basis;
    let (mut lines, no_edits) = (BTreeMap::new(), Edits::default());
    for (&map, text) in &mut texts {
        let edits = edits.get(&map).unwrap_or(&no_edits);
        *text = edits.applied_to(text);
        lines.insert(map, edits.sides());
    }
    entries.names.iter().for_each(|name| _ = shut_out.remove(&**name));
    shut_out.extend(new.shut_out);
    let generation = Generation { texts, ledger: Some(ledger.into()), ..new.generation };
    Some((Proposal { generation, shut_out, roles, skipped, ..new }, Revision { lines, counts }))
}

/// Accounts end with a day, roles begin at their time, and another publisher may know more than we do.
fn holds(inputs: &Inputs<'_>, basis: &Basis) -> bool {
    let Inputs { previous, rules, .. } = inputs;
    !(inputs.is_forced || rules[0].changes_entries() || reshapes(inputs.config))
        && inputs.released.is_empty()
        && inputs.writes(Map::Passwd)
        && inputs.today() == day_of(basis.read_at)
        && basis.roles.next_start.is_none_or(|start| inputs.read_at < start)
        && previous.ledger() == Some(&basis.ledger)
        && basis.texts.iter().all(|(&map, text)| previous.text(map) == text)
}

/// `changed` are the users who have come or gone, or been locked or unlocked.
fn may_change_other_maps(
    inputs: &Inputs<'_>,
    basis: &Basis,
    edits: &BTreeMap<Map, Edits>,
    (news, changed): (&News<'_>, &[&[u8]]),
) -> bool {
    let edited = |map| edits.get(&map).into_iter().flat_map(|it| it.0.keys());
    let has_moves = news.users().next().is_some() || !news.new_groups.is_empty();
    // A sudo role leaves out those who are locked, and its denials go by the names map.
    let of_sudoers = changed.iter().any(|it| basis.roles.named.contains(*it))
        || (basis.text(Map::Sudoers).contains(&b'!')
            && (has_moves || edited(Map::Names).next().is_some()));
    let of_subids =
        [Map::Subuid, Map::Subgid].into_iter().filter(|&map| inputs.writes(map)).any(|map| {
            let group = inputs.config.settings(map).get("subid_group");
            has_moves
                || changed.iter().any(|it| basis.shut_out.contains(*it))
                || group.is_some_and(|name| edited(Map::Group).any(|it| **it == *name.as_bytes()))
        });
    // A leaver goes from those too that this machine has and the run does not write.
    let is_left_alone = |map: &Map| !inputs.writes(*map) && !news.leavers.is_empty();
    of_sudoers || of_subids || inputs.previous.own.texts.keys().any(is_left_alone)
}
