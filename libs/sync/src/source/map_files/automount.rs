//! The files of autofs on a web server.

use anyhow::{Context, Result};
use foldhash::HashSet;
use nsscache_common::limited::without_bom;
use nsscache_common::record::{join_continued_lines, lines};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::download::{Fetcher, File};
use crate::source::directory::{Bytes, Directory, Mount, Origin};
use crate::source::mounts::words;

const KEY: &str = "http_automount_base_url";
const MASTER: &[u8] = b"auto.master";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');

/// Fetches the master map, and the files that it and they name by the last part of their paths.
pub(super) fn fetch(fetcher: &Fetcher<'_>) -> Result<Directory> {
    let (base, mut directory) = (fetcher.url(KEY)?, Directory::default());
    let master = fetcher.settings.get("automount_master_name").map_or(MASTER, str::as_bytes);
    let (mut to_fetch, mut seen) = (vec![master.to_vec()], HashSet::from_iter([master.to_vec()]));
    while let Some(name) = to_fetch.pop() {
        let encoded = percent_encode(&name, ESCAPED).to_string();
        let url = base.join(&encoded).with_context(|| fetcher.settings.place(KEY))?;
        // A map that is missing gets its warning along with the mount point.
        let File { place, content: Some(content) } = fetcher.by_http(&url, &encoded)? else {
            continue;
        };
        let mounts = read(&name, &content).context(place)?;
        for value in mounts.iter().filter_map(|it| it.value.as_deref()) {
            let value = Vec::from_iter(value.iter().map(|&it| if it == b'\t' { b' ' } else { it }));
            let places = words(&value, b"")
                .enumerate()
                .filter(|(at, (_, is_map))| *is_map || (*at == 0 && name == master));
            let files = places.filter_map(|(_, (place, _))| file_named_by(place));
            to_fetch.extend(files.map(Vec::from).filter(|file| seen.insert(file.clone())));
        }
        fetcher.bounds.check_entries(seen.len())?;
        directory.mounts.extend(mounts);
    }
    Ok(directory)
}

fn file_named_by(map: &[u8]) -> Option<&[u8]> {
    let file = map.rsplit(|&byte| byte == b'/' || byte == b':').next()?;
    (!matches!(file, [] | [b'-' | b'.', ..])).then_some(file)
}

/// Gives the map of this name, and then its entries.
pub fn read(name: &[u8], content: &[u8]) -> Result<Vec<Mount>> {
    let (mut text, file) = (without_bom(content)?.to_vec(), Origin::from(name));
    join_continued_lines(&mut text);
    let parent = Origin::default();
    let mut all = vec![Mount { origin: file.clone(), parent, name: name.into(), value: None }];
    let lines = (1..).zip(lines(&text).map(<[u8]>::trim_ascii));
    for (number, line) in lines.filter(|(_, line)| !matches!(line, [] | [b'#', ..])) {
        let origin = [name, format!(":{number:06}").as_bytes()].concat().into();
        let (name, value) = split_key(line);
        all.push(Mount { origin, parent: file.clone(), name, value: Some(value) });
    }
    Ok(all)
}

/// A key can hold blanks, between quotes or after a backslash.
fn split_key(mut rest: &[u8]) -> (Bytes, Bytes) {
    let (mut key, mut is_quoted) = (Vec::new(), false);
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => key.extend(rest.split_off_first()),
            _ if byte.is_ascii_whitespace() && !is_quoted => break,
            _ => key.push(byte),
        }
    }
    (key.into(), rest.trim_ascii().into())
}
