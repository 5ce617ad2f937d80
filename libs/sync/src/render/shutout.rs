//! The shutout map: who is locked, has expired or has left, and whose account is to end on a later day.

use std::collections::BTreeMap;
use std::io::Write;

use nsscache_common::Map;
use nsscache_common::record::{Record, Shadow, Shutout};
use nsscache_generation::{Texts, named_lines};

use crate::resolve::ledger::AccountTable;
use crate::resolve::{Inputs, Merged, Users, ids_in};

/// Each user's uid and first day.
#[derive(Default)]
struct Rows<'a>(BTreeMap<&'a [u8], (Option<u32>, i32)>);

impl<'a> Rows<'a> {
    fn of(text: &'a [u8]) -> Self {
        let lines = named_lines(Map::Shutout, text).filter_map(|it| Shutout::parse(it.1).ok());
        Self(lines.map(|it| (it.name, (it.uid, it.day))).collect())
    }

    fn add(&mut self, name: &'a [u8], uid: Option<u32>, day: i32) {
        let (_, first) = self.0.entry(name).or_insert((uid, day));
        *first = day.min(*first);
    }

    /// A day that has come is left out, since it would tell a lock from an expiry.
    fn to_text(&self, today: i32) -> Vec<u8> {
        let mut text = Vec::new();
        for (name, &(uid, day)) in &self.0 {
            let [uid, day] = [uid.map(i64::from), (day > today).then_some(day.into())]
                .map(|it| it.map(|it| it.to_string()).unwrap_or_default());
            text.extend_from_slice(name);
            // Writing to memory cannot fail.
            let _ = writeln!(text, ":{uid}:{day}");
        }
        text
    }
}

pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    merged: &Merged,
    table: &AccountTable,
) -> Vec<u8> {
    let mut rows = Rows::default();
    // Where there is shadow, that keeps the days of those whose entries do not count.
    let last = Rows::of(if inputs.config.has_map(Map::Shadow) {
        &[]
    } else {
        inputs.previous.text(Map::Shutout)
    });
    for user in users.accepted {
        let kept = last
            .0
            .get(&*user.claim.name)
            .filter(|_| merged.is_as_before(&user.claim))
            .map(|it| it.1);
        let day = [user.disabled.map(|_| 0), user.expires, kept].into_iter().flatten().min();
        day.into_iter().for_each(|day| rows.add(&user.claim.name, user.claim.valid_id(), day));
    }
    users.locked_and_skipped.iter().for_each(|(name, uid)| rows.add(name, *uid, 0));
    table.reserved_leavers().for_each(|it| rows.add(&it.holder.name, it.holder.id, 0));
    rows.to_text(inputs.today())
}

/// Adds the ends that shadow has. That comes last, since a guard may have kept some.
pub fn add_shadow_ends(inputs: &Inputs<'_>, texts: &mut Texts) {
    let Some(listed) = texts.get(&Map::Shutout).filter(|_| inputs.config.has_map(Map::Shadow))
    else {
        return;
    };
    let text = |map| texts.get(&map).map_or(inputs.previous.text(map), AsRef::as_ref);
    let (mut rows, ids) =
        (Rows::of(listed), std::cell::LazyCell::new(|| ids_in(text(Map::Passwd))));
    for entry in
        named_lines(Map::Shadow, text(Map::Shadow)).filter_map(|it| Shadow::parse(it.1).ok())
    {
        if let Some((day, (uid, _))) = entry.end().and_then(|day| Some((day, ids.get(entry.name)?)))
        {
            rows.add(entry.name, Some(*uid), day);
        }
    }
    let text = rows.to_text(inputs.today());
    drop(ids);
    texts.insert(Map::Shutout, text.into());
}
