//! The lines of a text that give nothing, for telling an operator.

use crate::record::{Record, Skip, Sshkey};
use crate::{Map, Result, Text, key_list};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// Counted from 1.
    pub line: u64,
    pub cause: Skip,
}

/// The faulty lines among those that `is_wanted` picks. The NSS module never calls this.
pub fn skipped_lines(text: &Text, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<Skipped>> {
    let mut skipped = Vec::new();
    text.each_line(|number, line, dropped| {
        if is_wanted(line)
            && let Some(cause) = dropped.or_else(|| fault(text.map(), line))
            && cause != Skip::Comment
        {
            skipped.push(Skipped { line: number, cause });
        }
    })?;
    Ok(skipped)
}

fn fault(map: Map, line: &[u8]) -> Option<Skip> {
    if map == Map::Sshkey {
        return Sshkey::parse(line).and_then(|record| key_list::parse(record.value)).err();
    }
    map.keys(line).err()
}
