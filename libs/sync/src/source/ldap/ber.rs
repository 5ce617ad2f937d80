//! The part of BER that LDAP uses (RFC 4511, section 5.1): one-byte tags and definite lengths.
//! Reading borrows, and opens one level at a time, so that nesting costs no stack.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const OCTETS: u8 = 0x04;
pub const ENUMERATED: u8 = 0x0a;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

pub fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len().to_be_bytes();
    let digits = &length[content.len().leading_zeros() as usize / 8..];
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, content].concat(),
    }
}

pub fn nest(tag: u8, elements: &[Vec<u8>]) -> Vec<u8> {
    element(tag, &elements.concat())
}

pub fn number(tag: u8, value: u32) -> Vec<u8> {
    // The top bit of the first byte is the sign, so it has to be clear.
    let value = u64::from(value);
    element(tag, &value.to_be_bytes()[(value.leading_zeros() as usize - 1) / 8..])
}

pub fn to_number(content: &[u8]) -> Option<u64> {
    (content.len() <= 8)
        .then(|| content.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// How many more bytes a length has after this first one.
pub fn length_digits(first: u8) -> Option<usize> {
    match first {
        0..=0x7f => Some(0),
        0x81..=0x88 => Some(usize::from(first & 0x7f)),
        _ => None,
    }
}

pub fn length(first: u8, digits: &[u8]) -> Option<u64> {
    if digits.is_empty() { Some(first.into()) } else { to_number(digits) }
}

/// Elements that are still to be read. It yields each one's tag and content, and stops at a
/// malformed one.
#[derive(Clone, Copy)]
pub struct Elements<'a>(pub &'a [u8]);

impl<'a> Elements<'a> {
    pub fn content(&mut self) -> Option<&'a [u8]> {
        self.next().map(|(_, content)| content)
    }

    pub fn is_whole(mut self) -> bool {
        self.by_ref().count();
        self.0.is_empty()
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (digits, rest) = rest.split_at_checked(length_digits(first)?)?;
        let content;
        (content, self.0) = rest.split_at_checked(length(first, digits)?.try_into().ok()?)?;
        Some((tag, content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_lengths_take_the_fewest_bytes_and_longer_lengths_are_read() {
        assert_eq!(
            [0, 127, 128, 1000].map(|value| number(2, value)[1..].to_vec()),
            [&[1, 0][..], &[1, 127], &[2, 0, 128], &[2, 3, 232]]
        );
        assert_eq!([127, 128, 256].map(|size| element(4, &vec![0; size]).len() - size), [2, 3, 4]);
        // As Active Directory writes them.
        assert!(Elements(b"\x04\x84\0\0\0\x01a").eq([(4, &b"a"[..])]));
        assert!(!Elements(b"\x04\x02a").is_whole() && !Elements(b"\x30\x80\0\0").is_whole());
    }
}
