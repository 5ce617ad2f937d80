//! The automount map: the master map and those that it names, as lines of one text.

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};
use nsscache_common::record::Automount;
use nsscache_common::{Escaped, Map, backslashed, has_control};

use crate::config::Pattern;
use crate::progress::Summary;
use crate::resolve::Inputs;
use crate::source::directory::{Mount, label};
use crate::source::ldap::dn;
use crate::source::mounts::words;

/// The maps that are built into autofs.
const BUILT_IN: [&[u8]; 2] = [b"-hosts", b"-null"];

/// Leaves room for the number that tells two alike apart.
const MAX_STEM_BYTES: usize = 190;

struct Writer<'a> {
    maps: Vec<&'a Mount>,
    /// The entries of each map, by the map's origin.
    entries: HashMap<&'a [u8], Vec<&'a Mount>>,
    rewrite: Option<(Pattern, &'a str)>,
    stems: HashSet<Vec<u8>>,
    /// The stem of each map that an entry has named, by its origin. One file each ends any circle.
    submaps: HashMap<&'a [u8], Vec<u8>>,
    unwritten: Vec<(&'a Mount, Vec<u8>)>,
    lines: Vec<Vec<u8>>,
    summary: Summary,
}

pub fn render(inputs: &Inputs<'_>, fetched: &[Mount]) -> Result<Vec<u8>> {
    let mut all = Vec::from_iter(fetched);
    all.sort_unstable_by_key(|it| &it.origin);
    all.dedup_by_key(|it| it.origin.clone());
    let (maps, all): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.value.is_none());
    let mut entries = HashMap::<_, Vec<_>>::default();
    all.into_iter().for_each(|entry| entries.entry(&*entry.parent).or_default().push(entry));
    entries.values_mut().for_each(|own| own.sort_by_key(|entry| &entry.name));

    let rewrite = inputs.config.rewrite.as_ref();
    let rewrite = rewrite.map(|[pattern, new]| Pattern::new(pattern).map(|it| (it, &**new)));
    let mut writer = Writer {
        maps,
        entries,
        rewrite: rewrite.transpose().context("prefix in [suffix]")?,
        // With no suffix, the second is autofs's own folder.
        stems: [Automount::MASTER, b"master.d"].map(Vec::from).into_iter().collect(),
        submaps: HashMap::default(),
        unwritten: Vec::new(),
        lines: Vec::new(),
        summary: Summary::of("entry"),
    };
    let master =
        writer.master(inputs.config.settings(Map::Automount).get("automount_master_name"))?;
    for point in writer.entries_of(master) {
        writer.add_point(point).unwrap_or_else(|cause| writer.warn(cause, point));
    }
    while let Some((map, stem)) = writer.unwritten.pop() {
        writer.add_entries(map, &stem, b"");
    }
    writer.summary.report(inputs.progress);
    Ok(writer.lines.concat())
}

impl<'a> Writer<'a> {
    /// A site may keep `auto_master` for Solaris beside `auto.master`, or have a name of its own.
    fn master(&mut self, name: Option<&str>) -> Result<&'a Mount> {
        let names = name.map_or(vec!["auto.master", "auto_master"], |it| vec![it]);
        let called = |name: &&str| {
            Vec::from_iter(
                self.maps
                    .iter()
                    .copied()
                    .filter(|it| it.name.eq_ignore_ascii_case(name.as_bytes())),
            )
        };
        match names.iter().map(called).find(|it| !it.is_empty()).as_deref() {
            Some([master]) => return Ok(master),
            Some([one, other, ..]) => {
                let (one, other) = (Escaped(&one.origin), Escaped(&other.origin));
                bail!("both {one} and {other} are master maps; narrow ldap_base to one")
            }
            _ => {}
        }
        let is_like_a_master = |map: &&Mount| {
            let entries = self.entries_of(map);
            entries.iter().all(|it| it.name.starts_with(b"/") && it.name.len() > 1)
                && entries
                    .iter()
                    .filter_map(|it| it.value.as_deref())
                    .any(|it| self.map_of_point(it).is_some())
        };
        let likely = Vec::from_iter(self.maps.iter().copied().filter(is_like_a_master));
        let (&[master], None) = (&likely[..], name) else {
            bail!("there is no map called {}; automount_master_name can name another", names[0])
        };
        self.warn("taken for the master map, since it alone names others; automount_master_name can say so", master);
        Ok(master)
    }

    fn entries_of(&self, map: &Mount) -> Vec<&'a Mount> {
        self.entries.get(&*map.origin).cloned().unwrap_or_default()
    }

    /// The map that a line of the master map names, and the options that follow.
    fn map_of_point<'v>(&self, value: &'v [u8]) -> Option<(&'a Mount, &'v [u8])> {
        // A DN can hold blanks, and an option need not start with a dash.
        let at_option = value.windows(2).position(|pair| pair == b" -");
        let at_blank = value.iter().position(|&byte| byte == b' ');
        let splits = [at_option, at_blank].map(|end| value.split_at(end.unwrap_or(value.len())));
        splits.into_iter().find_map(|(place, options)| Some((self.find(place)?, options)))
    }

    fn warn(&mut self, cause: &'static str, entry: &Mount) {
        self.summary.add(cause, || label("automount", &entry.name, &entry.origin));
    }

    fn add_point(&mut self, point: &Mount) -> Result<(), &'static str> {
        let (key, value) = key_and_value(point)?;
        let path = point.name.strip_prefix(b"/").filter(|rest| !rest.is_empty());
        let path = path.ok_or("skipped, since a mount point is a full path")?;
        let Some((map, options)) = self.map_of_point(&value) else {
            self.check_outside_map(
                point,
                value.split(|&byte| byte == b' ').next().unwrap_or_default(),
            )?;
            self.add_line(Automount::MASTER, &key, &value);
            return Ok(());
        };
        let stem = self.new_stem(path);
        self.add_line(Automount::MASTER, &key, &[Automount::PREFIX, &stem, options].concat());
        self.add_entries(map, &stem, options);
        Ok(())
    }

    fn add_entries(&mut self, map: &Mount, stem: &[u8], options: &[u8]) {
        for entry in self.entries_of(map) {
            self.add_entry(entry, stem, options).unwrap_or_else(|cause| self.warn(cause, entry));
        }
    }

    fn add_entry(
        &mut self,
        entry: &Mount,
        stem: &[u8],
        options: &[u8],
    ) -> Result<(), &'static str> {
        let (key, value) = key_and_value(entry)?;
        let value = self.rewritten(value)?;
        let word = |(word, is_map): (&[u8], bool)| {
            if is_map { self.submap(entry, word) } else { Ok(word.into()) }
        };
        let value = words(&value, options).map(word).collect::<Result<Vec<_>, _>>()?.join(&b' ');
        // LDAP's name for any key.
        self.add_line(stem, if key == b"/" { b"*" } else { &key }, &value);
        Ok(())
    }

    /// What stands for the map at `place` on a node, whose autofs has no LDAP.
    fn submap(&mut self, entry: &Mount, place: &[u8]) -> Result<Vec<u8>, &'static str> {
        let Some(map) = self.find(place) else {
            let name = [&b"file:"[..], b":", b""]
                .iter()
                .find_map(|it| place.strip_prefix(*it))
                .unwrap_or(place);
            let path = if name.starts_with(b"/") { name.into() } else { [b"/etc/", name].concat() };
            return self.check_outside_map(entry, &path).map(|()| [b"file:", &path[..]].concat());
        };
        if !self.submaps.contains_key(&*map.origin) {
            let stem = self.new_stem(
                &[b"sub_", map.name.strip_prefix(Automount::PREFIX).unwrap_or(&map.name)].concat(),
            );
            self.unwritten.push((map, stem.clone()));
            self.submaps.insert(&map.origin, stem);
        }
        Ok([Automount::SUBMAP, &self.submaps[&*map.origin]].concat())
    }

    /// A map that the source does not have must be built into autofs, or be `/etc/auto.NAME`. Any
    /// other path could be a program, which autofs would run as root.
    fn check_outside_map(&mut self, point: &Mount, place: &[u8]) -> Result<(), &'static str> {
        if place.strip_prefix(b"/etc/auto.").is_some_and(|rest| !rest.contains(&b'/')) {
            self.warn("kept, though it names a file of each node's own", point);
        } else if !BUILT_IN.contains(&place) {
            return Err("skipped, since the source has no such map, or several");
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
        let is_it =
            |map: &Mount| origin.as_ref().map_or(*map.name == *rest, |it| map.origin == *it);
        let mut found = self.maps.iter().filter(|map| is_it(map));
        found.next().copied().filter(|_| found.next().is_none())
    }

    /// As nsscache names the file. It holds no slash, so it stays in its folder.
    fn new_stem(&mut self, path: &[u8]) -> Vec<u8> {
        let plain =
            |&byte: &u8| if byte <= b' ' || b"/\\\"#,:".contains(&byte) { b'_' } else { byte };
        let first: Vec<_> = path.iter().take(MAX_STEM_BYTES).map(plain).collect();
        let numbered = (2..).map(|number| [&first[..], format!("_{number}").as_bytes()].concat());
        let mut stems = [first.clone()].into_iter().chain(numbered);
        stems.find(|stem| self.stems.insert(stem.clone())).unwrap_or_default()
    }

    fn rewritten(&self, value: Vec<u8>) -> Result<Vec<u8>, &'static str> {
        let Some((pattern, replacement)) = &self.rewrite else { return Ok(value) };
        let Ok(text) = str::from_utf8(&value) else { return Ok(value) };
        let word = |word: &str| match word.is_empty() || word.starts_with('-') {
            true => word.into(),
            false => pattern.rewrite(word, replacement),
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
    Ok((backslashed(name, b" \"\\"), checked(value.as_deref().unwrap_or_default())?))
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
