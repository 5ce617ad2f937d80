//! One value of a role, written so that sudoers reads it as that value and as nothing more.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use nsscache_common::{backslashed, has_control};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::source::directory::SudoRole;

const DIGESTS: [&[u8]; 4] = [b"sha224:", b"sha256:", b"sha384:", b"sha512:"];

/// Whether the value is negated, and the rest of it. Two `!` undo each other.
pub fn negation(value: &[u8]) -> (bool, &[u8]) {
    let (mut is_negated, mut rest) = (false, value.trim_ascii());
    while let Some(after) = rest.strip_prefix(b"!") {
        (is_negated, rest) = (!is_negated, after.trim_ascii_start());
    }
    (is_negated, rest)
}

pub fn is_denial(value: &[u8]) -> bool {
    Command::read(value).is_negated
}

/// A bare word is no command to sudo in LDAP, and would be an alias in a file.
pub fn can_match(value: &[u8]) -> bool {
    let path = Command::read(value).path;
    matches!(path, b"ALL" | b"sudoedit" | b"list")
        || !path.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
}

/// The role's name, as it ends each of its lines.
pub fn mark_of(role: &SudoRole) -> Vec<u8> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ').add(b'\\');
    let name: &[u8] = if role.name.is_empty() { &role.origin } else { &role.name };
    percent_encode(name, ESCAPED).to_string().into()
}

fn signed(is_negated: bool, text: &[u8]) -> Vec<u8> {
    [if is_negated { &b"!"[..] } else { b"" }, text].concat()
}

/// A user, or a group or netgroup after its sign.
pub fn name(value: &[u8]) -> Result<Vec<u8>> {
    let (is_negated, name) = negation(value);
    let signs = [&b"%:#"[..], b"%:", b"%#", b"%", b"+", b"#"];
    let start = signs.into_iter().find(|sign| name.starts_with(sign));
    let (sign, rest) = name.split_at(start.map_or(0, <[u8]>::len));
    ensure!(!rest.is_empty() && !has_control(rest), "it is empty or holds a control character");
    let is_id = sign.ends_with(b"#");
    ensure!(!is_id || rest.iter().all(u8::is_ascii_digit), "what follows its # is no number");
    // Capitals would make it an alias.
    let is_plain =
        rest.iter().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'));
    let text = if name == b"ALL" || is_plain {
        name.into()
    } else if rest.contains(&b'\\') {
        // Between quotes, sudo cannot read a backslash back.
        let hex = |&byte: &u8| {
            if byte.is_ascii_alphanumeric() { vec![byte] } else { format!("\\x{byte:02x}").into() }
        };
        sign.iter().copied().chain(rest.iter().flat_map(hex)).collect()
    } else {
        [b"\"", &backslashed(name, b"\"")[..], b"\""].concat()
    };
    Ok(signed(is_negated, &text))
}

pub fn host(value: &[u8]) -> Result<Vec<u8>> {
    let (is_negated, host) = negation(value);
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok();
    let is_network = |text: &str| match text.split_once('/') {
        Some((address, mask)) => {
            is_address(address) && (is_address(mask) || mask.parse::<u8>().is_ok())
        }
        None => is_address(text),
    };
    if str::from_utf8(host).is_ok_and(is_network) {
        return Ok(signed(is_negated, host));
    }
    ensure!(!matches!(host, [b'%' | b'#', ..]), "it is no host");
    name(value)
}

struct Command<'a> {
    digests: &'a [u8],
    is_negated: bool,
    path: &'a [u8],
    arguments: &'a [u8],
}

impl<'a> Command<'a> {
    /// A `!` counts before the digests as well as after them.
    fn read(value: &'a [u8]) -> Self {
        let word = |text: &'a [u8]| {
            let end = text.iter().position(|byte| b" \t".contains(byte)).unwrap_or(text.len());
            (&text[..end], text[end..].trim_ascii_start())
        };
        let (is_negated, all) = negation(value);
        let mut rest = all;
        while DIGESTS.iter().any(|digest| rest.starts_with(digest)) {
            rest = word(rest).1;
        }
        let (is_negated_later, command) = negation(rest);
        let (path, arguments) = word(command);
        let digests = &all[..all.len() - rest.len()];
        Self { digests, is_negated: is_negated || is_negated_later, path, arguments }
    }
}

pub fn command(value: &[u8]) -> Result<Vec<u8>> {
    let Command { digests, is_negated, path, arguments } = Command::read(value);
    ensure!(!has_control(&[path, arguments].concat()), "it holds a control character");
    let is_digest = |it: &[u8]| {
        let sum = DIGESTS.iter().find_map(|kind| it.trim_ascii().strip_prefix(*kind));
        sum.is_some_and(|sum| {
            sum.iter().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(it))
        })
    };
    let has_sound_digests = digests.is_empty() || digests.split(|&it| it == b',').all(is_digest);
    ensure!(has_sound_digests, "its digest is malformed");
    let takes_arguments = matches!(path, b"sudoedit" | [b'/' | b'^', ..]);
    let is_keyword = matches!(path, b"ALL" | b"list") && arguments.is_empty();
    ensure!(takes_arguments || is_keyword, "it is no command with a full path");
    ensure!(!path.starts_with(b"^") || path.ends_with(b"$"), "its expression does not end in $");
    // Only in arguments does sudoers read a backslash back. Here it would end the path.
    ensure!(path.starts_with(b"^") || !path.contains(&b'\\'), "its path holds a backslash");
    let mut text = [digests, &signed(is_negated, &pattern(path)?)].concat();
    if !arguments.is_empty() {
        text.extend([b" ", &pattern(arguments)?[..]].concat());
    }
    Ok(text)
}

fn pattern(text: &[u8]) -> Result<Vec<u8>> {
    let [b'^', inner @ .., b'$'] = text else {
        let start = if text.starts_with(b"^") { &b"\\"[..] } else { b"" };
        return Ok([start, &backslashed(text, b"\\,:=#")].concat());
    };
    ensure!(
        !separates_rules(inner),
        "sudo before 1.9.10 would read what follows the `,` or `:` in its expression as a further rule"
    );
    // sudoers ends an expression at its first bare $, and would read the rest as rules.
    let (mut written, mut bytes) = (vec![b'^'], inner.iter());
    while let Some(&byte) = bytes.next() {
        ensure!(byte != b'$', "its expression holds a $ before its end");
        written.extend(backslashed(&[byte], b"#"));
        if byte == b'\\' {
            let next = bytes.next().filter(|&&next| next != b'\\');
            let fault = "its expression holds a backslash that sudoers cannot read back";
            written.push(*next.context(fault)?);
        }
    }
    Ok([&written[..], b"$"].concat())
}

/// The comma of `{1,3}` starts nothing that could be a command.
fn separates_rules(expression: &[u8]) -> bool {
    let ends_a_bound = |rest: &[u8]| rest.iter().find(|it| !it.is_ascii_digit()) == Some(&b'}');
    !expression.split(|&byte| byte == b',').skip(1).all(ends_a_bound)
        || expression.iter().skip_while(|&&byte| byte != b':').any(|&byte| byte == b'=')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resolve::names_in;

    #[test]
    fn names_are_read_back() {
        let names = ["ann", "%Domain Users", "dom\\a b", "say \"x\", y", "%#100", "!bob"];
        let written = names.map(|it| name(it.as_bytes()).unwrap()).join(&b", "[..]);
        let line = [&written[..], b" ALL, host = /bin/a, /bin/b\n"].concat();
        assert_eq!(names_in(&line), names.map(str::as_bytes));
    }

    #[test]
    fn no_command_becomes_two_for_any_sudo() {
        for text in ["/bin/t\\ ^x$", "/bin/t ^x, ALL, /y$", "/bin/t ^x : ALL = /y$", "^/a,/b$"] {
            assert!(command(text.as_bytes()).is_err(), "{text}");
        }
        for text in ["/bin/t ^[[:alnum:]]{1,8}$", "/bin/t ^a=b{2,}$"] {
            assert_eq!(command(text.as_bytes()).unwrap(), text.as_bytes());
        }
    }
}
