//! Finding the holders among the entries of today's directory.

use foldhash::HashMap;

use super::Holder;
use crate::source::directory::Claim;

/// A lasting id and an origin, of which a pass may leave out one.
type Sign<'a> = (Option<u64>, &'a [u8]);

/// From the surest sign to the weakest. A directory that was loaded anew has kept only origins.
const SIGNS: [for<'a> fn(Sign<'a>) -> Option<Sign<'a>>; 3] = [
    |sign| Some(sign),
    |(lasting_id, _)| lasting_id.map(|_| (lasting_id, &[][..])),
    |(_, origin)| Some((None, origin)),
];

/// For each claim, the position of the holder that it is. Of several that have the name and id of
/// a holder who has gone, the first with the highest `rank` is that account, made again.
pub fn recognise<R: Ord>(
    holders: &[Holder],
    claims: &[&Claim],
    rank: impl Fn(usize, &Holder) -> R,
) -> Vec<Option<usize>> {
    let (mut holder_of, mut is_found) = (vec![None; claims.len()], vec![false; holders.len()]);
    for sign in SIGNS {
        let missing =
            holders.iter().enumerate().filter(|&(at, it)| !is_found[at] && !it.origin.is_empty());
        let mut missing: HashMap<_, _> =
            missing.filter_map(|(at, it)| Some((sign((it.lasting_id, &it.origin))?, at))).collect();
        for (claim, holder) in claims.iter().zip(&mut holder_of).filter(|(_, it)| it.is_none()) {
            *holder =
                sign((claim.lasting_id, &claim.origin)).and_then(|sign| missing.remove(&sign));
            holder.iter().for_each(|&at| is_found[at] = true);
        }
    }

    let missing = holders.iter().enumerate().filter(|&(at, _)| !is_found[at]);
    let missing: HashMap<_, _> = missing.map(|(at, it)| ((&*it.name, it.id), at)).collect();
    let mut best = HashMap::default();
    for (at, claim) in
        claims.iter().enumerate().filter(|&(at, it)| holder_of[at].is_none() && it.fault.is_none())
    {
        let mut names = [&*claim.name].into_iter().chain(claim.other_names.iter());
        if let Some(&holder) = names.find_map(|name| missing.get(&(name, claim.valid_id()))) {
            let first = best.entry(holder).or_insert(at);
            if *first != at && rank(at, &holders[holder]) > rank(*first, &holders[holder]) {
                *first = at;
            }
        }
    }
    best.into_iter().for_each(|(holder, at)| holder_of[at] = Some(holder));
    holder_of
}
