//! Holding names and commands to what means the same to us, to sudo and to sudo-rs.

use anyhow::{Result, ensure};

use super::entry::Subject;

/// No user has this name. Allowing it keeps a node shut that would else have no rule that allows.
pub const NOBODY: &str = "-";

pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        !name.is_empty()
            && name.trim() == name
            && !name.contains(|it: char| it.is_control() || ":,*?".contains(it)),
        "{name:?} is no name: it is empty, or has outer blanks, a control character or one of : , * ?"
    );
    Ok(())
}

/// Bare words in capitals, and some others, are sudoers' own.
pub fn check_for_sudo(subject: &Subject) -> Result<()> {
    let name = subject.name();
    let is_plain = |first: char| first.is_alphanumeric() || first == '_';
    let is_keyword = name.starts_with("Defaults")
        || name.ends_with("_Alias")
        || (name.starts_with(|it: char| it.is_ascii_uppercase())
            && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')));
    ensure!(
        name.starts_with(is_plain)
            && !name.contains('#')
            && !(is_keyword && matches!(subject, Subject::User(_))),
        "sudo would not take {name:?} for a name"
    );
    Ok(())
}

pub fn words_of_command(command: &str) -> Result<Vec<String>> {
    let words: Vec<_> =
        command.split(' ').filter(|word| !word.is_empty()).map(String::from).collect();
    ensure!(
        words.first().is_some_and(|path| path.starts_with('/') && !path.ends_with('/')),
        "the command {command:?} does not start with a program's full path"
    );
    let is_special = |it: char| {
        it.is_control() || (it.is_whitespace() && it != ' ') || "*?[]\\^\"#".contains(it)
    };
    ensure!(
        !command.contains(is_special),
        "sudo would not take the command {command:?} as it is written; it may hold none of * ? [ ] \\ ^ \" #"
    );
    Ok(words)
}
