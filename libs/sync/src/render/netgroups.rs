//! The netgroup map: a name, and then its triples and the netgroups in it, sorted.

use std::cell::LazyCell;

use foldhash::{HashMap, HashSet};
use nsscache_common::record::{NetgroupMember, NetgroupMembers};
use nsscache_common::{Escaped, Map, has_control};
use nsscache_generation::guard::Guard;
use nsscache_generation::named_lines;

use crate::progress::Summary;
use crate::resolve::ledger::Review;
use crate::resolve::{Inputs, Users, hold_older};
use crate::source::directory::{Age, Netgroup, label};

/// `innetgr` has 1,024 bytes for a member, and ends its walk at a longer one.
const MAX_MEMBER_BYTES: usize = 1000;

const FOREIGN: &str = "dropped from netgroups, since another directory has that user; may_name_users_of can allow that";
const MALFORMED: &str = "dropped from netgroups, since it is neither a name nor one (host,user,domain) of at most 1000 bytes";

pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    mut fetched: Vec<Netgroup>,
    (review, guard): (&Review, &mut Guard),
) -> Vec<u8> {
    let (mut text, mut skipped, mut dropped) =
        (Vec::new(), Summary::of("netgroup"), Summary::of("member"));
    let mut skip =
        |cause, it: &Netgroup| skipped.add(cause, || label("netgroup", &it.name, &it.origin));
    let is_foreign =
        |name: &[u8]| users.named(name).is_some_and(|it| !inputs.rules[0].may_name(it.claim.rank));
    let old_text = inputs.previous.text(Map::Netgroup);
    let old_lines = LazyCell::new(|| HashMap::from_iter(named_lines(Map::Netgroup, old_text)));
    let mut older = Vec::new();
    fetched.sort_unstable_by(|a, b| (&a.name, &a.origin).cmp(&(&b.name, &b.origin)));
    fetched.dedup_by(|a, b| a.origin == b.origin);
    for namesakes in fetched.chunk_by(|a, b| a.name == b.name) {
        let name = &*namesakes[0].name;
        if !is_name(name) {
            let cause = "skipped, since no netgroup can have such a name";
            namesakes.iter().for_each(|it| skip(cause, it));
            continue;
        }
        let mut lines =
            Vec::from_iter(namesakes.iter().map(|it| (line(it, is_foreign, &mut dropped), it)));
        // A newcomer must not take the place of the netgroup that logins and exports go by.
        if lines.len() > 1
            && let Some(old) = old_lines.get(name)
        {
            lines.sort_by_cached_key(|it| words(&it.0).symmetric_difference(&words(old)).count());
        }
        lines[1..].iter().for_each(|(_, it)| skip("skipped, since another has its name", it));
        let last = || old_lines.get(name).copied().unwrap_or_default();
        if lines[0].1.age == Age::Older && lines[0].0 != last() {
            older.push(name);
            lines[0].0 = last().into();
        }
        text.append(&mut lines[0].0);
    }
    for (name, line) in
        named_lines(Map::Netgroup, old_text).filter(|it| review.lacks(Map::Netgroup, it.0))
    {
        older.push(name);
        text.extend_from_slice(line);
    }
    hold_older(guard, "", Map::Netgroup, older);
    [skipped, dropped].iter().for_each(|summary| summary.report(inputs.progress));
    text
}

fn words(line: &[u8]) -> HashSet<&[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect()
}

fn line(netgroup: &Netgroup, is_foreign: impl Fn(&[u8]) -> bool, dropped: &mut Summary) -> Vec<u8> {
    let mut words: Vec<_> = netgroup.members.iter().map(<[u8]>::trim_ascii).collect();
    words.retain(|member| {
        let shown = || format!("\"{}\" of \"{}\"", Escaped(member), Escaped(&netgroup.name));
        fault(member, &is_foreign).map(|cause| dropped.add(cause, shown)).is_none()
    });
    words.sort_unstable();
    words.dedup();
    words.insert(0, &netgroup.name);
    [&words.join(&b' ')[..], b"\n"].concat()
}

fn fault(member: &[u8], is_foreign: impl Fn(&[u8]) -> bool) -> Option<&'static str> {
    let mut unread = NetgroupMembers(member);
    let is_readable = member.len() <= MAX_MEMBER_BYTES && !has_control(member);
    // glibc would read only the first word of a field.
    let is_one_word = |field: &[u8]| !field.trim_ascii().contains(&b' ');
    let has_plain_fields = || member.split(|byte| b"(,)".contains(byte)).all(is_one_word);
    match unread.next().filter(|_| unread.0.is_empty() && is_readable) {
        Some(NetgroupMember::Triple([_, Some(user), _])) if is_foreign(user) => Some(FOREIGN),
        Some(NetgroupMember::Triple(_)) if has_plain_fields() => None,
        Some(NetgroupMember::Nested(name)) if is_name(name) => None,
        _ => Some(MALFORMED),
    }
}

/// A backslash at a line's end would join the next line to it.
fn is_name(name: &[u8]) -> bool {
    !matches!(name, [] | [b'#', ..])
        && name.len() <= MAX_MEMBER_BYTES
        && !has_control(name)
        && !name.starts_with("\u{feff}".as_bytes())
        && !name.iter().any(|byte| b" (),\\".contains(byte))
}
