//! What the maps as a whole would lose, in every destination.

use nsscache_common::Map;
use nsscache_generation::{Change, Contents, Loss};

use crate::proposal::Proposal;
use crate::resolve::{Inputs, PreviousState};

/// Each is from the first text that the destinations have of its map.
pub fn changes<'a>(previous: &'a PreviousState, proposal: &'a Proposal) -> Vec<Change<'a>> {
    let texts = proposal.generation.texts.iter();
    texts.map(|(&map, text)| Change::between(map, previous.text(map), text)).collect()
}

pub fn losses(inputs: &Inputs<'_>, proposal: &Proposal, changes: &[Change<'_>]) -> Vec<Loss> {
    let (previous, new, shut_out) =
        (inputs.previous, &proposal.generation.texts, &proposal.shut_out);
    let unwritten = proposal.unwritten_passwd.as_deref();
    let unwritten =
        unwritten.map(|it| Change::between(Map::Passwd, previous.text(Map::Passwd), it));
    let mut losses = Vec::new();
    for change in unwritten.iter().chain(changes.iter().filter(|it| inputs.writes(it.map))) {
        let (map, is_first) = (change.map, !previous.has(change.map));
        // Where an error page has taken a map's place, the ledger still knows how long it was.
        let served = proposal.served_before.get(&map).filter(|_| !is_first && change.before == 0);
        losses.extend(served.map(|&before| Loss::between_counts(map, before, change.after)));
        losses.extend(Loss::in_change(change, is_first, shut_out));
    }

    // A destination can hold another text than the first, or a map that is no longer synced.
    let is_counted = |contents: &Contents, map| match (contents.text(map), new.get(&map)) {
        // What is published already has been let through.
        (Some(text), Some(new)) if inputs.writes(map) => [text, new].contains(&previous.text(map)),
        (Some(_), _) => !contents.is_replaced_whole,
        (None, _) => !contents.counts.contains_key(&map),
    };
    for contents in previous.all() {
        let others = Map::ALL.into_iter().filter(|&map| !is_counted(contents, map));
        losses.extend(others.flat_map(|map| Loss::in_contents(contents, map, new, shut_out)));
    }
    losses
}
