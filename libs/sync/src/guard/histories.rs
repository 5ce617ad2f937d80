//! Seeded histories of a directory and its faults, through a real feed to a real node's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use nsscache_common::access::{Facts, Files};
use nsscache_common::{Map, Place, Places, UserKeys};
use nsscache_delivery::feed::{Address, Credentials, Feed, Puller, SigningKey, Trusted};
use nsscache_generation::WriteLock;
use nsscache_generation::guard::LossHistory;
use nsscache_node::install::pull::PullFolder;
use nsscache_node::state::publisher::PublisherFiles;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};
use tempfile::TempDir;

use crate::testing::{Flags, MemorySource, Site};

const SEEDS: u64 = 16;
const USERS: u32 = 40;

const SECOND: u64 = 1_000_000;

/// More would be a slow mass deletion.
const MAX_DELETIONS: usize = 8;

/// Users, keys and roles go by numbers, and none is used twice. Each entry has its time of change.
#[derive(Clone, Default)]
struct State {
    users: BTreeMap<u32, Entry>,
    team: (BTreeSet<u32>, u64),
    /// The user of each role that grants.
    roles: BTreeMap<u32, (u32, u64)>,
}

#[derive(Clone, Default)]
struct Entry {
    is_locked: bool,
    keys: BTreeSet<u32>,
    changed_at: u64,
}

/// What keeps the sync from seeing the directory as it is.
#[derive(Default, PartialEq)]
struct Faults {
    /// These are too many to be believed.
    vanished: BTreeSet<u32>,
    are_faulty_instead: bool,
    has_no_keys: bool,
    stray: Option<u32>,
    /// The user of a denial that visudo refuses.
    refused_for: Option<u32>,
    /// The position among the past states of the one that a replica serves.
    replica: Option<usize>,
}

/// What the node lets one user do.
#[derive(Clone, Debug, Default, PartialEq)]
struct Access {
    keys: BTreeSet<u32>,
    is_in_team: bool,
    is_expired: bool,
}

struct World {
    rng: Rng,
    time: u64,
    state: State,
    past: Vec<State>,
    faults: Faults,
    /// The latest version of each entry that the sync has been shown, and the roles that it has seen go.
    seen: State,
    ended_roles: BTreeSet<u32>,
    site: Site,
    folder: TempDir,
    feed: Option<Feed<'static>>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (folder, key) =
            (TempDir::new().unwrap(), PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])));
        fs::write(folder.path().join("key"), key.to_openssh(LineEnding::LF).unwrap()).unwrap();
        fs::write(folder.path().join("key.pub"), key.public_key().to_openssh().unwrap()).unwrap();
        let entry =
            |number| (number, Entry { is_locked: false, keys: [number].into(), changed_at: 1 });
        let (users, team) = ((0..USERS).map(entry).collect(), ((0..USERS).collect(), 1));
        let state = State { users, team, roles: (0..3).map(|it| (it, (it, 1))).collect() };
        let (past, faults, seen, ended_roles, feed) = Default::default();
        let site = Site { history: Some(LossHistory::default()), ..Site::default() };
        Self {
            rng: Rng::with_seed(seed),
            time: 100 * SECOND,
            state,
            past,
            faults,
            seen,
            ended_roles,
            site,
            folder,
            feed,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The first user, and her role and membership, stay, so that no map or group is really emptied.
    fn change(&mut self) {
        self.time += SECOND;
        let Self { rng, time, state: State { users, team, roles }, .. } = self;
        let (number, fresh) = (rng.u32(1..USERS), (*time / SECOND) as u32);
        let may_delete = users.len() + MAX_DELETIONS > USERS as usize;
        let Some(user) = users.get_mut(&number) else { return };
        match rng.u8(..9) {
            0 | 1 => (user.is_locked, user.changed_at) = (!user.is_locked, *time),
            2 => (user.keys, user.changed_at) = ([fresh].into(), *time),
            3 => (_, user.changed_at) = (user.keys.insert(fresh), *time),
            4 => (_, team.1) = (team.0.remove(&number) || team.0.insert(number), *time),
            5 => drop(roles.insert(fresh, (number, *time))),
            6 => roles.retain(|&role, _| role == 0 || rng.bool()),
            7 if may_delete => drop(users.remove(&number)),
            8 if rng.u8(..4) == 0 => {
                users
                    .values_mut()
                    .skip(1)
                    .take(15)
                    .for_each(|it| (it.is_locked, it.changed_at) = (true, *time));
            }
            _ => {}
        }
    }

    fn change_faults(&mut self) {
        let Self { rng, faults, past, state, .. } = self;
        match rng.u8(..12) {
            0 if faults.vanished.is_empty() && faults.replica.is_none() => {
                let sound = state.users.keys().skip(1).filter(|it| Some(**it) != faults.stray);
                faults.vanished = rng.choose_multiple(sound.copied(), 14).into_iter().collect();
                faults.are_faulty_instead = rng.bool();
            }
            1 => {
                faults.has_no_keys = self.seen.users.values().filter(|it| !it.is_locked).count()
                    > 30
                    && faults.vanished.is_empty()
            }
            2 if faults.vanished.is_empty() => faults.stray = Some(rng.u32(1..USERS)),
            3 => faults.refused_for = Some(rng.u32(1..USERS)),
            4 | 5 => faults.replica = rng.choice(0..past.len()),
            6 => (self.feed, self.site.history) = (None, Some(LossHistory::default())),
            7 => drop(fs::remove_dir_all(self.path("feed"))),
            8 | 9 => *faults = Faults::default(),
            _ => faults.replica = None,
        }
    }

    /// The directory as the sync is shown it.
    fn source(&self, shown: &State) -> MemorySource {
        let Faults { vanished, are_faulty_instead, has_no_keys, stray, refused_for, replica } =
            &self.faults;
        let mut source = MemorySource::new("staff", "lab", 10_000);
        source.settings = "maps = passwd, group, shadow, sshkey, sudoers".into();
        source.date_all(&format!("{replica:?}"), 1);
        source.entries.readings.values_mut().for_each(|it| it.is_standby = replica.is_some());
        for (number, entry) in
            shown.users.iter().filter(|it| *are_faulty_instead || !vanished.contains(it.0))
        {
            let user = source.add_user(&format!("u{number}"), 20_000 + i64::from(*number));
            (user.claim.changed_at, user.claim.lasting_id) =
                (entry.changed_at, Some((*number).into()));
            (user.disabled, user.shown_locks) =
                (entry.is_locked.then_some("nsAccountLock is true"), 1);
            user.gid = user.gid.filter(|_| !vanished.contains(number));
            user.hidden_lock = (*stray == Some(*number)).then_some("userAccountControl");
            let keys =
                Vec::from_iter(entry.keys.iter().filter(|_| !has_no_keys).map(u32::to_string));
            source.set_keys(
                &format!("uid=u{number}"),
                &Vec::from_iter(keys.iter().map(String::as_str)),
            );
        }
        let members = String::from_iter(shown.team.0.iter().map(|number| format!("u{number} ")));
        let team = &mut source.add_group("team", 10_001, &members).claim;
        (team.changed_at, team.lasting_id) = (shown.team.1, Some(1));
        source.group("cn=lab").claim.lasting_id = Some(0);
        for (role, (user, changed_at)) in &shown.roles {
            source.add_role(&format!("r{role}"), &format!("u{user}"), "ALL").changed_at =
                *changed_at;
        }
        if let Some(user) = refused_for.filter(|_| replica.is_none()) {
            source.add_role("careful", &format!("u{user}"), "!/bin/refused").changed_at = self.time;
        }
        source
    }

    fn note_seen(&mut self, shown: &State) {
        let is_shown =
            |number: &u32| self.faults.are_faulty_instead || !self.faults.vanished.contains(number);
        for (number, entry) in shown.users.iter().filter(|it| is_shown(it.0)) {
            let seen = self.seen.users.entry(*number).or_default();
            if entry.changed_at >= seen.changed_at {
                // While all keys have vanished, nobody can see that one of them has gone.
                let unseen = seen.keys.iter().filter(|_| self.faults.has_no_keys);
                *seen =
                    Entry { keys: unseen.chain(&entry.keys).copied().collect(), ..entry.clone() };
            }
        }
        if shown.team.1 > self.seen.team.1 {
            self.seen.team = shown.team.clone();
        }
        if self.faults.replica.is_none() {
            self.ended_roles
                .extend(self.seen.roles.keys().filter(|it| !shown.roles.contains_key(it)));
            self.seen.roles = shown.roles.clone();
        }
    }

    /// Gives the sync's failure, if any.
    fn sync_and_pull(&mut self) -> Option<String> {
        let address = Address::Folder(self.path("feed"));
        if self.feed.is_none() {
            let key = SigningKey::read(&self.path("key"), &|_| {}).unwrap();
            let mut feed = Feed::new(address.clone(), key, &|_| {}).unwrap();
            feed.disk = Some(Box::new(PublisherFiles {
                folder: self.path("publisher"),
                destination: "feed".into(),
            }));
            self.feed = Some(feed);
        }
        // Whoever was deleted among a vanished batch is held with it, until the operator agrees.
        let allow_removed = if self.faults == Faults::default() { MAX_DELETIONS } else { 0 };
        let outcome = self.site.run_with(
            Flags { allow_removed, ..Flags::default() },
            self.feed.as_mut().map(|it| it as _),
        );
        let (trusted, node, lock) = (
            Trusted::read(&[self.path("key.pub")]).unwrap(),
            self.path("node"),
            WriteLock::default(),
        );
        let mut node = PullFolder::new(&node, &lock, &|_| {});
        let _lock = node.lock().unwrap();
        let mut puller = Puller::new(&[address], &Credentials::default(), &|_| {}).unwrap();
        puller.pull(&trusted, &mut node, false).unwrap_or_else(|it| panic!("{it:#}; {outcome:?}"));
        outcome.error
    }

    fn access(&self) -> BTreeMap<u32, Access> {
        let node = self.path("node");
        let (places, files) = (Places::Folder(&node), Files::new(Places::Folder(&node)));
        let of = |name: &[u8]| {
            let keys = UserKeys::gather(places, name).unwrap().keys;
            let number =
                |key: &Vec<u8>| str::from_utf8(&key["k AAAA ".len()..]).unwrap().parse().unwrap();
            Access {
                keys: keys.iter().map(number).collect(),
                is_in_team: files.groups(name, None).is_ok_and(|it| it.gids.contains(&10_001)),
                is_expired: files
                    .shadow_end(name)
                    .is_ok_and(|it| it.is_none_or(|day| day.is_some())),
            }
        };
        (0..USERS).map(|number| (number, of(format!("u{number}").as_bytes()))).collect()
    }

    fn check_that_nothing_came_back(&self, access: &BTreeMap<u32, Access>, shown: &State) {
        for (number, access) in access {
            let seen = &self.seen.users[number];
            let is_shown_locked = !self.faults.vanished.contains(number)
                && shown.users.get(number).is_some_and(|it| it.is_locked);
            if seen.is_locked || is_shown_locked {
                assert_eq!(
                    *access,
                    Access { is_expired: true, ..Access::default() },
                    "u{number} is locked"
                );
            }
            assert!(access.keys.is_subset(&seen.keys), "u{number} has an old key");
            assert!(
                !access.is_in_team || self.seen.team.0.contains(number),
                "u{number} is in the team"
            );
        }
        let rules = fs::read_to_string(Place::text(&self.path("node"), Map::Sudoers).to_path_buf())
            .unwrap();
        assert!(
            self.ended_roles.iter().all(|role| !rules.contains(&format!(" r{role}\n"))),
            "{rules}"
        );
        let is_limited = |user| rules.lines().all(|line| !line.starts_with(&format!("u{user} ")));
        assert!(
            self.faults.replica.is_some() || self.faults.refused_for.is_none_or(is_limited),
            "{rules}"
        );
    }

    fn check_that_absences_took_nothing(
        &self,
        [before, after]: [&BTreeMap<u32, Access>; 2],
        shown: &State,
    ) {
        let is_absent =
            |it: &&u32| !self.faults.are_faulty_instead && self.faults.vanished.contains(it);
        for number in before.keys().filter(is_absent) {
            let (before, after) = (&before[number], &after[number]);
            assert_eq!(
                (&after.keys, after.is_expired),
                (&before.keys, before.is_expired),
                "u{number}"
            );
            assert!(
                after.is_in_team || !before.is_in_team || !self.seen.team.0.contains(number),
                "u{number}"
            );
        }
        let is_open = |number: &u32| {
            shown.users.get(number).is_some_and(|it| !it.is_locked)
                && self.state.users.contains_key(number)
                && self.faults.stray != Some(*number)
        };
        let is_held =
            |number: &u32| self.faults.has_no_keys || self.faults.vanished.contains(number);
        for (number, before) in before
            .iter()
            .filter(|it| is_open(it.0) && is_held(it.0) && !self.seen.users[it.0].is_locked)
        {
            let still_has = before
                .keys
                .iter()
                .filter(|key| self.faults.has_no_keys || shown.users[number].keys.contains(key));
            assert!(
                still_has.into_iter().all(|key| after[number].keys.contains(key)),
                "u{number} has lost a key"
            );
        }
    }

    fn check_that_all_is_current(&self, access: &BTreeMap<u32, Access>) {
        for (number, access) in access {
            let open = self.state.users.get(number).filter(|it| !it.is_locked);
            let (keys, is_in_team) =
                (open.map(|it| it.keys.clone()), self.state.team.0.contains(number));
            let expected = Access {
                keys: keys.unwrap_or_default(),
                is_in_team: is_in_team && open.is_some(),
                is_expired: open.is_none(),
            };
            assert_eq!(*access, expected, "u{number}");
        }
    }
}

#[test]
fn no_fault_holds_up_a_revocation_or_undoes_one_and_no_held_absence_takes_access() {
    let mut failures = Vec::new();
    for seed in 0..SEEDS {
        let lived = std::panic::catch_unwind(|| live_through(seed));
        failures.extend(lived.unwrap_or_else(|_| panic!("seed {seed}")));
    }
    for cause in ["passwd would lose", "sshkey would lose", "older entries", "denies a command"] {
        assert!(failures.iter().any(|it| it.contains(cause)), "no history had {cause:?}");
    }
}

fn live_through(seed: u64) -> Vec<String> {
    let (mut world, mut before, mut failures) = (World::new(seed), BTreeMap::new(), Vec::new());
    for step in 0..25 {
        if step > 0 {
            (0..world.rng.u8(..4)).for_each(|_| world.change());
            world.change_faults();
        }
        world.site.clock = world.time / SECOND;
        world.past.push(world.state.clone());
        let shown = world.past[world.faults.replica.unwrap_or(step)].clone();
        world.site.staff = world.source(&shown);
        world.note_seen(&shown);
        let (failure, access) = (world.sync_and_pull(), world.access());
        world.check_that_nothing_came_back(&access, &shown);
        world.check_that_absences_took_nothing([&before, &access], &shown);
        if world.faults == Faults::default() {
            assert_eq!(failure, None);
            world.check_that_all_is_current(&access);
        }
        (before, world.time) = (access, world.time + 2 * SECOND);
        failures.extend(failure);
    }
    failures
}
