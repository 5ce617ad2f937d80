//! Refusing a home that is or was another user's. Whoever has a folder chooses what runs at the login of
//! all who have their homes in it, or around it.

use foldhash::{HashMap, HashSet};
use nsscache_common::record::{Passwd, Record};
use nsscache_common::{Escaped, Map};
use nsscache_generation::named_lines;

use super::inputs::Inputs;
use super::ledger::{Account, AccountTable, FormerHome, release_advice};
use crate::progress::Summary;
use crate::source::directory::{Claim, User};

/// Folders at the top, such as `/tmp` and `/nonexistent`, are nobody's too.
const NOBODYS: [&str; 4] = ["/dev/null", "/var/empty", "/var/tmp", "/usr/sbin"];

#[derive(Clone)]
struct Owner {
    name: Vec<u8>,
    uid: Option<u32>,
    is_former: bool,
    /// Her directory's rank, if she gets the home in this run.
    new_in: Option<u8>,
}

#[derive(Default)]
struct Owners {
    of_home: HashMap<Vec<u8>, Vec<Owner>>,
    /// For each folder, up to two of those whose homes are below it.
    below: HashMap<Vec<u8>, Vec<Owner>>,
}

pub struct Homes<'a> {
    inputs: &'a Inputs<'a>,
    /// The uid and home of each user in the last passwd.
    last: HashMap<&'a [u8], (u32, &'a [u8])>,
    shared: Vec<Vec<u8>>,
}

impl<'a> Homes<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        let lines = named_lines(Map::Passwd, inputs.previous.text(Map::Passwd));
        let last = lines.filter_map(|(_, line)| Passwd::parse(line).ok());
        let shared =
            inputs.rules.iter().flat_map(|own| own.config.user_settings().list("shared_homes"));
        let shared = shared.chain(NOBODYS).map(|it| normal(it.as_bytes())).collect();
        Self { inputs, last: last.map(|it| (it.name, (it.uid, it.home))).collect(), shared }
    }

    pub fn refuse_taken(&self, users: &mut [User], table: &AccountTable) {
        let is_moving = |it: &&mut User| it.claim.fault.is_none() && !self.has_her_last_home(it);
        let mut moving = Vec::from_iter(
            users.iter_mut().filter(is_moving).map(|it| (normal(&it.home()), &mut it.claim)),
        );
        moving.retain(|(home, _)| !self.is_nobodys(home));
        if moving.is_empty() {
            return;
        }
        moving.sort_by(|a, b| {
            let order = |(home, claim): &(Vec<u8>, &mut Claim)| {
                (claim.rank, !is_named_after(home, &claim.name))
            };
            order(a).cmp(&order(b)).then_with(|| a.1.name.cmp(&b.1.name))
        });
        let (mut owners, mut summary) = (self.owners(table), Summary::of("user"));
        let held =
            HashMap::from_iter(table.holders.iter().filter_map(|it| Some((it.lasting_id?, it.id))));
        for (home, claim) in moving {
            let old_uid = claim.lasting_id.and_then(|id| *held.get(&id)?);
            // Between namesakes, and over a uid, the ledger decides.
            let is_other = |it: &&Owner| {
                !it.name.eq_ignore_ascii_case(&claim.name)
                    && it.uid != claim.valid_id()
                    && it.uid != old_uid
            };
            match self.rival(&owners, &home, &is_other) {
                // A first run cannot tell who has had it.
                Some((rival, _))
                    if self.last.is_empty()
                        && rival.new_in == Some(claim.rank)
                        && !is_named_after(&home, &rival.name) =>
                {
                    summary
                        .add("shares its home with another user; shared_homes can list it", || {
                            claim.label("user")
                        });
                }
                Some((Owner { name, is_former, .. }, relation)) => {
                    let (verb, advice) = if *is_former {
                        ("was", release_advice(name))
                    } else {
                        ("is", "shared_homes can list it".into())
                    };
                    claim.fault = Some(
                        format!(
                            "its home {verb} {relation}that of \"{}\"; {advice}",
                            Escaped(name)
                        )
                        .into(),
                    );
                    continue;
                }
                None => {}
            }
            let (name, uid) = (claim.name.to_vec(), claim.valid_id());
            self.add(
                &mut owners,
                home,
                Owner { name, uid, is_former: false, new_in: Some(claim.rank) },
            );
        }
        summary.report(self.inputs.progress);
    }

    /// Records the homes that `users` no longer have, and forgets those that their users have again.
    pub fn note_former(&self, users: &[User], table: &mut AccountTable) {
        let staying = HashSet::from_iter(
            users.iter().filter(|it| self.has_her_last_home(it)).map(|it| &*it.claim.name),
        );
        let (before, since) = (table.homes.len(), self.inputs.read_at);
        let is_unreleased = |name: &[u8]| {
            table.holders.binary_search_by(|it| (*it.name).cmp(name)).is_ok()
                || table.reservations.binary_search_by(|it| (*it.holder.name).cmp(name)).is_ok()
        };
        for (name, &(uid, home)) in Vec::from_iter(
            self.last.iter().filter(|it| !staying.contains(it.0) && is_unreleased(it.0)),
        ) {
            table.homes.push(FormerHome {
                path: normal(home).into(),
                name: (*name).into(),
                uid,
                since,
            });
        }
        if table.homes.len() > before || staying.len() < users.len() {
            let former = HashSet::from_iter(table.homes.iter().map(|it| it.path.to_vec()));
            let mut in_use = HashMap::<_, HashSet<_>>::default();
            for (home, claim) in users
                .iter()
                .map(|it| (normal(&it.home()), &it.claim))
                .filter(|it| former.contains(&it.0))
            {
                in_use.entry(home).or_default().extend(Account::of(claim).keys());
            }
            table.homes.retain(|FormerHome { path, name, uid, .. }| {
                let mut keys = Account { name, id: Some(*uid) }.keys();
                !in_use.get(&**path).is_some_and(|it| keys.any(|key| it.contains(&key)))
                    && !self.is_nobodys(path)
            });
        }
        table.homes.sort_unstable();
        table.homes.dedup_by(|a, b| (&a.path, &a.name) == (&b.path, &b.name));
    }

    fn has_her_last_home(&self, user: &User) -> bool {
        let is_hers = |home: &[u8]| {
            if user.is_home_a_pattern { user.home() == home } else { *user.home == *home }
        };
        self.last.get(&*user.claim.name).is_some_and(|it| is_hers(it.1))
    }

    fn is_nobodys(&self, home: &[u8]) -> bool {
        parent(home).is_none() || self.shared.iter().any(|it| it == home)
    }

    fn owners(&self, table: &AccountTable) -> Owners {
        let mut owners = Owners::default();
        let last = self.last.iter().map(|(name, &(uid, home))| (normal(home), *name, uid, false));
        for (home, name, uid, is_former) in
            last.chain(table.homes.iter().map(|it| (it.path.to_vec(), &*it.name, it.uid, true)))
        {
            self.add(
                &mut owners,
                home,
                Owner { name: name.into(), uid: Some(uid), is_former, new_in: None },
            );
        }
        owners
    }

    fn add(&self, owners: &mut Owners, home: Vec<u8>, owner: Owner) {
        for folder in ancestors(&home).filter(|it| !self.is_nobodys(it)) {
            if owners.below.get(folder).is_none_or(|all| all.len() < 2 && all[0].uid != owner.uid) {
                owners.below.entry(folder.into()).or_default().push(owner.clone());
            }
        }
        owners.of_home.entry(home).or_default().push(owner);
    }

    /// A folder that several have had, and that is named after none of them, is shared on purpose. So is
    /// a home that has others below it already.
    fn rival<'o>(
        &self,
        owners: &'o Owners,
        home: &[u8],
        is_other: &dyn Fn(&&Owner) -> bool,
    ) -> Option<(&'o Owner, &'static str)> {
        // What is new in this run may yet be skipped, so it excuses nobody.
        let is_old = |it: &&Owner| it.new_in.is_none();
        let owner_of = |folder: &[u8]| {
            let all = owners.of_home.get(folder)?;
            let (old, mut others) = (all.iter().take_while(is_old), all.iter().filter(is_other));
            let first = others.clone().next().filter(|_| old.clone().count() < 2);
            old.clone()
                .all(|it| is_other(&it))
                .then(|| others.find(|it| is_named_after(folder, &it.name)).or(first))?
        };
        let has_old =
            |all: Option<&Vec<Owner>>| all.and_then(|it| it.first()).is_some_and(|it| is_old(&it));
        let mut outer =
            ancestors(home).filter(|it| !self.is_nobodys(it) && !has_old(owners.below.get(*it)));
        let inner = owners.below.get(home).filter(|_| !has_old(owners.of_home.get(home)));
        (owner_of(home).map(|it| (it, "")))
            .or_else(|| Some((outer.find_map(owner_of)?, "inside ")))
            .or_else(|| Some((inner?.iter().find(is_other)?, "around ")))
    }
}

/// Whether one of `homes` is one of `others`, or lies in one or around one.
pub fn overlaps_any(
    homes: impl Iterator<Item = Vec<u8>>,
    others: impl Iterator<Item = Vec<u8>>,
) -> bool {
    let is_somebodys = |home: &Vec<u8>| parent(home).is_some();
    let homes = HashSet::from_iter(homes.map(|it| normal(&it)).filter(is_somebodys));
    let around = HashSet::from_iter(homes.iter().flat_map(|it| ancestors(it)));
    others.map(|it| normal(&it)).filter(is_somebodys).any(|other| {
        around.contains(&*other) || ancestors(&other).chain([&*other]).any(|it| homes.contains(it))
    })
}

/// With no empty part, no `.` and no `..`.
fn normal(path: &[u8]) -> Vec<u8> {
    let mut normal = Vec::with_capacity(path.len());
    for part in path.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => normal.truncate(parent(&normal).map_or(0, <[u8]>::len)),
            _ => normal.extend([b'/'].iter().chain(part)),
        }
    }
    normal
}

/// The root does not count.
fn parent(path: &[u8]) -> Option<&[u8]> {
    Some(&path[..path.iter().rposition(|&byte| byte == b'/')?]).filter(|it| !it.is_empty())
}

fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(parent(path), |it| parent(it))
}

fn is_named_after(home: &[u8], name: &[u8]) -> bool {
    home.rsplit(|&byte| byte == b'/').next() == Some(name)
}
