//! Whether she would get what this node gives to somebody else.

use crate::Map;
use crate::access::clash::{Clash, ClashKind};
use crate::access::facts::{Fact, or_empty};
use crate::access::names::{IN_MERGED, MERGED, PRIVILEGED, PRIVILEGED_GID, is_alike};
use crate::access::request::Request;
use crate::access::rules::Kind;
use crate::access::state::{GRANTED, SHARED};
use crate::access::verdict::{Outcome, Refusal, refuse};
use crate::record::lines;

pub fn clash_of_user<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let Request { user, facts, .. } = request;
    if user.is_shared {
        return Ok(None);
    }
    let local = facts.local().map_err(Refusal::ClashUnknown)?;
    let uids = facts.claimed_uids(user.name, request.is_local()).map_err(Refusal::ClashUnknown)?;
    for clash in uids.into_iter().filter_map(|uid| local.clash_of_user(user.name, uid)) {
        let is_privileged = clash.kind != ClashKind::Name && request.has_mark(PRIVILEGED)?;
        refuse((!is_privileged && !is_shared(request, &clash)?).then_some(Refusal::Clash(clash)))?;
    }
    Ok(None)
}

/// A group map that cannot be read gives her no groups through the module either.
pub fn clash_of_group<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    if request.is_local() {
        return Ok(None);
    }
    let (local, primary) = (
        request.facts.local().map_err(Refusal::ClashUnknown)?,
        request.account()?.map(|it| it.gid),
    );
    let (gids, names) =
        request.groups().map_or((primary.as_slice(), &[][..]), |it| (&it.gids, &it.names));
    let by_name = names.iter().filter_map(|name| Some((local.clash_of_group(name)?, Some(name))));
    for (clash, name) in
        by_name.chain(gids.iter().filter_map(|&gid| Some((local.clash_of_gid(gid)?, None))))
    {
        let mut is_privileged =
            primary.map(ClashKind::Gid) == Some(clash.kind) && request.has_mark(PRIVILEGED_GID)?;
        for group in names.iter().filter(|it| name.is_none_or(|name| name == *it)) {
            is_privileged |= request.group_has_mark(group, PRIVILEGED)?
                && (name.is_some()
                    || gid_of(request, group)?.map(ClashKind::Gid) == Some(clash.kind));
        }
        refuse((!is_privileged && !is_shared(request, &clash)?).then_some(Refusal::Clash(clash)))?;
    }
    Ok(None)
}

/// A merged directory is run by other people, who must not make up a name that waits for its holder.
pub fn granted_to_another<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let is_merged = request.has_mark(MERGED)?;
    if !is_merged && !request.has_mark(IN_MERGED)? {
        return Ok(None);
    }
    let groups = or_empty(request.groups().map(|it| &it.names[..]))?;
    for line in
        lines(&request.facts.record(GRANTED)?.unwrap_or_default()).map(<[u8]>::trim_ascii_end)
    {
        let mut is_taken = line
            .strip_prefix(b"user:")
            .is_some_and(|it| is_merged && is_alike(it, request.user.name));
        for group in groups
            .iter()
            .filter(|group| line.strip_prefix(b"group:").is_some_and(|it| is_alike(it, group)))
        {
            is_taken |= request.group_has_mark(group, MERGED)?;
        }
        refuse(is_taken.then(|| Refusal::GrantedToAnother(line.into())))?;
    }
    Ok(None)
}

fn gid_of(request: &Request<'_, '_>, group: &[u8]) -> Fact<Option<u32>> {
    Ok(Map::Group.keys(&request.facts.line(Map::Group, group)?).ok().and_then(|it| it.id))
}

fn is_shared(request: &Request<'_, '_>, clash: &Clash) -> Fact<bool> {
    let kind = if clash.is_of_a_group() { Kind::ShareGroup } else { Kind::ShareUser };
    let is_kept = match request.facts.record(SHARED)? {
        Some(record) => lines(&record).any(|line| line.trim_ascii_end() == clash.key),
        // Nothing of ours writes here, so what the node has had cannot be told from what is new.
        None => {
            clash.is_usual()
                && request.facts.line(Map::Names, b"root").is_err_and(|it| it.is_missing)
        }
    };
    Ok(is_kept || request.rules(kind)?.any(|rule| rule.value.as_bytes() == clash.local))
}
