//! `name_case`, `name_blank` and `name_format`, wherever an entry names a user or a group.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use nsscache_common::access::names::folded;
use nsscache_common::{Escaped, backslashed};

use crate::config::Settings;
use crate::resolve::limits::name_fault;
use crate::source::directory::{Bytes, Claim, Directory, Member, Origin, User};
use crate::source::ldap::dn;

pub struct Naming<'a> {
    is_lower: bool,
    blank: Option<&'a str>,
    /// What stands before the name, and after it.
    format: (&'a str, &'a str),
    domain: Option<&'a str>,
    place: String,
}

/// The new name for each old one, as [`Naming::cased`] has that.
type Renamed = HashMap<Vec<u8>, Bytes>;

impl<'a> Naming<'a> {
    pub fn read(settings: &Settings<'a>) -> Result<Self> {
        let (blank, text) =
            (settings.get("name_blank"), settings.get("name_format").unwrap_or("%u"));
        let format = text.split_once("%u").unwrap_or(("%", ""));
        let sample = [format.0, "a", format.1].concat().replace("%d", "d");
        let place = settings.place("name_format");
        ensure!(!sample.contains('%'), "{place}: it takes %u once, and may have %d");
        for (key, sample) in
            [("name_format", sample), ("name_blank", format!("a{}a", blank.unwrap_or_default()))]
        {
            let is_sound = name_fault(sample.as_bytes()).is_none() && !sample.contains('/');
            ensure!(is_sound, "{}: no name can be like {sample:?}", settings.place(key));
        }
        let is_lower = settings.choice("name_case", &[("lower", true), ("keep", false)])?;
        Ok(Self {
            is_lower: is_lower == Some(true),
            blank,
            format,
            domain: settings.get("domain_name"),
            place: settings.place("domain_name"),
        })
    }

    pub fn cased(&self, name: &[u8]) -> Vec<u8> {
        if self.is_lower { folded(name) } else { name.into() }
    }

    /// It is empty if neither the settings nor the entry's DN tell.
    pub fn domain(&self, origin: &[u8]) -> Vec<u8> {
        self.domain.map_or_else(|| dn::domain(origin), Vec::from)
    }

    /// They are made of the names as the directory has them, since two of those can become one of ours.
    pub fn principals(
        &self,
        settings: &Settings<'_>,
        users: &[User],
    ) -> Result<Vec<(Origin, Bytes)>> {
        let uses_kerberos = settings.choice("passwords", &[("kerberos", true), ("ldap", false)])?;
        let has_other_names = settings.get("ldap_uidregex").is_some()
            || (settings.switch("ldap_ad", false)?
                && settings
                    .get("ldap_attr_uid")
                    .is_some_and(|it| !it.eq_ignore_ascii_case("sAMAccountName")));
        ensure!(
            uses_kerberos != Some(true) || !has_other_names,
            "{}: these login names could be other people's principals; use `ldap`",
            settings.place("passwords")
        );
        let principal = |User { claim, .. }: &User| {
            let realm = settings.get("passwords_realm").map(Vec::from);
            let realm = realm.unwrap_or_else(|| self.domain(&claim.origin).to_ascii_uppercase());
            ensure!(
                !realm.is_empty(),
                "{}: no DN tells the realm, so set passwords_realm",
                settings.place("passwords")
            );
            Ok((
                claim.origin.clone(),
                [backslashed(&claim.name, b"\\@/"), realm].join(&b'@').into(),
            ))
        };
        // A name that we have made could be somebody else's principal.
        users
            .iter()
            .filter(|it| uses_kerberos == Some(true) && !it.claim.has_made_name)
            .map(principal)
            .collect()
    }

    pub fn rename(&self, directory: &mut Directory) -> Result<()> {
        if !self.is_lower && self.blank.is_none() && self.format == ("", "") {
            return Ok(());
        }
        let users = self.rename_claims(directory.users.iter_mut().map(|it| &mut it.claim))?;
        let groups = self.rename_claims(directory.groups.iter_mut().map(|it| &mut it.claim))?;
        for group in &mut directory.groups {
            for members in group.unread.iter_mut().map(|it| &mut it.1).chain([&mut group.members]) {
                *members = members.rewritten(|member, new| match member {
                    Member::Name(name) => {
                        new.push(Member::Name(&self.name(name, &group.claim.origin)))
                    }
                    Member::Entry(_) | Member::Group(_) | Member::Unmatched(_) => new.push(member),
                });
            }
        }
        // These also name local accounts, so only the names of entries change.
        let known = |all: &Renamed, name: &[u8]| {
            all.get(&self.cased(name)).map_or(name.into(), |it| it.to_vec())
        };
        for role in &mut directory.sudo_roles {
            let lists = [
                (&mut role.users, &users),
                (&mut role.run_as_users, &users),
                (&mut role.run_as_groups, &groups),
            ];
            for (list, plain) in lists {
                let word = |word: &[u8]| {
                    let (signs, name) =
                        word.split_at(word.iter().take_while(|it| b"!%".contains(it)).count());
                    let all = if signs.contains(&b'%') { &groups } else { plain };
                    if name == b"ALL" { word.into() } else { [signs, &known(all, name)].concat() }
                };
                *list = list.iter().map(word).collect();
            }
        }
        for netgroup in &mut directory.netgroups {
            let member = |member: &[u8]| match Vec::from_iter(member.split(|&it| it == b','))[..] {
                [host, user, domain] => {
                    [host, &known(&users, user.trim_ascii()), domain].join(&b',')
                }
                _ => member.into(),
            };
            netgroup.members = netgroup.members.iter().map(member).collect();
        }
        Ok(())
    }

    fn rename_claims<'c>(&self, claims: impl Iterator<Item = &'c mut Claim>) -> Result<Renamed> {
        let (mut renamed, needs_domain) =
            (Renamed::default(), [self.format.0, self.format.1].concat().contains("%d"));
        for claim in claims.filter(|it| !it.name.is_empty() && !it.has_made_name) {
            let (place, origin) = (&self.place, &claim.origin);
            ensure!(
                !needs_domain || !self.domain(origin).is_empty(),
                "{place}: set it, since {} tells no domain",
                Escaped(origin)
            );
            let new = self.name(&claim.name, origin);
            renamed.insert(self.cased(&claim.name), new.clone());
            claim.other_names = claim.other_names.iter().map(|it| self.name(it, origin)).collect();
            claim.name = new;
        }
        Ok(renamed)
    }

    pub fn name(&self, name: &[u8], origin: &[u8]) -> Bytes {
        let part = |text: &str| {
            Vec::from_iter(text.split("%d").map(str::as_bytes)).join(&self.domain(origin)[..])
        };
        let (name, blank) = (self.cased(name), self.blank.unwrap_or(" ").as_bytes());
        let name = Vec::from_iter(name.split(|&byte| byte == b' ')).join(blank);
        [part(self.format.0), name, part(self.format.1)].concat().into()
    }
}
