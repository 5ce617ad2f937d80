//! The ledger as text: a heading, and lines of fields between tabs. Each line stands by itself.

use std::fmt::{self, Write};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nsscache_common::Map;
use nsscache_common::record::lines;
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, percent_decode, percent_encode};

use super::Ledger;
use super::table::{
    AccountTable, FormerHome, Holder, Leaver, Release, Reservation, Restriction, RestrictionKind,
};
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

pub(super) fn escaped(bytes: &[u8]) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(bytes, ESCAPED)
}

/// The name that the user's entry at this origin holds. It is quicker than parsing all of the text.
pub fn user_at(text: &[u8], origin: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find_iter(text, &format!("\t{}\n", escaped(origin))).find_map(|end| {
        let start = memchr::memrchr(b'\n', &text[..end])? + 1;
        let name =
            text[start..end].strip_prefix(b"user\tholds\t")?.split(|&byte| byte == b'\t').next()?;
        Some(percent_decode(name).collect())
    })
}

fn shown(id: Option<u32>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

struct HolderFields<'a>(&'a Holder);

impl fmt::Display for HolderFields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Holder { name, id, lasting_id, origin } = self.0;
        let lasting_id = lasting_id.map(|id| format!("{id:016x}")).unwrap_or_default();
        write!(f, "{}\t{}\t{lasting_id}\t{}", escaped(name), shown(*id), escaped(origin))
    }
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
        // Version 1 has no reservations, only the leavers whose ids are free.
        for table in [&mut ledger.users, &mut ledger.groups]
            .into_iter()
            .filter(|_| version.is_some_and(|it| it.trim_ascii() == b"1"))
        {
            for Leaver { name, id, .. } in
                table.leavers.clone().into_iter().filter(|it| it.id.is_some())
            {
                table.reserve(&name, id);
            }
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
        // Writing to memory cannot fail.
        for (layout, slices) in &self.slices.0 {
            text.extend(
                slices.iter().map(|(name, number)| format!("slice\t{layout}\t{name}\t{number}\n")),
            );
        }
        for AccountTable { kind, leavers, restrictions, .. } in [&self.users, &self.groups] {
            for Leaver { name, id, is_listed, directory } in leavers {
                let listed = if *is_listed { "listed" } else { "" };
                let tab = if directory.is_empty() { "" } else { "\t" };
                let (name, id, from) = (escaped(name), shown(*id), escaped(directory));
                let _ = writeln!(text, "{kind}\tleft\t{name}\t{id}\t{listed}{tab}{from}");
            }
            for Restriction { kind: restriction, name, origin, why } in restrictions {
                let verb = restriction.word();
                let [name, origin, why] = [name, &**origin, why.as_bytes()].map(escaped);
                let _ = writeln!(text, "{kind}\t{verb}\t{name}\t{origin}\t{why}");
            }
        }
        self.write_reservations(&mut text);
        text.extend(self.holds.lines().map(|line| format!("held\t{line}\n")));
        for (uid, ids) in self.ranges.iter() {
            let _ = writeln!(text, "user\trange\t{uid}\t{}\t{}", ids.start, ids.len());
        }
        for AccountTable { kind, holders, .. } in [&self.groups, &self.users] {
            for holder in holders {
                let _ = writeln!(text, "{kind}\tholds\t{}", HolderFields(holder));
            }
        }
        self.write_versions(&mut text);
        text.into()
    }

    fn write_reservations(&self, text: &mut String) {
        for Release { name, at, is_new } in &self.releases {
            let _ = writeln!(
                text,
                "released\t{}\t{at}\t{}",
                escaped(name),
                if *is_new { "new" } else { "done" }
            );
        }
        for AccountTable { kind, reservations, homes, reloading, .. } in [&self.users, &self.groups]
        {
            for Reservation { holder, since, has_left } in reservations {
                let verb = if *has_left { "gone" } else { "had" };
                let _ = writeln!(text, "{kind}\t{verb}\t{}\t{since}", HolderFields(holder));
            }
            for FormerHome { path, name, uid, since } in homes {
                let _ = writeln!(
                    text,
                    "{kind}\thome\t{}\t{uid}\t{}\t{since}",
                    escaped(name),
                    escaped(path)
                );
            }
            for id in &reloading.ids {
                let _ = writeln!(text, "{kind}\treloading\t{id:016x}\t{}", reloading.until);
            }
        }
        text.extend(
            self.retired.iter().map(|(id, entry)| format!("retired\t{id}\t{entry:016x}\n")),
        );
        text.extend(self.roles.iter().map(|role| format!("role\t{role:016x}\n")));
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
        let bytes = |field: &str| percent_decode(field.as_bytes()).collect::<Bytes>();
        // A time that is too large would overflow.
        let seconds = |field: &str| field.parse::<u32>().map(u64::from);
        let (table, fields) = match &fields[..] {
            ["released", name, at, state @ ("new" | "done")] => {
                self.releases.push(Release {
                    name: bytes(name),
                    at: seconds(at)?,
                    is_new: *state == "new",
                });
                return Ok(());
            }
            ["slice", layout, name, number] => {
                self.slices
                    .0
                    .entry((*layout).into())
                    .or_default()
                    .insert((*name).into(), number.parse()?);
                return Ok(());
            }
            ["retired", id, entry] => {
                self.retired.insert(id.parse()?, u64::from_str_radix(entry, 16)?);
                return Ok(());
            }
            ["role", digest] => {
                self.roles.insert(u64::from_str_radix(digest, 16)?);
                return Ok(());
            }
            ["user", "range", uid, start, count] => {
                let start: u32 = start.parse()?;
                let end = start.checked_add(count.parse()?).context("its range has no end")?;
                self.ranges.keep(uid.parse()?, start..end);
                return Ok(());
            }
            ["written", time] => {
                self.written_at = seconds(time)?;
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
        let number = |field: &str| (!field.is_empty()).then(|| field.parse()).transpose();
        let holder = |[name, id, hex, origin]: [&str; 4]| {
            let lasting_id = (!hex.is_empty()).then(|| u64::from_str_radix(hex, 16)).transpose()?;
            anyhow::Ok(Holder {
                name: bytes(name),
                id: number(id)?,
                lasting_id,
                origin: bytes(origin).into(),
            })
        };
        match *fields {
            ["holds", name, id, hex, origin] => {
                table.holders.push(holder([name, id, hex, origin])?)
            }
            [verb @ ("gone" | "had"), name, id, hex, origin, since] => {
                let (holder, since) = (holder([name, id, hex, origin])?, seconds(since)?);
                table.reservations.push(Reservation { holder, since, has_left: verb == "gone" });
            }
            ["home", name, uid, path, since] => {
                table.homes.push(FormerHome {
                    name: bytes(name),
                    uid: uid.parse()?,
                    path: bytes(path),
                    since: seconds(since)?,
                });
            }
            ["reloading", id, until] => {
                table.reloading.ids.insert(u64::from_str_radix(id, 16)?);
                table.reloading.until = seconds(until)?;
            }
            ["left", name, id, listed @ ("listed" | ""), ref from @ ..] if from.len() <= 1 => {
                let (name, id, directory) = (bytes(name), number(id)?, bytes(&from.concat()));
                table.leavers.push(Leaver { name, id, is_listed: !listed.is_empty(), directory });
            }
            [verb, name, origin, why] => {
                let kind = RestrictionKind::ALL.into_iter().find(|it| it.word() == verb);
                let kind = kind.context("its fields are not those of a ledger")?;
                let (name, origin) = (bytes(name), bytes(origin).into());
                let why = String::from_utf8_lossy(&bytes(why)).into();
                table.restrictions.push(Restriction { kind, name, origin, why });
            }
            _ => bail!("its fields are not those of a ledger"),
        }
        Ok(())
    }
}
