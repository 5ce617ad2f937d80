//! Who the users are, and their passwd and shadow lines.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use nsscache_common::record::{Passwd, Record, claimed_name, lines};

use super::policy::{Policy, SYSTEM_USERS};
use crate::Progress;
use crate::directory::{Bytes, EXPIRE, Shadow, User, label};
use crate::past::{Names, Past};

/// So that no user can swell the map, or her line beyond what the module reads.
const MAX_FIELD_BYTES: usize = 64 << 10;

/// What this run does with the passwd map.
#[derive(Clone, Copy, PartialEq)]
pub enum PasswdRole {
    Written,
    LeftAlone,
    /// The site has none.
    Absent,
}

#[derive(Default)]
pub struct Users {
    /// Sorted by name.
    pub winners: Vec<User>,
    by_origin: HashMap<Bytes, usize>,
    by_name: HashMap<Bytes, usize>,
    /// The names of the entries that were left out.
    losers: HashSet<Bytes>,
    /// The names of the winners who had a rival.
    contested: HashSet<Bytes>,
}

impl Users {
    /// Of entries with one name or one uid, the one that passwd has already wins, so that no
    /// newcomer takes over an account. Otherwise the first by name, uid and origin does.
    pub fn settle(
        mut fetched: Vec<User>,
        shadows: &[Shadow],
        policy: &Policy<'_>,
        passwd: PasswdRole,
        past: &Past<'_>,
        progress: &dyn Progress,
    ) -> Self {
        let written = lines(past.passwd()).filter_map(|line| Passwd::parse(line).ok());
        let written: HashSet<_> =
            written.map(|user| (user.name, Some(i64::from(user.uid)))).collect();
        let is_new = |user: &User| !written.contains(&(&*user.name, user.uid));
        fetched
            .sort_unstable_by(|a, b| (&a.name, a.uid, &a.origin).cmp(&(&b.name, b.uid, &b.origin)));
        // Paging can repeat an entry.
        fetched.dedup_by(|a, b| a.origin == b.origin);
        let bad_shadows: HashSet<_> = shadows
            .iter()
            .filter(|shadow| shadow.numbers.is_none())
            .map(|shadow| &shadow.origin)
            .collect();
        let judge = |user: &User| -> Result<(), String> {
            policy.check_name(&user.name, SYSTEM_USERS)?;
            if passwd != PasswdRole::Absent {
                check_fields(user, policy)?;
            } else if user.uid.is_some() {
                policy.check_users_id("uid", user.uid, &user.name)?;
            }
            if bad_shadows.contains(&user.origin) {
                return Err("one of its shadow fields is not a number".into());
            }
            // Her keys would otherwise open whatever account has her name now.
            if passwd == PasswdRole::LeftAlone && !written.is_empty() && is_new(user) {
                return Err("passwd does not have it yet".into());
            }
            Ok(())
        };

        let (mut by_name, mut by_uid, mut faults) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        let mut users = Self::default();
        let (newcomers, incumbents): (Vec<_>, Vec<_>) =
            fetched.iter().enumerate().partition(|(_, user)| is_new(user));
        for (at, user) in incumbents.into_iter().chain(newcomers) {
            let same_uid = user.uid.and_then(|uid| by_uid.get(&uid)).map(|&winner| ("uid", winner));
            let rival = by_name.get(&user.name).map(|&winner| ("name", winner)).or(same_uid);
            let duplicate = |(shared, winner): (_, &User)| {
                format!("duplicate {shared}; {} wins", label("user", &winner.name, &winner.origin))
            };
            users.contested.extend(rival.map(|(_, winner): (_, &User)| winner.name.clone()));
            if let Some(fault) = judge(user).err().or(rival.map(duplicate)) {
                faults.insert(at, fault);
            } else {
                by_name.insert(&user.name, user);
                by_uid.extend(user.uid.map(|uid| (uid, user)));
            }
        }

        for (at, user) in fetched.into_iter().enumerate() {
            if let Some(fault) = faults.get(&at) {
                progress
                    .warn(&format!("skipped {}: {fault}", label("user", &user.name, &user.origin)));
                users.losers.insert(user.name);
            } else {
                users.by_name.insert(user.name.clone(), users.winners.len());
                users.by_origin.insert(user.origin.clone(), users.winners.len());
                users.winners.push(user);
            }
        }
        users
    }

    pub fn position_of_entry(&self, origin: &[u8]) -> Option<usize> {
        self.by_origin.get(origin).copied()
    }

    pub fn position_of_name(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn has_lost(&self, name: &[u8]) -> bool {
        self.losers.contains(name)
    }

    /// The names that were users' once and are not now.
    pub fn gone_since(&self, past: &Past<'_>) -> Names {
        let earlier = lines(past.passwd()).map(claimed_name).chain(past.departed());
        earlier.filter(|name| !self.by_name.contains_key(*name)).map(Vec::from).collect()
    }

    /// For each winner, the item that comes from her own entry.
    pub fn own<'a, T>(&self, items: &'a [T], origin: impl Fn(&T) -> &[u8]) -> Vec<Option<&'a T>> {
        let mut own = vec![None; self.winners.len()];
        for item in items {
            if let Some(at) = self.position_of_entry(origin(item)) {
                own[at] = Some(item);
            }
        }
        own
    }

    pub fn passwd(&self) -> Vec<u8> {
        passwd_of(self.winners.iter())
    }

    pub fn contested_passwd(&self) -> Vec<u8> {
        passwd_of(self.winners.iter().filter(|user| self.contested.contains(&user.name)))
    }

    pub fn shadow(&self, shadows: &[Shadow], progress: &dyn Progress) -> Vec<u8> {
        let mut text = Vec::new();
        for (user, shadow) in self.winners.iter().zip(self.own(shadows, |shadow| &shadow.origin)) {
            if shadow.is_none() && !user.is_disabled && user.expires.is_none() {
                continue;
            }
            let mut numbers = shadow.and_then(|shadow| shadow.numbers).unwrap_or_default();
            numbers[EXPIRE] = if user.is_disabled {
                Some(1)
            } else {
                numbers[EXPIRE].into_iter().chain(user.expires).min()
            };
            // An empty hash would mean that no password is needed.
            let hash = shadow.and_then(|shadow| shadow.password.as_deref()).filter(|hash| {
                let is_sound = !hash.is_empty() && !hash.iter().copied().any(breaks_a_line);
                if !is_sound {
                    progress.warn(&format!(
                        "dropped the password hash of {}: it is empty or malformed",
                        label("user", &user.name, &user.origin)
                    ));
                }
                is_sound
            });
            text.extend([&user.name, &b":"[..], hash.unwrap_or(b"*")].concat());
            for number in numbers {
                text.push(b':');
                text.extend(number.map(|number| number.to_string()).unwrap_or_default().bytes());
            }
            text.push(b'\n');
        }
        text
    }
}

fn passwd_of<'a>(users: impl Iterator<Item = &'a User>) -> Vec<u8> {
    let mut text = Vec::new();
    for user in users {
        text.extend_from_slice(&user.name);
        let _ = write!(text, ":x:{}:{}:", user.uid.unwrap_or(-1), user.gid.unwrap_or(-1));
        text.extend(user.gecos.iter().map(|&byte| if breaks_a_line(byte) { b' ' } else { byte }));
        text.extend([b":", &*user.home, b":", &user.shell, b"\n"].concat());
    }
    text
}

fn check_fields(user: &User, policy: &Policy<'_>) -> Result<(), String> {
    policy.check_users_id("uid", user.uid, &user.name)?;
    policy.check_users_id("gid", user.gid, &user.name)?;
    for (field, value) in [("home", &user.home), ("shell", &user.shell)] {
        if value.iter().copied().any(breaks_a_line) {
            return Err(format!("its {field} holds a colon or a control character"));
        }
    }
    if user.shell.ends_with(b" ") {
        return Err("its shell ends with a blank".into());
    }
    if user.name.len() + user.gecos.len() + user.home.len() + user.shell.len() > MAX_FIELD_BYTES {
        return Err("its fields are longer than 64 KiB".into());
    }
    user.fault.map_or(Ok(()), |fault| Err(fault.into()))
}

fn breaks_a_line(byte: u8) -> bool {
    byte == b':' || byte.is_ascii_control()
}
