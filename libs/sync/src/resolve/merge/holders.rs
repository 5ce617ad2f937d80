//! Which directory each holder in the ledger is from.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_generation::named_lines;

use super::{DirectoryRules, directory_of};
use crate::resolve::ledger::{AccountTable, Holder, Ledger};
use crate::resolve::previous::PreviousState;

/// The origin map, if directories were merged before. It stands in for a ledger that was lost.
pub struct HolderDirectories<'a>(Option<HashMap<&'a [u8], &'a [u8]>>);

impl<'a> HolderDirectories<'a> {
    pub fn new(table: &AccountTable, previous: &PreviousState<'a>) -> Self {
        let is_needed = table.kind == "user" && table.holders.iter().any(|it| it.origin.is_empty());
        let text = if is_needed { previous.text(Map::Origin) } else { &[] };
        let lines = named_lines(Map::Origin, text)
            .filter_map(|(name, line)| Some((name, line.get(name.len() + 1..)?.trim_ascii())));
        Self(previous.first_with(Map::Origin).map(|_| lines.collect()))
    }

    /// As [`directory_of`] gives it, or `None` if it may be any.
    pub fn directory(&self, holder: &'a Holder) -> Option<&'a [u8]> {
        match &self.0 {
            Some(by_name) if holder.origin.is_empty() => by_name.get(&*holder.name).copied(),
            Some(_) | None => Some(directory_of(&holder.origin)),
        }
    }
}

/// The first directory's entries carry no name, so they would pass for those of a new first one.
pub fn check_order(rules: &[DirectoryRules<'_>], ledger: &Ledger) -> Result<()> {
    let (first, holders) = (rules[0].name, &ledger.users.holders);
    ensure!(
        holders.iter().all(|it| directory_of(&it.origin) != first.as_bytes())
            || rules[1..].iter().any(|own| own.may_take_ids_of(rules, &[])),
        "the directory {first} was merged into another, and is now the first; \
         set may_take_ids_of = {first} in the former first for one run with --force-write"
    );
    Ok(())
}
