//! The seeded directory. Every entry is a formula of its number, so checking an answer needs no
//! table that would push the contestant's data out of the processor's caches.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use data_encoding::BASE64;
use fastrand::Rng;

const SEED: u64 = 2026;
const FIRST_UID: u32 = 100_000;
const FIRST_GID: u32 = 2_000_000;
const PRIMARY_GID: u32 = 10_000;
const TENTH_GID: u32 = 10_001;

/// The groups form ten bands, and each band holds every user once.
const BANDS: u32 = 10;
const GROUP_SIZE: u32 = 50;

const GIVEN: [&str; 8] = ["Ana", "Bo", "Chidi", "Dmitri", "Eve", "Farah", "Gustavo", "Hana"];
const FAMILY: [&str; 8] =
    ["Li", "Okafor", "Novak", "Haddad", "Silva", "Lindqvist", "Rao", "Moreau"];

pub struct Directory {
    /// A power of ten.
    pub users: u32,
    /// For each band, a multiplier that shuffles the users, and the one that undoes it.
    shuffles: Vec<(u64, u64)>,
}

impl Directory {
    pub fn new(users: u32) -> Self {
        let (mut rng, modulus) = (Rng::with_seed(SEED), u64::from(users));
        let shuffle = |_| {
            let multiplier = rng.u64(..modulus / 10) * 10 + 3;
            (multiplier, (1..modulus).find(|inverse| inverse * multiplier % modulus == 1).unwrap())
        };
        Self { users, shuffles: (0..BANDS).map(shuffle).collect() }
    }

    /// How many ordinary groups there are.
    pub fn groups(&self) -> u32 {
        self.users / GROUP_SIZE * BANDS
    }

    pub fn uid(user: u32) -> u32 {
        FIRST_UID + user
    }

    pub fn gid(group: u32) -> u32 {
        FIRST_GID + group
    }

    /// Also defined beyond the last user, for lookups that miss.
    pub fn name(user: u32) -> String {
        let (given, family) = full_name(user);
        format!("{}{family}{user}", &given[..1]).to_lowercase()
    }

    pub fn passwd_line(user: u32) -> String {
        let (name, (given, family)) = (Self::name(user), full_name(user));
        format!(
            "{name}:x:{}:{PRIMARY_GID}:{given} {family}:/home/{name}:/bin/bash",
            Self::uid(user)
        )
    }

    pub fn group_line(&self, group: u32) -> String {
        let per_band = self.groups() / BANDS;
        let (multiplier, _) = self.shuffles[(group / per_band) as usize];
        let first = group % per_band * GROUP_SIZE;
        let members = (first..first + GROUP_SIZE).map(|seat| self.times(seat, multiplier));
        format!("team{group}:*:{}:{}", Self::gid(group), names(members))
    }

    /// Two special groups come before the ordinary ones.
    pub fn line_of_group_text(&self, at: u32) -> String {
        match at {
            0 => format!("everyone:*:{PRIMARY_GID}:"),
            1 => format!("tenth:*:{TENTH_GID}:{}", names((0..self.users).step_by(10))),
            _ => self.group_line(at - 2),
        }
    }

    /// The user's groups as gid and name, the primary one first and the rest in file order.
    pub fn groups_of(&self, user: u32) -> Vec<(u32, String)> {
        let mut groups = vec![(PRIMARY_GID, "everyone".to_owned())];
        groups.extend(user.is_multiple_of(10).then(|| (TENTH_GID, "tenth".to_owned())));
        for (band, &(_, inverse)) in (0..).zip(&self.shuffles) {
            let group = band * (self.groups() / BANDS) + self.times(user, inverse) / GROUP_SIZE;
            groups.push((Self::gid(group), format!("team{group}")));
        }
        groups
    }

    pub fn keys(user: u32) -> [String; 2] {
        let mut rng = Rng::with_seed(SEED + u64::from(user));
        ["laptop", "desk"].map(|machine| {
            let mut blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20".to_vec();
            blob.extend((0..32).map(|_| rng.u8(..)));
            format!("ssh-ed25519 {} {}@{machine}", BASE64.encode(&blob), Self::name(user))
        })
    }

    pub fn write(&self, folder: &Path) {
        let write = |map: &str, lines: &mut dyn Iterator<Item = String>| {
            let mut file =
                BufWriter::new(File::create(folder.join(format!("{map}.cache"))).unwrap());
            lines.for_each(|line| writeln!(file, "{line}").unwrap());
            file.flush().unwrap();
        };
        let users = || 0..self.users;
        let key_line = |user| format!("{}:['{}']", Self::name(user), Self::keys(user).join("', '"));
        write("passwd", &mut users().map(Self::passwd_line));
        write("group", &mut (0..self.groups() + 2).map(|at| self.line_of_group_text(at)));
        write("shadow", &mut users().map(|user| format!("{}:*:::::::", Self::name(user))));
        write("sshkey", &mut users().map(key_line));
    }

    fn times(&self, number: u32, multiplier: u64) -> u32 {
        (u64::from(number) * multiplier % u64::from(self.users)) as u32
    }
}

fn full_name(user: u32) -> (&'static str, &'static str) {
    let mut rng = Rng::with_seed(SEED + u64::from(user));
    (GIVEN[rng.usize(..GIVEN.len())], FAMILY[rng.usize(..FAMILY.len())])
}

fn names(users: impl Iterator<Item = u32>) -> String {
    users.map(Directory::name).collect::<Vec<_>>().join(",")
}
