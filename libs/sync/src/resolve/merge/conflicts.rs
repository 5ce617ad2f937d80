//! Which entries ask for what is another directory's. The ledger settles the rest, as within one.

use foldhash::{HashMap, HashSet};
use nsscache_common::record::{Netgroup, NetgroupMember, Record, lines};
use nsscache_common::{Escaped, Map};

use super::rules::name_of;
use super::{DirectoryRules, HolderDirectories, directory_of, rank_of};
use crate::render::names_in;
use crate::resolve::ledger::{AccountTable, Ledger};
use crate::resolve::previous::PreviousState;
use crate::source::directory::{Claim, Directory, Group, integer, valid_id};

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
pub fn refuse(
    rules: &[DirectoryRules<'_>],
    all: &mut Directory,
    ledger: &Ledger,
    previous: &PreviousState<'_>,
) {
    let [of_users, of_groups] = granted(previous);
    refuse_rivals(rules, &mut all.users, (&ledger.users, previous), &of_users);
    refuse_rivals(rules, &mut all.groups, (&ledger.groups, previous), &of_groups);
    refuse_foreign_gids(rules, all, &ledger.groups, &of_groups);
}

/// The users and the groups that the sudoers and netgroup maps name. A run may have to leave those
/// maps as they are, and they would then grant to whoever takes such a name or id.
fn granted(previous: &PreviousState<'_>) -> [HashSet<Key>; 2] {
    let mut granted = [HashSet::default(), HashSet::default()];
    for name in lines(previous.text(Map::Sudoers)).flat_map(names_in) {
        let group = name.strip_prefix(b"%");
        let name = group.unwrap_or(&name);
        let id = name.strip_prefix(b"#").and_then(|id| valid_id(integer(id)));
        let key = id.map_or(Key::Name(name.to_ascii_lowercase()), Key::Id);
        granted[usize::from(group.is_some())].insert(key);
    }
    let netgroups =
        lines(previous.text(Map::Netgroup)).filter_map(|line| Netgroup::parse(line).ok());
    for member in netgroups.flat_map(|it| it.members) {
        if let NetgroupMember::Triple([_, Some(user), _]) = member {
            granted[0].insert(Key::Name(user.to_ascii_lowercase()));
        }
    }
    granted
}

fn grant_fault(
    rules: &[DirectoryRules<'_>],
    own: &DirectoryRules<'_>,
    what: &str,
) -> Option<String> {
    (!rules[0].may_name(own.rank) && !own.may_take_ids_of(rules, &[])).then(|| {
        format!(
            "a sudo role or netgroup of the directory {} has its {what}; may_name_users_of there can allow that",
            rules[0].name
        )
    })
}

fn id_fault(
    rules: &[DirectoryRules<'_>],
    own: &DirectoryRules<'_>,
    id: (&str, u32),
    (directory, name): Former<'_>,
) -> Option<String> {
    (!own.may_take_ids_of(rules, directory)).then(|| {
        format!(
            "its {} {} has been that of \"{}\" in the directory {}; may_take_ids_of can allow that",
            id.0,
            id.1,
            Escaped(name),
            Escaped(name_of(rules, directory))
        )
    })
}

/// The directory and the name of one who has had an id.
type Former<'a> = (&'a [u8], &'a [u8]);

fn left_ids(table: &AccountTable) -> HashMap<u32, Former<'_>> {
    table.leavers.iter().filter_map(|it| Some((it.id?, (&*it.directory, &*it.name)))).collect()
}

fn refuse_rivals<T: AsMut<Claim>>(
    rules: &[DirectoryRules<'_>],
    entries: &mut [T],
    (table, previous): (&AccountTable, &PreviousState<'_>),
    granted: &HashSet<Key>,
) {
    // One with no rank may be any directory's.
    let mut held = HashSet::<(Key, Option<u8>)>::default();
    let (mut former, holders) = (left_ids(table), HolderDirectories::new(table, previous));
    for holder in &table.holders {
        let directory = holders.directory(holder);
        let rank = directory.and_then(|it| rank_of(rules, it));
        if rank.is_some() || directory.is_none() {
            held.extend(keys(&holder.name, holder.id).map(|key| (key, rank)));
        }
        former.extend(holder.id.zip(directory.map(|it| (it, &*holder.name))));
    }

    let (mut askers, mut faults) = (HashMap::<Key, usize>::default(), Vec::new());
    let claims: Vec<&mut Claim> = entries.iter_mut().map(T::as_mut).collect();
    for (at, claim) in claims.iter().enumerate() {
        let (own, mut fault) = (&rules[usize::from(claim.rank)], None);
        for key in keys(&claim.name, claim.valid_id()) {
            let (asker, mut pair) = (askers.get(&key).map(|&at| &claims[at]), (key, None));
            let is_its_own = held.contains(&pair) || {
                pair.1 = Some(claim.rank);
                held.contains(&pair)
            };
            let higher = asker.filter(|asker| asker.rank < claim.rank);
            let found = match (&pair.0, higher) {
                _ if is_its_own => None,
                (Key::Name(_), Some(higher)) => {
                    Some(format!("duplicate name; {} wins", higher.label(table.kind)))
                }
                (Key::Id(_), Some(higher)) => Some(format!(
                    "duplicate {}; {} wins",
                    table.id_word(),
                    higher.label(table.kind)
                )),
                (Key::Name(_), None) => {
                    granted.get(&pair.0).and_then(|_| grant_fault(rules, own, "name"))
                }
                (&Key::Id(id), None) => former
                    .get(&id)
                    .and_then(|&it| id_fault(rules, own, (table.id_word(), id), it))
                    .or_else(|| {
                        granted.get(&pair.0).and_then(|_| grant_fault(rules, own, table.id_word()))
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
fn refuse_foreign_gids(
    rules: &[DirectoryRules<'_>],
    all: &mut Directory,
    table: &AccountTable,
    granted: &HashSet<Key>,
) {
    let sound =
        |claim: &Claim, gid| Some((valid_id(gid)?, claim.rank)).filter(|_| claim.fault.is_none());
    let of_groups = all.groups.iter().filter_map(|it| sound(&it.claim, it.claim.id));
    let of_users = all.users.iter().filter_map(|it| sound(&it.claim, it.gid));
    let mut owners = HashMap::<u32, u8>::default();
    for (gid, rank) in of_groups.chain(of_users) {
        owners.entry(gid).and_modify(|owner| *owner = rank.min(*owner)).or_insert(rank);
    }
    let known = table.holders.iter().filter(|holder| !holder.origin.is_empty());
    owners.extend(known.filter_map(|it| it.id.zip(rank_of(rules, directory_of(&it.origin)))));
    let has_own_use = |Group { claim, .. }: &Group| {
        claim.rank == 0 && claim.id == Some(USERS_GID) && !claim.name.starts_with(b"users")
    };
    let common = (!all.groups.iter().any(has_own_use)).then_some(USERS_GID);
    let owner = |gid: Option<i64>| owners.get(&valid_id(gid.filter(|_| gid != common))?).copied();
    let left = left_ids(table);

    let owned = all
        .groups
        .iter()
        .map(|it| &it.claim)
        .filter(|it| it.fault.is_none() && owner(it.id) == Some(it.rank));
    let names: HashMap<_, _> = owned.map(|claim| (claim.id, claim.name.clone())).collect();
    for user in all.users.iter_mut().filter(|user| user.claim.fault.is_none()) {
        let (own, Some(gid)) = (&rules[usize::from(user.claim.rank)], user.gid) else { continue };
        let may_join = || {
            own.may_join(gid.to_string().as_bytes())
                || names.get(&user.gid).is_some_and(|name| own.may_join(name))
        };
        let inherited = || {
            let gid = valid_id(user.gid)?;
            let of_leaver = left.get(&gid).and_then(|&it| id_fault(rules, own, ("gid", gid), it));
            let has_group = names.contains_key(&user.gid);
            of_leaver.or_else(|| {
                granted
                    .get(&Key::Id(gid))
                    .filter(|_| !has_group)
                    .and_then(|_| grant_fault(rules, own, "gid"))
            })
        };
        user.claim.fault = match owner(user.gid) {
            None => None,
            Some(rank) if rank == own.rank => own.range_fault("gid", user.gid).or_else(|| inherited().map(Box::from)).filter(|_| !may_join()),
            // That directory was allowed to make a group of this one's primary gid.
            Some(rank) if rank > own.rank && rules[usize::from(rank)].may_name(own.rank) => None,
            Some(rank) => (!may_join()).then(|| {
                let theirs = rules[usize::from(rank)].name;
                format!("its gid {gid} is that of the directory {theirs}; may_join_groups can allow that").into()
            }),
        };
    }
    // With no rival group, its gid is the primary one of another's users.
    let held: HashSet<_> = table.holders.iter().filter_map(|holder| holder.id).collect();
    for claim in all.groups.iter_mut().map(|group| &mut group.claim).filter(|it| it.fault.is_none())
    {
        let rank = owner(claim.id).filter(|&rank| !rules[usize::from(claim.rank)].may_name(rank));
        let is_for_the_ledger = |rank: &u8| {
            *rank > claim.rank && claim.valid_id().is_some_and(|gid| held.contains(&gid))
        };
        claim.fault = rank.filter(|rank| !is_for_the_ledger(rank)).map(|rank| {
            format!(
                "its gid is that of users of the directory {}; may_name_users_of can allow that",
                rules[usize::from(rank)].name
            )
            .into()
        });
    }
}
