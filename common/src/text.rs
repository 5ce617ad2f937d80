//! Reading an open text in bounded memory. It is never mapped: people truncate it in place, and
//! a mapping would turn that into SIGBUS.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::sleep;

use memchr::{memchr, memrchr};
use nix::errno::Errno;
use nix::sys::uio::pread;

use crate::record::{Skip, first_line, join_continued_lines, lines};
use crate::stamp::TICK;
use crate::{Buffer, Error, MAX_LINE_BYTES, Map, Result, Stamp};

/// This is large enough to make system calls cheap, and small enough to need few fresh pages.
const CHUNK_BYTES: usize = 32 << 10;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Text {
    map: Map,
    file: OwnedFd,
    stamp: Stamp,
    is_stable: bool,
    bytes_read: Cell<u64>,
}

/// A stretch of a text.
pub enum Piece<'a> {
    /// Whole lines. Only the file's last line can lack a newline.
    Lines(&'a [u8]),
    /// The start of one line that no parser may see.
    Dropped(&'a [u8], Skip),
}

type Visit<'v> = &'v mut dyn FnMut(Piece<'_>) -> Result<ControlFlow<()>>;

impl Text {
    pub(crate) fn new(map: Map, file: OwnedFd, stamp: Stamp) -> Self {
        Self { map, file, stamp, is_stable: stamp.is_stable(), bytes_read: Cell::new(0) }
    }

    pub fn map(&self) -> Map {
        self.map
    }

    /// The stamp at the time of opening.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Whether the stamp names this content alone, so that what is read may be remembered by it.
    pub fn is_stable(&self) -> bool {
        self.is_stable
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read.get()
    }

    /// A text that changed a moment ago and stops in mid-line may have its writer at work, so it
    /// has to stay as it is for a tick.
    pub(crate) fn check_writer_is_done(&self) -> Result<()> {
        const STEPS: u32 = 20;
        let mut last = [0];
        if !self.is_stable {
            self.fill(&mut last, self.stamp.size.saturating_sub(1))?;
        }
        for _ in 0..STEPS {
            if last == *b"\n" || self.is_stable || self.stamp.is_stable() {
                break;
            }
            sleep(TICK / STEPS);
            self.check_unchanged()?;
        }
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        let now = Stamp::of(self)?;
        let is_same = (now.size, now.mtime) == (self.stamp.size, self.stamp.mtime);
        is_same.then_some(()).ok_or(Error::Changing)
    }

    /// What `read` gives for one version of the text, or [`Error::Changing`].
    pub fn read_consistently<T: PartialEq>(&self, read: impl Fn() -> Result<T>) -> Result<T> {
        let first = read()?;
        if self.is_stable && Stamp::of(self)? == self.stamp {
            return Ok(first);
        }
        // The stamp cannot decide: it may miss a write within the tick, and being renamed over
        // changes a file's ctime but not its content. A second reading decides.
        self.check_unchanged()?;
        let second = read()?;
        self.check_unchanged()?;
        (first == second).then_some(first).ok_or(Error::Changing)
    }

    /// Appends all the lines that are not dropped.
    pub fn append_to(&self, buffer: &mut Buffer) -> Result<()> {
        // Beyond the longest line, the size may be mostly lines that are dropped.
        buffer.reserve(self.size_up_to(MAX_LINE_BYTES))?;
        self.walk(&mut |piece| {
            if let Piece::Lines(lines) = piece {
                buffer.append(lines)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Shows `visit` each line, its number, and why it is dropped if it is.
    pub fn each_line(&self, mut visit: impl FnMut(u64, &[u8], Option<Skip>)) -> Result<()> {
        let mut number = 0;
        let mut count_and_visit = |line: &[u8], dropped| {
            number += 1;
            visit(number, line, dropped);
        };
        self.walk(&mut |piece| {
            match piece {
                Piece::Lines(text) => lines(text).for_each(|line| count_and_visit(line, None)),
                Piece::Dropped(start, cause) => count_and_visit(start, Some(cause)),
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Shows `visit` the text from its start, without a byte-order mark, until it breaks off.
    pub fn walk(&self, visit: Visit<'_>) -> Result<()> {
        let mut chunk = Buffer::new(self.map);
        chunk.pad_to(self.size_up_to(CHUNK_BYTES))?;
        let (mut offset, mut carried, mut in_long_line) = (0, 0, false);
        loop {
            let free = chunk.get_mut(carried..).unwrap_or_default();
            let (wanted, got) = (free.len(), self.fill(free, offset)?);
            let filled = carried + got;
            if self.map == Map::Netgroup {
                join_continued_lines(chunk.get_mut(..filled).unwrap_or_default());
            }
            let mut data = chunk.get(..filled).unwrap_or_default();
            if offset == 0 {
                data = without_byte_order_mark(data)?;
            }
            offset += got as u64;
            let at_end = got < wanted || offset >= self.stamp.size;

            if in_long_line {
                let tail = first_line(data);
                in_long_line = !tail.ends_with(b"\n");
                data = data.get(tail.len()..).unwrap_or_default();
            }
            let whole = memrchr(b'\n', data).map_or(0, |newline| newline + 1);
            if data.len() - whole > MAX_LINE_BYTES {
                if visit(Piece::Dropped(data, Skip::TooLong))?.is_break() {
                    return Ok(());
                }
                (data, in_long_line) = (&[], true);
            }
            let (ready, partial) =
                data.split_at_checked(if at_end { data.len() } else { whole }).unwrap_or_default();
            if visit_without_nuls(ready, visit)?.is_break() || at_end {
                return Ok(());
            }

            carried = partial.len();
            chunk.copy_within(filled - carried..filled, 0);
            if carried == chunk.len() {
                let doubled = carried * 2;
                chunk.pad_to(if doubled < MAX_LINE_BYTES {
                    doubled
                } else {
                    MAX_LINE_BYTES + 1
                })?;
            }
        }
    }

    fn size_up_to(&self, limit: usize) -> usize {
        usize::try_from(self.stamp.size).map_or(limit, |size| size.min(limit))
    }

    /// Reads until `buffer` is full or the text ends, at the size it had when opened.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut filled = 0;
        while let Some(free @ [_, ..]) = buffer.get_mut(filled..)
            && offset + (filled as u64) < self.stamp.size
        {
            let at = (offset + filled as u64).try_into().or(Err(Error::TooLarge))?;
            match pread(self, free, at) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(Error::System(errno)),
            }
        }
        self.bytes_read.set(self.bytes_read.get() + filled as u64);
        Ok(filled)
    }
}

impl AsFd for Text {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn without_byte_order_mark(start: &[u8]) -> Result<&[u8]> {
    // Without a mark, UTF-16 shows as ASCII characters that alternate with NULs.
    let pairs = start.as_chunks::<2>().0.first_chunk::<8>();
    let alternates = |nul_first: bool| {
        pairs.is_some_and(|pairs| {
            pairs.iter().all(|&[a, b]| (a == 0) == nul_first && (b == 0) != nul_first)
        })
    };
    if matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) || alternates(true) || alternates(false)
    {
        return Err(Error::Utf16);
    }
    Ok(start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start))
}

fn visit_without_nuls(mut text: &[u8], visit: Visit<'_>) -> Result<ControlFlow<()>> {
    while let Some(before_nul) = memchr(0, text).and_then(|nul| text.get(..nul)) {
        let line_start = memrchr(b'\n', before_nul).map_or(0, |newline| newline + 1);
        let (clean, rest) = text.split_at_checked(line_start).unwrap_or_default();
        let line = first_line(rest);
        if visit(Piece::Lines(clean))?.is_break()
            || visit(Piece::Dropped(line, Skip::Nul))?.is_break()
        {
            return Ok(ControlFlow::Break(()));
        }
        text = rest.get(line.len()..).unwrap_or_default();
    }
    visit(Piece::Lines(text))
}
