//! Whether a publisher may replace what another has published. Older data must give no access back,
//! and two that disagree must not undo each other for ever.

use anyhow::{Result, ensure};
use nsscache_common::Map;
use nsscache_common::clock::{is_in_the_future, is_later};
use nsscache_generation::feed::Manifest;
use nsscache_generation::policy::Policy;
use nsscache_generation::{Change, Texts};

const FORCE: &str = "so access that has ended could come back; --force-write allows that";

/// `has_news` says whether our maps differ from those that we published last.
pub fn check_maps(
    [theirs, ours]: [&Manifest; 2],
    [old, new]: [&Texts; 2],
    has_news: bool,
) -> Result<()> {
    let known = theirs.changed_at.filter(|time| !is_in_the_future(time / 1_000_000));
    if let Some((known, seen)) = known.zip(ours.changed_at) {
        ensure!(
            seen >= known,
            "refused: it has later changes than our directory's server shows, {FORCE}"
        );
        if seen > known {
            return Ok(());
        }
    }
    let is_behind = is_later(theirs.read_at, ours.read_at);
    ensure!(!is_behind, "refused: it has a later reading of the directory than this one, {FORCE}");
    let knows_more = ours.changed_at.is_some() && theirs.changed_at.is_none();
    ensure!(
        has_news || knows_more || !may_give_access(old, new),
        "refused: another publisher has replaced these maps, and only one should be at work; \
         we know nothing later, {FORCE}"
    );
    Ok(())
}

/// It errs towards yes: only lines that go or get shorter cannot, or in shadow those that get longer.
fn may_give_access(old: &Texts, new: &Texts) -> bool {
    new.iter().any(|(&map, text)| {
        let change = Change::if_any(map, old.get(&map).map_or(&[], AsRef::as_ref), text);
        let only_takes = |[old, new]: &[nsscache_generation::Entry<'_>; 2]| match map == Map::Shadow
        {
            true => new.lines.len() > old.lines.len(),
            false => new.lines.len() < old.lines.len(),
        };
        !change.added.is_empty() || !change.changed.iter().all(only_takes)
    })
}

/// For items that have not been edited since we last published them, or that we never have.
/// Each policy comes with the time of its last edit.
pub fn check_policy([theirs, ours]: [(&Policy, u64); 2], is_our_first: bool) -> Result<()> {
    let is_later_edit = ours.1 > theirs.1 || (is_our_first && ours.1 == theirs.1);
    let may_replace = match ours.0.lifts_a_denial_of(theirs.0) {
        true => is_our_first && is_later_edit,
        false => is_later_edit || theirs.0.lifts_a_denial_of(ours.0),
    };
    ensure!(
        may_replace,
        "refused: another publisher has given it other items since ours were edited, {FORCE}"
    );
    Ok(())
}
