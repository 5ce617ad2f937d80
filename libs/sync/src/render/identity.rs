//! The identity map. A value stays with the entry that held it first, and one that two bring at once
//! stands for neither.

use foldhash::{HashMap, HashSet};
use nsscache_common::{Escaped, Map};
use nsscache_generation::identity::{marker_of, owners};

use crate::progress::Summary;
use crate::resolve::ledger::{AccountTable, release_advice};
use crate::resolve::{Inputs, Merged, Users};
use crate::source::reasons::HAS_LEFT;

const MAX_VALUE_BYTES: usize = 1024;

/// So that no user can swell the map.
const MAX_VALUES: usize = 100;

pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    merged: &Merged,
    table: &AccountTable,
) -> Vec<u8> {
    let is_marker = |key: &[u8]| marker_of(key) == key;
    let mut claims = Vec::<(&[u8], &[u8])>::new();
    for user in users.accepted.iter().filter(|it| !merged.is_as_before(&it.claim)) {
        let sound =
            user.identities.iter().filter(|it| it.len() <= MAX_VALUE_BYTES && !is_marker(it));
        claims.extend(sound.take(MAX_VALUES).map(|key| (key, &*user.claim.name)));
    }
    // Those who are skipped or have left keep theirs.
    let reserved = table.holders.iter().filter(|it| users.skipped_names.contains(&*it.name));
    let reserved = HashSet::from_iter(
        reserved.chain(table.reserved_leavers().map(|it| &it.holder)).map(|it| &*it.name),
    );
    let new_names = HashMap::from_iter(users.renamed.iter().map(|(new, old)| (&**old, &**new)));
    let old = || {
        owners(inputs.previous.text(Map::Identity))
            .map(|(key, name)| (key, new_names.get(name).copied().unwrap_or(name)))
    };
    let keeps_hers = |name: &[u8]| match users.named(name) {
        Some(user) => merged.is_as_before(&user.claim) || user.disabled == Some(HAS_LEFT),
        None => reserved.contains(name),
    };
    claims.extend(old().filter(|&(key, name)| !is_marker(key) && keeps_hers(name)));
    // Were the values to vanish, a token would else go by its name again. A single stray one leaves no mark.
    let mut counts = HashMap::<_, usize>::default();
    old()
        .filter(|_| !inputs.is_forced)
        .for_each(|(key, _)| *counts.entry(marker_of(key)).or_default() += 1);
    let lasting = counts.into_iter().filter(|&(_, lines)| lines != 2).map(|it| it.0);
    let markers = HashSet::from_iter(lasting.chain(claims.iter().map(|it| marker_of(it.0))));
    claims.extend(markers.iter().map(|it| (&it[..], &b""[..])));
    claims.sort_unstable();
    claims.dedup();

    let contested =
        HashSet::from_iter(claims.windows(2).filter(|it| it[0].0 == it[1].0).map(|it| it[0].0));
    let first_holders = HashMap::from_iter(
        old().take_while(|_| !contested.is_empty()).filter(|it| contested.contains(it.0)),
    );
    let mut text =
        Vec::with_capacity(claims.iter().map(|(key, name)| key.len() + name.len() + 2).sum());
    let mut summary = Summary::of("value");
    for rivals in claims.chunk_by(|a, b| a.0 == b.0) {
        let (key, mut names) = (rivals[0].0, rivals.iter().map(|it| it.1));
        let owner = names.find(|name| rivals.len() == 1 || first_holders.get(key) == Some(name));
        if owner.is_none() {
            summary.add("stands for no account in a token, since several entries have it", || {
                String::from_utf8_lossy(key).into()
            });
        } else if let Some(owner) = owner.filter(|_| rivals.len() > 1) {
            summary.add(
                "stays with the entry that had it first, though another has it too",
                || {
                    let advice = keeps_hers(owner).then(|| format!("; {}", release_advice(owner)));
                    format!(
                        "{} of \"{}\"{}",
                        Escaped(key),
                        Escaped(owner),
                        advice.unwrap_or_default()
                    )
                },
            );
        }
        [key, b":", owner.unwrap_or_default(), b"\n"]
            .iter()
            .for_each(|part| text.extend_from_slice(part));
    }
    summary.report(inputs.progress);
    text
}
