//! The rules that limit who may come in without naming her.

use crate::Map;
use crate::access::access_map::{EVERY, HOST, SERVICE, is_a_rule};
use crate::access::facts::{Fact, age_of_maps};
use crate::access::names::{folded, may_name_node, names_node};
use crate::access::netgroups::Search;
use crate::access::request::Request;
use crate::access::rules::Kind;
use crate::access::verdict::{Outcome, Permission, Refusal, Staleness, refuse};

pub fn no_rules<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    Ok(request.all_rules()?.is_none().then_some(Permission::NoRules))
}

pub fn pending_policy<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    refuse(request.has_rule(Kind::Pending)?.then_some(Refusal::PendingPolicy))
}

/// It passes over the users of other name services, of whom the maps' age says nothing.
pub fn past_max_age<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let Some(rule) = request.rules(Kind::MaxAge)?.next() else { return Ok(None) };
    let is_ours = request.account()?.is_some() || request.user.may_be_guest;
    if !is_ours || request.rule_for_group(Kind::Exempt)?.is_some() {
        return Ok(None);
    }
    let age = age_of_maps(request.facts.read_at(), request.now);
    let is_fresh = age.is_some_and(|age| rule.value.parse().is_ok_and(|limit: u64| age <= limit));
    refuse((!is_fresh).then_some(Refusal::Stale(Staleness { rule, age })))
}

/// As in FreeIPA, one rule has to have her, this node and the service.
pub fn access_map<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let (Some(rule), Some(_)) = (request.rules(Kind::Access)?.next(), request.account()?) else {
        return Ok(None);
    };
    let mut ids = request.list(Map::Access, request.user.name)?;
    ids.retain(|it| is_a_rule(it));
    let mut narrow = |start: &[u8], names: Vec<&[u8]>| -> Fact<()> {
        let mut listed = Vec::new();
        for name in names.into_iter().chain([EVERY]) {
            listed.extend(request.list(Map::Access, &[start, &folded(name)].concat())?);
        }
        ids.retain(|id| listed.contains(id));
        Ok(())
    };
    narrow(HOST, request.node_names(Kind::Access)?.into_iter().map(str::as_bytes).collect())?;
    request.user.service.map_or(Ok(()), |service| narrow(SERVICE, vec![service]))?;
    refuse(ids.is_empty().then_some(Refusal::NoAccessRule(rule)))
}

pub fn only_ssh_limited<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    Ok((!request.has_rule(Kind::EveryDoor)?).then_some(Permission::NotLimited))
}

/// As in pam_ldap and SSSD: `*` is every node, `!NAME` rules one out, and no value names none.
pub fn host_attribute<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let (Some(rule), Some(_)) = (request.rules(Kind::Host)?.next(), request.account()?) else {
        return Ok(None);
    };
    let (node, hosts) =
        (request.node_names(Kind::Host)?, request.list(Map::Host, request.user.name)?);
    let mut ruled_out = hosts.iter().filter_map(|host| host.strip_prefix(b"!"));
    let is_named = hosts.iter().any(|host| names_node(host, &node))
        && !ruled_out.any(|host| may_name_node(host.trim_ascii(), &node));
    refuse((!is_named).then_some(Refusal::OtherHost(rule)))
}

/// Once any rule allows, only those whom one allows come in.
pub fn not_allowed<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let by_name =
        request.rules(Kind::AllowUser)?.find(|it| it.value.as_bytes() == request.user.name);
    if let Some(rule) = by_name.or(request.rule_for_group(Kind::AllowGroup)?) {
        return Ok(Some(Permission::Rule(rule)));
    }
    let (node, names) = (request.node_names(Kind::Node)?, [request.user.name.into()]);
    let mut search = Search::new(request.facts, &node, &names, false);
    for rule in request.rules(Kind::AllowNetgroup)? {
        if search.finds_her_in(rule.value.as_bytes())? {
            return Ok(Some(Permission::Rule(rule)));
        }
    }
    let is_limited = request.all_rules()?.into_iter().flatten().any(|rule| rule.kind.allows());
    refuse(is_limited.then_some(Refusal::NotAllowed))
}
