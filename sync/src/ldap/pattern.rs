//! `ldap_uidregex` and `ldap_groupregex`, in the dialect of Python's `re`.

use anyhow::{Context, Result};
use fancy_regex::Regex;

pub struct Pattern(Regex);

impl Pattern {
    pub fn new(python: &str) -> Result<Self> {
        Regex::new(&translated(python)).map(Self).context("not a regular expression")
    }

    /// All the matches joined, as by Python's `findall`, which prefers an expression's groups. It
    /// is empty for a value that is not UTF-8, or that takes too long to match.
    pub fn extract(&self, value: &[u8]) -> Vec<u8> {
        let first_group = usize::from(self.0.captures_len() > 1);
        let mut joined = Vec::new();
        for found in self.0.captures_iter(str::from_utf8(value).unwrap_or_default()) {
            let Ok(found) = found else { return Vec::new() };
            found
                .iter()
                .skip(first_group)
                .flatten()
                .for_each(|part| joined.extend(part.as_str().bytes()));
        }
        joined
    }
}

/// Rewrites what Rust's dialect reads otherwise.
fn translated(python: &str) -> String {
    let flags = python.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    let flags = flags.filter(|(flags, _)| flags.chars().all(|flag| "aimsux".contains(flag)));
    let (flags, mut rest) = flags.unwrap_or(("", python));
    let (is_ascii, flags) = (flags.contains('a'), flags.replace(['a', 'u'], ""));
    let mut rust = if flags.is_empty() { flags } else { format!("(?{flags})") };
    let mut is_in_class = false;
    while let Some(first) = rest.chars().next() {
        let posix_class =
            rest.strip_prefix("[:").and_then(|name| name.find(":]")).filter(|_| is_in_class);
        let (length, new) = match (first, rest[first.len_utf8()..].chars().next()) {
            ('\\', Some(_)) => escape(rest, is_in_class, is_ascii),
            ('[', _) if is_in_class => {
                posix_class.map_or((1, Some(r"\[".into())), |end| (end + 4, None))
            }
            ('[', _) => {
                is_in_class = true;
                // A bracket that comes first is a member.
                (
                    ["[^]", "[]", "[^"]
                        .iter()
                        .find(|it| rest.starts_with(*it))
                        .map_or(1, |it| it.len()),
                    None,
                )
            }
            (']', _) => {
                is_in_class = false;
                (1, None)
            }
            ('&' | '~', _) if is_in_class => (1, Some(format!("\\{first}"))),
            ('{', Some(',')) if !is_in_class => (1, Some("{0".into())),
            _ => (first.len_utf8(), None),
        };
        rust += new.as_deref().unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    rust
}

/// The length of the escape that `text` starts with, and its new spelling if it needs one.
fn escape(text: &str, is_in_class: bool, is_ascii: bool) -> (usize, Option<String>) {
    let octal = text[1..].bytes().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
    let escaped = text[1..].chars().next().unwrap_or_default();
    if octal == 3 || (octal > 0 && (is_in_class || escaped == '0')) {
        return (
            1 + octal,
            u32::from_str_radix(&text[1..=octal], 8).ok().map(|code| format!("\\x{{{code:x}}}")),
        );
    }
    let not = if escaped.is_ascii_uppercase() { "^" } else { "" };
    let new = match escaped {
        'Z' => Some(r"\z".into()),
        'b' if is_in_class => Some(r"\x08".into()),
        'w' | 'W' if is_ascii => Some(format!("[{not}0-9A-Za-z_]")),
        'd' | 'D' if is_ascii => Some(format!("[{not}0-9]")),
        's' | 'S' if is_ascii => Some(format!(r"[{not}\x20\t-\r]")),
        _ if !escaped.is_ascii_alphanumeric() => Some(format!("\\x{{{:x}}}", u32::from(escaped))),
        _ => None,
    };
    (1 + escaped.len_utf8(), new)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The results are those of `"".join(re.findall(pattern, value))` in Python 3.11.
    #[test]
    fn expressions_match_as_in_python() {
        for (pattern, value, expected) in [
            (r"^(\w+)@", "józef@x", "józef"),
            (r"(?a)\w+", "józef", "jzef"),
            (r"(?ai)[^\W\d]", "Aé1b", "Ab"),
            (r"^.*?(?=@)", "a.b@c@d", "a.b"),
            (r"(?<=\\)[^\\]+\Z", r"DOM\ann", "ann"),
            (r"(?P<n>.)(?P=n)", "abbcc", "bc"),
            (r"\<(.*)\>", "Ann <ann>", "ann"),
            (r"[][a&&]", "[a]&b", "[a]&"),
            (r"[^]@]{,2}", "abc]", "abc"),
            (r"\100|[\41]|a{|\é", "@!a{é", "@!a{é"),
            (r"(?#note)\d", "a1", "1"),
        ] {
            let found = Pattern::new(pattern).expect(pattern).extract(value.as_bytes());
            assert_eq!(String::from_utf8(found).unwrap(), expected, "{pattern}");
        }
    }
}
