//! The netgroup map: a name, and then its triples and the netgroups in it, sorted.

use foldhash::HashSet;
use nsscache_common::record::{NetgroupMember, NetgroupMembers};
use nsscache_common::{Escaped, Map, has_control};
use nsscache_generation::named_lines;

use super::Inputs;
use crate::Progress;
use crate::source::directory::{Netgroup, label};
use crate::summary::Summary;

/// `innetgr` has 1,024 bytes for a member, and ends its walk at a longer one.
const MAX_MEMBER_BYTES: usize = 1000;

pub fn render(mut fetched: Vec<Netgroup>, inputs: &Inputs<'_>, progress: &dyn Progress) -> Vec<u8> {
    let (mut skipped, mut dropped) = (Summary::of("netgroup"), Summary::of("member"));
    fetched.sort_unstable_by(|a, b| (&a.name, &a.origin).cmp(&(&b.name, &b.origin)));
    fetched.dedup_by(|a, b| a.origin == b.origin);
    let (mut text, mut old_lines) = (Vec::new(), None);
    for namesakes in fetched.chunk_by(|a, b| a.name == b.name) {
        let name = &*namesakes[0].name;
        let mut skip =
            |cause, it: &Netgroup| skipped.add(cause, || label("netgroup", name, &it.origin));
        if !is_name(name) {
            namesakes
                .iter()
                .for_each(|it| skip("skipped, since no netgroup can have such a name", it));
            continue;
        }
        let mut lines: Vec<_> =
            namesakes.iter().map(|it| (line(it, inputs, &mut dropped), it)).collect();
        if lines.len() > 1 {
            // A newcomer must not take the place of the one that logins and exports go by.
            let old = old_lines.get_or_insert_with(|| {
                foldhash::HashMap::from_iter(named_lines(
                    Map::Netgroup,
                    inputs.previous.text(Map::Netgroup),
                ))
            });
            let had = words(old.get(name).copied().unwrap_or_default());
            lines.sort_by_cached_key(|(line, _)| {
                words(line).symmetric_difference(&had).count() * usize::from(!had.is_empty())
            });
            lines[1..].iter().for_each(|(_, it)| skip("skipped, since another has its name", it));
        }
        text.append(&mut lines[0].0);
    }
    [skipped, dropped].iter().for_each(|summary| summary.report(progress));
    text
}

fn words(line: &[u8]) -> HashSet<&[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect()
}

fn line(
    Netgroup { name, members, .. }: &Netgroup,
    inputs: &Inputs<'_>,
    dropped: &mut Summary,
) -> Vec<u8> {
    let mut words: Vec<_> = members.iter().map(<[u8]>::trim_ascii).collect();
    words.retain(|member| {
        let shown = || format!("\"{}\" of \"{}\"", Escaped(member), Escaped(name));
        fault(member, inputs).map(|cause| dropped.add(cause, shown)).is_none()
    });
    words.sort_unstable();
    words.dedup();
    words.insert(0, name);
    [&words.join(&b' ')[..], b"\n"].concat()
}

fn fault(member: &[u8], inputs: &Inputs<'_>) -> Option<&'static str> {
    let mut read = NetgroupMembers(member);
    let first = read
        .next()
        .filter(|_| read.0.is_empty() && member.len() <= MAX_MEMBER_BYTES && !has_control(member));
    // glibc would read only the first word of a field.
    let has_plain_fields = || {
        member.split(|byte| b"(,)".contains(byte)).all(|field| !field.trim_ascii().contains(&b' '))
    };
    match first {
        Some(NetgroupMember::Triple([_, Some(user), _])) if inputs.is_foreign(user) => Some(
            "dropped from netgroups, since another directory has that user; may_name_users_of can allow that",
        ),
        Some(NetgroupMember::Triple(_)) if has_plain_fields() => None,
        Some(NetgroupMember::Nested(name)) if is_name(name) => None,
        _ => Some(
            "dropped from netgroups, since it is neither a name nor one (host,user,domain) of at most 1000 bytes",
        ),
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
