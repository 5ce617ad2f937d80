//! Which entries ask for what is another directory's. The ledger settles the rest, as within one.

use foldhash::{HashMap, HashSet};
use nsscache_common::Escaped;

use super::{Terms, directory_of, rank_of};
use crate::directory::{Claim, Directory, valid_id};
use crate::ledger::{Book, Ledger};

/// `users`, which is every directory's.
pub const USERS_GID: i64 = 100;

/// Names are in lower case, since sudo takes `Admins` for `admins`.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Name(Vec<u8>),
    Id(u32),
}

fn keys(name: &[u8], id: Option<u32>) -> impl Iterator<Item = Key> + use<> {
    [Key::Name(name.to_ascii_lowercase())].into_iter().chain(id.map(Key::Id))
}

/// The entries of `all` are in the order of their ranks.
pub fn settle(terms: &[Terms<'_>], all: &mut Directory, ledger: &Ledger, old_rules: &[u8]) {
    let words = old_rules.split(|byte| b" ,\"%\n".contains(byte));
    let ruled = words.filter(|word| !word.is_empty()).map(<[u8]>::to_ascii_lowercase).collect();
    refuse_rivals(terms, &mut all.users, &ledger.users, &ruled);
    refuse_rivals(terms, &mut all.groups, &ledger.groups, &ruled);
    refuse_foreign_gids(terms, all, &ledger.groups);
}

fn refuse_rivals<T: AsMut<Claim>>(
    terms: &[Terms<'_>],
    entries: &mut [T],
    book: &Book,
    ruled: &HashSet<Vec<u8>>,
) {
    // With no rank, only a map tells of it, and it may be any directory's.
    let mut held = HashSet::<(Key, Option<u8>)>::default();
    let mut former = HashMap::default();
    for leaver in &book.leavers {
        former.extend(
            leaver.id.zip(rank_of(terms, &leaver.directory).map(|rank| (rank, &leaver.name))),
        );
    }
    for holder in &book.holders {
        let rank =
            rank_of(terms, directory_of(&holder.origin)).filter(|_| !holder.origin.is_empty());
        held.extend(keys(&holder.name, holder.id).map(|key| (key, rank)));
        former.extend(holder.id.zip(rank.map(|rank| (rank, &holder.name))));
    }

    let (mut askers, mut faults) = (HashMap::<Key, usize>::default(), Vec::new());
    let claims: Vec<&mut Claim> = entries.iter_mut().map(T::as_mut).collect();
    for (at, claim) in claims.iter().enumerate() {
        let (own, mut fault) = (&terms[usize::from(claim.rank)], None);
        for key in keys(&claim.name, claim.valid_id()) {
            let (asker, mut pair) = (askers.get(&key).map(|&at| &claims[at]), (key, None));
            let is_its_own = held.contains(&pair) || {
                pair.1 = Some(claim.rank);
                held.contains(&pair)
            };
            let higher = asker.filter(|asker| asker.rank < claim.rank);
            let found = match (&pair.0, higher) {
                _ if is_its_own => None,
                (Key::Name(_), Some(higher)) => Some(format!("duplicate name; {} wins", higher.label(book.kind))),
                (Key::Id(_), Some(higher)) => Some(format!("duplicate {}; {} wins", book.id_word(), higher.label(book.kind))),
                (Key::Name(name), None) => (ruled.contains(name) && !own.may_take_ids_of(0))
                    .then(|| format!("the sudoers map has its name, and the directory {} cannot be asked", terms[0].name)),
                (Key::Id(id), None) => former.get(id).filter(|(rank, _)| !own.may_take_ids_of(*rank)).map(|(rank, name)| {
                    let (word, theirs) = (book.id_word(), terms[usize::from(*rank)].name);
                    format!("its {word} {id} has been that of \"{}\" in the directory {theirs}; may_take_ids_of can allow that", Escaped(name))
                }),
            };
            fault = fault.or(found);
            if claim.fault.is_none() {
                askers.entry(pair.0).or_insert(at);
            }
        }
        faults.push(fault);
    }
    for (claim, fault) in claims.into_iter().zip(faults) {
        claim.fault = claim.fault.take().or(fault.map(Box::from));
    }
}

/// A gid is of the directory whose group holds it, or else of the highest that uses it.
fn refuse_foreign_gids(terms: &[Terms<'_>], all: &mut Directory, book: &Book) {
    let sound =
        |claim: &Claim, gid| Some((valid_id(gid)?, claim.rank)).filter(|_| claim.fault.is_none());
    let of_groups = all.groups.iter().filter_map(|it| sound(&it.claim, it.claim.id));
    let of_users = all.users.iter().filter_map(|it| sound(&it.claim, it.gid));
    let mut owners = HashMap::<u32, u8>::default();
    for (gid, rank) in of_groups.chain(of_users) {
        owners.entry(gid).and_modify(|owner| *owner = rank.min(*owner)).or_insert(rank);
    }
    let known = book.holders.iter().filter(|holder| !holder.origin.is_empty());
    owners.extend(known.filter_map(|it| it.id.zip(rank_of(terms, directory_of(&it.origin)))));
    let owner =
        |gid: Option<i64>| owners.get(&valid_id(gid.filter(|&gid| gid != USERS_GID))?).copied();

    let owned = all
        .groups
        .iter()
        .map(|it| &it.claim)
        .filter(|it| it.fault.is_none() && owner(it.id) == Some(it.rank));
    let names: HashMap<_, _> = owned.map(|claim| (claim.id, claim.name.clone())).collect();
    for user in all.users.iter_mut().filter(|user| user.claim.fault.is_none()) {
        let (own, Some(gid)) = (&terms[usize::from(user.claim.rank)], user.gid) else { continue };
        let may_join = || {
            own.may_join(gid.to_string().as_bytes())
                || names.get(&user.gid).is_some_and(|name| own.may_join(name))
        };
        user.claim.fault = match owner(user.gid) {
            None => None,
            Some(rank) if rank == own.rank => own.range_fault("gid", user.gid).filter(|_| !may_join()),
            Some(rank) => (!may_join()).then(|| {
                let theirs = terms[usize::from(rank)].name;
                format!("its gid {gid} is that of the directory {theirs}; may_join_groups can allow that").into()
            }),
        };
    }
    // With no rival group, its gid is the primary one of another's users.
    let held: HashSet<_> = book.holders.iter().filter_map(|holder| holder.id).collect();
    for claim in all.groups.iter_mut().map(|group| &mut group.claim).filter(|it| it.fault.is_none())
    {
        let rank = owner(claim.id).filter(|&rank| !terms[usize::from(claim.rank)].may_name(rank));
        let is_for_the_ledger = |rank: &u8| {
            *rank > claim.rank && claim.valid_id().is_some_and(|gid| held.contains(&gid))
        };
        claim.fault = rank.filter(|rank| !is_for_the_ledger(rank)).map(|rank| {
            format!(
                "its gid is that of users of the directory {}; may_name_users_of can allow that",
                terms[usize::from(rank)].name
            )
            .into()
        });
    }
}
