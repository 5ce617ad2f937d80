//! Telling a daemon that she has restarted from a command that she runs through sudo.
//!
//! Both are root's, and both have her login uid. So it goes by what daemons do.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::process::{Process, Processes};

const PID_FILES: [&str; 2] = ["/run/*.pid", "/run/*/*.pid"];

/// Each file of `/proc/PID/net`, the column and value that mark a listener, and the inode's column.
const LISTENERS: [(&str, usize, &str, usize); 5] = [
    ("tcp", 3, "0A", 9),
    ("tcp6", 3, "0A", 9),
    ("udp", 3, "07", 9),
    ("udp6", 3, "07", 9),
    ("unix", 3, "00010000", 6),
];

/// A daemon has a pid file, listens on a socket, or has a child of another's login. The answer is
/// `None` where we may not look.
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
        listens(process.pid)
    }
}

/// A file that is not a plain one could keep us waiting.
fn pids_in_files() -> BTreeSet<i32> {
    let paths = PID_FILES.iter().filter_map(|it| glob::glob(it).ok()).flatten().flatten();
    let is_plain = |it: &fs::Metadata| it.is_file() && it.size() < 4096;
    let paths = paths.filter(|path| path.symlink_metadata().is_ok_and(|it| is_plain(&it)));
    paths
        .filter_map(|path| fs::read_to_string(path).ok()?.lines().next()?.trim().parse().ok())
        .collect()
}

fn listens(pid: i32) -> Option<bool> {
    // It takes the same right as the descriptors do.
    fs::read_link(format!("/proc/{pid}/ns/net")).ok()?;
    let links = fs::read_dir(format!("/proc/{pid}/fd"))
        .ok()?
        .flatten()
        .filter_map(|it| fs::read_link(it.path()).ok());
    let inode = |link: &str| Some(link.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned());
    let sockets = BTreeSet::from_iter(links.filter_map(|link| inode(link.to_str()?)));
    let has_listener = |&(file, column, mark, inode): &(&str, usize, &str, usize)| {
        let table = fs::read(format!("/proc/{pid}/net/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&table).lines().any(|line| {
            let word = |index| line.split_whitespace().nth(index);
            word(column) == Some(mark) && word(inode).is_some_and(|it| sockets.contains(it))
        })
    };
    Some(!sockets.is_empty() && LISTENERS.iter().any(has_listener))
}
