//! The bytes of an image, as `docs/reference/index-format.md` describes them.
//! Numbers are little-endian.

use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Error, Key, Map, Stamp};

const MAGIC: [u8; 8] = *b"NSSCIDX\0";

/// This changes with the layout, and with any rule of parsing: the tables list lines that parse.
const VERSION: u64 = 1;

const HEADER_WORDS: usize = 15;
pub const HEADER_BYTES: usize = HEADER_WORDS * 8;

/// What one checksum covers: a page, so checking reads no more than the lookup faults in.
pub const BLOCK_BYTES: usize = 4096;
pub const CHECKSUM_BYTES: usize = 8;

pub const SLOT_BYTES: usize = 12;

/// The unit of the lists section.
pub const WORD_BYTES: usize = 4;

/// Why an image gave no answer. The text still can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    Damaged,
    OtherVersion,
    Unreadable(Error),
}

impl From<Error> for Unusable {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

/// Which text an image was made from. The device is left out: its number differs between boots
/// and containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub size: u64,
    pub inode: u64,
    pub mtime: i64,
    pub ctime: i64,
}

impl From<Stamp> for Identity {
    fn from(Stamp { size, inode, mtime, ctime, .. }: Stamp) -> Self {
        Self { size, inode, mtime, ctime }
    }
}

pub struct Table {
    /// How many slots a hash can start its search at.
    pub homes: u64,
    pub bytes: Range<usize>,
}

/// The sections follow the header and each other in the order of these fields.
pub struct Header {
    pub identity: Identity,
    pub text: Range<usize>,
    pub names: Table,
    pub ids: Table,
    pub members: Table,
    pub lists: Range<usize>,
}

impl Header {
    pub fn encode(&self, map: Map) -> impl Iterator<Item = u8> + use<> {
        let words: [u64; HEADER_WORDS] = [
            u64::from_le_bytes(MAGIC),
            VERSION,
            map_tag(map),
            self.identity.size,
            self.identity.inode,
            self.identity.mtime.cast_unsigned(),
            self.identity.ctime.cast_unsigned(),
            self.text.len() as u64,
            self.names.homes,
            self.names.bytes.len() as u64,
            self.ids.homes,
            self.ids.bytes.len() as u64,
            self.members.homes,
            self.members.bytes.len() as u64,
            self.lists.len() as u64,
        ];
        words.into_iter().flat_map(u64::to_le_bytes)
    }

    /// Reads the header of `image`, and checks that the sections and their checksums fill it.
    pub fn decode(image: &[u8], map: Map) -> Result<Self, Unusable> {
        let words = image.as_chunks::<8>().0.first_chunk::<HEADER_WORDS>();
        let [magic, version, tag, size, inode, mtime, ctime, sections @ ..] =
            words.ok_or(Unusable::Damaged)?.map(u64::from_le_bytes);
        if magic.to_le_bytes() != MAGIC {
            return Err(Unusable::Damaged);
        } else if version != VERSION {
            return Err(Unusable::OtherVersion);
        } else if tag != map_tag(map) {
            return Err(Unusable::Damaged);
        }
        let [text, name_homes, names, id_homes, ids, member_homes, members, lists] = sections;
        let mut end = HEADER_BYTES;
        let mut section = |len: u64| -> Result<_, Unusable> {
            let start = end;
            let fits = usize::try_from(len).ok().filter(|&len| len <= image.len() - start);
            end += fits.ok_or(Unusable::Damaged)?;
            Ok(start..end)
        };
        let (mtime, ctime) = (mtime.cast_signed(), ctime.cast_signed());
        let header = Self {
            identity: Identity { size, inode, mtime, ctime },
            text: section(text)?,
            names: Table { homes: name_homes, bytes: section(names)? },
            ids: Table { homes: id_homes, bytes: section(ids)? },
            members: Table { homes: member_homes, bytes: section(members)? },
            lists: section(lists)?,
        };
        let is_whole = image.len() - end == header.blocks() * CHECKSUM_BYTES;
        is_whole.then_some(header).ok_or(Unusable::Damaged)
    }

    /// Where the checked bytes end and their checksums begin.
    pub fn checksums_start(&self) -> usize {
        self.lists.end
    }

    pub fn blocks(&self) -> usize {
        self.checksums_start().div_ceil(BLOCK_BYTES)
    }
}

fn map_tag(map: Map) -> u64 {
    map.name().bytes().rev().fold(0, |tag, byte| tag << 8 | u64::from(byte))
}

/// Seeds every checksum, so that a block of another image cannot pass as one of this image.
pub fn header_digest(image: &[u8]) -> u64 {
    xxh3_64(image.get(..HEADER_BYTES).unwrap_or_default())
}

pub fn checksum(header_digest: u64, number: usize, block: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_64_with_seed(block, header_digest.wrapping_add(number as u64)).to_le_bytes()
}

pub fn hash(key: Key<'_>) -> u32 {
    let hash = match key {
        Key::Name(name) => xxh3_64(name),
        Key::Id(id) => xxh3_64(&id.to_le_bytes()),
    };
    (hash >> 32) as u32
}

/// The first slot in which `hash` can stand. It grows with the hash, so a table stays sorted.
pub fn home(hash: u32, homes: u64) -> usize {
    ((u128::from(hash) * u128::from(homes)) >> 32) as usize
}

/// One row of a table. It points at a line, in bytes, or at a member's list, in words.
#[derive(Clone, Copy)]
pub struct Slot {
    pub hash: u32,
    pub offset: u32,
    /// Zero in an empty slot.
    pub len: u32,
}

impl Slot {
    pub fn encode(self) -> [[u8; 4]; 3] {
        [self.hash, self.offset, self.len].map(u32::to_le_bytes)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [hash, offset, len] = bytes.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        Some(Self { hash, offset, len })
    }

    /// Orders by hash, and then as in the file.
    pub fn rank(self) -> u64 {
        u64::from(self.hash) << 32 | u64::from(self.offset)
    }
}
