//! Making an image from a text.

use std::hint;

use super::format::{
    self, BLOCK_BYTES, CHECKSUM_BYTES, HEADER_BYTES, Header, SLOT_BYTES, Slot, Table, WORD_BYTES,
};
use crate::memory::push;
use crate::record::lines;
use crate::scan::drop_repeats;
use crate::sort::sort_by_key;
use crate::{Buffer, Error, Key, Map, Result, Text};

const NAMES_A_BATCH: usize = 256;

/// A line's name or id, or one name in a group's member list.
#[derive(Clone, Copy)]
struct Entry {
    /// The key's hash, and where the line or the member's name stands in the text.
    slot: Slot,
    /// The line's id, if it has one.
    id: u32,
}

#[derive(Default)]
struct Entries {
    names: Vec<Entry>,
    ids: Vec<Entry>,
    members: Vec<Entry>,
}

/// The bytes of an image of `text`, or [`Error::Changing`] if its stamp cannot vouch for them.
pub fn build(text: &Text) -> Result<Buffer> {
    if !text.is_stable() {
        return Err(Error::Changing);
    }
    let map = text.map();
    let mut image = text.read_consistently(|| {
        let mut image = Buffer::new(map);
        image.pad_to(HEADER_BYTES)?;
        text.append_to(&mut image)?;
        Ok(image)
    })?;
    let text_section = HEADER_BYTES..image.len();
    let all_lines = image.get(text_section.clone()).unwrap_or_default();
    let entries = gather(map, all_lines)?;
    let name_of = |entry: &Entry| map.keys(part(all_lines, entry.slot)).map(|keys| keys.name);
    let names = line_slots(map, entries.names, &|a, b| name_of(a) == name_of(b))?;
    let ids = line_slots(map, entries.ids, &|a, b| a.id == b.id)?;
    let (members, lists) = member_lists(map, all_lines, entries.members)?;

    let header = Header {
        identity: text.stamp().into(),
        text: text_section,
        names: append_table(&mut image, names)?,
        ids: append_table(&mut image, ids)?,
        members: append_table(&mut image, members)?,
        lists: image.len()..image.len() + lists.len(),
    };
    image.reserve(lists.len() + header.blocks() * CHECKSUM_BYTES)?;
    image.append(&lists)?;
    image.iter_mut().zip(header.encode(map)).for_each(|(byte, value)| *byte = value);
    seal(&mut image)?;
    Ok(image)
}

/// Appends the checksums of a header and its sections.
pub fn seal(image: &mut Buffer) -> Result<()> {
    let (end, digest) = (image.len(), format::header_digest(image));
    for (number, start) in (0..end).step_by(BLOCK_BYTES).enumerate() {
        let block = image.get(start..end.min(start + BLOCK_BYTES)).unwrap_or_default();
        image.append(&format::checksum(digest, number, block))?;
    }
    Ok(())
}

fn gather(map: Map, text: &[u8]) -> Result<Entries> {
    let mut entries = Entries::default();
    for line in lines(text) {
        let Ok(keys) = map.keys(line) else { continue };
        let entry = |key, part: &[u8]| -> Result<Entry> {
            let offset = narrow(part.as_ptr().addr() - text.as_ptr().addr())?;
            let slot = Slot { hash: format::hash(key), offset, len: narrow(part.len())? };
            Ok(Entry { slot, id: keys.id.unwrap_or_default() })
        };
        push(&mut entries.names, entry(Key::Name(keys.name), line)?)?;
        if let Some(id) = keys.id {
            push(&mut entries.ids, entry(Key::Id(id), line)?)?;
        }
        for member in keys.members {
            push(&mut entries.members, entry(Key::Name(member), member)?)?;
        }
    }
    Ok(entries)
}

fn part(text: &[u8], slot: Slot) -> &[u8] {
    let start = slot.offset as usize;
    text.get(start..start + slot.len as usize).unwrap_or_default()
}

type SameKey<'a> = &'a dyn Fn(&Entry, &Entry) -> bool;
type VisitKey<'a> = &'a mut dyn FnMut(Slot, &[Entry]) -> Result<()>;

/// Sorts by hash, and then as in the file.
#[inline(never)]
fn sort(entries: &mut [Entry]) {
    sort_by_key(entries, &|entry| entry.slot.rank());
}

/// Shows `visit` the first slot and all the entries of each key in `sorted`.
fn each_key(sorted: &mut [Entry], same_key: SameKey<'_>, visit: VisitKey<'_>) -> Result<()> {
    let mut collisions = Vec::new();
    for mut same_hash in sorted.chunk_by_mut(|a, b| a.slot.hash == b.slot.hash) {
        // A hash nearly always belongs to one key, so this loop runs once.
        while let Some(&first) = same_hash.first() {
            let mut count = 1;
            for at in 1..same_hash.len() {
                match same_hash.get(at) {
                    Some(entry) if !same_key(&first, entry) => push(&mut collisions, *entry)?,
                    _ => {
                        same_hash.swap(count, at);
                        count += 1;
                    }
                }
            }
            let (of_key, rest) = same_hash.split_at_mut(count);
            visit(first.slot, of_key)?;
            rest.copy_from_slice(&collisions);
            collisions.clear();
            same_hash = rest;
        }
    }
    Ok(())
}

/// The lines that count for each key. Thousands of duplicates would push other keys far from their
/// homes.
fn line_slots(map: Map, mut entries: Vec<Entry>, same_key: SameKey<'_>) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    slots.try_reserve_exact(entries.len())?;
    let most = if map.every_line_counts() { usize::MAX } else { 1 };
    sort(&mut entries);
    each_key(&mut entries, same_key, &mut |_, lines| {
        lines.iter().take(most).try_for_each(|line| push(&mut slots, line.slot))
    })?;
    Ok(slots)
}

/// The lists section, with one list for each member, and the slots that point at them.
fn member_lists(map: Map, text: &[u8], mut members: Vec<Entry>) -> Result<(Vec<Slot>, Buffer)> {
    let (mut slots, mut lists, mut gids) = (Vec::new(), Buffer::new(map), Vec::new());
    let same_name = |a: &Entry, b: &Entry| part(text, a.slot) == part(text, b.slot);
    let mut add_list = |first: Slot, memberships: &[Entry]| {
        gids.clear();
        gids.try_reserve(memberships.len())?;
        gids.extend(memberships.iter().map(|membership| membership.id));
        drop_repeats(&mut gids)?;

        let start = lists.len();
        append_list(&mut lists, part(text, first), &gids)?;
        let offset = narrow(start / WORD_BYTES)?;
        let len = narrow((lists.len() - start) / WORD_BYTES)?;
        push(&mut slots, Slot { hash: first.hash, offset, len })
    };
    sort(&mut members);
    // In hash order the names lie all over the text. Touching a few hundred in one tight loop lets
    // their cache misses overlap, which those of the comparisons do not.
    let batch_bits = 32_u32.saturating_sub((members.len() / NAMES_A_BATCH).max(1).ilog2());
    let batch_of = |entry: &Entry| u64::from(entry.slot.hash) >> batch_bits;
    for batch in members.chunk_by_mut(|a, b| batch_of(a) == batch_of(b)) {
        let first_bytes = batch.iter().filter_map(|entry| text.get(entry.slot.offset as usize));
        hint::black_box(first_bytes.fold(0, |sum, byte| sum ^ byte));
        each_key(batch, &same_name, &mut add_list)?;
    }
    Ok((slots, lists))
}

fn append_list(lists: &mut Buffer, name: &[u8], gids: &[u32]) -> Result<()> {
    lists.append(&narrow(name.len())?.to_le_bytes())?;
    lists.append(name)?;
    let padding = name.len().next_multiple_of(WORD_BYTES) - name.len();
    lists.append([0; WORD_BYTES].get(..padding).unwrap_or_default())?;
    gids.iter().try_for_each(|gid| lists.append(&gid.to_le_bytes()))
}

/// Lays out sorted `slots` with gaps, each at its home or as soon after it as is free.
fn append_table(image: &mut Buffer, slots: Vec<Slot>) -> Result<Table> {
    // With a fifth of the homes spare, a slot stands two places from its home on average.
    let homes = slots.len() as u64 + slots.len() as u64 / 4;
    let positions = || {
        slots.iter().scan(0, |free, slot| {
            let position = format::home(slot.hash, homes).max(*free);
            *free = position + 1;
            Some(position)
        })
    };
    let start = image.len();
    image.pad_to(start + positions().last().map_or(0, |last| last + 1) * SLOT_BYTES)?;
    let (rows, _) = image.get_mut(start..).unwrap_or_default().as_chunks_mut::<SLOT_BYTES>();
    for (slot, position) in slots.iter().zip(positions()) {
        let row = rows.get_mut(position).ok_or(Error::TooLarge)?;
        row.copy_from_slice(slot.encode().as_flattened());
    }
    Ok(Table { homes, bytes: start..image.len() })
}

fn narrow(number: usize) -> Result<u32> {
    number.try_into().or(Err(Error::TooLarge))
}
