//! The rows of the decision's table. No check knows at which door it runs.

use std::collections::BTreeSet;

use super::facts::{Fact, age_of_maps};
use super::request::Request;
use super::rules::{Kind, Rule};
use super::verdict::{Permission, Refusal, Staleness};
use crate::clock::seconds;
use crate::record::{Netgroup, NetgroupMember, Record};

const DAY: u64 = 24 * 60 * 60;

/// A refusal or a permission ends the decision. `None` leaves it to the checks that follow.
type Outcome<'a> = Result<Option<Permission<'a>>, Refusal<'a>>;

pub type Check = for<'a> fn(&Request<'a, '_>) -> Outcome<'a>;

fn refuse(refusal: Option<Refusal<'_>>) -> Outcome<'_> {
    refusal.map_or(Ok(None), Err)
}

pub fn clash<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let clash = request.facts.clash(request.user.name).map_err(Refusal::ClashUnknown)?;
    refuse(clash.map(Refusal::Clash))
}

pub fn local_name<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    refuse(request.facts.is_local(request.user.name).then_some(Refusal::LocalAccount))
}

pub fn not_in_cache<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let is_unknown = request.account_in_required_map()?.is_none();
    refuse((is_unknown && request.user.guest_name.is_none()).then_some(Refusal::NotInCache))
}

/// A faulty line or a capital letter must not turn a user who is shut out into a guest.
pub fn guest_is_shut_out<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let (None, Some(lower)) = (request.account()?, &request.user.guest_name) else {
        return Ok(None);
    };
    for name in [request.user.name, lower.as_bytes()] {
        refuse(request.facts.expiry(name)?.map(|_| Refusal::NotInCache))?;
    }
    let guest = request.for_guest(lower.as_bytes());
    let denials: [Check; 4] = [denied_by_hand, denied_by_rule, denied_local_group, denied_netgroup];
    denials.iter().try_fold(None, |_, check| check(&guest))
}

pub fn uid_of_root<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    refuse(request.account()?.filter(|account| account.uid == 0).map(|_| Refusal::LocalAccount))
}

pub fn disabled<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let expiry = request.facts.expiry(request.user.name)?.ok_or(Refusal::NotInShadow)?;
    let has_come = |day| u64::try_from(day).is_ok_and(|day| day <= seconds(request.now) / DAY);
    refuse(expiry.is_some_and(has_come).then_some(Refusal::Disabled))
}

/// It passes over those whose groups in the cache do not count at this door.
pub fn no_group_map<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    request.groups(true)?;
    Ok(None)
}

pub fn denied_by_hand<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    refuse(request.facts.is_denied(request.user.name)?.then_some(Refusal::DeniedByHand))
}

/// Also refuses if the maps that the rules need cannot be read. Without rules no map is read.
pub fn unreadable_rules<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let Some(rules) = request.all_rules()? else { return Ok(Some(Permission::NoRules)) };
    request.account()?;
    if rules.iter().any(|it| matches!(it.kind, Kind::AllowGroup | Kind::DenyGroup | Kind::Exempt)) {
        request.groups(false)?;
    }
    Ok(None)
}

pub fn denied_by_rule<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    refuse(request.rule_for_user(Kind::DenyUser)?.map(Refusal::Denied))?;
    refuse(request.rule_for_group(Kind::DenyGroup)?.map(Refusal::Denied))
}

/// For a door at which the groups in `/etc/group` count for nothing else.
pub fn denied_local_group<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    if request.rules(Kind::DenyGroup)?.next().is_none() {
        return Ok(None);
    }
    let groups = request.facts.local_groups(request.user.name, &request.groups(false)?.gids)?;
    refuse(request.rule_naming(Kind::DenyGroup, &groups)?.map(Refusal::DeniedLocalGroup))
}

/// [`denied_netgroup`] refuses for this too, but only once it comes to that netgroup.
pub fn unknown_netgroup<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let is_known = request.rules(Kind::DenyNetgroup)?.all(|rule| request.can_know(rule.value));
    refuse((!is_known).then_some(Refusal::NoNetgroupMap))
}

pub fn denied_netgroup<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    for rule in request.rules(Kind::DenyNetgroup)? {
        refuse((!request.can_know(rule.value)).then_some(Refusal::NoNetgroupMap))?;
        refuse(has_user(request, rule.value)?.then_some(Refusal::Denied(rule)))?;
    }
    Ok(None)
}

pub fn past_max_age<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let Some(rule) = request.rules(Kind::MaxAge)?.next() else { return Ok(None) };
    if request.rule_for_group(Kind::Exempt)?.is_some() {
        return Ok(None);
    }
    let age = age_of_maps(request.facts.read_at(), request.now);
    let is_fresh = age.is_some_and(|age| rule.value.parse().is_ok_and(|limit: u64| age <= limit));
    refuse((!is_fresh).then_some(Refusal::Stale(Staleness { rule, age })))
}

/// As in pam_ldap and SSSD: `*` is every node, `!NAME` rules one out, and no value names none.
pub fn host_attribute<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let names = Vec::from_iter(request.rules(Kind::Host)?);
    let Some(&rule) = names.first() else { return Ok(None) };
    let is_name = |host: &[u8], name: &Rule<'_>| host.eq_ignore_ascii_case(name.value.as_bytes());
    let is_ours = |host: &[u8]| host == b"*" || names.iter().any(|name| is_name(host, name));
    let hosts = request.facts.hosts(request.user.name)?;
    let is_named = hosts.iter().any(|host| is_ours(host))
        && !hosts.iter().filter_map(|host| host.strip_prefix(b"!")).any(is_ours);
    refuse((!is_named).then_some(Refusal::OtherHost(rule)))
}

/// Once any rule allows, only those whom one allows come in.
pub fn not_allowed<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let by_name = request.rule_for_user(Kind::AllowUser)?;
    if let Some(rule) = by_name.or(request.rule_for_group(Kind::AllowGroup)?) {
        return Ok(Some(Permission::Rule(rule)));
    }
    for rule in request.rules(Kind::AllowNetgroup)? {
        if has_user(request, rule.value)? {
            return Ok(Some(Permission::Rule(rule)));
        }
    }
    let mut kinds = request.all_rules()?.into_iter().flatten().map(|rule| rule.kind);
    let allows = |kind| matches!(kind, Kind::AllowUser | Kind::AllowGroup | Kind::AllowNetgroup);
    refuse(kinds.any(allows).then_some(Refusal::NotAllowed))
}

/// Whether the netgroup has the user on this node.
fn has_user(request: &Request<'_, '_>, netgroup: &str) -> Fact<bool> {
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
