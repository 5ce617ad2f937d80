//! What all record formats share: blanks, colons, ids and lists of names.

use super::Skip;

/// C's `isspace`, which unlike Rust's counts the vertical tab.
#[inline]
pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

#[inline]
pub(super) fn trim_start(mut bytes: &[u8]) -> &[u8] {
    while let [first, rest @ ..] = bytes
        && is_blank(*first)
    {
        bytes = rest;
    }
    bytes
}

#[inline]
pub(crate) fn trim(bytes: &[u8]) -> &[u8] {
    let mut bytes = trim_start(bytes);
    while let [rest @ .., last] = bytes
        && is_blank(*last)
    {
        bytes = rest;
    }
    bytes
}

/// Splits around the first `separator`.
///
/// Fields are a few bytes long, so a word at a time beats the set-up of a vector search.
#[inline]
fn split_at(separator: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let around = |at: usize| Some((bytes.get(..at)?, bytes.get(at + 1..)?));
    let (words, tail) = bytes.as_chunks::<8>();
    for (number, word) in words.iter().enumerate() {
        let others = u64::from_le_bytes(*word) ^ (ONES * u64::from(separator));
        // The lowest bit set here is in the first byte of `others` that is zero.
        let zeros = others.wrapping_sub(ONES) & !others & (ONES << 7);
        if zeros != 0 {
            return around(number * 8 + zeros.trailing_zeros() as usize / 8);
        }
    }
    around(words.len() * 8 + tail.iter().position(|&byte| byte == separator)?)
}

/// The fields of a line that are still to be read.
pub(super) struct Fields<'a> {
    /// `None` once the last field is taken.
    rest: Option<&'a [u8]>,
    has_newline: bool,
}

impl<'a> Fields<'a> {
    /// The line's name, and the fields after it.
    #[inline]
    pub fn after_name(line: &'a [u8]) -> Result<(&'a [u8], Self), Skip> {
        let mut fields = Self { rest: Some(trim(line)), has_newline: line.ends_with(b"\n") };
        match fields.peek_rest().first() {
            None | Some(b'#') => Err(Skip::Comment),
            Some(b':') => Err(Skip::EmptyName),
            Some(b'+' | b'-') => Err(Skip::SignedName),
            Some(_) => Ok((fields.required()?, fields)),
        }
    }

    #[inline]
    pub fn required(&mut self) -> Result<&'a [u8], Skip> {
        let rest = self.rest.ok_or_else(|| self.too_few())?;
        let split = split_at(b':', rest);
        self.rest = split.map(|(_, rest)| rest);
        Ok(split.map_or(rest, |(field, _)| field))
    }

    /// A field that a whole line may leave out.
    #[inline]
    pub fn optional(&mut self) -> Result<&'a [u8], Skip> {
        if self.rest.is_some() { self.required() } else { self.last() }
    }

    /// The last field, colons and all. Only a line that has its newline may leave it out: any
    /// other may have been cut short in the middle of an earlier field.
    #[inline]
    pub fn last(&mut self) -> Result<&'a [u8], Skip> {
        self.rest.take().or(self.has_newline.then_some(&[])).ok_or(Skip::CutShort)
    }

    #[inline]
    pub fn id(&mut self, bad: Skip) -> Result<u32, Skip> {
        let id = decimal(trim_start(self.required()?)).and_then(|id| u32::try_from(id).ok());
        // To `setuid` and `chown`, all ones means "leave as it is".
        id.filter(|&id| id != u32::MAX).ok_or(bad)
    }

    #[inline]
    pub fn peek_rest(&self) -> &'a [u8] {
        self.rest.unwrap_or_default()
    }

    pub fn too_few(&self) -> Skip {
        if self.has_newline { Skip::TooFewFields } else { Skip::CutShort }
    }
}

/// One or more digits and nothing else.
#[inline]
pub(super) fn decimal(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0_u64, |number, byte| {
        let digit = byte.is_ascii_digit().then(|| u64::from(byte - b'0'))?;
        number.checked_mul(10)?.checked_add(digit)
    })
}

/// A comma-separated list. It yields each name without the blanks around it, and no empty ones.
#[derive(Clone, Debug, Default)]
pub struct Names<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Names<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        while !self.0.is_empty() {
            let (name, rest) = split_at(b',', self.0).unwrap_or((self.0, &[]));
            self.0 = rest;
            let name = trim(name);
            if !name.is_empty() {
                return Some(name);
            }
        }
        None
    }
}
