//! Whether a denial means her: by any name that she or a group of hers has had, or by an id.

use crate::Map;
use crate::access::facts::Fact;
use crate::access::names::{ENTRY, is_alike};
use crate::access::netgroups::Search;
use crate::access::request::Request;
use crate::access::rules::{BY_HAND, Kind, Rule};
use crate::access::state::{FEED_DENIED, denied_names};
use crate::access::verdict::{Outcome, Refusal, refuse};

pub fn denied_by_hand<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    // No user's name has a colon, so the feed's other lines mean nobody here.
    for denied in
        denied_names(request.facts.denied()?).map(|it| it.strip_prefix(FEED_DENIED).unwrap_or(it))
    {
        let is_hers = is_alike(denied, request.user.name)
            || request.words()?.iter().any(|it| is_alike(it, denied));
        refuse(is_hers.then_some(Refusal::DeniedByHand))?;
    }
    Ok(None)
}

pub fn denied<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    if !request.all_rules()?.into_iter().flatten().any(|rule| rule.kind.denies()) {
        return Ok(None);
    }
    let (names, uid) = (request.user_names()?, request.account()?.map(|it| it.uid));
    let means_her =
        |rule: &Rule<'_>| has_name(&names, rule.value) || rule.ids().any(|id| Some(id) == uid);
    if let Some(rule) = request.rules(Kind::DenyUser)?.find(means_her) {
        return Err(if rule.item == BY_HAND {
            Refusal::DeniedByHand
        } else {
            Refusal::Denied(rule)
        });
    }
    refuse(denied_group(request, &names)?.map(Refusal::Denied))?;
    denied_netgroup(request, &names)
}

fn has_name(names: &[Vec<u8>], wanted: &str) -> bool {
    names.iter().any(|name| is_alike(name, wanted.as_bytes()))
}

fn was_member(rule: &Rule<'_>, names: &[Vec<u8>]) -> bool {
    rule.members.split_terminator(',').any(|member| has_name(names, member))
}

fn denied_group<'a>(request: &Request<'a, '_>, names: &[Vec<u8>]) -> Fact<Option<Rule<'a>>> {
    if !request.has_rule(Kind::DenyGroup)? {
        return Ok(None);
    }
    // A missing map must not pass for an empty one.
    if request.account()?.is_some() {
        request.groups()?;
    }
    let (mut groups, gids) = (request.group_names()?, request.gids()?);
    for entry in request.words()?.iter().filter(|word| word.starts_with(ENTRY)) {
        groups.extend(request.list(Map::Names, entry)?);
    }
    // Keycloak gives a group as its path, and its members are also those of the groups above it.
    let paths = request.user.token_groups.iter().filter(|it| it.starts_with('/'));
    groups.extend(paths.flat_map(|path| path.split('/')).map(Vec::from));
    for rule in request.rules(Kind::DenyGroup)? {
        let is_gone = || {
            let line = request.facts.line(Map::Group, rule.value.as_bytes());
            let gid = line.ok().and_then(|line| Map::Group.keys(&line).ok()?.id);
            gid.is_none_or(|gid| rule.ids().all(|id| id != gid))
        };
        if has_name(&groups, rule.value)
            || rule.ids().any(|id| gids.contains(&id))
            || (was_member(&rule, names) && is_gone())
        {
            return Ok(Some(rule));
        }
    }
    Ok(None)
}

fn denied_netgroup<'a>(request: &Request<'a, '_>, names: &[Vec<u8>]) -> Outcome<'a> {
    let (facts, node) = (request.facts, request.node_names(Kind::Node)?);
    let mut search = Search::new(facts, &node, names, true);
    for rule in request.rules(Kind::DenyNetgroup)? {
        refuse((!facts.can_know_netgroup(rule.value)).then_some(Refusal::NoNetgroupMap))?;
        let name = rule.value.as_bytes();
        let is_hers = search.finds_her_in(name)?
            || (was_member(&rule, names) && facts.netgroup(name)?.is_empty());
        refuse(is_hers.then_some(Refusal::Denied(rule)))?;
    }
    Ok(None)
}
