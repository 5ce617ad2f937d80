//! Names and ids that this machine's own accounts have too. Other machines have other accounts, so
//! these are warnings; there the key command and `doctor` see to them.

use foldhash::{HashMap, HashSet};
use nsscache_common::{Escaped, Map};
use nsscache_generation::named_lines;

use crate::Progress;
use crate::summary::Summary;

/// `local` is `/etc/passwd` or `/etc/group`, and `old` and `new` are the texts of that map.
pub fn warn_of_clashes(
    map: Map,
    local: &[u8],
    (old, new): (&[u8], &[u8]),
    progress: &dyn Progress,
) {
    let Some(id_word) = map.about().id else { return };
    let accounts = |text| {
        named_lines(map, text).filter_map(|(name, line)| Some((name, map.keys(line).ok()?.id?)))
    };
    let by_name: HashMap<_, _> = accounts(local).collect();
    let by_id: HashMap<_, _> = accounts(local).map(|(name, id)| (id, name)).collect();
    let known: HashSet<_> = accounts(old).filter(|(name, _)| by_name.contains_key(name)).collect();
    let mut summary = Summary::of(if map == Map::Passwd { "user" } else { "group" });
    for (name, id) in accounts(new) {
        let shown = Escaped(name);
        match (by_name.get(name), by_id.get(&id)) {
            (Some(&local_id), _) if local_id != id => summary.add(
                "clashes with a local account on this machine, which has its name and another id",
                || format!("\"{shown}\" has the {id_word} {id}, not {local_id}"),
            ),
            (None, Some(local_name)) => summary.add(
                "clashes with a local account on this machine, which has its id and another name",
                || format!("\"{shown}\" has the {id_word} {id} of \"{}\"", Escaped(local_name)),
            ),
            (Some(_), _) if map == Map::Passwd && !known.contains(&(name, id)) => summary.add(
                "new, and has the name and uid of a local account on this machine, which its keys now open",
                || format!("\"{shown}\""),
            ),
            _ => {}
        }
    }
    summary.report(progress);
}
