//! Showing bytes from a directory or a user, so that they cannot act on a terminal or forge a
//! line of a log.

use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub struct Escaped<'a>(pub &'a [u8]);

impl<'a> Escaped<'a> {
    pub fn path(path: &'a Path) -> Self {
        Self(path.as_os_str().as_bytes())
    }
}

pub fn shown(path: &Path) -> String {
    Escaped::path(path).to_string()
}

/// Whether `text` holds a C0 or C1 control character, be it in UTF-8 or as a bare byte.
pub fn has_control(text: &[u8]) -> bool {
    text.utf8_chunks().any(|chunk| {
        chunk.valid().contains(char::is_control) || chunk.invalid().iter().any(is_bare_control)
    })
}

/// Replaces each control character that [`has_control`] finds with a space.
pub fn without_controls(text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        plain.extend(chunk.valid().replace(char::is_control, " ").bytes());
        plain.extend(chunk.invalid().iter().map(|it| if is_bare_control(it) { b' ' } else { *it }));
    }
    plain
}

/// Puts a backslash before each of the `special` bytes.
pub fn backslashed(text: &[u8], special: &[u8]) -> Vec<u8> {
    let escaped = |&byte: &u8| special.contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    text.iter().flat_map(escaped).collect()
}

fn is_bare_control(byte: &u8) -> bool {
    char::from(*byte).is_control()
}

/// Puts a number before a noun, as in `1 error` or `2 errors`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\'' => f.write_char(character)?,
                    '\0'..='\x7f' => (character as u8).escape_ascii().fmt(f)?,
                    _ => character.escape_debug().fmt(f)?,
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_stay_and_controls_are_spelt_out() {
        let shown = Escaped(b"andr\xc3\xa9 o'n \n\x1b\"\\\xe9\xc2\x9b\xe2\x80\xae").to_string();
        assert_eq!(shown, r#"andré o'n \n\x1b\"\\\xe9\u{9b}\u{202e}"#);
    }

    #[test]
    fn c1_controls_count_in_both_encodings_and_parts_of_letters_do_not() {
        let letters = b"\xc4\x9b\xe9";
        for control in [&b"\x1b"[..], b"\x7f", b"\xc2\x9b", b"\x9b"] {
            let text = [control, letters].concat();
            assert!(has_control(&text) && !has_control(letters));
            assert_eq!(without_controls(&text), [b" ", &letters[..]].concat());
        }
    }
}
