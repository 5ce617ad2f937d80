//! Search filters as libldap reads them: RFC 4515, with blanks between the parts, and with the
//! escapes of RFC 1960 too.

use anyhow::{Context, Result, bail, ensure};
use data_encoding::HEXLOWER_PERMISSIVE;

use super::ber::{OCTETS, SEQUENCE, element, nest};

const MAX_DEPTH: usize = 100;

pub const AND: u8 = 0xa0;
pub const OR: u8 = 0xa1;
pub const EQUALITY: u8 = 0xa3;
const NOT: u8 = 0xa2;

/// Gives the filter's BER.
pub fn parse(text: &str) -> Result<Vec<u8>> {
    // A configuration may continue a filter on the next line anywhere, and leave out its brackets.
    let text = text.replace('\n', "");
    let text = if text.trim_start().starts_with('(') { text } else { format!("({text})") };
    let mut rest = text.as_bytes();
    let filter = bracketed(&mut rest, 0)?;
    ensure!(rest.trim_ascii().is_empty(), "it goes on after its last bracket");
    Ok(filter)
}

fn bracketed(rest: &mut &[u8], depth: usize) -> Result<Vec<u8>> {
    ensure!(depth < MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    let inner = rest.trim_ascii_start().strip_prefix(b"(").context("a bracket is missing")?;
    *rest = inner.trim_ascii_start();
    let tag = match rest.first() {
        Some(b'&') => AND,
        Some(b'|') => OR,
        Some(b'!') => NOT,
        _ => return comparison(rest),
    };
    *rest = &rest[1..];
    let mut parts = Vec::new();
    while !rest.trim_ascii_start().starts_with(b")") {
        parts.push(bracketed(rest, depth + 1)?);
    }
    *rest = &rest.trim_ascii_start()[1..];
    ensure!(tag != NOT || parts.len() == 1, "a ! takes one filter");
    Ok(nest(tag, &parts))
}

fn comparison(rest: &mut &[u8]) -> Result<Vec<u8>> {
    let equals = rest.iter().position(|&byte| byte == b'=').context("an = is missing")?;
    let left = &rest[..equals];
    *rest = &rest[equals + 1..];
    let pieces = value(rest)?;
    let pair =
        |tag, name, value| Ok(nest(tag, &[attribute(OCTETS, name)?, element(OCTETS, value)]));
    match (left, &pieces[..]) {
        ([name @ .., b'>'], [value]) => pair(0xa5, name, value),
        ([name @ .., b'<'], [value]) => pair(0xa6, name, value),
        ([name @ .., b'~'], [value]) => pair(0xa8, name, value),
        ([left @ .., b':'], [value]) => extensible(left, value),
        (name, [value]) => pair(EQUALITY, name, value),
        (name, [first, last]) if first.is_empty() && last.is_empty() => attribute(0x87, name),
        (name, [first, middle @ .., last]) if middle.iter().all(|piece| !piece.is_empty()) => {
            let tagged =
                [(0x80, first)].into_iter().chain(middle.iter().map(|piece| (0x81, piece)));
            let tagged = tagged.chain([(0x82, last)]).filter(|(_, piece)| !piece.is_empty());
            let tagged: Vec<_> = tagged.map(|(tag, piece)| element(tag, piece)).collect();
            Ok(nest(0xa4, &[attribute(OCTETS, name)?, nest(SEQUENCE, &tagged)]))
        }
        _ => bail!("it has two * in a row"),
    }
}

/// The pieces between the stars, up to the closing bracket.
fn value(rest: &mut &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut pieces, mut piece) = (Vec::new(), Vec::new());
    loop {
        match *rest.split_off_first().context("a bracket is missing")? {
            b')' => return Ok(pieces.into_iter().chain([piece]).collect()),
            b'(' => bail!("a ( in a value has to be written \\28"),
            b'*' => pieces.push(std::mem::take(&mut piece)),
            b'\\' if matches!(rest, [b'(' | b')' | b'*' | b'\\', ..]) => {
                piece.extend(rest.split_off_first())
            }
            b'\\' => {
                let byte =
                    rest.split_off(..2).and_then(|digits| HEXLOWER_PERMISSIVE.decode(digits).ok());
                piece.extend(byte.context("a \\ in a value has to be written \\5c")?);
            }
            byte => piece.push(byte),
        }
    }
}

/// `left` is `[attribute][:dn][:rule]`.
fn extensible(left: &[u8], value: &[u8]) -> Result<Vec<u8>> {
    let is_dn = |part: &[u8]| part.eq_ignore_ascii_case(b"dn");
    let (name, in_dn, rule) = match left.split(|&byte| byte == b':').collect::<Vec<_>>()[..] {
        [name] => (name, false, &[][..]),
        [name, dn] if is_dn(dn) => (name, true, &[][..]),
        [name, rule] => (name, false, rule),
        [name, dn, rule] if is_dn(dn) => (name, true, rule),
        _ => bail!("it has too many colons before :="),
    };
    let mut parts = Vec::new();
    if !rule.is_empty() {
        parts.push(attribute(0x81, rule)?);
    }
    if !name.is_empty() || rule.is_empty() {
        parts.push(attribute(0x82, name)?);
    }
    parts.push(element(0x83, value));
    parts.extend(in_dn.then(|| element(0x84, &[0xff])));
    Ok(nest(0xa9, &parts))
}

fn attribute(tag: u8, name: &[u8]) -> Result<Vec<u8>> {
    ensure!(is_attribute(name), "\"{}\" is no attribute's name", nsscache_common::Escaped(name));
    Ok(element(tag, name))
}

pub fn is_attribute(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphanumeric)
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.;".contains(byte))
}
