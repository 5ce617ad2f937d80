//! The expressions in the configuration, in the dialect of Python's `re`.

use anyhow::{Context, Result};
use fancy_regex::{Captures, Regex};

#[derive(Clone)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(python: &str) -> Result<Self> {
        Regex::new(&translated(python)).map(Self).context("not a regular expression")
    }

    /// If it matches at the start, every match is replaced, as nsscache has it for automount. Its
    /// `\1` is the whole match, and `\2` the first group.
    pub fn rewrite(&self, text: &str, replacement: &str) -> String {
        if !self.0.find(text).is_ok_and(|found| found.is_some_and(|it| it.start() == 0)) {
            return text.into();
        }
        let expand = |found: &Captures<'_, str>| {
            let mut parts = replacement.split('\\');
            let mut all = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                let group = |number| found.get(number as usize - 1).map_or("", |it| it.as_str());
                all.extend(match part.chars().next().and_then(|it| it.to_digit(10)) {
                    Some(number @ 1..) => [group(number), &part[1..]],
                    _ => ["\\", part],
                });
            }
            all
        };
        self.0.try_replacen(text, 0, expand).map_or(text.into(), Into::into)
    }

    /// All the matches joined, as by Python's `findall`, which prefers an expression's groups. It
    /// is empty for a value that is not UTF-8, or that takes too long to match.
    pub fn extract(&self, value: &[u8]) -> Vec<u8> {
        let first_group = usize::from(self.0.captures_len() > 1);
        let mut joined = Vec::new();
        for found in self.0.captures_iter(str::from_utf8(value).unwrap_or_default()) {
            let Ok(found) = found else { return Vec::new() };
            joined.extend(
                found.iter().skip(first_group).flatten().flat_map(|it| it.as_str().bytes()),
            );
        }
        joined
    }
}

/// The flags that we apply ourselves, since Rust's dialect lacks one and reads the other otherwise.
#[derive(Clone, Copy, Default)]
struct Flags {
    is_ascii: bool,
    is_verbose: bool,
}

/// Rewrites what Rust's dialect reads otherwise.
fn translated(python: &str) -> String {
    let (mut rust, mut rest) = (String::new(), python);
    let (mut flags, mut outer_flags) = (Flags::default(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let skip_past = |end| (rest.find(end).map_or(rest.len(), |at| at + 1), Some(String::new()));
        let (length, new) = match first {
            '\\' if rest.len() > 1 => escape(rest, false, flags.is_ascii),
            '[' => class(rest, flags.is_ascii),
            '{' => count(rest),
            '(' if rest.starts_with("(?#") => skip_past(')'),
            '#' if flags.is_verbose => skip_past('\n'),
            ' ' | '\t'..='\r' if flags.is_verbose => skip_past(first),
            '(' => {
                let outer = flags;
                let (length, new) = group(rest, &mut flags);
                outer_flags.extend((!rest[..length].ends_with(')')).then_some(outer));
                (length, new)
            }
            ')' => {
                flags = outer_flags.pop().unwrap_or(flags);
                (1, None)
            }
            _ => (first.len_utf8(), None),
        };
        rust += new.as_deref().unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    rust
}

/// How much of the start of a text has been read, and its new spelling if it needs one.
type Piece = (usize, Option<String>);

/// An opening bracket, with the flags that it sets.
fn group(text: &str, flags: &mut Flags) -> Piece {
    let Some(rest) = text.strip_prefix("(?") else { return (1, None) };
    let (letters, after) = rest.split_at(rest.find(|it| !"aimsux-".contains(it)).unwrap_or(0));
    let Some(end) = after.chars().next().filter(|end| !letters.is_empty() && ":)".contains(*end))
    else {
        return (1, None);
    };
    let (on, off) = letters.split_once('-').unwrap_or((letters, ""));
    flags.is_ascii = on.contains('a') || (flags.is_ascii && !on.contains('u'));
    flags.is_verbose = on.contains('x') || (flags.is_verbose && !off.contains('x'));
    let others = letters.replace(['a', 'u', 'x'], "");
    let new = format!("(?{}{end}", others.trim_end_matches('-'));
    (letters.len() + 3, Some(if new == "(?)" { String::new() } else { new }))
}

/// A brace that starts no count stands for itself.
fn count(text: &str) -> Piece {
    let inner = text[1..].split_once('}').unwrap_or_default().0;
    let (low, high) = inner.split_once(',').unwrap_or((inner, ""));
    let is_count =
        !inner.is_empty() && low.chars().chain(high.chars()).all(|it| it.is_ascii_digit());
    (1, if is_count { low.is_empty().then(|| "{0".into()) } else { Some(r"\{".into()) })
}

/// Python's classes neither nest nor have operators. POSIX's names work too.
fn class(text: &str, is_ascii: bool) -> Piece {
    let start = if text.starts_with("[^") { 2 } else { 1 };
    let (mut rust, mut at, mut may_range) = (text[..start].to_owned(), start, false);
    let mut ends_range = false;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let posix_name = rest.strip_prefix("[:").and_then(|name| name.find(":]"));
        let is_range = first == '-' && may_range && !rest.starts_with("-]");
        let (length, new) = match (first, posix_name) {
            // A bracket that comes first is a member.
            (']', _) if at > start => return (at + 1, Some(rust + "]")),
            ('\\', _) if rest.len() > 1 => escape(rest, true, is_ascii),
            (_, Some(length)) => (length + 4, None),
            _ if first.is_ascii_punctuation() && !is_range => (1, Some(literal(first.into()))),
            _ => (first.len_utf8(), None),
        };
        rust += new.as_deref().unwrap_or(&rest[..length]);
        (at, may_range, ends_range) = (at + length, !is_range && !ends_range, is_range);
    }
    (at, Some(rust))
}

fn literal(code: u32) -> String {
    format!("\\x{{{code:x}}}")
}

fn escape(text: &str, is_in_class: bool, is_ascii: bool) -> Piece {
    let octal = text[1..].bytes().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
    let escaped = text[1..].chars().next().unwrap_or_default();
    if octal == 3 || (octal > 0 && (is_in_class || escaped == '0')) {
        return (1 + octal, u32::from_str_radix(&text[1..=octal], 8).ok().map(literal));
    }
    let not = if escaped.is_ascii_uppercase() { "^" } else { "" };
    let new = match escaped {
        'Z' => Some(r"\z".into()),
        'b' if is_in_class => Some(r"\x08".into()),
        'b' if is_ascii => Some(translated(r"(?a:(?<=\w)(?!\w)|(?<!\w)(?=\w))")),
        'B' if is_ascii => Some(translated(r"(?a:(?<=\w)(?=\w)|(?<!\w)(?!\w))")),
        // The digits belong to it, so a range can follow them.
        'x' | 'u' | 'U' => {
            let digits = match escaped {
                'x' => 2,
                'u' => 4,
                _ => 8,
            };
            let code = text.get(2..2 + digits).and_then(|it| u32::from_str_radix(it, 16).ok());
            return code.map_or((2, None), |code| (2 + digits, Some(literal(code))));
        }
        'w' | 'W' if is_ascii => Some(format!("[{not}0-9A-Za-z_]")),
        'd' | 'D' if is_ascii => Some(format!("[{not}0-9]")),
        's' | 'S' if is_ascii => Some(format!(r"[{not}\x20\t-\r]")),
        _ if !escaped.is_ascii_alphanumeric() => Some(literal(escaped.into())),
        _ => None,
    };
    (1 + escaped.len_utf8(), new)
}
