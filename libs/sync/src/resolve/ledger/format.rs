//! The ledger as text: a heading, and lines of fields between tabs. Each line stands by itself.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::record::lines;
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, percent_decode, percent_encode};

use super::Ledger;
use super::table::RestrictionKind::{Disabled, Skipped};
use super::table::{AccountTable, Holder, Leaver, Restriction};
use crate::source::directory::Bytes;

const HEADING: &str = "nsscache-ledger ";
const VERSION: &str = "1";

fn escaped(bytes: &[u8]) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(bytes, ESCAPED)
}

impl Ledger {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut lines = (1..).zip(lines(text));
        let version = lines.next().and_then(|(_, line)| line.strip_prefix(HEADING.as_bytes()));
        let version = version.context("line 1: not the heading of a ledger")?;
        ensure!(version.trim_ascii() == VERSION.as_bytes(), "it is from a later release");
        let mut ledger = Self::empty();
        for (number, line) in lines {
            ledger.parse_line(line).with_context(|| format!("line {number}"))?;
        }
        Ok(ledger)
    }

    /// The holders come last: where only its start can be kept, the maps can stand in for them.
    pub(crate) fn to_text(&self) -> Vec<u8> {
        let mut text = format!("{HEADING}{VERSION}\n");
        let shown = |id: Option<u32>| id.map(|id| id.to_string()).unwrap_or_default();
        // Writing to memory cannot fail.
        for AccountTable { kind, leavers, restrictions, .. } in [&self.users, &self.groups] {
            for Leaver { name, id, is_listed, directory } in leavers {
                let listed = if *is_listed { "listed" } else { "" };
                let tab = if directory.is_empty() { "" } else { "\t" };
                let (name, id, from) = (escaped(name), shown(*id), escaped(directory));
                let _ = writeln!(text, "{kind}\tleft\t{name}\t{id}\t{listed}{tab}{from}");
            }
            for Restriction { kind: restriction, name, origin, why } in restrictions {
                let verb = if *restriction == Skipped { "skipped" } else { "disabled" };
                let [name, origin, why] = [name, &**origin, why.as_bytes()].map(escaped);
                let _ = writeln!(text, "{kind}\t{verb}\t{name}\t{origin}\t{why}");
            }
        }
        for (uid, ids) in self.ranges.iter() {
            let _ = writeln!(text, "user\trange\t{uid}\t{}\t{}", ids.start, ids.len());
        }
        for AccountTable { kind, holders, .. } in [&self.groups, &self.users] {
            for Holder { name, id, lasting_id, origin } in holders {
                let lasting_id = lasting_id.map(|id| format!("{id:016x}")).unwrap_or_default();
                let (name, id, origin) = (escaped(name), shown(*id), escaped(origin));
                let _ = writeln!(text, "{kind}\tholds\t{name}\t{id}\t{lasting_id}\t{origin}");
            }
        }
        text.into()
    }

    fn parse_line(&mut self, line: &[u8]) -> Result<()> {
        let line = str::from_utf8(line).ok().and_then(|line| line.strip_suffix('\n'));
        let line = line.context("it is cut short, or not text")?;
        let fields: Vec<_> = line.trim_end_matches('\r').split('\t').collect();
        let (table, fields) = match &fields[..] {
            ["user", "range", uid, start, count] => {
                let start: u32 = start.parse()?;
                let end = start.checked_add(count.parse()?).context("its range has no end")?;
                self.ranges.keep(uid.parse()?, start..end);
                return Ok(());
            }
            ["user", fields @ ..] => (&mut self.users, fields),
            ["group", fields @ ..] => (&mut self.groups, fields),
            _ => bail!("it is about neither a user nor a group"),
        };
        let bytes = |field: &str| percent_decode(field.as_bytes()).collect::<Bytes>();
        let number = |field: &str| (!field.is_empty()).then(|| field.parse()).transpose();
        match *fields {
            ["holds", name, id, hex, origin] => {
                let (name, id, origin) = (bytes(name), number(id)?, bytes(origin).into());
                let lasting_id =
                    (!hex.is_empty()).then(|| u64::from_str_radix(hex, 16)).transpose()?;
                table.holders.push(Holder { name, id, lasting_id, origin });
            }
            ["left", name, id, listed @ ("listed" | ""), ref from @ ..] if from.len() <= 1 => {
                let (name, id, directory) = (bytes(name), number(id)?, bytes(&from.concat()));
                table.leavers.push(Leaver { name, id, is_listed: !listed.is_empty(), directory });
            }
            [verb @ ("skipped" | "disabled"), name, origin, why] => {
                let kind = if verb == "skipped" { Skipped } else { Disabled };
                let (name, origin) = (bytes(name), bytes(origin).into());
                let why = String::from_utf8_lossy(&bytes(why)).into();
                table.restrictions.push(Restriction { kind, name, origin, why });
            }
            _ => bail!("its fields are not those of a ledger"),
        }
        Ok(())
    }
}
