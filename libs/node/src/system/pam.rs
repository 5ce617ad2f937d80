//! Making sshd's account check ask the key command, with PAM's own modules.

use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use crate::fs::changes::Changes;
use crate::fs::read_if_present;

pub const SSHD: &str = "/etc/pam.d/sshd";

/// Ends each line of ours.
const MARK: &str = " # nsscachectl policy";

/// A local account skips the next line, so that no fault of ours can shut it out.
const FOR_LOCAL_ACCOUNTS: &str = "account [success=1 default=ignore] pam_localuser.so";
const BEFORE_COMMAND: &str = "account [success=ignore default=die] pam_exec.so quiet";

/// With no `command`, our lines go. They come first, since a line of the site's can end the check.
pub fn plan(changes: &mut Changes, command: Option<&str>) -> Result<()> {
    let Some(settings) = read_if_present(Path::new(SSHD))? else { return Ok(()) };
    let mut lines: Vec<_> =
        settings.lines_with_terminator().filter(|line| !is_ours(line)).collect();
    let ours = command
        .map(|it| format!("{FOR_LOCAL_ACCOUNTS}{MARK}\n{BEFORE_COMMAND} {it} --pam{MARK}\n"));
    let top = usize::from(settings.starts_with(b"#%PAM") && lines.len() > 1);
    lines.splice(top..top, ours.as_deref().map(str::as_bytes));
    changes.edit(SSHD, Some(lines.concat()))
}

pub fn is_hooked() -> bool {
    let settings = read_if_present(Path::new(SSHD)).ok().flatten().unwrap_or_default();
    let rules = settings.lines().filter(|line| !matches!(line.trim_ascii(), [] | [b'#', ..]));
    let is_right = |(line, start): &(&[u8], &str)| is_ours(line) && line.starts_with_str(start);
    rules.zip([FOR_LOCAL_ACCOUNTS, BEFORE_COMMAND]).filter(is_right).count() == 2
}

fn is_ours(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with_str(MARK)
}
