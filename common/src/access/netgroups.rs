//! Whether a netgroup has a user on this node.

use std::collections::BTreeSet;

use super::facts::Fact;
use super::request::Request;
use crate::record::{Netgroup, NetgroupMember, Record};

pub fn has_user(request: &Request<'_, '_>, netgroup: &str) -> Fact<bool> {
    let (name, node_names) = (request.user.name, request.node_names()?);
    let is_ours =
        |host: &[u8]| node_names.iter().any(|it| host.eq_ignore_ascii_case(it.as_bytes()));
    // Lists of users are written `(-,ann,)`, and lists of hosts `(node1,-,)`.
    let is_hers = |host: Option<&[u8]>, user: Option<&[u8]>| match host {
        Some(b"-") => user == Some(name),
        _ => host.is_none_or(is_ours) && user.is_none_or(|user| user == name),
    };
    let (mut to_visit, mut seen) = (vec![netgroup.as_bytes().to_vec()], BTreeSet::new());
    while let Some(netgroup) = to_visit.pop() {
        let line = request.facts.netgroup(&netgroup)?;
        for member in Netgroup::parse(&line).into_iter().flat_map(|it| it.members) {
            match member {
                NetgroupMember::Triple([host, user, _]) if is_hers(host, user) => return Ok(true),
                NetgroupMember::Nested(it) if seen.insert(it.to_vec()) => to_visit.push(it.into()),
                NetgroupMember::Triple(_) | NetgroupMember::Nested(_) => {}
            }
        }
    }
    Ok(false)
}
