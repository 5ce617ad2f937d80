//! The automount map: the master map and those that it names, as lines of one text.

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};
use nsscache_common::record::Automount;
use nsscache_common::{Escaped, has_control};

use crate::Progress;
use crate::config::{Config, Pattern};
use crate::source::directory::{Mount, label};
use crate::source::ldap::dn;
use crate::summary::Summary;

/// The maps that are built into autofs.
const BUILT_IN: [&[u8]; 2] = [b"-hosts", b"-null"];

/// Leaves room for the number that tells two alike apart.
const MAX_STEM_BYTES: usize = 190;

struct Writer<'a> {
    maps: Vec<&'a Mount>,
    /// By their maps' origins.
    entries: HashMap<&'a [u8], Vec<&'a Mount>>,
    rewrite: Option<(Pattern, &'a str)>,
    stems: HashSet<Vec<u8>>,
    lines: Vec<Vec<u8>>,
    summary: Summary,
}

pub fn render(fetched: &[Mount], config: &Config, progress: &dyn Progress) -> Result<Vec<u8>> {
    let mut all = Vec::from_iter(fetched);
    all.sort_unstable_by_key(|it| &it.origin);
    all.dedup_by_key(|it| it.origin.clone());
    let (maps, all): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.value.is_none());
    let mut entries = HashMap::<_, Vec<_>>::default();
    all.into_iter().for_each(|entry| entries.entry(&*entry.parent).or_default().push(entry));
    entries.values_mut().for_each(|own| own.sort_by_key(|entry| &entry.name));

    let masters = maps
        .iter()
        .filter(|map| matches!(&*map.name.to_ascii_lowercase(), b"auto.master" | b"auto_master"));
    let points = match masters.collect::<Vec<_>>()[..] {
        [] => bail!("there is no map called auto.master"),
        [master] => entries.get(&*master.origin).cloned().unwrap_or_default(),
        [one, other, ..] => bail!(
            "both {} and {} are master maps; narrow ldap_base to one",
            Escaped(&one.origin),
            Escaped(&other.origin)
        ),
    };
    let rewrite = config
        .rewrite
        .as_ref()
        .map(|[pattern, replacement]| Pattern::new(pattern).map(|it| (it, &**replacement)));
    let mut writer = Writer {
        maps,
        entries,
        rewrite: rewrite.transpose().context("prefix in [suffix]")?,
        // With no suffix, the second is autofs's own folder.
        stems: [Automount::MASTER, b"master.d"].map(Vec::from).into_iter().collect(),
        lines: Vec::new(),
        summary: Summary::of("entry"),
    };
    for point in points {
        writer.add_point(point).unwrap_or_else(|cause| writer.warn(cause, point));
    }
    writer.summary.report(progress);
    Ok(writer.lines.concat())
}

impl<'a> Writer<'a> {
    fn warn(&mut self, cause: &'static str, entry: &Mount) {
        self.summary.add(cause, || label("automount", &entry.name, &entry.origin));
    }

    fn add_point(&mut self, point: &Mount) -> Result<(), &'static str> {
        let (key, value) = key_and_value(point)?;
        let path = point.name.strip_prefix(b"/").filter(|rest| !rest.is_empty());
        let path = path.ok_or("skipped, since a mount point is a full path")?;
        // A DN can hold blanks, and an option need not start with a dash.
        let ends = [
            value.windows(2).position(|pair| pair == b" -"),
            value.iter().position(|&byte| byte == b' '),
        ];
        let splits = ends.map(|end| value.split_at(end.unwrap_or(value.len())));
        let Some((map, options)) =
            splits.iter().find_map(|(place, options)| Some((self.find(place)?, options)))
        else {
            let place = splits[1].0;
            // Any other path could be a program, which autofs would run as root.
            let is_the_nodes =
                place.strip_prefix(b"/etc/auto.").is_some_and(|rest| !rest.contains(&b'/'));
            if !is_the_nodes && !BUILT_IN.contains(&place) {
                return Err("skipped, since the source has no such map, or several");
            }
            if is_the_nodes {
                self.warn("kept, though it names a file of each node's own", point);
            }
            self.add_line(Automount::MASTER, &key, &value);
            return Ok(());
        };
        let stem = self.new_stem(path);
        self.add_line(Automount::MASTER, &key, &[Automount::PREFIX, &stem, options].concat());
        for entry in self.entries.get(&*map.origin).cloned().unwrap_or_default() {
            match key_and_value(entry).and_then(|(key, value)| Ok((key, self.rewritten(value)?))) {
                // LDAP's name for any key.
                Ok((key, value)) if key == b"/" => self.add_line(&stem, b"*", &value),
                Ok((key, value)) => self.add_line(&stem, &key, &value),
                Err(cause) => self.warn(cause, entry),
            }
        }
        Ok(())
    }

    fn add_line(&mut self, stem: &[u8], key: &[u8], value: &[u8]) {
        self.lines.push([stem, b"\t", key, b"\t", value, b"\n"].concat());
    }

    /// `place` is a DN or a name, after any of `ldap:`, `ldap:HOST:`, `ldap://HOST/` and a folder.
    fn find(&self, place: &[u8]) -> Option<&'a Mount> {
        let equals = place.iter().position(|&byte| byte == b'=');
        let start =
            place[..equals.unwrap_or(place.len())].iter().rposition(|byte| b":/".contains(byte));
        let rest = &place[start.map_or(0, |at| at + 1)..];
        let origin = equals.map(|_| dn::normal(rest));
        let mut found = self
            .maps
            .iter()
            .filter(|map| origin.as_ref().map_or(*map.name == *rest, |it| map.origin == *it));
        found.next().copied().filter(|_| found.next().is_none())
    }

    /// As nsscache names the file. It holds no slash, so it stays in its folder.
    fn new_stem(&mut self, path: &[u8]) -> Vec<u8> {
        let plain =
            |&byte: &u8| if byte <= b' ' || b"/\\\"#,:".contains(&byte) { b'_' } else { byte };
        let first: Vec<_> = path.iter().take(MAX_STEM_BYTES).map(plain).collect();
        let numbered = (2..).map(|number| [&first[..], format!("_{number}").as_bytes()].concat());
        [first.clone()]
            .into_iter()
            .chain(numbered)
            .find(|stem| self.stems.insert(stem.clone()))
            .unwrap_or_default()
    }

    fn rewritten(&self, value: Vec<u8>) -> Result<Vec<u8>, &'static str> {
        let Some(((pattern, replacement), text)) =
            self.rewrite.as_ref().zip(str::from_utf8(&value).ok())
        else {
            return Ok(value);
        };
        let word = |word: &str| {
            if word.is_empty() || word.starts_with('-') {
                word.into()
            } else {
                pattern.rewrite(word, replacement)
            }
        };
        checked(text.split(' ').map(word).collect::<Vec<_>>().join(" ").as_bytes())
    }
}

fn key_and_value(Mount { name, value, .. }: &Mount) -> Result<(Vec<u8>, Vec<u8>), &'static str> {
    if matches!(**name, [] | [b'#' | b'+', ..]) || has_control(name) {
        return Err(
            "skipped, since its key is empty, starts with # or +, or holds a control character",
        );
    }
    let escaped = |&byte: &u8| b" \"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    Ok((name.iter().flat_map(escaped).collect(), checked(value.as_deref().unwrap_or_default())?))
}

fn checked(value: &[u8]) -> Result<Vec<u8>, &'static str> {
    let value: Vec<_> =
        value.trim_ascii().iter().map(|&byte| if byte == b'\t' { b' ' } else { byte }).collect();
    if matches!(value[..], [] | [.., b'\\']) || has_control(&value) {
        return Err(
            "skipped, since its value is empty, ends in a backslash, or holds a control character",
        );
    }
    Ok(value)
}
