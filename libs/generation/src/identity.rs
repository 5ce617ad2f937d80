//! The identity map, and which account the claim of a token stands for.

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use percent_encoding::percent_decode;

pub use crate::identity_kind::{MADE, Match, marker_of};
use crate::named_lines;
use crate::policy::Issuer;

#[derive(Default, PartialEq)]
pub struct Identities {
    /// For each value, its account. That is empty if it stands for nobody.
    values: HashMap<Box<[u8]>, Box<[u8]>>,
    made_names: HashSet<Box<[u8]>>,
}

/// Each value of the map with its account.
pub fn owners(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    named_lines(Map::Identity, text)
        .map(|(key, line)| (key, line.trim_ascii().get(key.len() + 1..).unwrap_or_default()))
}

impl Identities {
    pub fn parse(text: &[u8]) -> Self {
        let mut this = Self::default();
        for (key, account) in owners(text) {
            if key.starts_with(MADE.as_bytes()) {
                this.made_names.insert(account.into());
            } else {
                this.values.insert(key.into(), account.into());
            }
        }
        this
    }

    /// `value` is that of the issuer's claim.
    pub fn account_of<'a>(
        &'a self,
        issuer: &Issuer,
        value: &'a str,
        is_account: &dyn Fn(&str) -> bool,
    ) -> Result<&'a str, String> {
        let cut = issuer
            .without_domain(value)
            .ok_or_else(|| format!("{value:?} is in none of the `domains`"))?;
        let by_name = if is_account(value) { value } else { cut };
        let kinds = issuer.kinds(value.contains('@'));
        // No issuer knows a made name, so whoever it calls that may well be another.
        let is_made = issuer.match_by.is_none_or(|it| it != Match::Name)
            && self.made_names.contains(by_name.as_bytes());
        let named = if is_made {
            Err(format!(
                "no account has {value:?}, and the name {by_name:?} was made for another value"
            ))
        } else {
            Ok(by_name)
        };
        if kinds == [Match::Name] {
            return named;
        }
        let is_guessed_id = kinds == [Match::Id] && issuer.match_by.is_none();
        if let Some(owner) = kinds.iter().find_map(|&kind| self.owner(kind, value)) {
            let may_be_a_name = is_guessed_id || value.contains('@');
            let is_ambiguous =
                owner.is_empty() || (may_be_a_name && owner != value && is_account(value));
            return if is_ambiguous {
                Err(format!("{value:?} stands for nobody, since two entries have it"))
            } else {
                Ok(owner)
            };
        }
        let is_anothers = [Match::Mail, Match::Upn]
            .iter()
            .any(|&it| self.owner(it, value).is_some_and(|it| it != by_name));
        let has_own_marker =
            |kind: &Match| self.values.contains_key(&*marker_of(&kind.key(value.as_bytes())));
        let has_values =
            !is_guessed_id && (self.has_values_for(issuer) || kinds.iter().any(has_own_marker));
        let is_whole_name = value.contains('@') && is_account(value);
        let is_guest = issuer.admit_unknown && !is_account(cut);
        if is_anothers || (has_values && !is_whole_name && !is_guest) {
            let word = kinds[0].word();
            return Err(format!(
                "no account has {value:?} as its {word}; the issuer's `match` says what is compared"
            ));
        }
        named
    }

    /// Why an API server, which only cuts the domain off, would name the wrong person.
    pub fn fault_as_builtin(
        &self,
        issuer: &Issuer,
        is_account: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        let why = if !issuer.builtin {
            return None;
        } else if issuer.match_by.is_some_and(|it| it != Match::Name) {
            "it can `match` only names".into()
        } else if issuer.domains.len() > 1 {
            "it would take the same name in two of its `domains` for one person".into()
        } else {
            let is_misnamed = |(value, owner): &(String, &str)| {
                issuer
                    .without_domain(value)
                    .is_some_and(|cut| !cut.eq_ignore_ascii_case(owner) && is_account(cut))
            };
            let (value, owner) = self
                .in_domains(issuer)
                .filter(is_misnamed)
                .min()
                .filter(|_| issuer.match_by.is_none())?;
            format!(
                "it would not take {value} for {owner:?}, whose it is; if names are right all the same, set match = \"name\""
            )
        };
        Some(format!("the issuer {} cannot be builtin, since {why}", issuer.url))
    }

    /// The accounts for which no token of the issuer stands, though one could by their names alone.
    pub fn unreachable<'a>(
        &self,
        issuer: &Issuer,
        accounts: impl Iterator<Item = &'a [u8]>,
    ) -> Vec<&'a [u8]> {
        if !self.has_values_for(issuer) {
            return Vec::new();
        }
        let reached = HashSet::from_iter(self.in_domains(issuer).map(|it| it.1.as_bytes()));
        accounts.filter(|name| !reached.contains(name) && !name.contains(&b'@')).collect()
    }

    /// Whether the directory has, or has had, addresses in the issuer's domains.
    fn has_values_for(&self, issuer: &Issuer) -> bool {
        let mut markers = issuer.domains.iter().map(|domain| format!("@{domain}"));
        markers.any(|marker| {
            issuer.kinds(true).iter().any(|&kind| self.owner(kind, &marker).is_some())
        })
    }

    fn owner(&self, kind: Match, value: &str) -> Option<&str> {
        Some(str::from_utf8(self.values.get(&*kind.key(value.as_bytes()))?).unwrap_or_default())
    }

    /// The values that the issuer's tokens can have, each with its account.
    fn in_domains<'a>(&'a self, issuer: &'a Issuer) -> impl Iterator<Item = (String, &'a str)> {
        let starts = Vec::from_iter(issuer.kinds(true).iter().map(|kind| kind.key(b"")));
        self.values.iter().filter_map(move |(key, owner)| {
            let value = starts.iter().find_map(|start| key.strip_prefix(&start[..]))?;
            let value = percent_decode(value).decode_utf8().ok()?.into_owned();
            let is_ours = !issuer.domains.is_empty() && issuer.without_domain(&value).is_some();
            is_ours.then_some((value, str::from_utf8(owner).ok()?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str =
        "id=:\nid=0f:klee\nmail=@example.org:\nmail=both@example.org:\nmail=kim@example.org:klee\n";

    fn issuer(lines: &str) -> Issuer {
        toml::from_str(&format!("url = 'https://sso'\naudiences = ['a']\nprefix = 'd:'\n{lines}"))
            .unwrap()
    }

    const BY_EMAIL: &str = "claim = 'email'\ndomains = ['example.org']\n";

    #[test]
    fn a_token_stands_for_the_account_that_owns_its_value() {
        let by_name = format!("{BY_EMAIL}match = 'name'");
        for (map, lines, value, expected) in [
            (MAP, BY_EMAIL, "kim@example.org", "klee"),
            (MAP, BY_EMAIL, "KIM@Example.org", "klee"),
            (MAP, BY_EMAIL, "klee@example.org", ""),
            (MAP, BY_EMAIL, "both@example.org", ""),
            (MAP, BY_EMAIL, "kim@other.org", ""),
            (MAP, BY_EMAIL, "whole@example.org", "whole@example.org"),
            (MAP, "claim = 'upn'\ndomains = ['example.org']", "kim@example.org", ""),
            (MAP, "claim = 'sub'", "0F", "klee"),
            (MAP, "claim = 'sub'\nmatch = 'id'", "kim", ""),
            (MAP, "claim = 'preferred_username'", "kim", "kim"),
            (MAP, &by_name, "kim@example.org", "kim"),
            ("", BY_EMAIL, "kim@example.org", "kim"),
            ("made=1:kim\n", BY_EMAIL, "kim@example.org", ""),
            ("made=1:kim\n", "claim = 'preferred_username'", "kim", ""),
            ("made=1:kim\n", &by_name, "kim@example.org", "kim"),
            ("made=1:kim\nmail=k@example.org:kim\n", BY_EMAIL, "k@example.org", "kim"),
            ("mail=@other.org:\nmail=k@other.org:klee\n", BY_EMAIL, "kim@example.org", "kim"),
            ("mail=whole@example.org:klee\n", BY_EMAIL, "whole@example.org", ""),
            (MAP, "claim = 'preferred_username'", "kim@example.org", ""),
        ] {
            let (map, is_account) = (Identities::parse(map.as_bytes()), |name: &str| {
                ["kim", "klee", "both", "whole@example.org"].contains(&name)
            });
            let account = map.account_of(&issuer(lines), value, &is_account);
            assert_eq!(account.unwrap_or_default(), expected, "{lines} {value}");
        }
    }

    #[test]
    fn an_issuer_cannot_be_builtin_where_it_would_name_the_wrong_person() {
        for (map, lines, is_refused) in [
            (MAP, BY_EMAIL, true),
            (
                "mail=kim@example.org:kim\nmail=k.lee@example.org:klee\nmail=k@other.org:klee\n",
                BY_EMAIL,
                false,
            ),
            (MAP, &format!("{BY_EMAIL}match = 'name'"), false),
            ("", &format!("{BY_EMAIL}match = 'mail'"), true),
            ("", "claim = 'email'\ndomains = ['a.org', 'b.org']", true),
        ] {
            let issuer = issuer(&format!("builtin = true\n{lines}"));
            let fault = Identities::parse(map.as_bytes())
                .fault_as_builtin(&issuer, &|name| ["kim", "klee"].contains(&name));
            assert_eq!(fault.is_some(), is_refused, "{map} {lines}");
        }
    }
}
