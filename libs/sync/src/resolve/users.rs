//! Who the users are, and their passwd lines.

use std::io::Write;

use foldhash::{HashMap, HashSet};
use nsscache_common::record::{Passwd, Record, Sshkey};
use nsscache_common::{Map, has_control, key_list, without_controls};
use nsscache_generation::named_lines;

use super::limits::{Limits, SYSTEM_USERS, listed_as};
use crate::Progress;
use crate::resolve::ledger::{AccountTable, EntryChecks, Restriction, RestrictionKind};
use crate::resolve::previous::PreviousState;
use crate::source::directory::{Bytes, Directory, Keys, Member, User};
use crate::source::list::List;
use crate::summary::Summary;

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

/// The uid and gid of each user in a passwd text.
pub type Ids<'a> = HashMap<&'a [u8], (u32, u32)>;

pub fn ids_in(passwd: &[u8]) -> Ids<'_> {
    let mut ids = Ids::default();
    for user in named_lines(Map::Passwd, passwd).filter_map(|(_, line)| Passwd::parse(line).ok()) {
        ids.entry(user.name).or_insert((user.uid, user.gid));
    }
    ids
}

/// The users as the ledger has settled them.
pub struct UserList {
    /// Sorted by name.
    pub accepted: Vec<User>,
    /// Theirs, side by side. A million memberships would otherwise each miss the processor's cache.
    names: List,
    skipped: Vec<User>,
    reserved: Vec<Bytes>,
    renumbered: HashSet<(Bytes, Option<u32>)>,
}

/// The same, for looking up.
pub struct Users<'a> {
    pub accepted: &'a [User],
    /// The name of each winner who is not disabled.
    pub active_names: Vec<Option<&'a [u8]>>,
    by_origin: HashMap<&'a [u8], usize>,
    by_name: HashMap<&'a [u8], usize>,
    /// The names and origins of the entries that were left out.
    skipped_names: HashSet<&'a [u8]>,
    skipped_origins: HashSet<&'a [u8]>,
    renumbered: &'a HashSet<(Bytes, Option<u32>)>,
}

struct UserChecks<'a> {
    /// By rank.
    limits: &'a [Limits<'a>],
    role: PasswdRole,
    in_passwd: Ids<'a>,
    old_keys: &'a [u8],
    keys: &'a [Keys],
    bad_shadows: HashSet<&'a [u8]>,
    reserved: Summary,
}

impl UserList {
    pub fn assign(
        directory: &mut Directory,
        table: &mut AccountTable,
        (limits, role): (&[Limits<'_>], PasswdRole),
        previous: &PreviousState<'_>,
        progress: &dyn Progress,
    ) -> Self {
        let bad_shadows = directory.shadows.iter().filter(|shadow| shadow.numbers.is_none());
        let mut checks = UserChecks {
            limits,
            role,
            in_passwd: ids_in(previous.text(Map::Passwd)),
            old_keys: previous.text(Map::Sshkey),
            keys: &directory.keys,
            bad_shadows: bad_shadows.map(|shadow| &*shadow.origin).collect(),
            reserved: Summary::of("user"),
        };
        let assignment = table.assign(std::mem::take(&mut directory.users), &mut checks, progress);
        checks.reserved.report(progress);
        table.restrictions.extend(assignment.accepted.iter().filter_map(
            |User { claim, disabled, .. }| {
                Some(Restriction {
                    why: (*disabled)?.into(),
                    kind: RestrictionKind::Disabled,
                    name: claim.name.clone(),
                    origin: claim.origin.clone(),
                })
            },
        ));
        let (accepted, skipped) = (assignment.accepted, assignment.skipped);
        let names = accepted.iter().map(|user| &user.claim.name).collect();
        Self {
            accepted,
            names,
            skipped,
            reserved: assignment.reserved,
            renumbered: assignment.renumbered,
        }
    }

    pub fn users(&self) -> Users<'_> {
        let claims = || self.accepted.iter().map(|user| &user.claim);
        let lost = || self.skipped.iter().map(|user| &user.claim);
        Users {
            accepted: &self.accepted,
            by_origin: claims().map(|claim| &*claim.origin).zip(0..).collect(),
            by_name: (0..self.accepted.len())
                .zip(self.names.iter())
                .map(|(at, name)| (name, at))
                .collect(),
            active_names: self
                .names
                .iter()
                .zip(&self.accepted)
                .map(|(name, user)| user.disabled.is_none().then_some(name))
                .collect(),
            skipped_names: lost()
                .map(|claim| &claim.name)
                .chain(&self.reserved)
                .map(|it| &**it)
                .collect(),
            skipped_origins: lost().map(|claim| &*claim.origin).collect(),
            renumbered: &self.renumbered,
        }
    }
}

impl EntryChecks<User> for UserChecks<'_> {
    fn fault(&mut self, user: &User, is_holder: bool) -> Option<String> {
        self.check(user, is_holder).err()
    }

    fn grants(&self, user: &User) -> HashSet<Bytes> {
        let own = self.keys.iter().filter(|keys| keys.origin == user.claim.origin);
        own.filter(|_| user.disabled.is_none()).flat_map(Keys::lines).map(Bytes::from).collect()
    }

    fn granted(&self, name: &[u8]) -> HashSet<Bytes> {
        let own = named_lines(Map::Sshkey, self.old_keys).filter(|&(found, _)| found == name);
        let lists =
            own.filter_map(|(_, line)| key_list::parse(Sshkey::parse(line).ok()?.value).ok());
        lists.flatten().map(Bytes::from).collect()
    }
}

impl UserChecks<'_> {
    fn check(&mut self, user: &User, is_holder: bool) -> Result<(), String> {
        let name = &*user.claim.name;
        self.limits[usize::from(user.claim.rank)].check_name(name, SYSTEM_USERS)?;
        // Programs make paths of it: her home, her mailbox, her crontab.
        if name.contains(&b'/') || matches!(name, b"." | b"..") {
            return Err("its name holds a / or is . or ..".into());
        }
        let in_passwd = self.in_passwd.get(name).copied();
        if self.role != PasswdRole::Absent || user.claim.id.is_some() {
            self.check_id(user, ("uid", user.claim.id), is_holder)?;
        }
        if self.role != PasswdRole::Absent {
            let had_gid = in_passwd.is_some_and(|(_, gid)| Some(gid.into()) == user.gid);
            self.check_id(user, ("gid", user.gid), is_holder && had_gid)?;
            check_fields(user)?;
        }
        if self.bad_shadows.contains(&*user.claim.origin) {
            return Err("one of its shadow fields is not a number".into());
        }
        // What she brings would otherwise go to whatever account has her name now.
        let is_in_passwd = in_passwd.map(|(uid, _)| uid) == user.claim.valid_id();
        if self.role == PasswdRole::LeftAlone && !self.in_passwd.is_empty() && !is_in_passwd {
            return Err("passwd does not have it yet".into());
        }
        Ok(())
    }

    fn check_id(
        &mut self,
        user: &User,
        (kind, id): (&str, Option<i64>),
        had_it: bool,
    ) -> Result<(), String> {
        let (name, limits) =
            (listed_as(&user.claim.name), &self.limits[usize::from(user.claim.rank)]);
        let id = limits.check_id(kind, id, name)?;
        match (limits.reserves_id(id, name), had_it) {
            (true, false) => return Err(format!("its {kind} {id} is nobody's; allow_privileged can list it")),
            (true, true) => self.reserved.add(
                "kept with an id of nobody's only because the maps had it; allow_privileged can list it",
                || user.claim.label("user"),
            ),
            (false, _) => {}
        }
        Ok(())
    }
}

impl<'a> Users<'a> {
    /// Where among the winners the user is that `member` means, if it means one.
    pub fn position(&self, member: Member<'_>) -> Option<usize> {
        match member {
            Member::Name(name) => self.by_name.get(name).copied(),
            Member::Entry(origin) => self.by_origin.get(origin).copied(),
            Member::Group(_) | Member::Unmatched(_) => None,
        }
    }

    pub fn named(&self, name: &[u8]) -> Option<&'a User> {
        self.position(Member::Name(name)).map(|at| &self.accepted[at])
    }

    pub fn has_skipped_name(&self, name: &[u8]) -> bool {
        self.skipped_names.contains(name)
    }

    pub fn has_skipped_entry(&self, origin: &[u8]) -> bool {
        self.skipped_origins.contains(origin)
    }

    /// Whether the account that had this name and uid goes on under the name.
    pub fn continues(&self, name: &[u8], uid: u32) -> bool {
        self.named(name).is_some_and(|user| user.claim.valid_id() == Some(uid))
            || self.renumbered.contains(&(name.into(), Some(uid)))
    }

    /// The old and the new uid of each who has changed hers.
    pub fn renumberings(&self) -> Vec<(u32, u32)> {
        self.renumbered
            .iter()
            .filter_map(|(name, old)| old.zip(self.named(name)?.claim.valid_id()))
            .collect()
    }

    /// For each winner, the item that comes from her own entry.
    pub fn own<'i, T>(&self, items: &'i [T], origin: impl Fn(&T) -> &[u8]) -> Vec<Option<&'i T>> {
        let mut own = vec![None; self.accepted.len()];
        for item in items {
            if let Some(&at) = self.by_origin.get(origin(item)) {
                own[at] = Some(item);
            }
        }
        own
    }

    pub fn passwd(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.accepted.len() * 128);
        for user in self.accepted {
            text.extend_from_slice(&user.claim.name);
            text.push(b':');
            // Only `x` sends pam_unix to the shadow line that locks her.
            let password = user.password.as_deref().filter(|_| user.disabled.is_none());
            text.extend_from_slice(password.map_or(b"x", sound_password));
            let _ = write!(text, ":{}:{}:", user.claim.id.unwrap_or(-1), user.gid.unwrap_or(-1));
            let gecos = without_controls(&user.gecos);
            text.extend(gecos.iter().map(|&byte| if byte == b':' { b' ' } else { byte }));
            text.extend([b":", &*user.home(), b":", &user.shell, b"\n"].concat());
        }
        text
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

pub fn breaks_a_line(field: &[u8]) -> bool {
    field.contains(&b':') || has_control(field)
}

/// An empty one would mean that none is needed.
pub fn sound_password(password: &[u8]) -> &[u8] {
    if password.is_empty() || breaks_a_line(password) { b"*" } else { password }
}
