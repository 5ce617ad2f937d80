//! The passwd and group maps, and the origin map, which names each user's directory.

use std::io::Write;

use anyhow::Result;
use nsscache_common::record::{self, Record};
use nsscache_common::without_controls;

use crate::resolve::ledger::{Assignment, Ledger};
use crate::resolve::{Inputs, Merged, Objections, Users, breaks_a_line, list_members};
use crate::source::directory::{Group, User};

pub fn passwd(users: &Users<'_>) -> Vec<u8> {
    let mut text = Vec::with_capacity(users.accepted.len() * 128);
    for user in users.accepted {
        text.extend_from_slice(&user.claim.name);
        text.push(b':');
        // Only `x` sends pam_unix to the shadow line that locks her, and with no password at all
        // it would ask for none.
        text.extend_from_slice(
            match user.password.as_deref().filter(|_| user.disabled.is_none()) {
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

pub fn group(
    inputs: &Inputs<'_>,
    resolved @ (_, groups, merged): (&Users<'_>, &Assignment<Group>, &Merged),
    ledger: &mut Ledger,
) -> Result<(Vec<u8>, Objections)> {
    let all = groups.accepted.iter().chain(&groups.skipped).chain(&merged.contributions);
    let mut text = Vec::with_capacity(all.map(|group| group.members.bytes() + 64).sum());
    let objections = list_members(inputs, resolved, &mut ledger.users, |group, members| {
        let password = if breaks_a_line(&group.password) { b"*" } else { &*group.password };
        text.extend(group_line(&group.claim.name, password, group.claim.id.unwrap_or(-1), members));
    })?;
    Ok((text, objections))
}

/// A group's line with only the members who stay, or `None` if the line is not valid.
pub fn with_members(line: &[u8], stays: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let record::Group { name, password, gid, members } = Record::parse(line).ok()?;
    Some(group_line(name, password, gid.into(), &Vec::from_iter(members.filter(|it| stays(it)))))
}

fn group_line(name: &[u8], password: &[u8], gid: i64, members: &[&[u8]]) -> Vec<u8> {
    [name, b":", password, format!(":{gid}:").as_bytes(), &members.join(&b','), b"\n"].concat()
}

pub fn origin(inputs: &Inputs<'_>, users: &Users<'_>) -> Vec<u8> {
    let directory = |user: &User| inputs.rules[usize::from(user.claim.rank)].name.as_bytes();
    let line = |user: &User| [&user.claim.name, &b":"[..], directory(user), b"\n"].concat();
    users.accepted.iter().flat_map(line).collect()
}
