//! Rules for sudo, and visudo's verdict on them.

use std::path::Path;

use anyhow::{Result, ensure};
use memchr::memmem;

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
pub fn rule(group: &str) -> String {
    let escaped = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '-' | '.' | '\u{80}'.. => character.to_string(),
        _ => format!("\\x{:02x}", character as u8),
    };
    format!("%{} ALL=(ALL:ALL) NOPASSWD: ALL\n", group.chars().map(escaped).collect::<String>())
}

pub fn check_draft(draft: &Path) -> Result<()> {
    output_of(command("visudo").arg("-cf").arg(draft)).map(drop)
}

/// Checks all of sudo's rules, and that ours are among them.
pub fn check_installed() -> Result<()> {
    let checked = output_of(command("visudo").arg("-c"))?;
    ensure!(
        memmem::find(&checked, format!("{DROP_IN}:").as_bytes()).is_some(),
        "sudo does not read {DROP_IN}; add `@includedir /etc/sudoers.d` to /etc/sudoers"
    );
    Ok(())
}
