//! Which attribute means what, in RFC 2307, 2307bis and Active Directory.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use regex_lite::Regex;

use super::dn;
use super::entry::Entry;
use crate::config::Settings;
use crate::directory::{Bytes, Group, Keys, Member, Shadow, User, integer, shadow_numbers};

const SHADOW_NUMBERS: [&str; 7] = [
    "shadowLastChange",
    "shadowMin",
    "shadowMax",
    "shadowWarning",
    "shadowInactive",
    "shadowExpire",
    "shadowFlag",
];

const ACCOUNT_DISABLED: i64 = 0x2;
const DAY: i64 = 86_400;

pub struct Schema<'a> {
    settings: Settings<'a>,
    is_ad: bool,
    uses_samba_rid: bool,
    offset: i64,
    name_attribute: &'a str,
    member_attribute: &'static str,
    home_pattern: Option<&'a str>,
    name_regex: Option<Regex>,
    member_regex: Option<Regex>,
}

impl<'a> Schema<'a> {
    pub fn read(settings: Settings<'a>) -> Result<Self> {
        let is_on = |key| settings.switch(key, false);
        let regex = |key| {
            settings.get(key).map(Regex::new).transpose().with_context(|| settings.place(key))
        };
        let is_ad = is_on("ldap_ad")?;
        let member_attribute =
            match (is_ad || is_on("ldap_rfc2307bis")?, is_on("ldap_rfc2307bis_alt")?) {
                (true, _) => "member",
                (false, true) => "uniqueMember",
                (false, false) => "memberUid",
            };
        Ok(Self {
            settings,
            is_ad,
            uses_samba_rid: is_on("ldap_use_rid")?,
            offset: settings.number("ldap_offset")?.unwrap_or(0),
            name_attribute: if is_ad {
                "sAMAccountName"
            } else {
                settings.get("ldap_uidattr").unwrap_or("uid")
            },
            member_attribute,
            home_pattern: settings
                .get("ldap_override_home_dir")
                .or(is_on("ldap_home_dir")?.then_some("/home/%u")),
            name_regex: regex("ldap_uidregex")?.filter(|_| !is_ad),
            member_regex: regex("ldap_groupregex")?,
        })
    }

    pub fn user_attributes(&self) -> Vec<&str> {
        let account = ["objectSid", "primaryGroupID", "userAccountControl", "accountExpires"];
        let posix = ["uidNumber", "gidNumber", "sambaSID", "loginShell"];
        [
            &[self.name_attribute][..],
            &account,
            &posix,
            self.gecos_attributes(),
            self.home_attributes(),
        ]
        .concat()
    }

    pub fn user(&self, entry: &Entry) -> User {
        let rid = self.rid(entry);
        let expiry = entry.integer("accountExpires").and_then(unix_seconds);
        let is_past = |seconds: i64| {
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .is_ok_and(|now| now.as_secs().cast_signed() >= seconds)
        };
        let shell = self
            .settings
            .get("ldap_override_shell")
            .map(str::as_bytes)
            .or(entry.first("loginShell"));
        let mut user = User {
            origin: dn::normal(&entry.dn),
            name: extract(&self.name_regex, entry.first(self.name_attribute).unwrap_or_default()),
            uid: self.id(rid, entry, "uidNumber"),
            gid: self.id(rid, entry, "gidNumber"),
            gecos: entry.any_of(self.gecos_attributes()),
            home: entry.any_of(self.home_attributes()),
            shell: shell
                .or(self.settings.get("ldap_default_shell").map(str::as_bytes))
                .unwrap_or_default()
                .into(),
            is_disabled: entry
                .integer("userAccountControl")
                .is_some_and(|flags| flags & ACCOUNT_DISABLED != 0)
                || expiry.is_some_and(is_past),
            // Rounded up, since a sync disables her at the exact time.
            expires: expiry.and_then(|seconds| ((seconds + DAY - 1) / DAY).try_into().ok()),
            primary_group: primary_group(entry),
            fault: None,
        };
        if let Some(pattern) = self.home_pattern {
            user.set_home_from(pattern);
        }
        user
    }

    pub fn group_attributes(&self) -> Vec<&str> {
        let mut attributes =
            vec!["cn", "uid", "gidNumber", "objectSid", "sambaSID", self.member_attribute];
        attributes.extend(Some(self.name_attribute).filter(|name| !attributes.contains(name)));
        attributes
    }

    pub fn group(&self, entry: &Entry) -> Group {
        let member = |value| match self.member_attribute {
            "memberUid" => Member::Name(extract(&self.member_regex, value)),
            _ => Member::Entry(dn::normal(value)),
        };
        Group {
            origin: dn::normal(&entry.dn),
            name: entry.any_of(&[self.name_attribute, "uid", "cn"]),
            gid: self.id(self.rid(entry), entry, "gidNumber"),
            sid: entry.first("objectSid").map(Bytes::from),
            members: entry.all(self.member_attribute).map(member).collect(),
        }
    }

    pub fn shadow_attributes(&self) -> Vec<&str> {
        [&SHADOW_NUMBERS[..], &["userPassword", "pwdLastSet"]].concat()
    }

    pub fn shadow(&self, entry: &Entry) -> Shadow {
        let mut numbers =
            shadow_numbers(SHADOW_NUMBERS.map(|name| entry.first(name).unwrap_or_default()));
        if let Some([last_change, ..]) = numbers.as_mut().filter(|_| self.is_ad) {
            let seconds = entry.integer("pwdLastSet").and_then(unix_seconds);
            *last_change =
                seconds.and_then(|seconds| (seconds / DAY).try_into().ok()).filter(|&day| day > 0);
        }
        let crypt_hash = |value: &[u8]| {
            value
                .split_at_checked(7)
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"{crypt}"))
                .map(|(_, hash)| Bytes::from(hash))
        };
        Shadow {
            origin: dn::normal(&entry.dn),
            password: entry.all("userPassword").find_map(crypt_hash),
            numbers,
        }
    }

    pub fn key_attributes(&self) -> Vec<&str> {
        vec!["sshPublicKey"]
    }

    pub fn keys(&self, entry: &Entry) -> Keys {
        Keys {
            origin: dn::normal(&entry.dn),
            values: entry.all("sshPublicKey").map(Bytes::from).collect(),
        }
    }

    fn gecos_attributes(&self) -> &'static [&'static str] {
        if self.is_ad { &["displayName"] } else { &["gecos", "cn", "fullName"] }
    }

    /// Active Directory's `homeDirectory` is a Windows share.
    fn home_attributes(&self) -> &'static [&'static str] {
        if self.is_ad { &["unixHomeDirectory"] } else { &["unixHomeDirectory", "homeDirectory"] }
    }

    fn rid(&self, entry: &Entry) -> Option<i64> {
        if self.is_ad {
            split_sid(entry.first("objectSid")?).map(|(_, rid)| rid.into())
        } else {
            integer(entry.first("sambaSID")?.rsplit(|&byte| byte == b'-').next()?)
        }
    }

    fn id(&self, rid: Option<i64>, entry: &Entry, attribute: &str) -> Option<i64> {
        let id = if self.is_ad || self.uses_samba_rid { rid } else { entry.integer(attribute) };
        id.filter(|&id| id >= 0)?.checked_add(self.offset)
    }
}

/// A binary SID's domain and its last number.
fn split_sid(sid: &[u8]) -> Option<(&[u8], u32)> {
    let count = usize::from(*sid.get(1).filter(|&&count| count > 0)?);
    let (domain, rid) = sid.split_last_chunk().filter(|_| sid.len() == 8 + 4 * count)?;
    Some((domain, u32::from_le_bytes(*rid)))
}

fn primary_group(user: &Entry) -> Option<Bytes> {
    let (domain, _) = split_sid(user.first("objectSid")?)?;
    Some(
        [domain, &u32::try_from(user.integer("primaryGroupID")?).ok()?.to_le_bytes()]
            .concat()
            .into(),
    )
}

/// From Windows' ticks of 100 ns since 1601, in which the least and the greatest mean "never".
fn unix_seconds(ticks: i64) -> Option<i64> {
    (1..i64::MAX).contains(&ticks).then(|| ticks / 10_000_000 - 11_644_473_600)
}

/// All the matches joined, as by Python's `findall`, which prefers an expression's groups.
fn extract(regex: &Option<Regex>, value: &[u8]) -> Bytes {
    let Some(regex) = regex else { return value.into() };
    let first_group = usize::from(regex.captures_len() > 1);
    let matches = regex.captures_iter(str::from_utf8(value).unwrap_or_default());
    let parts = matches.map(|found| {
        found.iter().skip(first_group).flatten().map(|part| part.as_str()).collect::<String>()
    });
    parts.collect::<String>().into_bytes().into()
}
