//! Making one text of another, by copying from it and inserting. It takes linear time, whatever the
//! order of the lines.

use std::io::{self, BufRead, Read, Write};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use nsscache_common::limited;
use nsscache_common::record::{claimed_name, first_line};

/// A changed line beyond this is compared member by member, since a group's can take megabytes.
const LONG_LINE_BYTES: usize = 256;

const MAX_STEP_BYTES: u64 = 64;

enum Step {
    /// These bytes of the old text.
    Copy(Range<usize>),
    /// These bytes of the new text.
    Insert(Range<usize>),
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Line,
    Member,
}

impl Unit {
    fn first(self, text: &[u8]) -> &[u8] {
        match self {
            Self::Line => first_line(text),
            Self::Member => text.split_inclusive(|&byte| byte == b',').next().unwrap_or_default(),
        }
    }

    /// What an item of the new text is looked up by in the old one.
    fn key(self, item: &[u8]) -> &[u8] {
        if self == Self::Line { claimed_name(item) } else { item }
    }
}

struct Differ<'a> {
    old: &'a [u8],
    new: &'a [u8],
    steps: Vec<Step>,
}

impl<'a> Differ<'a> {
    fn compare(&mut self, unit: Unit, old: Range<usize>, new: Range<usize>) {
        let (mut old_at, mut new_at, mut starts) = (old.start, new.start, None);
        let (old_text, new_text) = (&self.old[..old.end], &self.new[..new.end]);
        while new_at < new.end {
            let item = unit.first(&new_text[new_at..]);
            let own = new_at..new_at + item.len();
            new_at = own.end;
            if !old_text[old_at..].starts_with(item) {
                let starts = starts.get_or_insert_with(|| starts_in(unit, old_text, old.start));
                let Some(&start) = starts.get(unit.key(item)) else {
                    self.push(Step::Insert(own));
                    continue;
                };
                let earlier = start..start + unit.first(&old_text[start..]).len();
                old_at = start;
                if old_text[earlier.clone()] != *item {
                    old_at = earlier.end;
                    match item.len() > LONG_LINE_BYTES {
                        true => self.compare(Unit::Member, earlier, own),
                        false => self.push(Step::Insert(own)),
                    }
                    continue;
                }
            }
            self.push(Step::Copy(old_at..old_at + item.len()));
            old_at += item.len();
        }
    }

    fn push(&mut self, step: Step) {
        match (self.steps.last_mut(), step) {
            (Some(Step::Copy(last)), Step::Copy(next))
            | (Some(Step::Insert(last)), Step::Insert(next))
                if last.end == next.start =>
            {
                last.end = next.end;
            }
            (_, step) => self.steps.push(step),
        }
    }
}

fn starts_in(unit: Unit, text: &[u8], mut at: usize) -> HashMap<&[u8], usize> {
    let mut starts = HashMap::default();
    while at < text.len() {
        let item = unit.first(&text[at..]);
        starts.entry(unit.key(item)).or_insert(at);
        at += item.len();
    }
    starts
}

/// Gives the size of the patch.
pub fn write(old: &[u8], new: &[u8], patch: &mut impl Write) -> io::Result<usize> {
    let mut differ = Differ { old, new, steps: Vec::new() };
    differ.compare(Unit::Line, 0..old.len(), 0..new.len());
    let mut size = 0;
    let mut put = |bytes: &[u8]| patch.write_all(bytes).map(|()| size += bytes.len());
    for step in differ.steps {
        match step {
            Step::Copy(range) => put(format!("copy {} {}\n", range.start, range.len()).as_bytes())?,
            Step::Insert(range) => {
                put(format!("insert {}\n", range.len()).as_bytes())?;
                put(&new[range])?;
            }
        }
    }
    put(b"end\n").map(|()| size)
}

/// Writes at most `size` bytes. If `old` is not the text that the patch was made from, the result is
/// wrong, so the caller has to check it.
pub fn apply(patch: &mut impl BufRead, old: &[u8], size: u64, new: &mut impl Write) -> Result<()> {
    let mut left = size;
    let mut parse_length = |text: &str| {
        let length = text.parse()?;
        left = left.checked_sub(length).context("a text grows beyond its stated size")?;
        anyhow::Ok(length)
    };
    loop {
        let line = limited::read_line(&mut *patch, MAX_STEP_BYTES)?;
        match str::from_utf8(&line)?.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["copy", start, length] => {
                let rest = old.get(start.parse::<usize>()?..).unwrap_or_default();
                io::copy(&mut rest.take(parse_length(length)?), new)?;
            }
            ["insert", length] => {
                let mut inserted = patch.by_ref().take(parse_length(length)?);
                io::copy(&mut inserted, new)?;
                ensure!(inserted.limit() == 0, "it ends early");
            }
            ["end"] => return Ok(()),
            [] => bail!("it ends early"),
            _ => bail!("a step of a patch is malformed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the size of the patch.
    fn round_trip(old: &[u8], new: &[u8]) -> usize {
        let (mut patch, mut made) = (Vec::new(), Vec::new());
        assert_eq!(write(old, new, &mut patch).unwrap(), patch.len());
        apply(&mut &patch[..], old, new.len() as u64, &mut made).unwrap();
        assert!(made == new, "{} from {}", new.escape_ascii(), old.escape_ascii());
        patch.len()
    }

    #[test]
    fn any_text_is_made_of_any_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        let long = "m,n,".repeat(70);
        let pieces = ["a:", "b:", "a", ",", "\n", "\n", "\r\n", "x", "\0", "#", &long];
        let mut text = || -> String {
            (0..rng.usize(..25)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
        };
        for _ in 0..5_000 {
            round_trip(text().as_bytes(), text().as_bytes());
        }
    }

    #[test]
    fn a_small_change_is_small_also_within_a_huge_line() {
        let text = |gone: &[u32]| {
            let users = || (0..10_000).filter(|n| !gone.contains(n)).map(|n| format!("u{n}"));
            let own: String = users().map(|user| format!("{user}:*:1:\n")).collect();
            format!("all:*:2:{}\n{own}", users().collect::<Vec<_>>().join(",")).into_bytes()
        };
        for gone in [&[0][..], &[9_999], &[7, 5_000, 9_000]] {
            assert!(round_trip(&text(&[]), &text(gone)) < 200);
            assert!(round_trip(&text(gone), &text(&[])) < 300);
        }
    }

    #[test]
    fn a_patch_cannot_write_more_than_is_stated() {
        for patch in ["copy 0 3\ncopy 0 3\nend\n", "insert 6\nabcdefend\n"] {
            let error = apply(&mut patch.as_bytes(), b"abc", 5, &mut Vec::new()).unwrap_err();
            assert!(error.to_string().contains("beyond its stated size"));
        }
    }
}
