//! Finding the holders among the entries of today's directory.

use foldhash::HashMap;

use super::table::{AccountTable, Holder};
use crate::resolve::rules::directory_of;
use crate::source::directory::Claim;

/// A lasting id and an origin, of which a pass may leave out one.
type Identity<'a> = (Option<u64>, &'a [u8]);

/// What each pass compares, the surest first. A directory that was loaded anew has kept only origins.
const PASSES: [for<'a> fn(Identity<'a>) -> Option<Identity<'a>>; 3] = [
    |both| Some(both),
    |(lasting_id, _)| lasting_id.map(|_| (lasting_id, &[][..])),
    |(_, origin)| Some((None, origin)),
];

/// For each claim, the position of the holder that it is. Of several that have the name and id of
/// a holder who has gone, the first with the highest `likeness` is that account, made again.
pub fn recognise<R: Ord>(
    AccountTable { holders, reloading, .. }: &AccountTable,
    claims: &[&Claim],
    likeness: impl Fn(usize, &Holder) -> R,
) -> Vec<Option<usize>> {
    let (mut holder_of, mut is_found) = (vec![None; claims.len()], vec![false; holders.len()]);
    // An entry with a new lasting id is another person, unless the directory is being reloaded.
    let may_be = |at: usize, claim: &Claim| {
        holders[at]
            .lasting_id
            .zip(claim.lasting_id)
            .is_none_or(|(old, new)| old == new || reloading.ids.contains(&old))
    };
    for pass in PASSES {
        let missing =
            holders.iter().enumerate().filter(|&(at, it)| !is_found[at] && !it.origin.is_empty());
        let mut missing: HashMap<_, _> =
            missing.filter_map(|(at, it)| Some((pass((it.lasting_id, &it.origin))?, at))).collect();
        for (claim, holder) in claims.iter().zip(&mut holder_of).filter(|(_, it)| it.is_none()) {
            let key = pass((claim.lasting_id, &claim.origin));
            *holder = key
                .filter(|it| missing.get(it).is_some_and(|&at| may_be(at, claim)))
                .and_then(|it| missing.remove(&it));
            holder.iter().for_each(|&at| is_found[at] = true);
        }
    }

    let missing = holders.iter().enumerate().filter(|&(at, _)| !is_found[at]);
    let missing: HashMap<_, _> = missing.map(|(at, it)| ((&*it.name, it.id), at)).collect();
    let mut best = HashMap::default();
    let unmatched =
        |&(at, claim): &(usize, &&Claim)| holder_of[at].is_none() && claim.fault.is_none();
    for (at, claim) in claims.iter().enumerate().filter(unmatched) {
        let mut names = [&*claim.name].into_iter().chain(claim.other_names.iter());
        if let Some(&holder) = names
            .find_map(|name| missing.get(&(name, claim.valid_id())))
            .filter(|&&it| may_be(it, claim))
        {
            let (first, score) =
                (best.entry(holder).or_insert(at), |at| likeness(at, &holders[holder]));
            if *first != at && score(at) > score(*first) {
                *first = at;
            }
        }
    }
    for (holder, at) in best {
        (holder_of[at], is_found[holder]) = (Some(holder), true);
    }

    // Without lasting ids, a rename shows only as another entry with the same id.
    let missing =
        holders.iter().enumerate().filter(|&(at, it)| !is_found[at] && it.lasting_id.is_none());
    let mut missing: HashMap<_, _> =
        missing.filter_map(|(at, it)| Some(((directory_of(&it.origin), it.id?), at))).collect();
    for (claim, holder) in claims
        .iter()
        .zip(&mut holder_of)
        .filter(|(claim, it)| it.is_none() && claim.fault.is_none())
    {
        *holder =
            claim.valid_id().and_then(|id| missing.remove(&(directory_of(&claim.origin), id)));
    }
    holder_of
}
