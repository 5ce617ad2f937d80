//! Rules for sudo, and having visudo check them.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bstr::ByteSlice;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nsscache_common::{Escaped, backslashed, has_control};
use nsscache_generation::sudoers::{Refused, denies};

use super::programs::{self, command, output_of};
use crate::fs::changes::Changes;
use crate::fs::{folder_of, read_if_present};

pub const DROP_IN: &str = "/etc/sudoers.d/nsscache";

pub const CONF: &str = "/etc/sudo.conf";

/// sudo would otherwise go by the groups with which a shell started, however long ago.
const LIVE_GROUPS: &[u8] = b"Set group_source dynamic # nsscachectl\n";

/// Of two such lines, sudo takes the later.
pub fn plan_live_groups(changes: &mut Changes, is_wanted: bool) -> Result<()> {
    let old = read_if_present(Path::new(CONF))?;
    let mut text = old
        .as_ref()
        .map(|it| bstr::concat(it.lines_with_terminator().filter(|line| *line != LIVE_GROUPS)));
    if is_wanted && is_installed() {
        let text = text.get_or_insert_default();
        text.extend(text.last().filter(|&&it| it != b'\n').map(|_| b'\n'));
        text.extend(LIVE_GROUPS);
    }
    changes.edit(CONF, text.filter(|it| !it.is_empty() || old.as_ref() == Some(it)))
}

pub fn is_installed() -> bool {
    programs::find("visudo").is_some() && Path::new("/etc/sudoers").exists()
}

/// sudo would read a leading `#` as a gid and a leading `:` as a plugin's group, however escaped.
pub fn check_group_name(name: &[u8]) -> Result<()> {
    ensure!(
        !matches!(name, [] | [b'#' | b'%', ..]),
        "a group's name cannot be empty or start with # or %"
    );
    ensure!(
        !name.contains(&b':') && !has_control(name),
        "a group's name cannot hold a colon or a control character"
    );
    Ok(())
}

/// Users who log in by key have no password that sudo could ask for.
pub fn rule(group: &[u8]) -> Vec<u8> {
    [b"%", &*escaped_name(group), b" ALL=(ALL:ALL) NOPASSWD: ALL\n"].concat()
}

/// sudo also takes `\x20` and the like, but sudo-rs does not.
pub fn escaped_name(name: &[u8]) -> Vec<u8> {
    backslashed(name, b"\\\",=!() #>")
}

/// Ubuntu has both sudo and sudo-rs, and a site can switch between them.
pub fn check_draft(rules: &[u8]) -> Result<()> {
    check_with(&["visudo", "visudo.ws", "visudo-rs"], rules)
}

/// A directory's roles can need what only sudo has, and must not fail for a sudo-rs that is not in use.
pub fn check_for_this_sudo(rules: &[u8]) -> Result<()> {
    ensure!(programs::find("visudo").is_some(), "there is no visudo to check it; install sudo");
    check_with(&["visudo"], rules)
}

/// Says what sudo goes without, if anything.
pub fn describe(refused: &[Refused]) -> Option<String> {
    let one =
        |Refused { line, why }: &Refused| format!("\"{}\" ({why})", Escaped(line.trim_ascii()));
    let (first, more) = (
        Vec::from_iter(refused.iter().take(3).map(one)).join(", "),
        if refused.len() > 3 { " and more" } else { "" },
    );
    let limited = if refused.iter().any(|it| denies(&it.line)) {
        ", and the grants that they limit"
    } else {
        ""
    };
    (!refused.is_empty()).then(|| {
        format!("sudo has all its rules but those that visudo refuses{limited}: {first}{more}")
    })
}

/// The draft is in memory, so that a full disk does not pass for a refusal.
fn check_with(visudos: &[&str], rules: &[u8]) -> Result<()> {
    const DRAFT: &str = "/proc/self/fd/0";
    let mut draft = fs::File::from(memfd_create("sudoers", MFdFlags::MFD_CLOEXEC)?);
    draft.write_all(rules)?;
    let mut visudos = visudos.iter().copied().filter_map(programs::find);
    let checked = visudos.try_for_each(|visudo| {
        output_of(command(visudo).args(["-cf", DRAFT]).stdin(draft.try_clone()?)).map(drop)
    });
    checked.map_err(|error| anyhow!(format!("{error:#}").replace(DRAFT, "the draft")))
}

/// Checks all of sudo's rules, and that those of `drop_in` are among them.
pub fn check_installed(drop_in: &str) -> Result<()> {
    let checked = output_of(command("visudo").arg("-c"))?;
    ensure!(
        checked.contains_str(format!("{drop_in}:")) || is_read_by_sudo_rs(Path::new(drop_in)),
        "sudo does not read {drop_in}; add `#includedir /etc/sudoers.d` to /etc/sudoers"
    );
    Ok(())
}

/// Its `visudo` does not list the files that it includes.
fn is_read_by_sudo_rs(drop_in: &Path) -> bool {
    let version = command("visudo").arg("--version").output();
    let is_sudo_rs = version.is_ok_and(|it| !it.stdout.contains_str("grammar version"));
    let rules =
        fs::read("/etc/sudoers-rs").or_else(|_| fs::read("/etc/sudoers")).unwrap_or_default();
    let includes_ours = |line: &[u8]| {
        let words: Vec<_> = line.fields_with(|it| it.is_ascii_whitespace() || it == '"').collect();
        let is =
            |path: &[u8], wanted: &Path| Path::new("/etc").join(OsStr::from_bytes(path)) == wanted;
        match words[..] {
            [b"@includedir" | b"#includedir", path, ..] => is(path, folder_of(drop_in)),
            [b"@include" | b"#include", path, ..] => is(path, drop_in),
            _ => false,
        }
    };
    is_sudo_rs && rules.lines().any(includes_ours)
}
