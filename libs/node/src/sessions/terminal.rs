//! Telling her terminals why they close.

use std::collections::BTreeMap;
use std::fs::{File, Metadata, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::Duration;

use nix::libc::{O_NOCTTY, O_NONBLOCK, O_PATH};

use super::process::Process;
use crate::system::timeout::within;

/// She may have mounted something that never answers.
const LIMIT: Duration = Duration::from_millis(300);

const CONSOLES: u32 = 4;
const PSEUDO_TERMINALS: u32 = 136;

/// Gives whether any has been told.
pub fn tell<'a>(uid: u32, processes: impl Iterator<Item = &'a Process>, reason: &str) -> bool {
    let terminals = BTreeMap::from_iter(
        processes.filter(|it| it.terminal != 0).map(|it| (it.terminal, it.pid)),
    );
    let message = format!("\r\n\x07nsscachectl: this session is being ended: {reason}\r\n");
    let tell_one = move |(terminal, pid): (u32, i32)| {
        let name = name_of(terminal)?;
        // A sidecar has other terminals than the container of sshd.
        let mut paths = [String::new(), format!("/proc/{pid}/root")].into_iter();
        let mut file = paths.find_map(|root| open(&format!("{root}/dev/{name}"), terminal, uid))?;
        file.write_all(message.as_bytes()).ok()
    };
    !terminals.is_empty()
        && within(LIMIT, || terminals.into_iter().filter_map(tell_one).count() > 0) == Some(true)
}

fn name_of(terminal: u32) -> Option<String> {
    let (major, minor) =
        ((terminal >> 8) & 0xfff, (terminal & 0xff) | ((terminal >> 12) & 0xfff00));
    match major {
        PSEUDO_TERMINALS => Some(format!("pts/{minor}")),
        CONSOLES if minor < 64 => Some(format!("tty{minor}")),
        _ => None,
    }
}

/// The path may lead anywhere, so what it leads to is judged before it is really opened.
fn open(path: &str, terminal: u32, uid: u32) -> Option<File> {
    let found = OpenOptions::new().read(true).custom_flags(O_PATH).open(path).ok()?;
    let is_hers = |it: &Metadata| {
        it.file_type().is_char_device() && it.rdev() == u64::from(terminal) && it.uid() == uid
    };
    found.metadata().ok().filter(is_hers)?;
    let again = format!("/proc/self/fd/{}", found.as_raw_fd());
    OpenOptions::new().write(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(again).ok()
}
