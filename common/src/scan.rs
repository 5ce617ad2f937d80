//! Answers from the text alone: search for the key's bytes, and parse only the lines they are in.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::ControlFlow;

use memchr::{memmem, memrchr};

use crate::memory::push;
use crate::record::{Group, Record, first_line};
use crate::sort::sort_by_key;
use crate::{Buffer, Key, Piece, Result, Text};

/// The first line that `key` finds.
pub fn first(text: &Text, key: Key<'_>) -> Result<Option<Buffer>> {
    let mut digits = [0; 10];
    let needle = match key {
        Key::Name(name) => name,
        Key::Id(id) => decimal(id, &mut digits),
    };
    text.read_consistently(|| {
        let mut found = None;
        lines_holding(text, needle, &mut |line| {
            if !text.map().matches(line, key) {
                return Ok(ControlFlow::Continue(()));
            }
            found = Some(Buffer::copy_of(text.map(), line)?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    })
}

/// The lines that count for this name, in file order.
pub fn all_named(text: &Text, name: &[u8]) -> Result<Buffer> {
    text.read_consistently(|| {
        let mut found = Buffer::new(text.map());
        lines_holding(text, name, &mut |line| {
            let counts = found.is_empty() || text.map().every_line_counts();
            if counts && text.map().matches(line, Key::Name(name)) {
                found.append(line)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found)
    })
}

/// The gids of the groups that list `user`, each once, in file order.
pub fn gids_of(text: &Text, user: &[u8]) -> Result<Vec<u32>> {
    text.read_consistently(|| {
        let mut gids = Vec::new();
        lines_holding(text, user, &mut |line| {
            if let Ok(mut keys) = text.map().keys(line)
                && let Some(gid) = keys.id
                && keys.members.any(|member| member == user)
            {
                push(&mut gids, gid)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        drop_repeats(&mut gids)?;
        Ok(gids)
    })
}

/// The same gids, and the names of the first lines that have them or `primary`, in one pass. The module
/// never calls this, as it allocates unchecked.
pub fn groups_of(
    text: &Text,
    user: &[u8],
    primary: Option<u32>,
) -> Result<(Vec<u32>, Vec<Vec<u8>>)> {
    let finder = memmem::Finder::new(user);
    text.read_consistently(|| {
        let (mut gids, mut all_names, mut all) = (Vec::new(), Vec::new(), Vec::new());
        text.each_line(|_, line, dropped| {
            let Some(mut group) = Group::parse(line).ok().filter(|_| dropped.is_none()) else {
                return;
            };
            let is_hers = finder.find(line).is_some() && group.members.any(|it| it == user);
            gids.extend(is_hers.then_some(group.gid));
            all.push((group.gid, all_names.len()..all_names.len() + group.name.len()));
            all_names.extend_from_slice(group.name);
        })?;
        drop_repeats(&mut gids)?;
        let mut unnamed = BTreeSet::from_iter(gids.iter().copied().chain(primary));
        let first = all.into_iter().filter(|(gid, _)| unnamed.remove(gid));
        Ok((gids, first.filter_map(|(_, name)| Some(all_names.get(name)?.into())).collect()))
    })
}

/// Keeps the first of each gid, in order, in time that stays near linear.
pub(crate) fn drop_repeats(gids: &mut Vec<u32>) -> Result<()> {
    if gids.is_sorted_by(|a, b| a < b) {
        return Ok(());
    }
    // A pair is sorted by its gid, and then rotated so that the same sort orders it by position.
    let mut numbered = Vec::new();
    numbered.try_reserve_exact(gids.len())?;
    numbered.extend(gids.drain(..).zip(0..).map(|(gid, position)| u64::from(gid) << 32 | position));
    let sort = |pairs: &mut [u64]| sort_by_key(pairs, &|&pair| pair);
    sort(&mut numbered);
    numbered.dedup_by_key(|pair| *pair >> 32);
    numbered.iter_mut().for_each(|pair| *pair = pair.rotate_left(32));
    sort(&mut numbered);
    gids.extend(numbered.iter().map(|&pair| pair as u32));
    Ok(())
}

/// Shows `visit` each line that has `needle` in it.
pub fn lines_holding(
    text: &Text,
    needle: &[u8],
    visit: &mut dyn FnMut(&[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let finder = memmem::Finder::new(needle);
    text.walk(&mut |piece| {
        let Piece::Lines(mut rest) = piece else { return Ok(ControlFlow::Continue(())) };
        while !rest.is_empty()
            && let Some(before) = finder.find(rest).and_then(|hit| rest.get(..hit))
        {
            let start = memrchr(b'\n', before).map_or(0, |newline| newline + 1);
            let line = first_line(rest.get(start..).unwrap_or_default());
            if visit(line)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            rest = rest.get(start + line.len()..).unwrap_or_default();
        }
        Ok(ControlFlow::Continue(()))
    })
}

fn decimal(id: u32, digits: &mut [u8; 10]) -> &[u8] {
    let mut unused = digits.as_mut_slice();
    // Ten digits hold any u32.
    let _ = write!(unused, "{id}");
    let unused = unused.len();
    digits.get(..digits.len() - unused).unwrap_or_default()
}
