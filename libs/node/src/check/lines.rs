//! Lines that are skipped, and lines that count only after a repair.

use nsscache_common::record::{Record, Skip, Sshkey};
use nsscache_common::{Escaped, Map, key_list};
use nsscache_generation::keys;

use super::finding::FileReport;
use crate::maps::entries::Entries;

pub fn check(map: Map, entries: &Entries, report: &mut FileReport<'_>) {
    for (number, line) in entries.lines() {
        let checked = line.and_then(|line| {
            map.keys(line)?;
            if map == Map::Sshkey {
                check_keys(&Sshkey::parse(line)?, number, report)?;
            }
            Ok(line)
        });
        match checked {
            Ok(line) => repairs(map, line)
                .for_each(|repair| report.warning(number, format!("repaired: {repair}"))),
            Err(Skip::Comment) => {}
            Err(cause) => report.error(number, format!("skipped: {cause}")),
        }
    }
}

fn check_keys(record: &Sshkey<'_>, number: u64, report: &mut FileReport<'_>) -> Result<(), Skip> {
    for (place, key) in (1..).zip(key_list::parse(record.value)?) {
        if let Err(fault) = keys::check(&key) {
            let user = Escaped(record.name);
            report.error(number, format!("key {place} of {user} is broken: {fault}"));
        }
    }
    Ok(())
}

/// What glibc's own parser, and so libnss-cache, would read differently in this valid line.
fn repairs(map: Map, line: &[u8]) -> impl Iterator<Item = &'static str> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let content = line.strip_suffix(b"\r").unwrap_or(line);
    let fields = || content.trim_ascii().split(|&byte| byte == b':');
    let list_fields = map.about().lists_from.unwrap_or(usize::MAX);
    let mut members = fields().skip(list_fields).flat_map(|list| list.split(|&byte| byte == b','));
    [
        (content.len() < line.len(), "the line ends in CRLF"),
        (content.trim_ascii_end().len() < content.len(), "the line ends in blanks"),
        (members.any(|name| name.trim_ascii() != name), "a member's name has blanks around it"),
        (map == Map::Passwd && fields().count() > 7, "the full name holds a colon"),
        (map == Map::Shadow && fields().skip(2).any(|field| field == b"-1"), "-1 is read as unset"),
    ]
    .into_iter()
    .filter_map(|(applies, repair)| applies.then_some(repair))
}
