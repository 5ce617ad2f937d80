//! What all record formats share: blanks, colons, ids and lists of names.

use std::ops::Range;

use super::Skip;
use super::split::{self, Split};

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

/// The fields of a line that are still to be read.
pub(super) struct Fields<'a> {
    parts: Split<'a, b':'>,
    has_newline: bool,
}

impl<'a> Fields<'a> {
    /// The line's name, and the fields after it.
    #[inline(always)]
    pub fn after_name(line: &'a [u8]) -> Result<(&'a [u8], Self), Skip> {
        let mut fields = Self { parts: Split::new(trim(line)), has_newline: line.ends_with(b"\n") };
        match fields.peek_rest().first() {
            None | Some(b'#') => Err(Skip::Comment),
            Some(b':') => Err(Skip::EmptyName),
            Some(b'+' | b'-') => Err(Skip::SignedName),
            // A whole file with such line ends is one line, whose fields belong to many entries.
            Some(_) if !fields.has_newline && fields.peek_rest().contains(&b'\r') => {
                Err(Skip::EndsInCr)
            }
            Some(_) => Ok((fields.required()?, fields)),
        }
    }

    #[inline(always)]
    pub fn required(&mut self) -> Result<&'a [u8], Skip> {
        self.parts.next().ok_or_else(|| self.too_few())
    }

    /// A field that a whole line may leave out.
    #[inline(always)]
    pub fn optional(&mut self) -> Result<&'a [u8], Skip> {
        self.parts.next().map_or_else(|| self.last(), Ok)
    }

    /// The last field, colons and all. Only a line that has its newline may leave it out: any
    /// other may have been cut short in the middle of an earlier field.
    #[inline]
    pub fn last(&self) -> Result<&'a [u8], Skip> {
        self.parts.rest().or(self.has_newline.then_some(&[])).ok_or(Skip::CutShort)
    }

    #[inline(always)]
    pub fn id(&mut self, bad: Skip) -> Result<u32, Skip> {
        let id = decimal(trim_start(self.required()?)).and_then(|id| u32::try_from(id).ok());
        // To `setuid` and `chown`, all ones means "leave as it is".
        id.filter(|&id| id != u32::MAX).ok_or(bad)
    }

    #[inline]
    pub fn peek_rest(&self) -> &'a [u8] {
        self.parts.rest().unwrap_or_default()
    }

    #[inline(always)]
    pub fn has_several_left(&self) -> bool {
        self.parts.clone().next().is_some_and(|field| field.len() < self.peek_rest().len())
    }

    pub fn too_few(&self) -> Skip {
        if self.has_newline { Skip::TooFewFields } else { Skip::CutShort }
    }
}

/// One or more digits and nothing else.
#[inline]
pub(super) fn decimal(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| u64::from(byte - b'0'));
    // Nineteen digits cannot overflow, and checking each step would double their cost.
    let (first, more) = digits.split_at_checked(19).unwrap_or((digits, &[]));
    let number = first.iter().try_fold(0, |number, byte| Some(number * 10 + digit(byte)?))?;
    more.iter().try_fold(number, |number, byte| number.checked_mul(10)?.checked_add(digit(byte)?))
}

/// A comma-separated list. It yields each name without the blanks around it, and no empty ones.
#[derive(Clone, Debug, Default)]
pub struct Names<'a>(Split<'a, b','>);

impl<'a> Names<'a> {
    #[inline]
    pub fn new(list: &'a [u8]) -> Self {
        Self(Split::new(list))
    }

    /// The names still to come, as they stand in the line.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0.rest().unwrap_or_default()
    }

    /// Shows `visit` where in [`Self::as_bytes`] each name stands. For a long list this takes a
    /// third of the instructions that iterating does.
    #[inline(always)]
    pub fn try_each_range<E>(
        self,
        mut visit: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let all = self.as_bytes();
        let has_blanks = all.iter().fold(u8::MAX, |least, &byte| least.min(byte)) <= b' ';
        if !has_blanks {
            return split::try_each_range(b',', all, |part| {
                if part.is_empty() { Ok(()) } else { visit(part) }
            });
        }
        self.into_iter().try_for_each(|name| {
            let start = name.as_ptr().addr() - all.as_ptr().addr();
            visit(start..start + name.len())
        })
    }
}

impl<'a> Iterator for Names<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.0.by_ref().map(trim).find(|name| !name.is_empty())
    }
}
