//! The sshkey map, in nsscache's list spelling.

use std::io::Write;

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::keys;

use crate::resolve::{Inputs, Users, ids_in};
use crate::source::directory::Keys;

const DEFAULT_MAX_KEY_BYTES: usize = 64 << 10;

pub fn render(inputs: &Inputs<'_>, users: &Users<'_>, fetched: &[Keys]) -> Result<Vec<u8>> {
    if inputs.leaves_alone(Map::Passwd) && ids_in(inputs.previous.text(Map::Passwd)).is_empty() {
        inputs.progress.warn("no keys are written before passwd has their users");
        return Ok(Vec::new());
    }
    let max_bytes = inputs.by_rank(Map::Sshkey, |settings| settings.number("max_key_bytes"))?;
    // Growing it step by step would leave as much again behind in the heap.
    let mut text = Vec::with_capacity(fetched.iter().map(|keys| keys.values.bytes() + 64).sum());
    for (user, keys) in users.with_own(fetched, |keys| &keys.origin) {
        let Some(keys) = keys else { continue };
        let max_bytes = max_bytes[usize::from(user.claim.rank)].unwrap_or(DEFAULT_MAX_KEY_BYTES);
        let warn =
            |what| inputs.progress.warn(&format!("{}: dropped {what}", user.claim.label("user")));
        text.extend_from_slice(&user.claim.name);
        text.push(b':');
        if user.disabled.is_none() {
            text.extend(list(keys, max_bytes, warn));
        }
        text.push(b'\n');
    }
    Ok(text)
}

/// The sound keys that fit into `max_bytes`, each once. With no keys there are no brackets either.
fn list(keys: &Keys, max_bytes: usize, warn_of_dropped: impl Fn(String)) -> Vec<u8> {
    let (mut literals, mut used, mut too_many) = (Vec::new(), 0, 0);
    for (number, line) in (1..).zip(keys.lines()) {
        let literal = python_literal(line);
        match keys::check(line) {
            Err(fault) => warn_of_dropped(format!("key {number}: {fault}")),
            Ok(_) if literals.contains(&literal) => {}
            Ok(_) if used + literal.len() > max_bytes => too_many += 1,
            Ok(_) => {
                used += literal.len();
                literals.push(literal);
            }
        }
    }
    if too_many > 0 {
        warn_of_dropped(format!("{too_many} of its keys, beyond max_key_bytes ({max_bytes})"));
    }
    if literals.is_empty() {
        Vec::new()
    } else {
        [b"[", &*literals.join(&b", "[..]), b"]"].concat()
    }
}

/// As Python's `repr` writes a string. Bytes that are not UTF-8 get Python's stand-ins for them.
fn python_literal(text: &[u8]) -> Vec<u8> {
    let quote = if text.contains(&b'\'') && !text.contains(&b'"') { '"' } else { '\'' };
    let mut literal = Vec::with_capacity(text.len() + 2);
    literal.push(quote as u8);
    // Nearly every key is plain ASCII, which stands for itself.
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') & !matches!(byte, b'\\' | b'\'' | b'"');
    let plain = if text.iter().fold(true, |all, byte| all & is_plain(byte)) { text } else { &[] };
    literal.extend_from_slice(plain);
    for chunk in text[plain.len()..].utf8_chunks() {
        for character in chunk.valid().chars() {
            // Writing to memory cannot fail.
            let _ = match character {
                _ if character == quote || character == '\\' => write!(literal, "\\{character}"),
                ' '..='~' => literal.write_all(&[character as u8]),
                '\t' => write!(literal, "\\t"),
                _ if character.escape_debug().len() == 1 => write!(literal, "{character}"),
                ..='\u{ff}' => write!(literal, "\\x{:02x}", character as u32),
                ..='\u{ffff}' => write!(literal, "\\u{:04x}", character as u32),
                _ => write!(literal, "\\U{:08x}", character as u32),
            };
        }
        literal.extend(chunk.invalid().iter().flat_map(|it| format!("\\udc{it:02x}").into_bytes()));
    }
    literal.push(quote as u8);
    literal
}

#[cfg(test)]
mod tests {
    use nsscache_common::key_list;

    use super::*;

    #[test]
    fn any_two_bytes_come_back_from_the_list() {
        let inner = |byte: &u8| !matches!(byte, 0 | b'\n');
        for (a, b) in
            (0..=255).filter(inner).flat_map(|a| (0..=255).filter(inner).map(move |b| (a, b)))
        {
            let key = [&[b'k', a, b][..], "'\u{200b}🔑\u{e0001}k".as_bytes()].concat();
            assert_eq!(
                key_list::parse(&[b"[", &python_literal(&key)[..], b"]"].concat()),
                Ok(vec![key])
            );
        }
    }
}
