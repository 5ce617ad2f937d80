//! The ledger as text: a heading, and lines of fields between tabs. Each line stands by itself.

use std::fmt::Write;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nsscache_common::Map;
use nsscache_common::record::lines;
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, percent_decode, percent_encode};

use super::Ledger;
use super::table::RestrictionKind::{Disabled, Skipped};
use super::table::{AccountTable, Holder, Leaver, Restriction};
use super::versions::{Table, Version};
use crate::source::directory::Bytes;

const HEADING: &str = "nsscache-ledger ";
const VERSION: &str = "2";

/// It starts the second line. Its time has a fixed width, so that it can be changed in place.
const WRITTEN: &str = "written\t";
const TIME_DIGITS: usize = 12;

/// When the lines of this ledger last changed. Version 1 does not tell.
pub(crate) fn written_at(text: &[u8]) -> Option<u64> {
    let time = lines(text).nth(1)?.strip_prefix(WRITTEN.as_bytes())?;
    str::from_utf8(time).ok()?.trim().parse().ok()
}

fn escaped(bytes: &[u8]) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(bytes, ESCAPED)
}

impl Ledger {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (ledger, damage) = Self::salvage(text)?;
        damage.map_or(Ok(ledger), Err)
    }

    /// Gives what the sound lines say, and the first fault. It fails only for a later version.
    pub(super) fn salvage(text: &[u8]) -> Result<(Self, Option<Error>)> {
        let mut lines = (1..).zip(lines(text));
        let version = lines.next().and_then(|(_, line)| line.strip_prefix(HEADING.as_bytes()));
        let is_known =
            |version: &[u8]| ["1", VERSION].iter().any(|it| it.as_bytes() == version.trim_ascii());
        ensure!(version.is_none_or(is_known), "it is from a later release");
        let mut damage = version.is_none().then(|| anyhow!("line 1: not the heading of a ledger"));
        let mut ledger = Self::empty();
        for (number, line) in lines {
            let fault = ledger.parse_line(line).with_context(|| format!("line {number}")).err();
            damage = damage.or(fault);
        }
        Ok((ledger, damage))
    }

    /// The text that is to follow `last`, which it equals if nothing has changed.
    pub(crate) fn next_text(&self, last: Option<&[u8]>, now: u64) -> Vec<u8> {
        let mut text = self.to_text();
        if Some(&text[..]) != last {
            let (start, time) =
                (HEADING.len() + VERSION.len() + 1 + WRITTEN.len(), format!("{now:0TIME_DIGITS$}"));
            text.splice(start..start + TIME_DIGITS, time.bytes());
        }
        text
    }

    /// Where only its start can be kept, the maps can stand in for the holders.
    pub(crate) fn to_text(&self) -> Vec<u8> {
        let mut text = format!("{HEADING}{VERSION}\n{WRITTEN}{:0TIME_DIGITS$}\n", self.written_at);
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
        text.extend(self.holds.lines().map(|line| format!("held\t{line}\n")));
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
        self.write_versions(&mut text);
        text.into()
    }

    fn write_versions(&self, text: &mut String) {
        for ((directory, map), Table { server, settings, newest, marks, entries, .. }) in
            &self.versions.0
        {
            let of = format!("{}\t{}", escaped(directory.as_bytes()), map.name());
            let marks =
                String::from_iter(marks.iter().map(|(name, time)| format!("\t{name}={time}")));
            let _ = writeln!(text, "source\t{of}\t{server:016x}\t{settings:016x}\t{newest}{marks}");
            let mut entries = Vec::from_iter(entries);
            entries.sort_unstable_by_key(|it| *it.0);
            for (key, Version { changed_at, gone_from }) in entries {
                let _ = match gone_from {
                    None => writeln!(text, "seen\t{of}\t{key:016x}\t{changed_at}"),
                    Some(from) => {
                        writeln!(text, "seen\t{of}\t{key:016x}\t{changed_at}\t{from:016x}")
                    }
                };
            }
        }
    }

    fn parse_version(
        &mut self,
        verb: &str,
        [directory, map]: [&str; 2],
        fields: &[&str],
    ) -> Result<()> {
        let name = (
            percent_decode(directory.as_bytes()).decode_utf8()?.into(),
            Map::named(map).context("no such map")?,
        );
        let (table, hex) =
            (self.versions.0.entry(name).or_default(), |it| u64::from_str_radix(it, 16));
        match (verb, fields) {
            ("seen", &[key, time, ref from @ ..]) if from.len() <= 1 => {
                let gone_from = from.first().map(|it| hex(it)).transpose()?;
                table.entries.insert(hex(key)?, Version { changed_at: time.parse()?, gone_from });
            }
            ("source", &[server, settings, newest, ref marks @ ..]) => {
                (table.server, table.settings, table.newest) =
                    (hex(server)?, hex(settings)?, newest.parse()?);
                for mark in marks {
                    let (name, time) = mark.split_once('=').context("its mark has no time")?;
                    table.marks.insert(name.parse::<u16>()?.to_string(), time.parse()?);
                }
            }
            _ => bail!("its fields are not those of a ledger"),
        }
        Ok(())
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
            ["written", time] => {
                self.written_at = time.parse::<u32>()?.into();
                return Ok(());
            }
            ["held", fields @ ..] => return self.holds.add_line(&fields.join("\t")),
            [verb @ ("source" | "seen"), directory, map, fields @ ..] => {
                return self.parse_version(verb, [directory, map], fields);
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
