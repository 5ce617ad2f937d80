//! Splitting a line into many short parts.
//!
//! Parts are a few bytes long, so a search for each would be mostly set-up and mispredicted
//! branches. This marks all the separators of 64 bytes at once, and then takes one bit a part.

use std::ops::Range;

use wide::u8x16;

const BLOCK: usize = 64;
const LANES: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Split<'a, const SEPARATOR: u8> {
    bytes: &'a [u8],
    /// Where the next part starts. It is past the end once the last part is taken.
    start: usize,
    /// How many bytes have been marked, in whole blocks.
    marked: usize,
    /// The separators of the last marked block that are still to come.
    marks: u64,
}

impl<'a, const SEPARATOR: u8> Split<'a, SEPARATOR> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, start: 0, marked: 0, marks: 0 }
    }

    /// The parts still to come, with their separators, if there are any.
    #[inline]
    pub fn rest(&self) -> Option<&'a [u8]> {
        self.bytes.get(self.start..)
    }
}

impl<'a, const SEPARATOR: u8> Iterator for Split<'a, SEPARATOR> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.marks == 0 && self.marked < self.bytes.len() {
            self.marks = mark_out_of_line(SEPARATOR, self.bytes, self.marked);
            self.marked += BLOCK;
        }
        let end = match self.marks {
            0 => self.bytes.len(),
            marks => self.marked - BLOCK + marks.trailing_zeros() as usize,
        };
        self.marks &= self.marks.wrapping_sub(1);
        let part = self.bytes.get(self.start..end)?;
        self.start = end + 1;
        Some(part)
    }
}

/// Shows `visit` the range of each part of `bytes`.
#[inline(always)]
pub(super) fn try_each_range<E>(
    separator: u8,
    bytes: &[u8],
    mut visit: impl FnMut(Range<usize>) -> Result<(), E>,
) -> Result<(), E> {
    let mut start = 0;
    for block in (0..bytes.len()).step_by(BLOCK) {
        let mut marks = mark(separator, bytes, block);
        while marks != 0 {
            let end = block + marks.trailing_zeros() as usize;
            visit(start..end)?;
            (start, marks) = (end + 1, marks & (marks - 1));
        }
    }
    visit(start..bytes.len())
}

/// One bit for each `separator` in the block of `bytes` that begins at `start`.
#[inline(always)]
fn mark(separator: u8, bytes: &[u8], start: usize) -> u64 {
    match bytes.get(start..).and_then(<[u8]>::first_chunk::<BLOCK>) {
        Some(block) => block
            .as_chunks()
            .0
            .iter()
            .rfold(0, |marks, lanes| marks << LANES | mark_vector(separator, lanes)),
        None => mark_last_block(separator, bytes, start),
    }
}

/// A parser takes fields in many places, and each would get a copy of [`mark`].
#[inline(never)]
fn mark_out_of_line(separator: u8, bytes: &[u8], start: usize) -> u64 {
    mark(separator, bytes, start)
}

#[inline]
fn mark_last_block(separator: u8, bytes: &[u8], start: usize) -> u64 {
    let Some(last_start) = bytes.len().checked_sub(LANES) else {
        return bytes.iter().rfold(0, |marks, &byte| marks << 1 | u64::from(byte == separator));
    };
    // Vectors that would pass the end move back to overlap, so no branch depends on the length.
    (0..BLOCK).step_by(LANES).fold(0, |marks, offset| {
        let at = last_start.min(start + offset);
        let lanes = bytes.get(at..).and_then(<[u8]>::first_chunk);
        let found = lanes.map_or(0, |lanes| mark_vector(separator, lanes));
        marks | (found >> (start + offset - at).min(LANES)) << offset
    })
}

#[inline(always)]
fn mark_vector(separator: u8, lanes: &[u8; LANES]) -> u64 {
    u8x16::new(*lanes).simd_eq(u8x16::splat(separator)).to_bitmask().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_as_a_slice_does_at_every_length_and_spacing() {
        for (len, spacing) in (0..200).flat_map(|len| (1..=140).map(move |spacing| (len, spacing)))
        {
            let bytes: Vec<_> =
                (1..=len).map(|at| if at % spacing == 0 { b',' } else { b'a' }).collect();
            let expected = bytes.split(|&byte| byte == b',');
            assert!(
                Split::<b','>::new(&bytes).eq(expected.clone()),
                "{len} bytes, every {spacing}"
            );
            let mut parts = Vec::new();
            let collect = |range| -> Result<(), ()> {
                parts.push(&bytes[range]);
                Ok(())
            };
            try_each_range(b',', &bytes, collect).unwrap();
            assert!(parts.into_iter().eq(expected), "{len} bytes, every {spacing}");
        }
    }
}
