//! The passwd and group maps, and the origin map, which names each user's directory.

use std::io::Write;

use anyhow::Result;
use nsscache_common::record::{self, Record};
use nsscache_common::{Map, without_controls};
use nsscache_generation::guard::{Guard, KeptMembers, hold_members};

use crate::guard::RunFacts;
use crate::progress::DeferredWarnings;
use crate::resolve::ledger::{Assignment, Ledger};
use crate::resolve::{
    Inputs, Listed, Merged, Users, breaks_a_line, directory_of, hold_older, list_members,
};
use crate::source::directory::{Group, User};

pub fn passwd(inputs: &Inputs<'_>, users: &Users<'_>) -> Vec<u8> {
    let (has_shadow, today) = (inputs.config.has_map(Map::Shadow), inputs.today());
    let mut text = Vec::with_capacity(users.accepted.len() * 128);
    for user in users.accepted {
        text.extend_from_slice(&user.claim.name);
        text.push(b':');
        // Only `x` sends pam_unix to the shadow line that locks her, and with no password at all
        // it would ask for none. With no shadow and no PAM, only a `!` keeps sshd from her own keys.
        let is_shut_out = user.disabled.is_some() || user.expires.is_some_and(|day| day <= today);
        text.extend_from_slice(
            match user.password.as_deref().filter(|_| user.disabled.is_none()) {
                _ if is_shut_out && !has_shadow => b"!",
                Some(password) if password.is_empty() || breaks_a_line(password) => b"*",
                password => password.unwrap_or(b"x"),
            },
        );
        // Writing to memory cannot fail.
        let _ = write!(text, ":{}:{}:", user.claim.id.unwrap_or(-1), user.gid.unwrap_or(-1));
        let gecos = without_controls(&user.gecos);
        text.extend(gecos.iter().map(|&byte| if byte == b':' { b' ' } else { byte }));
        text.extend([b":", &*user.home(), b":", &user.shell, b"\n"].concat());
    }
    text
}

/// A group that is held keeps its members in the groups that hold it too, so the text is made again.
pub fn group(
    inputs: &Inputs<'_>,
    resolved @ (_, _, merged): (&Users<'_>, &Assignment<Group>, &Merged),
    ledger: &mut Ledger,
    (guard, facts): (&mut Guard, &mut RunFacts<'_>),
) -> Result<Vec<u8>> {
    let leavers = ledger.users.leavers.clone();
    let (mut text, Listed { objections, older }) =
        group_text(inputs, resolved, ledger, &KeptMembers::default())?;
    facts.objections = objections;
    let kept = hold_members(guard, Map::Group, [inputs.previous.text(Map::Group), &text], facts);
    if !kept.is_empty() {
        ledger.users.leavers = leavers;
        text = group_text(
            &Inputs { progress: &DeferredWarnings::default(), ..*inputs },
            resolved,
            ledger,
            &kept,
        )?
        .0;
    }
    for own in inputs.rules.iter().filter(|own| !merged.is_fallback[usize::from(own.rank)]) {
        let its = older.iter().chain(&merged.older_groups).filter(|it| it.0 == own.rank);
        hold_older(guard, own.key(), Map::Group, its.map(|it| &it.1[..]));
    }
    Ok(text)
}

fn group_text(
    inputs: &Inputs<'_>,
    resolved @ (_, groups, merged): (&Users<'_>, &Assignment<Group>, &Merged),
    ledger: &mut Ledger,
    kept: &KeptMembers,
) -> Result<(Vec<u8>, Listed)> {
    let all = groups.accepted.iter().chain(&groups.skipped).chain(&merged.contributions);
    let mut text = Vec::with_capacity(all.map(|group| group.members.bytes() + 64).sum());
    let listed = list_members(inputs, resolved, (&mut ledger.users, kept), |group, members| {
        let password = if breaks_a_line(&group.password) { b"*" } else { &*group.password };
        text.extend(group_line(&group.claim.name, password, group.claim.id.unwrap_or(-1), members));
    })?;
    Ok((text, listed))
}

/// A group's line with only the members who stay, or `None` if the line is not valid.
pub fn with_members(line: &[u8], stays: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let record::Group { name, password, gid, members } = Record::parse(line).ok()?;
    Some(group_line(name, password, gid.into(), &Vec::from_iter(members.filter(|it| stays(it)))))
}

pub fn group_line(name: &[u8], password: &[u8], gid: i64, members: &[&[u8]]) -> Vec<u8> {
    [name, b":", password, format!(":{gid}:").as_bytes(), &members.join(&b','), b"\n"].concat()
}

pub fn origin(inputs: &Inputs<'_>, users: &Users<'_>) -> Vec<u8> {
    let line = |User { claim, .. }: &User| {
        let directory = Some(directory_of(&claim.origin)).filter(|name| !name.is_empty());
        [&claim.name, &b":"[..], directory.unwrap_or(inputs.rules[0].name.as_bytes()), b"\n"]
            .concat()
    };
    users.accepted.iter().flat_map(line).collect()
}
