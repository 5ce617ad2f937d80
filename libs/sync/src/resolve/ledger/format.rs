//! The ledger as text: a heading, and lines of fields between tabs. Each line stands by itself.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::record::lines;
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, percent_decode, percent_encode};

use super::{AccountTable, Holder, Leaver, Ledger, Restriction, RestrictionKind};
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
                let from = if directory.is_empty() {
                    String::new()
                } else {
                    format!("\t{}", escaped(directory))
                };
                let _ = writeln!(
                    text,
                    "{kind}\tleft\t{}\t{}\t{listed}{from}",
                    escaped(name),
                    shown(*id)
                );
            }
            for Restriction { kind: restriction, name, origin, why } in restrictions {
                let verb =
                    if *restriction == RestrictionKind::Skipped { "skipped" } else { "disabled" };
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
        let id = |field: &str| (!field.is_empty()).then(|| field.parse()).transpose();
        match *fields {
            ["holds", name, held_id, lasting_id, origin] => table.holders.push(Holder {
                name: bytes(name),
                id: id(held_id)?,
                lasting_id: (!lasting_id.is_empty())
                    .then(|| u64::from_str_radix(lasting_id, 16))
                    .transpose()?,
                origin: bytes(origin).into(),
            }),
            ["left", name, left_id, listed @ ("listed" | ""), ref from @ ..] if from.len() <= 1 => {
                table.leavers.push(Leaver {
                    name: bytes(name),
                    id: id(left_id)?,
                    is_listed: !listed.is_empty(),
                    directory: bytes(&from.concat()),
                })
            }
            [verb @ ("skipped" | "disabled"), name, origin, why] => {
                table.restrictions.push(Restriction {
                    kind: if verb == "skipped" {
                        RestrictionKind::Skipped
                    } else {
                        RestrictionKind::Disabled
                    },
                    name: bytes(name),
                    origin: bytes(origin).into(),
                    why: String::from_utf8_lossy(&bytes(why)).into(),
                })
            }
            _ => bail!("its fields are not those of a ledger"),
        }
        Ok(())
    }
}
