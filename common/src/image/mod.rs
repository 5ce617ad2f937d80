//! An image: a map's lines and the sorted tables that find them, mapped from an index file or
//! built in memory.

mod build;
mod format;

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{hint, iter};

use memmap2::Mmap;

pub use build::{build, seal};
use format::{BLOCK_BYTES, CHECKSUM_BYTES, Header, SLOT_BYTES, Slot, Table, WORD_BYTES};
pub use format::{Identity, Unusable};

use crate::{Buffer, Error, Key, Map, Piece, Text};

type Result<T> = std::result::Result<T, Unusable>;

enum Storage {
    Mapped(Mmap),
    Owned(Buffer),
}

impl Storage {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping,
            Self::Owned(buffer) => buffer,
        }
    }
}

pub struct Image {
    map: Map,
    storage: Storage,
    header: Header,
    header_digest: u64,
    /// One bit for each block whose checksum has been found right.
    checked: Vec<AtomicU32>,
}

impl Image {
    pub fn from_buffer(map: Map, buffer: Buffer) -> Result<Self> {
        Self::new(map, Storage::Owned(buffer))
    }

    pub(crate) fn from_mapping(map: Map, mapping: Mmap) -> Result<Self> {
        Self::new(map, Storage::Mapped(mapping))
    }

    fn new(map: Map, storage: Storage) -> Result<Self> {
        let header = Header::decode(storage.bytes(), map)?;
        let header_digest = format::header_digest(storage.bytes());
        let words = header.blocks().div_ceil(32);
        let mut checked = Vec::new();
        checked.try_reserve_exact(words).map_err(Error::from)?;
        checked.resize_with(words, AtomicU32::default);
        let image = Self { map, storage, header, header_digest, checked };
        image.read(0..format::HEADER_BYTES)?;
        Ok(image)
    }

    pub fn identity(&self) -> Identity {
        self.header.identity
    }

    /// Offers `take` the lines that have the hash of `key`, until it makes something of one. Hashes
    /// collide, so it has to refuse a line that `key` does not find.
    #[inline]
    pub fn find<T>(
        &self,
        key: Key<'_>,
        mut take: impl FnMut(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let table = match key {
            Key::Name(_) => &self.header.names,
            Key::Id(_) => &self.header.ids,
        };
        for slot in self.slots(table, key) {
            let line = self.target(slot?, &self.header.text, 1)?;
            prefetch(line);
            if let Some(taken) = take(line) {
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }

    /// The lines that count for this name, in file order.
    pub fn all_named(&self, name: &[u8]) -> Result<Buffer> {
        let (key, mut found) = (Key::Name(name), Buffer::new(self.map));
        let failure =
            self.find(key, |line| self.map.matches(line, key).then(|| found.append(line))?.err())?;
        failure.map_or(Ok(found), |error| Err(error.into()))
    }

    /// The gids of the groups that list `user`, each once, in file order.
    pub fn gids_of(&self, user: &[u8]) -> Result<Vec<u32>> {
        let mut gids = Vec::new();
        for slot in self.slots(&self.header.members, Key::Name(user)) {
            let list = self.target(slot?, &self.header.lists, WORD_BYTES)?;
            let (name, words) = split_list(list).ok_or(Unusable::Damaged)?;
            if name == user {
                gids.try_reserve_exact(words.len()).map_err(Error::from)?;
                gids.extend(words.iter().copied().map(u32::from_le_bytes));
                break;
            }
        }
        Ok(gids)
    }

    /// The name of the first line of each id that has one. Each step is taken for all the ids before
    /// the next, so that their cache misses overlap.
    pub fn names_of(&self, ids: impl Iterator<Item = u32> + Clone) -> Result<Vec<Vec<u8>>> {
        let (Header { ids: table, text, .. }, bytes) = (&self.header, self.bytes());
        let home = |id| format::home(format::hash(Key::Id(id)), table.homes);
        touch(ids.clone().filter_map(|id| bytes.get(table.bytes.start + home(id) * SLOT_BYTES)));
        let mut lines = Vec::with_capacity(ids.size_hint().0);
        for key in ids.map(Key::Id) {
            for slot in self.slots(table, key) {
                lines.push((key, self.target(slot?, text, 1)?));
            }
        }
        touch(lines.iter().flat_map(|(_, line)| [line.first(), line.last()]).flatten());
        let mut names = Vec::with_capacity(lines.len());
        // The table has no later line of the same id.
        names.extend(lines.into_iter().filter_map(|(key, line)| {
            Some(self.map.keys(line).ok().filter(|keys| keys.has(key))?.name.into())
        }));
        Ok(names)
    }

    /// Checks every block.
    pub fn check(&self) -> Result<()> {
        self.read(0..self.header.checksums_start()).map(drop)
    }

    /// Whether this image holds exactly the lines of `text`, whatever file it was made from.
    pub fn is_copy_of(&self, text: &Text) -> Result<bool> {
        if self.identity().size != text.stamp().size {
            return Ok(false);
        }
        let own = self.read(self.header.text.clone())?;
        Ok(text.read_consistently(|| {
            let mut unmatched = Some(own);
            text.walk(&mut |piece| {
                if let Piece::Lines(lines) = piece {
                    unmatched = unmatched.and_then(|own| own.strip_prefix(lines));
                }
                Ok(unmatched.map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(())))
            })?;
            Ok(unmatched.is_some_and(<[u8]>::is_empty))
        })?)
    }

    /// Checks all the lines, and says where in [`Self::bytes`] they are.
    pub(crate) fn checked_text(&self) -> Result<Range<usize>> {
        self.read(self.header.text.clone()).map(|_| self.header.text.clone())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// The slots of `table` that carry the hash of `key`.
    #[inline(always)]
    fn slots(&self, table: &Table, key: Key<'_>) -> impl Iterator<Item = Result<Slot>> {
        let hash = format::hash(key);
        let mut numbers = format::home(hash, table.homes)..table.bytes.len() / SLOT_BYTES;
        iter::from_fn(move || {
            loop {
                let start = table.bytes.start + numbers.next()? * SLOT_BYTES;
                let bytes = self.read(start..start + SLOT_BYTES);
                match bytes.and_then(|bytes| Slot::decode(bytes).ok_or(Unusable::Damaged)) {
                    Ok(slot) if slot.len == 0 || slot.hash > hash => return None,
                    Ok(slot) if slot.hash < hash => {}
                    found => return Some(found),
                }
            }
        })
    }

    /// What `slot` points at in `section`, which it counts in units of `unit` bytes.
    #[inline(always)]
    fn target(&self, slot: Slot, section: &Range<usize>, unit: usize) -> Result<&[u8]> {
        let start = u64::from(slot.offset) * unit as u64;
        let end = start + u64::from(slot.len) * unit as u64;
        if end > section.len() as u64 {
            return Err(Unusable::Damaged);
        }
        self.read(section.start + start as usize..section.start + end as usize)
    }

    /// A lookup reads all its bytes through this, which checks each block on first use.
    #[inline(always)]
    fn read(&self, range: Range<usize>) -> Result<&[u8]> {
        for block in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
            let word = self.checked.get(block / 32).ok_or(Unusable::Damaged)?;
            let bit = 1 << (block % 32);
            if word.load(Relaxed) & bit == 0 {
                self.check_block(block).ok_or(Unusable::Damaged)?;
                word.fetch_or(bit, Relaxed);
            }
        }
        self.bytes().get(range).ok_or(Unusable::Damaged)
    }

    #[cold]
    fn check_block(&self, number: usize) -> Option<()> {
        let (blocks, checksums) = self.bytes().split_at_checked(self.header.checksums_start())?;
        let block = blocks.chunks(BLOCK_BYTES).nth(number)?;
        let expected = checksums.as_chunks::<CHECKSUM_BYTES>().0.get(number)?;
        (format::checksum(self.header_digest, number, block) == *expected).then_some(())
    }
}

/// Starts to fetch a line's first kilobyte all at once, so that its cache misses overlap.
#[inline]
fn prefetch(line: &[u8]) {
    touch(line.iter().step_by(64).take(16));
}

#[inline]
fn touch<'a>(bytes: impl Iterator<Item = &'a u8>) {
    hint::black_box(bytes.fold(0, |sum, byte| sum ^ byte));
}

/// A member's name and gids.
fn split_list(list: &[u8]) -> Option<(&[u8], &[[u8; WORD_BYTES]])> {
    let (name_len, rest) = list.split_first_chunk()?;
    let name = rest.get(..u32::from_le_bytes(*name_len) as usize)?;
    let gids = rest.get(name.len().next_multiple_of(WORD_BYTES)..)?;
    Some((name, gids.as_chunks().0))
}
