//! Whether autofs comes to our master map.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nsscache_common::shown;

use super::{nsswitch, programs, vendor};

/// It is `None` too where there is no autofs.
pub fn why_unread(ours: &Path) -> Option<String> {
    programs::find("automount")?;
    let name = master_name();
    let master = if name.starts_with('/') {
        name.clone().into()
    } else {
        vendor::in_force(&format!("/etc/{name}"))
    };
    if !name.starts_with('/')
        && let Some(why) =
            nsswitch::why_files_are_unread(&nsswitch::read().ok()?, "automount", &|_| true)
    {
        return Some(why);
    }
    (!leads_to(&master, ours, 0))
        .then(|| format!("{} lacks the line +{}", shown(&master), shown(ours)))
}

fn master_name() -> String {
    let files = ["/etc/default/autofs", "/etc/sysconfig/autofs", "/etc/autofs.conf"];
    let texts = files.map(|it| fs::read_to_string(vendor::in_force(it)).unwrap_or_default());
    let mut settings = texts.iter().flat_map(|it| it.lines()).filter_map(|it| it.split_once('='));
    let name = settings.find(|(key, _)| key.trim().eq_ignore_ascii_case("master_map_name"));
    name.map_or("auto.master", |(_, value)| value.trim().trim_matches('"')).into()
}

fn leads_to(master: &Path, ours: &Path, depth: usize) -> bool {
    const MAX_INCLUDE_DEPTH: usize = 16;
    let is_ours = fs::canonicalize(master).is_ok_and(|it| Some(it) == fs::canonicalize(ours).ok());
    let text = fs::read(master).ok().filter(|_| depth < MAX_INCLUDE_DEPTH).unwrap_or_default();
    let words = text.lines().filter_map(|it| {
        it.trim_ascii().strip_prefix(b"+")?.fields_with(char::is_whitespace).next()
    });
    is_ours || words.flat_map(included).any(|it| it != master && leads_to(&it, ours, depth + 1))
}

fn included(word: &[u8]) -> Vec<PathBuf> {
    let path = |it: &[u8]| Path::new("/etc").join(std::ffi::OsStr::from_bytes(it));
    let Some(folder) = word.strip_prefix(b"dir:") else {
        return vec![path(word.strip_prefix(b"file:").unwrap_or(word))];
    };
    let files = fs::read_dir(path(folder)).into_iter().flatten().flatten().map(|it| it.path());
    files.filter(|it| it.extension().is_some_and(|it| it == "autofs")).collect()
}
