//! autofs's files, named as nsscache names them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nsscache_common::record::{Automount, Record, lines};
use nsscache_common::shown;
use serde::{Deserialize, Serialize};

use crate::fs::changes::Changes;
use crate::fs::{FileAccess, read_if_present};
use crate::state::AUTOMOUNT_FILES;

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub suffix: String,
    /// Whether the master map is the site's own, and says which of the others are wanted.
    pub has_local_master: bool,
}

/// What was last written here. It is the layout's JSON on one line, and then a file's name on each.
struct Written {
    layout: Layout,
    names: BTreeSet<Vec<u8>>,
}

impl Layout {
    fn name_of(&self, stem: &[u8]) -> Vec<u8> {
        let dot = if self.suffix.is_empty() { "" } else { "." };
        [Automount::PREFIX, stem, dot.as_bytes(), self.suffix.as_bytes()].concat()
    }
}

impl Written {
    fn read(folder: &Path) -> Result<Self> {
        let text = AUTOMOUNT_FILES.at(folder).read()?.unwrap_or_default();
        let mut lines = text.lines();
        let layout = lines.next().and_then(|json| serde_json::from_slice(json).ok());
        let is_ours = |name: &&[u8]| name.starts_with(Automount::PREFIX) && !name.contains(&b'/');
        Ok(Self {
            layout: layout.unwrap_or(Layout { suffix: "cache".into(), has_local_master: false }),
            names: lines.filter(is_ours).map(Vec::from).collect(),
        })
    }
}

/// The files that were last written in `folder`, with the master map first.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let Written { layout, mut names } = Written::read(folder)?;
    let master = layout.name_of(Automount::MASTER);
    names.remove(&master);
    Ok([master].iter().chain(&names).map(|name| folder.join(as_path(name))).collect())
}

pub(super) fn plan(
    text: Option<&[u8]>,
    folder: &Path,
    layout: Option<&Layout>,
    changes: &mut Changes,
) -> Result<()> {
    let (old, folder) = (Written::read(folder)?, path::absolute(folder)?);
    let layout = layout.unwrap_or(&old.layout);
    let master = layout.name_of(Automount::MASTER);
    let mut files =
        text.map(|text| files_of(text, &folder, layout)).transpose()?.unwrap_or_default();
    let names: BTreeSet<_> = files.keys().cloned().collect();

    // The master map comes after the new files and before the removals, so that it never names a
    // file that is not there. None is executable, since autofs would run it.
    let master_file = files.remove_entry(&master);
    for (name, text) in files.into_iter().chain(master_file) {
        changes.write(folder.join(as_path(&name)), Some(text), FileAccess::of_caller(0o644))?;
    }
    for name in old.names.difference(&names) {
        if !layout.has_local_master || *name != master {
            changes.remove(folder.join(as_path(name)))?;
        }
    }
    let json = serde_json::to_vec(layout)?;
    let state = bstr::concat([&json].into_iter().chain(&names).flat_map(|it| [&it[..], b"\n"]));
    AUTOMOUNT_FILES.at(&folder).plan(changes, text.map(|_| state))
}

fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

/// Returns the text of each file, by the file's name.
fn files_of(text: &[u8], folder: &Path, layout: &Layout) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    ensure!(!layout.suffix.contains('/'), "files_cache_filename_suffix holds a /");
    let master_name = layout.name_of(Automount::MASTER);
    let local_path = folder.join(as_path(&master_name));
    let missing =
        || format!("files_local_automount_master is on, and there is no {}", shown(&local_path));
    let read_local = || read_if_present(&local_path)?.with_context(missing);
    let local = layout.has_local_master.then(read_local).transpose()?;
    let is_wanted = |point: &[u8]| {
        let Some(local) = &local else { return true };
        let points = local.lines().filter_map(|line| line.fields_with(char::is_whitespace).next());
        points.map(as_path).any(|listed| listed == as_path(point))
    };

    let records = || lines(text).filter_map(|line| Automount::parse(line).ok());
    let mut by_stem = BTreeMap::<_, Vec<_>>::new();
    records().for_each(|it| by_stem.entry(it.stem).or_default().push(it));
    let points = by_stem.remove(Automount::MASTER).unwrap_or_default();
    let path_of =
        |stem: &[u8]| [folder.join("").as_os_str().as_bytes(), &layout.name_of(stem)].concat();
    let (mut files, mut master, mut wanted) = (BTreeMap::new(), Vec::new(), Vec::new());
    for Automount { key, value, .. } in points.into_iter().filter(|it| is_wanted(it.key)) {
        let (map, options) = value.split_at(value.find_byte(b' ').unwrap_or(value.len()));
        let stem = map.strip_prefix(Automount::PREFIX).filter(|stem| Automount::is_stem(stem));
        master.extend([key, b" ", &stem.map_or(map.into(), path_of), options, b"\n"].concat());
        wanted.extend(stem);
    }
    while let Some(stem) = wanted.pop() {
        let Entry::Vacant(file) = files.entry(layout.name_of(stem)) else { continue };
        let file = file.insert(Vec::new());
        for Automount { key, value, .. } in by_stem.get(stem).into_iter().flatten() {
            file.extend(*key);
            for word in value.split_str(" ") {
                let stem =
                    word.strip_prefix(Automount::SUBMAP).filter(|it| by_stem.contains_key(it));
                file.extend(
                    [b" ", &*stem.map_or(word.into(), |it| [&b"file:"[..], &path_of(it)].concat())]
                        .concat(),
                );
                wanted.extend(stem);
            }
            file.push(b'\n');
        }
    }
    files.remove(&master_name);
    files.extend(local.is_none().then_some((master_name, master)));
    Ok(files)
}
