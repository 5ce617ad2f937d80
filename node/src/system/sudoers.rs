//! Rules for sudo, and visudo's verdict on them.

use std::path::Path;

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use super::programs::{self, command, output_of};

pub const DROP_IN: &str = "/etc/sudoers.d/nsscache";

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
        !name.iter().any(|&byte| byte == b':' || byte.is_ascii_control()),
        "a group's name cannot hold a colon or a control character"
    );
    Ok(())
}

/// Users who log in by key have no password that sudo could ask for.
pub fn rule(group: &[u8]) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' | b'.' | 0x80.. => vec![byte],
        _ => format!("\\x{byte:02x}").into(),
    };
    [b"%", &*bstr::concat(group.iter().map(escaped)), b" ALL=(ALL:ALL) NOPASSWD: ALL\n"].concat()
}

pub fn check_draft(draft: &Path) -> Result<()> {
    output_of(command("visudo").arg("-cf").arg(draft)).map(drop)
}

/// Checks all of sudo's rules, and that ours are among them.
pub fn check_installed() -> Result<()> {
    let checked = output_of(command("visudo").arg("-c"))?;
    ensure!(
        checked.contains_str(format!("{DROP_IN}:")),
        "sudo does not read {DROP_IN}; add `@includedir /etc/sudoers.d` to /etc/sudoers"
    );
    Ok(())
}
