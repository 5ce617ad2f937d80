//! Telling a daemon that she has restarted from a command that she runs through sudo.
//!
//! Both are root's, and both have her login uid. So it goes by what daemons do.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::process::{Process, Processes};
use crate::fs::read_plain;

/// Each file of `/proc/PID/net`, the column and value that mark a listener, and the inode's column.
const LISTENERS: [(&str, usize, &str, usize); 5] = [
    ("tcp", 3, "0A", 9),
    ("tcp6", 3, "0A", 9),
    ("udp", 3, "07", 9),
    ("udp6", 3, "07", 9),
    ("unix", 3, "00010000", 6),
];

/// A daemon has a pid file, listens on a socket, serves a filesystem, or has a child of another's
/// login. The answer is `None` where we may not look.
pub fn recogniser(all: &Processes) -> impl Fn(&Process) -> Option<bool> {
    let listed = LazyCell::new(pids_in_files);
    move |process| {
        let serves_another = |child: &Process| {
            child.parent == process.pid
                && child.login_uid.is_some()
                && child.login_uid != process.login_uid
        };
        if listed.contains(&process.pid) || all.values().any(serves_another) {
            return Some(true);
        }
        serves(process.pid)
    }
}

/// Those in `/run` and its folders, but for a folder in which anybody may write.
fn pids_in_files() -> BTreeSet<i32> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_guarded =
        |it: &DirEntry| it.metadata().is_ok_and(|it| it.is_dir() && it.mode() & 0o002 == 0);
    let below = entries(Path::new("/run")).filter(is_guarded).flat_map(|it| entries(&it.path()));
    let paths = entries(Path::new("/run")).chain(below).map(|it| it.path());
    let pid_in =
        |path: PathBuf| read_plain(&path, 32)?.0.lines().next()?.to_str().ok()?.trim().parse().ok();
    paths.filter(|it| it.extension().is_some_and(|it| it == "pid")).filter_map(pid_in).collect()
}

fn serves(pid: i32) -> Option<bool> {
    // It takes the same right as the descriptors do.
    fs::read_link(format!("/proc/{pid}/ns/net")).ok()?;
    let links = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    let links = Vec::from_iter(links.filter_map(|it| fs::read_link(it.path()).ok()));
    if links.iter().any(|it| it == Path::new("/dev/fuse")) {
        return Some(true);
    }
    let inode = |link: &str| Some(link.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned());
    let sockets = BTreeSet::from_iter(links.iter().filter_map(|link| inode(link.to_str()?)));
    let has_listener = |&(file, column, mark, inode): &(&str, usize, &str, usize)| {
        let table = fs::read(format!("/proc/{pid}/net/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&table).lines().any(|line| {
            let word = |index| line.split_whitespace().nth(index);
            word(column) == Some(mark) && word(inode).is_some_and(|it| sockets.contains(it))
        })
    };
    Some(!sockets.is_empty() && LISTENERS.iter().any(has_listener))
}
