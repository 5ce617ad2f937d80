//! What the site lets each directory do.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use nsscache_common::has_control;

use crate::config::Config;
use crate::source::directory::{Bytes, Claim, Origin, digest, integer, lasting_id};

pub struct DirectoryRules<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub rank: u8,
    ids: Option<RangeInclusive<i64>>,
    suffix: &'a str,
    /// The names and gids of other directories' groups.
    joins: Vec<&'a str>,
    /// The ranks of the directories whose users it may name.
    names_users_of: Vec<u8>,
    /// The names of directories, which need not be merged any more.
    takes_ids_of: Vec<&'a str>,
    is_merged: bool,
}

/// The name of the merged directory that an origin is in. The first has none.
pub fn directory_of(origin: &[u8]) -> &[u8] {
    let rest = origin.strip_prefix(b"[").unwrap_or_default();
    rest.windows(2).position(|pair| pair == b"] ").map_or(&[], |end| &rest[..end])
}

pub fn untagged(origin: &[u8]) -> &[u8] {
    match directory_of(origin) {
        [] => origin,
        name => &origin[name.len() + "[] ".len()..],
    }
}

/// `None` for a directory that is no longer merged.
pub fn rank_of(rules: &[DirectoryRules<'_>], directory: &[u8]) -> Option<u8> {
    let named = rules.iter().find(|it| it.name.as_bytes() == directory);
    if directory.is_empty() { Some(0) } else { named.map(|it| it.rank) }
}

pub fn rank_of_origin(rules: &[DirectoryRules<'_>], origin: &[u8]) -> Option<u8> {
    rank_of(rules, directory_of(origin))
}

pub fn name_of<'a>(rules: &[DirectoryRules<'a>], directory: &'a [u8]) -> &'a [u8] {
    if directory.is_empty() { rules[0].name.as_bytes() } else { directory }
}

impl<'a> DirectoryRules<'a> {
    /// In the order of their ranks.
    pub fn of_all(first: &'a Config) -> Result<Vec<Self>> {
        (0..).zip(first.directories()).map(|(rank, it)| Self::read(rank, it, first)).collect()
    }

    fn read(rank: u8, config: &'a Config, first: &Config) -> Result<Self> {
        let settings = config.user_settings();
        // A file that is written to be merged can be tried by itself.
        let list = |key| if first.merged.is_empty() { Vec::new() } else { settings.list(key) };
        let names = Vec::from_iter(first.directories().map(Config::name));
        let rank_of_name = |name: &str| {
            let (place, all) = (settings.place("may_name_users_of"), names.join(", "));
            let found = (0..).zip(&names).find_map(|(rank, it)| (*it == name).then_some(rank));
            found.with_context(|| format!("{place}: {name:?} is none of the directories {all}"))
        };
        let range = |text: &str| {
            let place = settings.place("id_range");
            range(text).with_context(|| format!("{place}: {text:?} is not of the form 30000-39999"))
        };
        let suffix = settings.get("name_suffix").unwrap_or_default();
        ensure!(
            !suffix.contains([':', ',', '/', ' ']) && !has_control(suffix.as_bytes()),
            "{}: it holds a colon, a comma, a slash, a blank or a control character",
            settings.place("name_suffix")
        );
        Ok(Self {
            config,
            name: config.name(),
            rank,
            ids: settings.get("id_range").map(range).transpose()?,
            suffix,
            joins: list("may_join_groups"),
            names_users_of: list("may_name_users_of")
                .into_iter()
                .map(rank_of_name)
                .collect::<Result<_>>()?,
            takes_ids_of: list("may_take_ids_of"),
            is_merged: !first.merged.is_empty(),
        })
    }

    /// Its name among holds and versions. The first has none, so that its file may be renamed.
    pub fn key(&self) -> &'a str {
        if self.rank == 0 { "" } else { self.name }
    }

    pub fn changes_entries(&self) -> bool {
        self.is_merged || self.ids.is_some() || !self.suffix.is_empty()
    }

    pub fn names_others(&self) -> bool {
        !self.names_users_of.is_empty()
    }

    /// Whether its groups and rules may name the users of that directory.
    pub fn may_name(&self, rank: u8) -> bool {
        rank == self.rank || self.names_users_of.contains(&rank)
    }

    /// `directory` is as [`directory_of`] gives it.
    pub fn may_take_ids_of(&self, rules: &[Self], directory: &[u8]) -> bool {
        self.rank <= rank_of(rules, directory).unwrap_or(0)
            || self.is_told_to_take_ids_of(rules, directory)
    }

    pub fn is_told_to_take_ids_of(&self, rules: &[Self], directory: &[u8]) -> bool {
        self.takes_ids_of.iter().any(|it| it.as_bytes() == name_of(rules, directory))
    }

    /// Whether its people could choose a name that a rule means for one of the first directory's.
    pub fn can_take_names(&self, rules: &[Self]) -> bool {
        !rules[0].may_name(self.rank) && self.suffix.is_empty()
    }

    pub fn has_suffix_of(&self, name: &str) -> bool {
        !self.suffix.is_empty() && name.ends_with(self.suffix)
    }

    /// `group` is a name, or a gid in digits.
    pub fn may_join(&self, group: &[u8]) -> bool {
        self.joins.iter().any(|listed| listed.as_bytes() == group)
    }

    pub fn range_fault(&self, id_word: &str, id: Option<i64>) -> Option<Box<str>> {
        let (ids, id) = self.ids.as_ref().zip(id).filter(|(ids, id)| !ids.contains(id))?;
        let (start, end) = (ids.start(), ids.end());
        Some(format!("its {id_word} {id} is outside id_range ({start}-{end})").into())
    }

    /// The origin as it is among those of all directories.
    pub fn tagged(&self, origin: &[u8]) -> Origin {
        match origin {
            _ if self.rank > 0 => [b"[", self.name.as_bytes(), b"] ", origin].concat().into(),
            // It would pass for another directory's.
            [b'[', ..] => [b"\\", origin].concat().into(),
            _ => origin.into(),
        }
    }

    /// The origin that the ledger has for an entry of this directory.
    pub fn origin(&self, origin: &Origin) -> Origin {
        if self.changes_entries() { self.tagged(origin) } else { origin.clone() }
    }

    /// The same for its lasting id.
    pub fn lasting_id(&self, id: Option<u64>) -> Option<u64> {
        if self.rank == 0 { id } else { lasting_id(self.name, &id?.to_be_bytes()) }
    }

    /// What [`Claim::entry_id`] will give once the entry is among those of all directories.
    pub fn entry_id(&self, claim: &Claim) -> u64 {
        self.lasting_id(claim.lasting_id).unwrap_or_else(|| digest(&self.origin(&claim.origin)))
    }

    pub fn unsuffixed<'n>(&self, name: &'n [u8]) -> &'n [u8] {
        name.strip_suffix(self.suffix.as_bytes()).unwrap_or(name)
    }

    /// A home that is named after its user gets the same suffix as she does.
    pub fn suffixed_home(&self, home: &[u8], name: &[u8]) -> Option<Bytes> {
        let home = home.strip_suffix(b"/").unwrap_or(home);
        let goes_by_name = home.strip_suffix(name).is_some_and(|start| start.ends_with(b"/"));
        (goes_by_name && !self.suffix.is_empty()).then(|| self.suffixed(home))
    }

    pub fn suffixed(&self, name: &[u8]) -> Bytes {
        [name, if name.is_empty() { b"" } else { self.suffix.as_bytes() }].concat().into()
    }
}

pub fn range(text: &str) -> Option<RangeInclusive<i64>> {
    let (low, high) = text.split_once('-')?;
    Some(integer(low.as_bytes())?..=integer(high.as_bytes())?).filter(|range| !range.is_empty())
}
