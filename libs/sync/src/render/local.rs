//! Names and ids that this machine's own accounts have too. Other machines have other accounts, so
//! these are warnings; on each machine, the key command and `doctor` deal with its own.

use foldhash::{HashMap, HashSet};
use nsscache_common::{Escaped, Map};
use nsscache_generation::named_lines;

use crate::progress::Summary;
use crate::resolve::Inputs;

pub fn warn_of_clashes(inputs: &Inputs<'_>, map: Map, new: &[u8]) {
    let (local, old) = (inputs.local_text(map), inputs.previous.text(map));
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
                "new, and has the name and uid of a local account on this machine, which its keys open only under a [[share]]",
                || format!("\"{shown}\""),
            ),
            _ => {}
        }
    }
    summary.report(inputs.progress);
}
