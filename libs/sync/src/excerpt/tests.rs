//! Whatever a run makes of an excerpt, a whole run would have made, byte for byte.

use std::cell::Cell;
use std::collections::BTreeSet;

use fastrand::Rng;
use nsscache_common::Map;

use crate::progress::Progress;
use crate::source::Mirrored;
use crate::source::directory::{Directory, Group, Member, Origin};
use crate::source::mirrored::Edited;
use crate::testing::{Flags, MemorySource, Site, bytes};
use crate::{Basis, Snapshot};

const SEEDS: u64 = 24;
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
        let count = |it: &Directory| (it.users.len(), it.groups.len());
        (count(&self.before) == count(&self.now)).then(|| Edited {
            origins: self.edited.clone(),
            before: at(&self.before, &self.edited),
        })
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
}

impl Followed {
    fn new(mut site: Site) -> Self {
        site.staff.date_all("server", 1);
        site.clock = 100 * 86_400;
        let (basis, before, edited) = Default::default();
        let mut followed = Self { site, basis, before, edited, time: 1 };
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
        let whole = site.run(Flags::default());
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
        assert_eq!(site.files, expected, "{what}");
        !copy.is_read_whole.get()
    }
}

fn lock(followed: &mut Followed, user: &str) {
    followed.edit(user).user(user).disabled = Some("locked");
}

#[test]
fn an_excerpt_is_enough_for_what_is_stated_of_entries_that_stay_who_they_are() {
    type Change = fn(&mut Followed);
    let changes: [(&str, bool, Change); 16] = [
        ("nothing", true, |_| {}),
        ("a lock", true, |it| lock(it, "uid=u1")),
        ("a lock of a group's only member", true, |it| lock(it, "uid=u3")),
        ("an expiry", true, |it| it.edit("uid=u1").user("uid=u1").expires = Some(200)),
        ("a shell", true, |it| it.edit("uid=u1").user("uid=u1").shell = bytes("/bin/zsh")),
        ("a key", true, |it| it.edit("uid=u1").set_keys("uid=u1", &["new"])),
        ("a password", true, |it| it.edit("uid=u1").add_shadow("uid=u1", "$6$x", ",,,,,,")),
        ("a member less", true, |it| it.toggle_member("cn=team", Member::Name(b"u1"))),
        ("a member more", true, |it| it.toggle_member("cn=team", Member::Name(b"u4"))),
        ("the last member", false, |it| it.toggle_member("cn=solo", Member::Name(b"u3"))),
        ("a stranger", false, |it| it.toggle_member("cn=team", Member::Name(b"other"))),
        ("the last key", false, |it| it.edit("uid=u1").set_keys("uid=u1", &[])),
        ("an unlock", false, |it| it.edit("uid=u5").user("uid=u5").disabled = None),
        ("a rename", false, |it| it.edit("uid=u1").user("uid=u1").claim.name = bytes("v")),
        ("a lock of a user whom a role names", false, |it| lock(it, "uid=u0")),
        ("a new day", false, |it| it.site.clock += 86_400),
    ];
    for (what, is_enough, change) in changes {
        let mut site = Site::with_users(6);
        site.staff.settings =
            "maps = passwd, group, shadow, sshkey, sudoers\n[sudoers]\nldap_base = ou=sudoers"
                .into();
        site.staff.add_group("team", 10_001, "u0 u1 u2");
        site.staff.add_group("solo", 10_002, "u3");
        site.staff.add_role("admin", "u0", "ALL");
        site.staff.user("uid=u5").disabled = Some("locked");
        let mut followed = Followed::new(site);
        change(&mut followed);
        assert_eq!(followed.sync(what), is_enough, "{what}");
    }
}

#[test]
fn what_another_publisher_has_written_takes_a_whole_run() {
    let mut followed = Followed::new(Site::with_users(3));
    let keys = followed.site.text(Map::Sshkey).replace("uid=u2", "other");
    followed.site.files.texts.insert(Map::Sshkey, keys.into());
    lock(&mut followed, "uid=u1");
    assert!(!followed.sync("other keys"));
}

/// It has nested, skipped, renamed and primary groups, and an entry that is a user and a group.
fn random_site(rng: &mut Rng) -> Site {
    let mut site = Site::with_users(USERS.into());
    let maps = [
        "passwd, group",
        "passwd, sshkey",
        "passwd, group, shadow, sshkey, host",
        "passwd, group, shadow, sudoers, subuid",
    ];
    let (maps, nests) = (rng.choice(maps).unwrap(), u8::from(rng.u8(..4) > 0));
    let staff = &mut site.staff;
    staff.settings = format!(
        "maps = {maps}\nldap_nested_groups = {nests}\nsubid_group = g0\n[sudoers]\nldap_base = ou=sudoers"
    );
    for number in 0..GROUPS {
        let members = Vec::from_iter((0..4).map(|_| format!("u{}", rng.u32(..USERS))));
        let group =
            staff.add_group(&format!("g{number}"), 10_001 + i64::from(number), &members.join(" "));
        for other in
            [format!("cn=g{}", rng.u32(..GROUPS * 2)), format!("uid=u{}", rng.u32(..USERS))]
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
    staff.add_group_at("uid=u2", "own", 10_100, "u3");
    staff.add_user_at("uid=twin", "u4", 30_000);
    staff.user("uid=u5").primary_group = Some(bytes("sid"));
    staff.user("uid=u6").gid = Some(10_002);
    staff.entries.hosts.push((b"uid=u7"[..].into(), ["node"].into_iter().collect()));
    staff.add_role("admin", "u8 %g1", rng.choice(["ALL", "ALL !/bin/sh"]).unwrap());
    site
}

fn change_at_random(followed: &mut Followed, rng: &mut Rng) {
    let (name, fresh) = (format!("u{}", rng.u32(..USERS)), followed.time);
    let (user, group) = (&format!("uid={name}"), &format!("cn=g{}", rng.u32(..GROUPS)));
    match rng.u8(..26) {
        0..=2 => lock(followed, user),
        3 => followed.edit(user).user(user).disabled = None,
        4..=7 => followed.toggle_member(group, Member::Name(name.as_bytes())),
        8..=10 => followed.toggle_member(group, Member::Entry(user.as_bytes())),
        11 => followed
            .toggle_member(group, Member::Entry(format!("cn=g{}", rng.u32(..GROUPS)).as_bytes())),
        12 | 13 => followed.edit(user).set_keys(user, &[&*fresh.to_string()][..rng.usize(..2)]),
        14 => {
            followed.edit(user).user(user).expires =
                rng.choice([None, Some(50), Some(101)]).unwrap()
        }
        15 => followed.edit(user).add_shadow(
            user,
            "$6$x",
            rng.choice([",,,,,,", "1,,,,,50,"]).unwrap(),
        ),
        16 => {
            followed.edit(user).user(user).shell =
                bytes(rng.choice(["", "/bin/sh", "a:b"]).unwrap())
        }
        17 => followed.edit(user).user(user).gecos = bytes(&fresh.to_string()),
        18 => followed.edit(group).group(group).claim.name = bytes(&format!("n{fresh}")),
        19 => followed.edit(user).user(user).claim.changed_at = 1,
        20 => followed.edit("uid=twin").user("uid=twin").disabled = Some("locked"),
        21 => followed.site.clock += 86_400 * u64::from(rng.u8(..4) == 0),
        22 => _ = followed.edit(group),
        23 => {
            followed.edit(user).user(user).claim.other_names =
                [format!("a{fresh}")].into_iter().collect()
        }
        24 => _ = followed.site.staff.add_group(&format!("x{fresh}"), 11_000 + fresh as i64, &name),
        _ => _ = followed.edit(user),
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
