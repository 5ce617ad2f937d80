//! Which directory each holder in the ledger is from.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_generation::named_lines;

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Holder, Ledger};
use crate::resolve::rules::{DirectoryRules, directory_of, rank_of};

/// Gives each holder with her directory as [`directory_of`] names it, or `None` if it may be any.
/// The origin map stands in for a ledger that was lost.
pub fn holders_with_directories<'a>(
    inputs: &Inputs<'a>,
    table: &'a AccountTable,
) -> impl Iterator<Item = (&'a Holder, Option<&'a [u8]>)> + use<'a> {
    let is_needed = table.kind == "user" && table.holders.iter().any(|it| it.origin.is_empty());
    let text = if is_needed { inputs.previous.text(Map::Origin) } else { &[] };
    let by_name: HashMap<_, _> = named_lines(Map::Origin, text)
        .filter_map(|(name, line)| Some((name, line.get(name.len() + 1..)?.trim_ascii())))
        .collect();
    let was_merged = inputs.previous.has(Map::Origin);
    table.holders.iter().map(move |holder| match was_merged && holder.origin.is_empty() {
        true => (holder, by_name.get(&*holder.name).copied()),
        false => (holder, Some(directory_of(&holder.origin))),
    })
}

/// The name and the rank of each holder who is known to be from one of the merged directories.
pub fn holders_with_ranks<'a>(
    inputs: &'a Inputs<'a>,
    table: &'a AccountTable,
) -> impl Iterator<Item = (&'a [u8], u8)> {
    holders_with_directories(inputs, table)
        .filter_map(|(holder, directory)| Some((&*holder.name, rank_of(inputs.rules, directory?)?)))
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
