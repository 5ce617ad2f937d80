//! Why a user's entry cannot be served.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::record::{Record, Sshkey};
use nsscache_common::{Map, key_list};
use nsscache_generation::named_lines;

use super::inputs::{Inputs, ids_in};
use super::ledger::EntryChecks;
use super::limits::{Limits, SYSTEM_USERS, breaks_a_line, listed_as};
use crate::progress::Summary;
use crate::source::directory::{Bytes, Directory, Keys, User};

/// This keeps a user from swelling the map, or her line beyond what the module reads.
const MAX_FIELD_BYTES: usize = 64 << 10;

pub struct UserChecks<'a> {
    /// By rank.
    limits: Vec<Limits<'a>>,
    has_passwd: bool,
    leaves_passwd_alone: bool,
    in_passwd: HashMap<&'a [u8], (u32, u32)>,
    old_keys: &'a [u8],
    keys: &'a [Keys],
    bad_shadows: HashSet<&'a [u8]>,
    /// The users who keep a reserved id.
    pub tolerated: Summary,
}

impl EntryChecks<User> for UserChecks<'_> {
    fn check(&mut self, user: &User, is_holder: bool) -> Result<(), String> {
        let name = &*user.claim.name;
        self.limits[usize::from(user.claim.rank)].check_name(name, SYSTEM_USERS)?;
        // Programs make paths of a name: the home, the mailbox, the crontab.
        if name.contains(&b'/') || matches!(name, b"." | b"..") {
            return Err("its name holds a / or is . or ..".into());
        }
        let in_passwd = self.in_passwd.get(name).copied();
        if self.has_passwd || user.claim.id.is_some() {
            self.check_id(user, ("uid", user.claim.id), is_holder)?;
        }
        if self.has_passwd {
            let had_gid = in_passwd.is_some_and(|(_, gid)| Some(gid.into()) == user.gid);
            self.check_id(user, ("gid", user.gid), is_holder && had_gid)?;
            check_fields(user)?;
        }
        if self.bad_shadows.contains(&*user.claim.origin) {
            return Err("one of its shadow fields is not a number".into());
        }
        // Her keys and groups would otherwise go to whatever account has her name now.
        let is_in_passwd = in_passwd.map(|(uid, _)| uid) == user.claim.valid_id();
        if self.leaves_passwd_alone && !self.in_passwd.is_empty() && !is_in_passwd {
            return Err("passwd does not have it yet".into());
        }
        Ok(())
    }

    fn grants(&self, user: &User) -> HashSet<Bytes> {
        let own = self.keys.iter().filter(|keys| keys.origin == user.claim.origin);
        own.filter(|_| user.disabled.is_none()).flat_map(Keys::lines).map(Bytes::from).collect()
    }

    fn granted(&self, name: &[u8]) -> HashSet<Bytes> {
        let own = named_lines(Map::Sshkey, self.old_keys).filter(|&(found, _)| found == name);
        let keys = |(_, line)| key_list::parse(Sshkey::parse(line).ok()?.value).ok();
        own.filter_map(keys).flatten().map(Bytes::from).collect()
    }
}

impl<'a> UserChecks<'a> {
    pub fn new(inputs: &Inputs<'a>, directory: &'a Directory) -> Result<Self> {
        let limits = inputs.rules.iter().map(|own| Limits::read(&own.config.user_settings()));
        let bad_shadows = directory.shadows.iter().filter(|shadow| shadow.numbers.is_none());
        Ok(Self {
            limits: limits.collect::<Result<_>>()?,
            has_passwd: inputs.config.has_map(Map::Passwd),
            leaves_passwd_alone: inputs.leaves_alone(Map::Passwd),
            in_passwd: ids_in(inputs.previous.text(Map::Passwd)),
            old_keys: inputs.previous.text(Map::Sshkey),
            keys: &directory.keys,
            bad_shadows: bad_shadows.map(|shadow| &*shadow.origin).collect(),
            tolerated: Summary::of("user"),
        })
    }

    fn check_id(&mut self, user: &User, id: (&str, Option<i64>), had: bool) -> Result<(), String> {
        let (name, limits) =
            (listed_as(&user.claim.name), &self.limits[usize::from(user.claim.rank)]);
        let (kind, id) = (id.0, limits.check_id(id.0, id.1, name)?);
        if limits.reserves_id(id, name) {
            if !had {
                return Err(format!("its {kind} {id} is nobody's; allow_privileged can list it"));
            }
            let cause = "kept with an id of nobody's only because the maps had it; allow_privileged can list it";
            self.tolerated.add(cause, || user.claim.label("user"));
        }
        Ok(())
    }
}

fn check_fields(user: &User) -> Result<(), String> {
    let home = user.home();
    for (field, value) in [("home", &*home), ("shell", &user.shell)] {
        if breaks_a_line(value) {
            return Err(format!("its {field} holds a colon or a control character"));
        }
    }
    if user.shell.ends_with(b" ") {
        return Err("its shell ends with a blank".into());
    }
    if user.claim.name.len() + user.gecos.len() + home.len() + user.shell.len() > MAX_FIELD_BYTES {
        return Err("its fields are longer than 64 KiB".into());
    }
    Ok(())
}
