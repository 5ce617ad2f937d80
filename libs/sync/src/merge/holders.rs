//! Which directory each holder in the ledger is from.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_generation::named_lines;

use super::{Terms, directory_of};
use crate::ledger::{Book, Holder, Ledger};
use crate::past::Past;

/// The origin map, if directories were merged before. It stands in for a ledger that was lost.
pub struct Holders<'a>(Option<HashMap<&'a [u8], &'a [u8]>>);

impl<'a> Holders<'a> {
    pub fn new(book: &Book, past: &Past<'a>) -> Self {
        let is_needed = book.kind == "user" && book.holders.iter().any(|it| it.origin.is_empty());
        let text = if is_needed { past.text(Map::Origin) } else { &[] };
        let lines = named_lines(Map::Origin, text)
            .filter_map(|(name, line)| Some((name, line.get(name.len() + 1..)?.trim_ascii())));
        Self(past.leader(Map::Origin).map(|_| lines.collect()))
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
pub fn check_order(terms: &[Terms<'_>], ledger: &Ledger) -> Result<()> {
    let (first, holders) = (terms[0].name, &ledger.users.holders);
    ensure!(
        holders.iter().all(|it| directory_of(&it.origin) != first.as_bytes())
            || terms[1..].iter().any(|own| own.may_take_ids_of(terms, &[])),
        "the directory {first} was merged into another, and is now the first; \
         set may_take_ids_of = {first} in the former first for one run with --force-write"
    );
    Ok(())
}
