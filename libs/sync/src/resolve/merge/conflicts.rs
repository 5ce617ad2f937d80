//! Refusing the entries that ask for a name or an id of another directory. The ledger decides all
//! other conflicts, as it does within one directory.

use foldhash::{HashMap, HashSet};
use nsscache_common::Escaped;

use super::granted;
use super::holders::holders_with_directories;
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{Account, AccountTable, Key, Ledger};
use crate::resolve::rules::{DirectoryRules, name_of, rank_of, rank_of_origin};
use crate::source::directory::{Claim, Directory, Group, User, valid_id};

/// The gid of `users`, which every directory may use.
const USERS_GID: i64 = 100;

/// For each id, the directory and the name of the account that has had it.
type FormerOwners<'a> = HashMap<u32, (&'a [u8], &'a [u8])>;

/// Why an entry is skipped, if it is.
type Fault = Option<Box<str>>;

/// What decides the conflicts among users, or those among groups.
struct Conflicts<'a> {
    inputs: &'a Inputs<'a>,
    table: &'a AccountTable,
    /// The names and ids that the first directory's sudo roles and netgroups grant rights to.
    granted: HashSet<Key<'static>>,
}

pub fn refuse(inputs: &Inputs<'_>, all: &mut Directory, ledger: &Ledger) {
    let [of_users, of_groups] = granted::keys(inputs);
    let users = Conflicts { inputs, table: &ledger.users, granted: of_users };
    let groups = Conflicts { inputs, table: &ledger.groups, granted: of_groups };
    users.refuse_taken(&mut all.users);
    groups.refuse_taken(&mut all.groups);
    let owners = groups.gid_owners(all);
    groups.refuse_foreign_primary_gids(all, &owners);
    groups.refuse_groups_with_foreign_gids(&mut all.groups, &owners);
}

/// For a directory that is merged with no other, so that all gids are its own.
pub fn refuse_gids_out_of_range(own: &DirectoryRules<'_>, users: &mut [User]) {
    for user in users.iter_mut().filter(|it| it.claim.fault.is_none() && it.gid != Some(USERS_GID))
    {
        user.claim.fault = own.range_fault("gid", user.gid);
    }
}

impl<'a> Conflicts<'a> {
    /// Refuses a name or an id that a higher directory asks for, or that another directory has had.
    fn refuse_taken<T: AsRef<Claim> + AsMut<Claim>>(&self, entries: &mut [T]) {
        // What is under no rank may be any directory's.
        let mut owned = HashSet::<(Option<u8>, Key<'_>)>::default();
        let mut former = self.ids_of_leavers();
        for (holder, directory) in holders_with_directories(self.inputs, self.table) {
            let rank = directory.and_then(|it| rank_of(self.inputs.rules, it));
            if rank.is_some() || directory.is_none() {
                owned.extend(holder.account().keys().map(|key| (rank, key)));
            }
            former.extend(holder.id.zip(directory.map(|it| (it, &*holder.name))));
        }

        let (mut first_claims, mut faults) = (HashMap::default(), vec![None; entries.len()]);
        let claims = entries.iter().map(T::as_ref).zip(&mut faults);
        for (claim, fault) in claims.filter(|(claim, _)| claim.fault.is_none()) {
            for key in Account::of(claim).keys() {
                let first = *first_claims.entry(key.clone()).or_insert(claim);
                if [None, Some(claim.rank)].iter().all(|&it| !owned.contains(&(it, key.clone()))) {
                    *fault = fault.take().or_else(|| self.conflict(claim, &key, first, &former));
                }
            }
        }
        for (claim, fault) in entries.iter_mut().map(T::as_mut).zip(faults) {
            claim.fault = claim.fault.take().or(fault);
        }
    }

    /// `first` is the first entry that asks for `key`.
    fn conflict(&self, claim: &Claim, key: &Key, first: &Claim, former: &FormerOwners) -> Fault {
        let own = &self.inputs.rules[usize::from(claim.rank)];
        if first.rank < claim.rank {
            let (what, winner) = (self.table.word_for(key), first.label(self.table.kind));
            return Some(format!("duplicate {what}; {winner} wins").into());
        }
        self.former_id_fault(own, key, former).or_else(|| self.grant_fault(own, key))
    }

    fn former_id_fault(&self, own: &DirectoryRules<'_>, key: &Key, former: &FormerOwners) -> Fault {
        let (rules, Key::Id(id)) = (self.inputs.rules, key) else { return None };
        let &(directory, name) = former.get(id).filter(|it| !own.may_take_ids_of(rules, it.0))?;
        let (word, name, directory) =
            (self.table.id_word(), Escaped(name), Escaped(name_of(rules, directory)));
        Some(format!("its {word} {id} has been that of \"{name}\" in the directory {directory}; may_take_ids_of can allow that").into())
    }

    fn grant_fault(&self, own: &DirectoryRules<'_>, key: &Key<'_>) -> Fault {
        let (rules, what) = (self.inputs.rules, self.table.word_for(key));
        if !self.granted.contains(key)
            || rules[0].may_name(own.rank)
            || own.may_take_ids_of(rules, &[])
        {
            return None;
        }
        let first = rules[0].name;
        Some(format!("a sudo role, a netgroup or a rule of the policy grants rights to its {what}; may_name_users_of in the directory {first} can allow that").into())
    }

    fn ids_of_leavers(&self) -> FormerOwners<'a> {
        let leavers = self.table.leavers.iter();
        leavers.filter_map(|it| Some((it.id?, (&*it.directory, &*it.name)))).collect()
    }

    /// A gid belongs to the directory whose group holds it, or else to the highest that uses it.
    fn gid_owners(&self, all: &Directory) -> HashMap<i64, u8> {
        let of_groups = all.groups.iter().map(|it| (&it.claim, it.claim.id));
        let mut owners = HashMap::<i64, u8>::default();
        for (claim, gid) in of_groups.chain(all.users.iter().map(|it| (&it.claim, it.gid))) {
            if let Some(gid) = valid_id(gid).filter(|_| claim.fault.is_none()) {
                let owner = owners.entry(gid.into()).or_insert(claim.rank);
                *owner = claim.rank.min(*owner);
            }
        }
        for holder in self.table.holders.iter().filter(|holder| !holder.origin.is_empty()) {
            let rank = rank_of_origin(self.inputs.rules, &holder.origin);
            owners.extend(valid_id(holder.id.map(i64::from)).map(i64::from).zip(rank));
        }
        let has_its_own_use = |Group { claim, .. }: &Group| {
            claim.rank == 0 && claim.id == Some(USERS_GID) && !claim.name.starts_with(b"users")
        };
        if !all.groups.iter().any(has_its_own_use) {
            owners.remove(&USERS_GID);
        }
        owners
    }

    fn refuse_foreign_primary_gids(&self, all: &mut Directory, owners: &HashMap<i64, u8>) {
        let (rules, former) = (self.inputs.rules, self.ids_of_leavers());
        let groups = all.groups.iter().map(|it| &it.claim).filter(|it| it.fault.is_none());
        let owned = groups.filter(|it| it.id.and_then(|gid| owners.get(&gid)) == Some(&it.rank));
        let names: HashMap<_, _> = owned.map(|claim| (claim.id, &claim.name)).collect();
        for user in all.users.iter_mut().filter(|user| user.claim.fault.is_none()) {
            let Some(gid) = valid_id(user.gid) else { continue };
            let Some(owner) = owners.get(&gid.into()).map(|&it| &rules[usize::from(it)]) else {
                continue;
            };
            let (own, key, name) =
                (&rules[usize::from(user.claim.rank)], Key::Id(gid), names.get(&user.gid));
            let fault = if owner.rank == own.rank {
                own.range_fault("gid", user.gid)
                    .or_else(|| self.former_id_fault(own, &key, &former))
                    .or_else(|| self.grant_fault(own, &key).filter(|_| name.is_none()))
            } else if owner.rank > own.rank && owner.may_name(own.rank) {
                // The owner was allowed to make a group of this directory's primary gid.
                None
            } else {
                let theirs = owner.name;
                Some(format!("its gid {gid} is that of the directory {theirs}; may_join_groups can allow that").into())
            };
            let may_join = || {
                own.may_join(gid.to_string().as_bytes()) || name.is_some_and(|it| own.may_join(it))
            };
            user.claim.fault = fault.filter(|_| !may_join());
        }
    }

    /// Such a group would have another directory's users, whose primary gid it has, as its members.
    fn refuse_groups_with_foreign_gids(&self, groups: &mut [Group], owners: &HashMap<i64, u8>) {
        let rules = self.inputs.rules;
        let in_ledger: HashSet<_> = self.table.holders.iter().map(|holder| holder.id).collect();
        for claim in groups.iter_mut().map(|it| &mut it.claim).filter(|it| it.fault.is_none()) {
            let Some(&owner) = claim.id.and_then(|gid| owners.get(&gid)) else { continue };
            let is_for_the_ledger = owner > claim.rank && in_ledger.contains(&claim.valid_id());
            if !is_for_the_ledger && !rules[usize::from(claim.rank)].may_name(owner) {
                let theirs = rules[usize::from(owner)].name;
                claim.fault = Some(format!("its gid is that of users of the directory {theirs}; may_name_users_of can allow that").into());
            }
        }
    }
}
