//! Seeded histories of a directory, in which few names and ids are fought over by many entries.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use nsscache_common::Map;
use nsscache_generation::{Texts, steps};

use crate::source::directory::{Claim, Directory, Group, Keys, Member, Members, User};
use crate::testing::{FORCED, Flags, Site};

const ALL: &[Map] = &[Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey];
const NAMES: [&str; 6] = ["ann", "Ann", "bob", "cy", "dee", "eve"];

/// Entries that never change, so that no few successors are most of the directory.
const BYSTANDERS: usize = 12;

/// A name and an id.
type Account = (String, i64);

/// It is a user and also a group. Its serial shows in her full name, her key and its members.
struct Entry {
    serial: u32,
    lasting_id: u64,
    dn: u32,
    account: Account,
    is_faulty: bool,
    is_disabled: bool,
}

struct World {
    rng: Rng,
    site: Site,
    entries: Vec<Entry>,
    current: Texts,
    /// For passwd and group: what each entry was last served as, while it is in the directory.
    holders: [BTreeMap<u32, Account>; 2],
    /// Who was last served with each name and id, unless that has been released since.
    owners: [BTreeMap<String, u32>; 2],
}

fn keys((name, id): &Account) -> [String; 2] {
    [name.clone(), id.to_string()]
}

impl World {
    fn change(&mut self) {
        let Self { rng, entries, .. } = self;
        let account = (NAMES[rng.usize(..NAMES.len())].to_owned(), rng.i64(1000..1007));
        let (serial, lasting_id, dn) = (rng.u32(..), rng.u64(..), rng.u32(..));
        let mut new =
            Entry { serial, lasting_id, dn, account, is_faulty: false, is_disabled: false };
        entries.sort_by_key(|it| it.serial);
        let Some(at) = rng.choice(BYSTANDERS..entries.len()) else { return entries.push(new) };
        let other = rng.usize(BYSTANDERS..entries.len());
        match rng.u8(..10) {
            0 => entries.push(new),
            1 => {
                new.account = entries[at].account.clone();
                entries.push(new);
            }
            2 | 3 => drop(entries.remove(at)),
            4 => (entries[at].account.0, entries[at].dn) = (new.account.0, dn),
            5 => entries[at].account.1 = new.account.1,
            6 => entries[at].is_faulty ^= true,
            7 => entries[at].is_disabled ^= true,
            8 => entries[at].account = entries[other].account.clone(),
            _ => {
                (entries[at].account.1, entries[other].account.1) =
                    (entries[other].account.1, entries[at].account.1)
            }
        }
    }

    fn directory(&mut self) -> Directory {
        let mut directory = Directory::default();
        self.rng.shuffle(&mut self.entries);
        for entry @ Entry { serial, account: (name, id), .. } in &self.entries {
            let origin: Box<[u8]> = format!("cn={}", entry.dn).as_bytes().into();
            let (name, lasting_id) = (name.as_bytes().into(), Some(entry.lasting_id));
            let claim = Claim {
                origin: origin.clone().into(),
                lasting_id,
                name,
                id: Some(*id),
                ..Claim::default()
            };
            directory.keys.push(Keys {
                origin: origin.into(),
                values: [format!("k AAAA {serial}")].into_iter().collect(),
            });
            directory.users.push(User {
                claim: claim.clone(),
                gid: Some(1000),
                gecos: serial.to_string().as_bytes().into(),
                shell: if entry.is_faulty { b"a:b"[..].into() } else { Box::default() },
                disabled: entry.is_disabled.then_some("locked"),
                ..User::default()
            });
            let mut members = Members::default();
            members.push(Member::Name(serial.to_string().as_bytes()));
            let id = claim.id.filter(|_| !entry.is_faulty);
            directory.groups.push(Group {
                claim: Claim { id, ..claim },
                members,
                ..Group::default()
            });
        }
        directory
    }

    /// Checks the keys after each write, as if the run died there.
    fn sync(&mut self, maps: &[Map]) {
        self.site.staff.entries = self.directory();
        // So that no reload is still under way.
        self.site.clock += 2 * 86_400;
        let names = Vec::from_iter(maps.iter().map(|map| map.name()));
        self.site.run(Flags { maps: &names, ..FORCED }).ok();
        let new = &self.site.files.texts;
        for (map, text) in steps(|map| self.current.get(&map).map(AsRef::as_ref), new) {
            self.current.insert(map, text.into_owned().into());
            let users = self.served(Map::Passwd);
            for line in self.lines(Map::Sshkey).filter(|line| !line[1].is_empty()) {
                assert!(
                    users.values().any(|(name, _)| name == line[0]),
                    "keys without a user: {line:?}"
                );
            }
        }
        for (at, map) in
            [Map::Passwd, Map::Group].into_iter().enumerate().filter(|(_, it)| maps.contains(it))
        {
            self.check_holders(at, map);
        }
    }

    fn check_holders(&mut self, at: usize, map: Map) {
        let served = self.served(map);
        let is_present = |serial: &u32| self.entries.iter().any(|entry| entry.serial == *serial);
        let (holders, owners) = (&mut self.holders[at], &mut self.owners[at]);
        holders.retain(|serial, _| is_present(serial));
        let (before, owners_before) = (holders.clone(), owners.clone());
        holders.extend(served.clone());

        for (serial, account) in &served {
            for key in keys(account) {
                let other = owners.insert(key.clone(), *serial).filter(|it| it != serial);
                // Holders may swap what they give up in one run.
                let is_swapped = |other| {
                    before.contains_key(serial)
                        && before.get(&other).is_some_and(|it| keys(it).contains(&key))
                };
                assert!(other.is_none_or(is_swapped), "{serial} has taken {key} from {other:?}");
            }
            for (other, others) in holders.iter().filter(|(other, _)| *other != serial) {
                let (name, id) = account;
                assert!(
                    *name != others.0 && *id != others.1,
                    "{serial} and {other} share an account"
                );
                let has_name_anew = before.get(serial).is_none_or(|(old, _)| old != name);
                let has_kept_name = before.get(other).is_some_and(|(old, _)| *old == others.0);
                assert!(
                    !(has_name_anew && has_kept_name && name.eq_ignore_ascii_case(&others.0)),
                    "{name}"
                );
            }
        }
        for Entry { serial, account, .. } in self.entries.iter().filter(|entry| !entry.is_faulty) {
            let claims =
                self.entries.iter().flat_map(|it| keys(&it.account).map(|key| (key, it.serial)));
            let is_contested = claims.chain(owners_before.clone()).any(|(key, other)| {
                other != *serial && keys(account).iter().any(|it| it.eq_ignore_ascii_case(&key))
            });
            if before.get(serial) == Some(account) || !is_contested {
                assert_eq!(served.get(serial), Some(account), "{serial} has vanished");
            }
        }
    }

    fn release_all(&mut self) {
        for (owners, holders) in self.owners.iter_mut().zip(&self.holders) {
            owners
                .retain(|key, serial| holders.get(serial).is_some_and(|it| keys(it).contains(key)));
        }
        self.site.released = NAMES.map(Vec::from).into();
        self.sync(ALL);
    }

    fn lines(&self, map: Map) -> impl Iterator<Item = Vec<&str>> {
        str::from_utf8(self.current.get(&map).map_or(&[], AsRef::as_ref))
            .unwrap()
            .lines()
            .map(|line| line.split(':').collect())
    }

    /// By serial.
    fn served(&self, map: Map) -> BTreeMap<u32, Account> {
        let serial_at = if map == Map::Passwd { 4 } else { 3 };
        let account = |line: Vec<&str>| {
            (line[serial_at].parse().unwrap(), (line[0].into(), line[2].parse().unwrap()))
        };
        // A group that has been replaced has lost its one member.
        self.lines(map).filter(|line| !line[serial_at].is_empty()).map(account).collect()
    }

    fn check_keys_are_their_own(&self) {
        let is_enabled =
            |serial: u32| self.entries.iter().any(|it| it.serial == serial && !it.is_disabled);
        let expected =
            self.served(Map::Passwd).into_iter().filter(|(serial, _)| is_enabled(*serial));
        let expected: BTreeSet<_> =
            expected.map(|(serial, (name, _))| format!("{name}:['k AAAA {serial}']")).collect();
        assert_eq!(
            expected,
            self.lines(Map::Sshkey)
                .filter(|line| !line[1].is_empty())
                .map(|line| line.join(":"))
                .collect()
        );
    }
}

#[test]
fn no_history_takes_an_account_from_its_holder_or_leaves_keys_without_one() {
    for seed in 0..30 {
        assert!(std::panic::catch_unwind(|| live_through(seed)).is_ok(), "seed {seed}");
    }
}

fn bystander(serial: u32) -> Entry {
    let (account, lasting_id) = ((format!("z{serial}"), 2000 + i64::from(serial)), serial.into());
    Entry { serial, lasting_id, dn: serial, account, is_faulty: false, is_disabled: false }
}

fn live_through(seed: u64) {
    let mut world = World {
        rng: Rng::with_seed(seed),
        site: Site::default(),
        entries: (0..BYSTANDERS as u32).map(bystander).collect(),
        current: Texts::new(),
        holders: Default::default(),
        owners: Default::default(),
    };
    for _ in 0..40 {
        (0..world.rng.u8(1..4)).for_each(|_| world.change());
        if world.rng.u8(..3) == 0 {
            let map = ALL[world.rng.usize(..ALL.len())];
            world.sync(&[map]);
            continue;
        }
        world.sync(ALL);
        world.check_keys_are_their_own();
        match world.rng.u8(..4) {
            0 => world.release_all(),
            1 => {
                let maps =
                    |world: &World| Vec::from_iter(ALL.iter().map(|&map| world.site.text(map)));
                let before = maps(&world);
                world.entries.iter_mut().for_each(|entry| entry.lasting_id = world.rng.u64(..));
                world.sync(ALL);
                assert!(maps(&world) == before, "loading the directory anew has changed a map");
            }
            _ => {}
        }
    }
}
