//! Which attribute means what, in RFC 2307, 2307bis and Active Directory.

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_common::clock::now;

use super::attributes::Attribute;
use super::dn;
use super::entry::Entry;
use super::identities::IdentityAttributes;
use super::times::{CHANGED_AT, changed_at};
use super::{hbac, other_maps};
use crate::config::{Pattern, Settings};
use crate::source::directory::{
    Bytes, Claim, Group, Keys, Member, Members, Origin, Shadow, User, integer, lasting_id,
    shadow_numbers,
};
use crate::source::id_mapping::{IdMapping, domain_of, split_sid};
use crate::source::list::List;
use crate::source::locks::{
    self, ACCOUNT_CONTROL, ACCOUNT_EXPIRES, DAY, LOCKS, LockState, windows_time,
};
use crate::source::reasons::ALLOW_HIDDEN;

const SHADOW_NUMBERS: &str =
    "shadowLastChange shadowMin shadowMax shadowWarning shadowInactive shadowExpire shadowFlag";
const LASTING_IDS: [&str; 4] = ["entryUUID", "nsUniqueId", "objectGUID", "ipaUniqueID"];
const GECOS: [&str; 3] = ["gecos", "cn", "fullName"];
const HOMES: [&str; 2] = ["unixHomeDirectory", "homeDirectory"];
const KEYS: [&str; 4] = ["sshPublicKey", "ipaSshPubKey", "nsSshPublicKey", "altSecurityIdentities"];

/// Each attribute that lists members, and the advice for a site that uses it but has not said so.
const MEMBERS: [(&str, &str); 3] = [
    (
        "memberUid",
        "not in their groups, which list them in memberUid; turn ldap_rfc2307bis and ldap_rfc2307bis_alt off to read that",
    ),
    (
        "member",
        "not in their groups, which list them in member; set ldap_rfc2307bis = true to read that",
    ),
    (
        "uniqueMember",
        "not in their groups, which list them in uniqueMember; set ldap_rfc2307bis_alt = true alone to read that",
    ),
];
const BY_NAME: usize = 0;

/// A group without this bit is a mailing list.
const GROUP_TYPE: &str = "groupType";
const FOR_SECURITY: i64 = 0x8000_0000;

#[derive(Clone)]
pub struct Schema<'a> {
    is_ad: bool,
    mapping: Option<IdMapping>,
    /// Whether a template for homes has her principal name.
    needs_upn: bool,
    pub allows_hidden_locks: bool,
    uses_samba_rid: bool,
    offset: i64,
    /// Which of `MEMBERS` to read.
    members_by: usize,
    override_shell: Option<&'a str>,
    default_shell: &'a str,
    home_pattern: Option<&'a str>,
    name_pattern: Option<Pattern>,
    member_pattern: Option<Pattern>,
    is_for_groups: bool,

    name: Attribute<'a>,
    lasting_id: Attribute<'a>,
    uid: Attribute<'a>,
    gid: Attribute<'a>,
    sid: Attribute<'a>,
    samba_sid: Attribute<'a>,
    primary_group: Attribute<'a>,
    gecos: Attribute<'a>,
    home: Attribute<'a>,
    shell: Attribute<'a>,
    locks: Vec<Attribute<'a>>,
    members: Vec<Attribute<'a>>,
    shadow_numbers: Vec<Attribute<'a>>,
    password: Attribute<'a>,
    password_set: Attribute<'a>,
    keys: Attribute<'a>,
    hosts: Attribute<'a>,
    identities: IdentityAttributes<'a>,
    /// It is read with the user where there is no shadow map to have it.
    own_expiry: Attribute<'a>,
}

impl<'a> Schema<'a> {
    pub fn read(settings: &Settings<'a>, is_for_groups: bool) -> Result<Self> {
        let is_on = |key| settings.switch(key, false);
        let pattern = |key| {
            settings.get(key).map(Pattern::new).transpose().with_context(|| settings.place(key))
        };
        let among = |name, default: &[&'a str]| Attribute::read(settings, name, default);
        let one = |name| among(name, &[name]);
        let (is_ad, mapping) = (is_on("ldap_ad")?, IdMapping::read(settings)?);
        let (name, gecos, home): (_, &[_], &[_]) = match is_ad {
            // Active Directory's `homeDirectory` is a Windows share.
            true if mapping.is_some() => {
                ("sAMAccountName", &["gecos", "name", "cn"], &["unixHomeDirectory"])
            }
            true => ("sAMAccountName", &["displayName"], &["unixHomeDirectory"]),
            false => (settings.get("ldap_uidattr").unwrap_or("uid"), &GECOS, &HOMES),
        };
        Ok(Self {
            is_ad,
            mapping,
            needs_upn: ["home_override", "home_fallback"]
                .iter()
                .any(|key| settings.get(key).is_some_and(|it| it.contains("%P"))),
            allows_hidden_locks: is_on(ALLOW_HIDDEN)?,
            uses_samba_rid: is_on("ldap_use_rid")?,
            offset: settings.number("ldap_offset")?.unwrap_or(0),
            members_by: match (is_ad || is_on("ldap_rfc2307bis")?, is_on("ldap_rfc2307bis_alt")?) {
                (true, _) => 1,
                (false, true) => 2,
                (false, false) => BY_NAME,
            },
            override_shell: settings.get("ldap_override_shell"),
            default_shell: settings.get("ldap_default_shell").unwrap_or_default(),
            home_pattern: settings
                .get("ldap_override_home_dir")
                .or(is_on("ldap_home_dir")?.then_some("/home/%u")),
            name_pattern: pattern("ldap_uidregex")?.filter(|_| !is_ad && !is_for_groups),
            member_pattern: pattern("ldap_groupregex")?,
            is_for_groups,

            name: match is_for_groups {
                true => among("cn", &[name, "uid", "cn"])?,
                false => among("uid", &[name])?,
            },
            lasting_id: among("entryUUID", &LASTING_IDS)?,
            uid: one("uidNumber")?,
            gid: one("gidNumber")?,
            sid: one("objectSid")?,
            samba_sid: one("sambaSID")?,
            primary_group: one("primaryGroupID")?,
            gecos: among("gecos", gecos)?,
            home: among("homeDirectory", home)?,
            shell: one("loginShell")?,
            locks: LOCKS.iter().map(|lock| one(lock.attribute)).collect::<Result<_>>()?,
            members: MEMBERS.iter().map(|(name, _)| one(name)).collect::<Result<_>>()?,
            shadow_numbers: SHADOW_NUMBERS.split(' ').map(one).collect::<Result<_>>()?,
            password: one("userPassword")?,
            password_set: one("pwdLastSet")?,
            keys: among("sshPublicKey", &KEYS)?,
            hosts: one("host")?,
            identities: IdentityAttributes::read(settings)?,
            own_expiry: if settings.list("maps").contains(&"shadow") {
                Attribute(Vec::new())
            } else {
                one("shadowExpire")?
            },
        })
    }

    /// What to ask for, to make the records of `map`.
    pub fn attributes(&self, map: Map) -> Vec<&'a str> {
        let of_claim = [&self.name, &self.lasting_id, &self.gid, &self.sid, &self.samba_sid];
        let attributes: Vec<_> = match map {
            Map::Passwd => {
                let own = [&self.uid, &self.primary_group, &self.gecos, &self.home, &self.shell];
                let further = self.identities.all().into_iter().chain([&self.own_expiry]);
                of_claim.into_iter().chain(own).chain(&self.locks).chain(further).collect()
            }
            Map::Group => of_claim.into_iter().chain(&self.members).collect(),
            Map::Shadow => {
                self.shadow_numbers.iter().chain([&self.password, &self.password_set]).collect()
            }
            Map::Sshkey => vec![&self.keys],
            Map::Host => vec![&self.hosts],
            Map::Netgroup | Map::Automount | Map::Sudoers | Map::Subuid | Map::Subgid => {
                return other_maps::attributes(map);
            }
            Map::Access => return hbac::attributes(),
            Map::Gshadow | Map::Origin | Map::Shutout | Map::Names | Map::Identity => Vec::new(),
        };
        let times = CHANGED_AT.iter().filter(|_| matches!(map, Map::Passwd | Map::Group));
        let kind =
            [&GROUP_TYPE].into_iter().filter(|_| map == Map::Group && self.mapping.is_some());
        attributes.into_iter().flat_map(|it| &it.0).chain(times).chain(kind).copied().collect()
    }

    /// There are none where members are listed by name.
    pub fn attributes_of_member_dns(&self) -> &[&'a str] {
        if self.members_by == BY_NAME { &[] } else { &self.members[self.members_by].0 }
    }

    pub fn lock_attributes(&self) -> Vec<&'a str> {
        self.locks.iter().flat_map(|lock| &lock.0).copied().collect()
    }

    pub fn lasting_attributes(&self) -> &[&'a str] {
        &self.lasting_id.0
    }

    pub fn lasting_id(&self, entry: &Entry<'_>) -> Option<u64> {
        self.lasting_id.0.iter().find_map(|it| lasting_id(&it.to_lowercase(), entry.first(it)?))
    }

    pub fn lock_state(&self, entry: &Entry<'_>) -> LockState {
        locks::state(|lock| self.locks[lock].all_values(entry), now().cast_signed())
    }

    /// Whether the lock at this position in [`LOCKS`] is read from its own attribute.
    pub fn has_plain_lock(&self, at: usize) -> bool {
        self.locks[at].0 == [LOCKS[at].attribute]
    }

    /// Every user of Active Directory has both of its locks, so one that is missing is hidden.
    pub fn hidden_lock(&self, user: &Entry<'_>) -> Option<&'static str> {
        if self.allows_hidden_locks {
            return None;
        }
        let is_ad = self.is_ad || self.sid.first(user).or(user.first("objectGUID")).is_some();
        let mut locks = LOCKS.iter().map(|lock| lock.attribute).zip(&self.locks);
        let is_expected = |name| is_ad && [ACCOUNT_CONTROL, ACCOUNT_EXPIRES].contains(&name);
        locks.find(|(name, it)| is_expected(*name) && it.first(user).is_none()).map(|it| it.0)
    }

    pub fn user(&self, entry: &Entry<'_>, origin: Origin) -> User {
        let LockState { disabled, expires, shown, .. } = self.lock_state(entry);
        let plain =
            |at: usize| self.locks[at].all_values(entry).filter(move |_| self.has_plain_lock(at));
        let home = self.home_pattern.map(str::as_bytes).or(self.home.first(entry));
        let shell = self.override_shell.map(str::as_bytes).or(self.shell.first(entry));
        User {
            claim: self.claim(entry, origin),
            password: None,
            gid: match self.mapping.filter(|it| *it != IdMapping::Posix) {
                Some(mapping) => {
                    self.primary_rid(entry).and_then(|it| mapping.id_of(it)).map(i64::from)
                }
                None => self.id(entry, &self.gid),
            },
            gecos: self.gecos.first(entry).unwrap_or_default().into(),
            home: home.unwrap_or_default().into(),
            is_home_a_pattern: self.home_pattern.is_some(),
            shell: shell.unwrap_or(self.default_shell.as_bytes()).into(),
            disabled,
            is_lock_configured: disabled.is_some()
                && locks::state(plain, now().cast_signed()).disabled.is_none(),
            shown_locks: shown,
            hidden_lock: self.hidden_lock(entry).filter(|lock| *lock == ACCOUNT_CONTROL),
            // Sites without shadow have never had to say what they mean by 0.
            expires: self
                .own_expiry
                .integer(entry)
                .and_then(|it| it.try_into().ok())
                .filter(|&day| day > 0)
                .into_iter()
                .chain(expires)
                .min(),
            primary_group: self.primary_group(entry),
            identities: self.identities.of(entry, &self.lasting_id, self.sid.first(entry)),
            upn: self.identities.upn.first(entry).filter(|_| self.needs_upn).map(Bytes::from),
            is_filtered_out: false,
        }
    }

    pub fn group(&self, entry: &Entry<'_>, origin: Origin) -> Group {
        let unread = (0..MEMBERS.len()).filter(|&index| index != self.members_by);
        let unread = unread.map(|index| (MEMBERS[index].1, self.members(entry, index)));
        Group {
            claim: self.claim(entry, origin),
            password: b"*".into(),
            sid: self.sid.first(entry).map(Bytes::from),
            members: self.members(entry, self.members_by),
            unread: unread.filter(|(_, members)| !members.is_empty()).collect(),
        }
    }

    pub fn shadow(&self, entry: &Entry<'_>, origin: Origin) -> Option<Shadow> {
        let field = |at: usize| self.shadow_numbers[at].first(entry).unwrap_or_default();
        let mut numbers = shadow_numbers(std::array::from_fn(field));
        if let Some([last_change, ..]) = numbers.as_mut().filter(|_| self.is_ad) {
            let seconds = self.password_set.integer(entry).and_then(windows_time);
            *last_change = seconds.and_then(|it| (it / DAY).try_into().ok()).filter(|&day| day > 0);
        }
        let password = self.password.values(entry).find_map(|value| after(b"{crypt}", value));
        Shadow { origin, password: password.map(Bytes::from), numbers }.unless_blank()
    }

    pub fn keys(&self, entry: &Entry<'_>, origin: Origin) -> Keys {
        // `altSecurityIdentities` has certificates and principals too, each after its kind.
        let is_key =
            |value: &&[u8]| after(b"X509:", value).or(after(b"Kerberos:", value)).is_none();
        let values = self.keys.all_values(entry).filter(is_key);
        Keys { origin, values: values.map(|it| after(b"SSHKey:", it).unwrap_or(it)).collect() }
    }

    pub fn hosts(&self, entry: &Entry<'_>) -> List {
        self.hosts.values(entry).collect()
    }

    /// LDAP does not order an attribute's values, so of several names the one in the DN comes first.
    fn claim(&self, entry: &Entry<'_>, origin: Origin) -> Claim {
        let mut names: Vec<_> = self.name.values(entry).collect();
        if names.len() > 1 {
            names.sort_by_key(|name| !dn::is_named_by(&origin, name));
        }
        let extract = |name: &[u8]| self.name_pattern.as_ref().map(|it| it.extract(name));
        let mut names = names.into_iter().map(|name| extract(name).unwrap_or_else(|| name.into()));
        Claim {
            origin,
            lasting_id: self.lasting_id(entry),
            name: names.next().unwrap_or_default().into(),
            other_names: names.collect(),
            id: self.id(entry, if self.is_for_groups { &self.gid } else { &self.uid }),
            changed_at: changed_at(entry),
            fault: self.mapping.and_then(|it| self.why_unmapped(entry, it)).map(Box::from),
            ..Claim::default()
        }
    }

    /// To SSSD and winbind, such an entry does not exist.
    fn why_unmapped(&self, entry: &Entry<'_>, mapping: IdMapping) -> Option<&'static str> {
        let (kind, sid) = (entry.first(GROUP_TYPE).and_then(integer), self.sid.first(entry));
        let rid = sid.and_then(split_sid).map(|it| it.1);
        if self.is_for_groups && kind.is_some_and(|it| it & FOR_SECURITY == 0) {
            Some("it is a mailing list")
        } else if mapping == IdMapping::Posix {
            None
        } else if sid.and_then(domain_of).is_none() {
            Some("its objectSid is builtin or missing")
        } else if !self.is_for_groups && self.primary_rid(entry).is_none() {
            Some("it has no primaryGroupID")
        } else {
            let is_outside = rid.and_then(|it| mapping.id_of(it)).is_none();
            is_outside.then_some("its RID leads outside ldap_idmap_range_min and _max")
        }
    }

    fn members(&self, entry: &Entry<'_>, index: usize) -> Members {
        let mut members = Members::default();
        for value in self.members[index].values(entry) {
            match &self.member_pattern {
                // `groupOfNames` has to have a member, so an empty group lists the empty DN.
                _ if index != BY_NAME && value.is_empty() => {}
                _ if index != BY_NAME => members.push(Member::Entry(&dn::normal(value))),
                None => members.push(Member::Name(value)),
                Some(pattern) => match &pattern.extract(value)[..] {
                    [] => members.push(Member::Unmatched(value)),
                    name => members.push(Member::Name(name)),
                },
            }
        }
        members.shrunk()
    }

    fn id(&self, entry: &Entry<'_>, attribute: &Attribute<'_>) -> Option<i64> {
        if let Some(mapping) = self.mapping {
            return match mapping {
                IdMapping::Posix => Some(integer(attribute.first(entry)?).unwrap_or(-1)),
                IdMapping::Sssd | IdMapping::Rid { .. } => {
                    mapping.id_of(split_sid(self.sid.first(entry)?)?.1).map(i64::from)
                }
            };
        }
        let id = if self.is_ad {
            split_sid(self.sid.first(entry)?).map(|(_, rid)| rid.into())
        } else if self.uses_samba_rid {
            self.samba_sid.first(entry)?.rsplit(|&byte| byte == b'-').next().and_then(integer)
        } else {
            integer(attribute.first(entry)?)
        };
        Some(id.filter(|&id| id >= 0).and_then(|id| id.checked_add(self.offset)).unwrap_or(-1))
    }

    fn primary_group(&self, user: &Entry<'_>) -> Option<Bytes> {
        let (domain, _) = split_sid(self.sid.first(user)?)?;
        Some([domain, &self.primary_rid(user)?.to_le_bytes()].concat().into())
    }

    fn primary_rid(&self, user: &Entry<'_>) -> Option<u32> {
        self.primary_group.integer(user)?.try_into().ok()
    }
}

fn after<'v>(prefix: &[u8], value: &'v [u8]) -> Option<&'v [u8]> {
    let (start, rest) = value.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
