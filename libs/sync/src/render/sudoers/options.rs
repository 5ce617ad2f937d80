//! `sudoOption`, and a role's dates.

use anyhow::{Result, ensure};
use nsscache_common::{Escaped, backslashed, has_control};

use super::syntax::negation;
use crate::source::directory::SudoRole;

/// Each switch, its tag when on, and when off.
const TAGS: [[&str; 3]; 9] = [
    ["authenticate", "PASSWD", "NOPASSWD"],
    ["noexec", "NOEXEC", "EXEC"],
    ["intercept", "INTERCEPT", "NOINTERCEPT"],
    ["setenv", "SETENV", "NOSETENV"],
    ["log_input", "LOG_INPUT", "NOLOG_INPUT"],
    ["log_output", "LOG_OUTPUT", "NOLOG_OUTPUT"],
    ["mail_all_cmnds", "MAIL", "NOMAIL"],
    ["mail_always", "MAIL", "NOMAIL"],
    ["sudoedit_follow", "FOLLOW", "NOFOLLOW"],
];

const SETTINGS: [[&str; 2]; 6] = [
    ["runcwd", "CWD"],
    ["runchroot", "CHROOT"],
    ["command_timeout", "TIMEOUT"],
    ["role", "ROLE"],
    ["type", "TYPE"],
    ["apparmor_profile", "APPARMOR_PROFILE"],
];

struct SudoOption<'a> {
    is_negated: bool,
    name: &'a str,
    /// After `=`, `+=` or `-=`.
    value: Option<(&'static str, &'a [u8])>,
}

impl<'a> SudoOption<'a> {
    fn read(text: &'a [u8]) -> Result<Self> {
        let (is_negated, rest) = negation(text);
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
        let (name, rest) = rest.split_at(rest.iter().take_while(is_in_name).count());
        let value = ["=", "+=", "-="].into_iter().find_map(|operator| {
            let value =
                rest.trim_ascii_start().strip_prefix(operator.as_bytes())?.trim_ascii_start();
            Some((operator, if let [b'"', inner @ .., b'"'] = value { inner } else { value }))
        });
        let is_sound = !name.is_empty()
            && !has_control(text)
            && (rest.is_empty() || (value.is_some() && !is_negated));
        ensure!(is_sound, "the sudoOption \"{}\" is malformed", Escaped(text));
        Ok(Self { is_negated, name: str::from_utf8(name)?, value })
    }
}

/// One option as a rule. `scope` is empty, or a colon and the users for whom it holds.
pub fn default(scope: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    let SudoOption { is_negated, name, value } = SudoOption::read(text)?;
    let mut rule =
        [&b"Defaults"[..], scope, if is_negated { b" !" } else { b" " }, name.as_bytes()].concat();
    if let Some((operator, value)) = value {
        ensure!(!value.contains(&b'\\'), "the value of {name} holds a backslash");
        rule.extend([operator.as_bytes(), b"\"", &backslashed(value, b"\""), b"\""].concat());
    }
    Ok(rule)
}

/// What stands before the commands, and the options that nothing there can stand for.
pub fn of_role(role: &SudoRole) -> Result<(Vec<u8>, Vec<&[u8]>)> {
    let (mut settings, mut tags, mut unwritten) = (Vec::new(), Vec::new(), Vec::new());
    let mut set = |keyword: &str, value: &[u8]| {
        let is_plain = !value.is_empty()
            && value.iter().all(|it| it.is_ascii_alphanumeric() || b"/~*._+-".contains(it));
        ensure!(is_plain, "\"{}\" is no value for {keyword}", Escaped(value));
        settings.extend([keyword.as_bytes(), b"=", value, b" "].concat());
        Ok(())
    };
    // Of several dates, sudo takes those furthest apart.
    role.not_before.iter().min().into_iter().try_for_each(|time| set("NOTBEFORE", time))?;
    role.not_after.iter().max().into_iter().try_for_each(|time| set("NOTAFTER", time))?;
    for text in role.options.iter() {
        let SudoOption { is_negated, name, value } = SudoOption::read(text)?;
        let (tag, setting) =
            (TAGS.iter().find(|it| it[0] == name), SETTINGS.iter().find(|it| it[0] == name));
        match (value, tag, setting) {
            (None, Some([_, on, off]), _) => {
                tags.extend([if is_negated { off } else { on }, ": "].concat().bytes())
            }
            (Some(("=", value)), _, Some([_, keyword])) => set(keyword, value)?,
            _ => unwritten.push(text),
        }
    }
    Ok(([settings, tags].concat(), unwritten))
}
