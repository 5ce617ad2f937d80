//! Whatever a run makes of an excerpt, a whole run would have made too.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::swap;

use fastrand::Rng;
use nsscache_common::Map;
use nsscache_generation::guard::LossHistory;
use nsscache_generation::identity::Match;

use crate::progress::Progress;
use crate::source::Mirrored;
use crate::source::directory::{Directory, Group, Member, Origin, User};
use crate::source::mirrored::Edited;
use crate::testing::{Flags, MemoryDestination, MemorySource, Site, bytes};
use crate::{Basis, Snapshot};

const SEEDS: u64 = 12;
const STEPS: usize = 50;
const USERS: u32 = 24;
const GROUPS: u32 = 8;

/// A follower's copy of a directory in memory.
struct Copied {
    before: Directory,
    now: Directory,
    edited: BTreeSet<Origin>,
    read_at: u64,
    is_read_whole: Cell<bool>,
}

fn at(directory: &Directory, origins: &BTreeSet<Origin>) -> Directory {
    let mut part = Directory { sudo_roles: Vec::new(), ..directory.clone() };
    part.users.retain(|it| origins.contains(&it.claim.origin));
    part.groups.retain(|it| origins.contains(&it.claim.origin));
    part.reassign_user_records(|origin| origins.get(origin).cloned());
    part
}

impl Mirrored for Copied {
    fn read_at(&self) -> u64 {
        self.read_at
    }

    fn snapshot(&self, _: &dyn Progress) -> Snapshot {
        self.is_read_whole.set(true);
        Snapshot { directories: vec![Ok(self.now.clone())], read_at: self.read_at }
    }

    fn edited(&self) -> Option<Edited> {
        Some(Edited { origins: self.edited.clone(), before: at(&self.before, &self.edited) })
    }

    fn entries_at(&self, origins: &BTreeSet<Origin>, _: &dyn Progress) -> Directory {
        at(&self.now, origins)
    }

    fn has_group(&self, origin: &[u8]) -> bool {
        self.now.groups.iter().any(|it| *it.claim.origin == *origin)
    }

    fn groups_naming(&self, members: &[&[u8]]) -> Vec<Origin> {
        let naming = self.now.groups.iter().filter(|it| it.named().any(|it| members.contains(&it)));
        naming.map(|it| it.claim.origin.clone()).collect()
    }
}

struct Followed {
    site: Site,
    basis: Option<Basis>,
    before: Directory,
    edited: BTreeSet<Origin>,
    time: u64,
    /// That of a follower whose runs are all whole.
    history: Option<LossHistory>,
}

impl Followed {
    fn new(mut site: Site) -> Self {
        site.staff.date_all("server", 1);
        (site.clock, site.history) = (100 * 86_400, Some(LossHistory::default()));
        let (basis, before, edited) = Default::default();
        let mut followed =
            Self { history: site.history.clone(), site, basis, before, edited, time: 1 };
        followed.sync("the start");
        followed
    }

    /// Marks the entry as changed, for the caller to change it.
    fn edit(&mut self, origin: &str) -> &mut MemorySource {
        self.time += 1;
        self.edited.insert(origin.as_bytes().into());
        let Directory { users, groups, .. } = &mut self.site.staff.entries;
        let claims = users
            .iter_mut()
            .map(|it| &mut it.claim)
            .chain(groups.iter_mut().map(|it| &mut it.claim));
        claims
            .filter(|it| *it.origin == *origin.as_bytes())
            .for_each(|it| it.changed_at = self.time);
        &mut self.site.staff
    }

    fn add_user(&mut self, name: &str, uid: i64) -> &mut User {
        let origin = &format!("uid={name}");
        self.site.staff.add_user(name, uid).identities = [address(name)].into_iter().collect();
        self.edit(origin).user(origin)
    }

    fn add_group(&mut self, name: &str, gid: i64, members: &str) {
        self.site.staff.add_group(name, gid, members);
        self.edit(&format!("cn={name}"));
    }

    fn toggle_member(&mut self, group: &str, member: Member<'_>) {
        let Group { members, .. } = self.edit(group).group(group);
        let had_it = members.iter().any(|it| it == member);
        *members = members.rewritten(|it, kept| {
            Some(it).filter(|it| *it != member).into_iter().for_each(|it| kept.push(it))
        });
        if !had_it {
            members.push(member);
        }
    }

    /// Compares with a whole run from the same files, and says whether an excerpt was enough.
    #[track_caller]
    fn sync(&mut self, what: &str) -> bool {
        let (now, site) = (self.site.staff.entries.clone(), &mut self.site);
        let (files, clock) = (site.files.clone(), site.clock);
        swap(&mut site.history, &mut self.history);
        let whole = site.run(Flags::default());
        swap(&mut site.history, &mut self.history);
        let expected = std::mem::replace(&mut site.files, files);
        site.clock = clock;
        let copy = Copied {
            before: std::mem::replace(&mut self.before, now.clone()),
            now,
            edited: std::mem::take(&mut self.edited),
            read_at: clock + 1,
            is_read_whole: Cell::new(false),
        };
        let outcome = site.follow(&copy, &mut self.basis);
        assert_eq!((outcome.error, outcome.changes), (whole.error, whole.changes), "{what}");
        assert_eq!(ledger_lines(&site.files), ledger_lines(&expected), "{what}");
        assert_eq!(site.files.texts, expected.texts, "{what}");
        !copy.is_read_whole.get()
    }
}

/// Their order means nothing, and the words for why an entry is skipped can take a further run to settle.
fn ledger_lines(files: &MemoryDestination) -> Vec<&str> {
    let text = str::from_utf8(files.ledger.as_ref().unwrap()).unwrap();
    let mut lines = Vec::from_iter(text.lines().filter(|it| !it.starts_with("written")));
    lines
        .iter_mut()
        .filter(|it| it.contains("\tskipped\t"))
        .for_each(|it| *it = it.rsplit_once('\t').unwrap().0);
    lines.sort_unstable();
    lines
}

fn address(name: &str) -> Vec<u8> {
    Match::Mail.key(format!("{name}@example.org").as_bytes())
}

fn lock(followed: &mut Followed, user: &str) {
    followed.edit(user).user(user).disabled = Some("locked");
}

fn remove(followed: &mut Followed, origin: &str) {
    followed.edit(origin).remove(origin);
}

#[test]
fn an_excerpt_is_enough_unless_other_entries_could_have_a_say() {
    type Change = fn(&mut Followed);
    let changes: [(&str, bool, Change); 28] = [
        ("nothing", true, |_| {}),
        ("a lock", true, |it| lock(it, "uid=u1")),
        ("a lock of a group's only member", true, |it| lock(it, "uid=u3")),
        ("an unlock", true, |it| it.edit("uid=u5").user("uid=u5").disabled = None),
        ("an expiry", true, |it| it.edit("uid=u1").user("uid=u1").expires = Some(200)),
        ("a shell", true, |it| it.edit("uid=u1").user("uid=u1").shell = bytes("/bin/zsh")),
        ("a key", true, |it| it.edit("uid=u1").set_keys("uid=u1", &["new"])),
        ("the last key", true, |it| it.edit("uid=u1").set_keys("uid=u1", &[])),
        ("a password", true, |it| it.edit("uid=u1").add_shadow("uid=u1", "$6$x", ",,,,,,")),
        ("a member less", true, |it| it.toggle_member("cn=team", Member::Name(b"u1"))),
        ("a member more", true, |it| it.toggle_member("cn=team", Member::Name(b"u4"))),
        ("a leaver", true, |it| remove(it, "uid=u1")),
        ("a leaver who was locked", true, |it| remove(it, "uid=u5")),
        ("a newcomer", true, |it| _ = it.add_user("new", 21_000)),
        ("a new group", true, |it| it.add_group("new", 11_000, "u1 u2")),
        ("a newcomer with a taken name", false, |it| _ = it.add_user("U4", 21_000)),
        ("one with a taken uid", false, |it| _ = it.add_user("new", 20_004)),
        ("one in another's home", false, |it| {
            it.add_user("new", 21_000).home = bytes("/home/u4/x")
        }),
        ("one in a skipped entry's home", false, |it| {
            it.add_user("new", 21_000).home = bytes("/home/skipped")
        }),
        ("a lock of a user whom a role names oddly", false, |it| lock(it, "uid=u2")),
        ("the start of a role", false, |it| it.site.clock += 7200),
        ("a group that goes", false, |it| remove(it, "cn=solo")),
        ("the last member", false, |it| it.toggle_member("cn=solo", Member::Name(b"u3"))),
        ("a stranger", false, |it| it.toggle_member("cn=team", Member::Name(b"other"))),
        ("a rename", false, |it| it.edit("uid=u1").user("uid=u1").claim.name = bytes("v")),
        ("a lock of a user whom a role names", false, |it| lock(it, "uid=u0")),
        ("a new day", false, |it| it.site.clock += 86_400),
        ("what another has written", false, |it| {
            _ = it.site.files.texts.insert(Map::Shutout, "".into())
        }),
    ];
    for (what, is_enough, change) in changes {
        let mut site = Site::with_users(6);
        site.staff.settings =
            "maps = passwd, group, shadow, sshkey, sudoers\n[sudoers]\nldap_base = ou=sudoers"
                .into();
        site.staff.add_group("team", 10_001, "u0 u1 u2 u5");
        site.staff.add_group("solo", 10_002, "u3");
        site.staff.add_role("admin", "u0 !!u2", "ALL");
        site.staff.add_role("later", "u0", "/bin/id");
        let later = site.staff.entries.sudo_roles.last_mut().unwrap();
        later.not_before = ["19700411010000Z"].into_iter().collect();
        later.not_after = ["19800101000000Z"].into_iter().collect();
        site.staff.add_user("skipped", 22_000).gid = None;
        site.staff.user("uid=u5").disabled = Some("locked");
        let mut followed = Followed::new(site);
        change(&mut followed);
        assert_eq!(followed.sync(what), is_enough, "{what}");
    }
}

#[test]
fn losses_that_come_one_by_one_are_held_as_in_whole_runs() {
    let losses: [fn(&mut Followed, &str); 2] =
        [remove, |it, user| it.edit(user).set_keys(user, &[])];
    for lose in losses {
        let mut followed = Followed::new(Site::with_users(60));
        for number in 0..20 {
            lose(&mut followed, &format!("uid=u{number}"));
            assert_eq!(followed.sync("a loss"), number < 10);
        }
        assert_eq!(followed.site.text(Map::Sshkey).matches("AAAA").count(), 48);
    }
}

/// It has nested, skipped, renamed and primary groups, rivals, and an entry that is a user and a group.
fn random_site(rng: &mut Rng) -> Site {
    let mut site = Site::with_users(USERS.into());
    let maps = [
        "passwd, group",
        "passwd, sshkey",
        "passwd, group, shadow, sshkey, host",
        "passwd, group, shadow, sudoers",
        "passwd, group, subuid",
    ];
    let (maps, nests) = (rng.choice(maps).unwrap(), u8::from(rng.u8(..4) > 0));
    let (staff, kept) = (&mut site.staff, rng.choice(["", "keep_leavers = 900d"]).unwrap());
    staff.settings = format!(
        "maps = {maps}\nldap_nested_groups = {nests}\nsubid_group = g0\n{kept}\n[sudoers]\nldap_base = ou=sudoers"
    );
    for number in 0..GROUPS {
        let members = Vec::from_iter((0..4).map(|_| format!("u{}", rng.u32(..USERS + 4))));
        let group =
            staff.add_group(&format!("g{number}"), 10_001 + i64::from(number), &members.join(" "));
        for other in
            [format!("cn=g{}", rng.u32(..GROUPS * 2)), format!("uid=u{}", rng.u32(..USERS + 4))]
        {
            group.members.push(Member::Entry(other.as_bytes()));
        }
        match rng.u8(..10) {
            0 => group.claim.id = None,
            1 => group.claim.id = Some(5),
            2 => group.claim.other_names = ["second"].into_iter().collect(),
            3 => group.sid = Some(bytes("sid")),
            _ => {}
        }
    }
    for user in &mut staff.entries.users {
        user.identities = [address(&format!("u{}", rng.u32(..USERS * 4)))].into_iter().collect();
    }
    staff.add_group_at("uid=u2", "own", 10_100, "u3");
    staff.add_user_at("uid=u4-twin", "u4", 30_000);
    staff.add_user_at("uid=u9-twin", "z", 20_009);
    staff.user("uid=u5").primary_group = Some(bytes("sid"));
    staff.user("uid=u6").gid = Some(10_002);
    staff.entries.hosts.push((b"uid=u7"[..].into(), ["node"].into_iter().collect()));
    staff.add_role("admin", "u8 u25 %g1 %second", rng.choice(["ALL", "ALL !/bin/sh"]).unwrap());
    site
}

fn change_a_user(followed: &mut Followed, rng: &mut Rng, number: u32) {
    let (name, fresh) = (format!("u{number}"), followed.time);
    let user = &format!("uid={name}");
    if followed.site.staff.entries.users.iter().all(|it| *it.claim.origin != *user.as_bytes()) {
        let uid = 20_000 + if rng.u8(..6) > 0 { number } else { rng.u32(..USERS) };
        let new = followed.add_user(&name, uid.into());
        new.gid = Some(rng.i64(10_000..10_004));
        match rng.u8(..8) {
            0 => new.home = bytes(&format!("/home/u{}/inner", rng.u32(..USERS))),
            1 => new.disabled = Some("locked"),
            2 => new.primary_group = Some(bytes("sid")),
            _ => {}
        }
        return;
    }
    let source = followed.edit(user);
    match rng.u8(..17) {
        0..=3 => source.user(user).disabled = Some("locked"),
        4..=6 => source.user(user).disabled = None,
        7 => source.set_keys(user, &[&*fresh.to_string()][..rng.usize(..2)]),
        8 => source.user(user).expires = rng.choice([None, Some(50), Some(101)]).unwrap(),
        9 => source.add_shadow(user, "$6$x", rng.choice([",,,,,,", "1,,,,,50,"]).unwrap()),
        10 => source.user(user).shell = bytes(rng.choice(["", "/bin/sh", "a:b"]).unwrap()),
        11 => source.user(user).gecos = bytes(&fresh.to_string()),
        12 => source.user(user).claim.changed_at -= u64::from(rng.u8(..8) == 0) * fresh,
        13 => source.user(user).claim.other_names = [format!("a{fresh}")].into_iter().collect(),
        14 => source.remove(user),
        _ => {}
    }
}

fn change_at_random(followed: &mut Followed, rng: &mut Rng) {
    let (number, fresh) = (rng.u32(..USERS + 8), followed.time);
    let (name, group) = (format!("u{number}"), &format!("cn=g{}", rng.u32(..GROUPS)));
    match rng.u8(..32) {
        0..=3 => followed.toggle_member(group, Member::Name(name.as_bytes())),
        4..=6 => followed.toggle_member(group, Member::Entry(format!("uid={name}").as_bytes())),
        7 => followed
            .toggle_member(group, Member::Entry(format!("cn=g{}", rng.u32(..GROUPS)).as_bytes())),
        8 => followed.edit(group).group(group).claim.name = bytes(&format!("n{fresh}")),
        9 => followed.site.clock += 86_400 * u64::from(rng.u8(..4) == 0),
        10 | 11 => {
            let number = rng.u32(GROUPS..GROUPS * 2);
            let origin = format!("cn=g{number}");
            match followed
                .site
                .staff
                .entries
                .groups
                .iter()
                .any(|it| *it.claim.origin == *origin.as_bytes())
            {
                true => remove(followed, &origin),
                false => followed.add_group(&origin[3..], 10_001 + i64::from(number), &name),
            }
        }
        _ => change_a_user(followed, rng, number),
    }
}

#[test]
fn seeded_histories_give_the_texts_and_the_ledger_of_whole_runs() {
    let mut excerpts = 0;
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut followed = Followed::new(random_site(rng));
        for step in 0..STEPS {
            (0..rng.u8(1..3)).for_each(|_| change_at_random(&mut followed, rng));
            excerpts += usize::from(followed.sync(&format!("seed {seed}, step {step}")));
        }
    }
    assert!(excerpts > SEEDS as usize * STEPS / 5, "only {excerpts} runs were of excerpts");
}
