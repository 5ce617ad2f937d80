//! Rules for sudo, and having visudo check them.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use bstr::ByteSlice;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nsscache_common::{Escaped, backslashed, has_control};
use nsscache_generation::feed::sha256;
use nsscache_generation::sudoers::{Refused, denies};

use super::programs::{self, command, output_of};
use super::{nsswitch, vendor};
use crate::fs::changes::Changes;
use crate::fs::{folder_of, read_if_present};

pub const DROP_IN: &str = "/etc/sudoers.d/nsscache";

const MAIN: &str = "/etc/sudoers";

pub const CONF: &str = "/etc/sudo.conf";

/// sudo would otherwise go by the groups with which a shell started, however long ago.
const LIVE_GROUPS: &[u8] = b"Set group_source dynamic # nsscachectl\n";

/// Tops a file that we have made, and that would otherwise hide the distribution's. Its digest follows.
const COPIED: &[u8] = b"# nsscachectl has copied /usr/etc/sudo.conf here: ";

/// What `sudo -V` tells root while sudo asks the account check of its usual services.
const ASKS_PAM: [&str; 3] = [
    "PAM service name to use: sudo",
    "PAM service name to use for login shells: sudo-i",
    "Perform PAM account validation management",
];

/// Of two such lines, sudo takes the later.
pub fn plan_live_groups(changes: &mut Changes, is_wanted: bool) -> Result<()> {
    let old = read_if_present(Path::new(CONF))?;
    let as_copy = |text: &[u8]| [COPIED, sha256(text).as_bytes(), b"\n", text].concat();
    let copy = vendor::read(CONF)?.map(|it| as_copy(&[it.trim_ascii_end(), b"\n"].concat()));
    let mut text = old
        .as_ref()
        .map(|it| bstr::concat(it.lines_with_terminator().filter(|line| *line != LIVE_GROUPS)))
        .filter(|it| it.split_once_str("\n").is_none_or(|(_, rest)| *it != as_copy(rest)));
    if is_wanted && is_installed() {
        let text = text.get_or_insert(copy.unwrap_or_default());
        text.extend(text.last().filter(|&&it| it != b'\n').map(|_| b'\n'));
        text.extend(LIVE_GROUPS);
    }
    changes.edit(CONF, text.filter(|it| !it.is_empty() || old.as_ref() == Some(it)))
}

pub fn is_installed() -> bool {
    programs::find("visudo").is_some() && vendor::in_force(MAIN).exists()
}

/// It is empty for sudo-rs, which has none of these settings, and for anybody but root.
fn settings() -> Vec<u8> {
    let printed = output_of(command("sudo").arg("-V")).unwrap_or_default();
    if printed.contains_str("Sudoers path: ") { printed } else { Vec::new() }
}

pub fn why_sudo_skips_pam() -> Option<String> {
    let settings = settings();
    // Before 1.8.28, the check could not be turned off and was not listed.
    let is_old = settings.starts_with(b"Sudo version 1.8.");
    let is_listed = |wanted: &str| {
        settings.lines().any(|it| {
            it == wanted.as_bytes() || it.ends_with(b"shells: sudo") && wanted.ends_with("-i")
        })
    };
    let skips = !settings.is_empty()
        && !ASKS_PAM[..if is_old { 2 } else { 3 }].iter().all(|it| is_listed(it));
    skips.then(|| {
        "sudo has no PAM, or sudoers sets pam_service, pam_login_service or !pam_acct_mgmt".into()
    })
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

pub fn why_files_are_unread() -> Option<String> {
    // sudo passes over a service that it was built without. It tells its build even if it then fails.
    let has =
        |flag| command("sudo").arg("-V").output().is_ok_and(|it| it.stdout.contains_str(flag));
    let asks = |service: &[u8]| match &*service.to_ascii_lowercase() {
        b"sss" => has("--with-sssd"),
        b"ldap" => has("--with-ldap"),
        _ => false,
    };
    nsswitch::why_files_are_unread(&nsswitch::read().ok()?, "sudoers", &asks)
}

/// Checks all of sudo's rules, and that those of `drop_in` are among them.
pub fn check_installed(drop_in: &str) -> Result<()> {
    if let Some(why) = why_files_are_unread() {
        bail!("sudo does not read {drop_in}: {why}");
    }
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
    let rules = fs::read("/etc/sudoers-rs")
        .or_else(|_| fs::read(vendor::in_force(MAIN)))
        .unwrap_or_default();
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
