//! Making an image from a text.

use super::format::{
    self, BLOCK_BYTES, CHECKSUM_BYTES, HEADER_BYTES, Header, SLOT_BYTES, Slot, Table, WORD_BYTES,
};
use crate::memory::push;
use crate::record::lines;
use crate::scan::drop_repeats;
use crate::{Buffer, Error, Key, Map, Result, Text};

/// One name in one group's member list.
struct Membership {
    /// The name's hash, and where it stands in the text.
    name: Slot,
    gid: u32,
}

#[derive(Default)]
struct Entries {
    names: Vec<Slot>,
    ids: Vec<Slot>,
    memberships: Vec<Membership>,
}

/// The bytes of an image of `text`, or [`Error::Changing`] if its stamp cannot vouch for them.
pub fn build(text: &Text) -> Result<Buffer> {
    if !text.is_settled() {
        return Err(Error::Changing);
    }
    let map = text.map();
    let mut image = text.steadily(|| {
        let mut image = Buffer::new(map);
        image.pad_to(HEADER_BYTES)?;
        text.append_to(&mut image)?;
        Ok(image)
    })?;
    let text_section = HEADER_BYTES..image.len();
    let all_lines = image.get(text_section.clone()).unwrap_or_default();
    let entries = gather(map, all_lines)?;
    let (member_slots, lists) = member_lists(map, all_lines, entries.memberships)?;

    let header = Header {
        identity: text.stamp().into(),
        text: text_section,
        names: append_table(&mut image, entries.names)?,
        ids: append_table(&mut image, entries.ids)?,
        members: append_table(&mut image, member_slots)?,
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
    let slot = |key, part: &[u8]| -> Result<Slot> {
        let offset = narrow(part.as_ptr().addr() - text.as_ptr().addr())?;
        Ok(Slot { hash: format::hash(key), offset, len: narrow(part.len())? })
    };
    let mut entries = Entries::default();
    for line in lines(text) {
        let Ok(keys) = map.keys(line) else { continue };
        push(&mut entries.names, slot(Key::Name(keys.name), line)?)?;
        let Some(id) = keys.id else { continue };
        push(&mut entries.ids, slot(Key::Id(id), line)?)?;
        for member in keys.members {
            let name = slot(Key::Name(member), member)?;
            push(&mut entries.memberships, Membership { name, gid: id })?;
        }
    }
    for slots in [&mut entries.names, &mut entries.ids] {
        slots.sort_unstable_by_key(|slot| slot.rank());
    }
    let keys = |slot: &Slot| map.keys(part(text, slot)).ok();
    keep_first_of_each(&mut entries.ids, |slot| keys(slot).map(|keys| keys.id));
    if !map.every_line_counts() {
        keep_first_of_each(&mut entries.names, |slot| keys(slot).map(|keys| keys.name));
    }
    Ok(entries)
}

fn part<'a>(text: &'a [u8], slot: &Slot) -> &'a [u8] {
    let start = slot.offset as usize;
    text.get(start..start + slot.len as usize).unwrap_or_default()
}

/// Drops the duplicates from sorted `slots`. No lookup would reach them, and thousands of one id
/// would push other keys far from their homes.
fn keep_first_of_each<K: Ord>(slots: &mut Vec<Slot>, key: impl Fn(&Slot) -> K) {
    for same_hash in slots.chunk_by_mut(|a, b| a.hash == b.hash) {
        same_hash.sort_unstable_by_key(|slot| (key(slot), slot.offset));
    }
    slots.dedup_by(|later, first| later.hash == first.hash && key(later) == key(first));
}

/// The lists section, with one list for each member, and the slots that point at them.
fn member_lists(
    map: Map,
    text: &[u8],
    mut memberships: Vec<Membership>,
) -> Result<(Vec<Slot>, Buffer)> {
    let name_of = |membership: &Membership| part(text, &membership.name);
    memberships.sort_unstable_by_key(|membership| membership.name.rank());
    let (mut slots, mut lists, mut gids) = (Vec::new(), Buffer::new(map), Vec::new());
    for same_hash in memberships.chunk_by_mut(|a, b| a.name.hash == b.name.hash) {
        // Nearly always one name. The rare others are brought together here.
        if !same_hash.is_sorted_by_key(name_of) {
            same_hash
                .sort_unstable_by_key(|membership| (name_of(membership), membership.name.offset));
        }
        for same_name in same_hash.chunk_by(|a, b| name_of(a) == name_of(b)) {
            let Some(first) = same_name.first() else { continue };
            gids.clear();
            gids.try_reserve(same_name.len())?;
            gids.extend(same_name.iter().map(|membership| membership.gid));
            drop_repeats(&mut gids)?;

            let start = lists.len();
            append_list(&mut lists, name_of(first), &gids)?;
            let offset = narrow(start / WORD_BYTES)?;
            let len = narrow((lists.len() - start) / WORD_BYTES)?;
            push(&mut slots, Slot { hash: first.name.hash, offset, len })?;
        }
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
