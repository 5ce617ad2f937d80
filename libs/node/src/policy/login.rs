//! The login rules as one file has them: the policy's, the feed's denials, and those of `deny`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nsscache_common::access::rules::{self, BY_HAND, Kind, Rule};
use nsscache_common::access::{self, Facts, Files, denied_names};
use nsscache_common::{Map, Places, has_control};

use super::bindings;
use crate::maps::folders::Cache;
use crate::state::DENY_LIST;
use crate::state::enabled::Bytes;
use crate::state::policy::AppliedPolicy;

pub fn parsed(text: Option<&str>) -> Vec<Rule<'_>> {
    text.and_then(|text| rules::parse(text.as_bytes())).unwrap_or_default()
}

pub fn to_text(all: &[Rule<'_>]) -> Option<String> {
    (!all.is_empty()).then(|| String::from_utf8_lossy(&rules::to_text(all)).into())
}

/// Those whom `deny` has shut out are among them, and so stay out if their list is lost.
pub fn rules_of(policy: &AppliedPolicy) -> Vec<Rule<'_>> {
    let names = policy.denied.iter().filter_map(|Bytes(name)| str::from_utf8(name).ok());
    let by_hand =
        names.map(|name| Rule { is_everywhere: true, ..Rule::new(Kind::DenyUser, name, BY_HAND) });
    let all =
        [&policy.login, &policy.feed_denials].into_iter().flat_map(|it| parsed(it.as_deref()));
    all.chain(by_hand).map(|rule| bindings::bound(rule, &policy.bindings)).collect()
}

pub fn file_of(policy: &AppliedPolicy, places: Places<'_>) -> Option<Vec<u8>> {
    let all = rules_of(policy);
    // Any rules here would hide those of a folder to which the maps are linked.
    let is_wanted =
        all.iter().any(|it| it.item != BY_HAND) || access::folders_for_services(places).len() == 1;
    to_text(&all).filter(|_| is_wanted).map(Vec::from)
}

/// The rules of a node that is to follow the feed's policy, and has none yet.
pub fn pending() -> Option<String> {
    to_text(&[Rule::new(Kind::Pending, "policy", "nsscachectl")])
}

/// Those in the list, and those whom it has lost.
pub fn denied(folder: &Path, policy: Option<&AppliedPolicy>) -> Result<BTreeSet<Vec<u8>>> {
    let list = DENY_LIST.at(folder).read()?.unwrap_or_default();
    let listed = denied_names(&list).filter(|name| !has_control(name)).map(Vec::from);
    Ok(listed.chain(policy.iter().flat_map(|it| &it.denied).map(|it| it.0.clone())).collect())
}

pub fn deny_list(names: &[Bytes]) -> Option<Vec<u8>> {
    (!names.is_empty())
        .then(|| bstr::concat(names.iter().flat_map(|Bytes(name)| [&name[..], b"\n"])))
}

/// Says why a rule would shut every directory user out, for lack of what it reads.
fn lack(rule: &Rule<'_>, places: Places<'_>) -> Option<&'static str> {
    let (is_met, why) = match rule.kind {
        Kind::MaxAge => (
            access::read_at(places).is_some(),
            "max_age is refused, since no sync or pull here tells how old the maps are",
        ),
        Kind::Host => (
            Cache(places).has(Map::Host),
            "host_attribute is refused, since there is no host map; add `host` to the sync's maps",
        ),
        Kind::Access => (
            Cache(places).has(Map::Access),
            "access_map is refused, since there is no access map; give the sync ldap_access_filter or ldap_hbac_base",
        ),
        Kind::DenyGroup => (
            Cache(places).has(Map::Group),
            "a rule that denies a group is refused, since there is no group map",
        ),
        Kind::DenyNetgroup => (
            Files::new(places).can_know_netgroup(rule.value),
            "a rule that denies a netgroup is refused, since there is no netgroup map",
        ),
        Kind::AllowUser
        | Kind::AllowGroup
        | Kind::AllowNetgroup
        | Kind::DenyUser
        | Kind::Node
        | Kind::ShareUser
        | Kind::ShareGroup
        | Kind::Authority
        | Kind::Pending
        | Kind::EveryDoor
        | Kind::Exempt => return None,
    };
    (!is_met).then_some(why)
}

/// Leaves out the limits that this node cannot check, and gives the first with its reason. Until they
/// can be, the new rules let in nobody whom the old ones refuse.
pub fn feasible<'a>(
    new: Vec<Rule<'a>>,
    old: &[Rule<'a>],
    places: Places<'_>,
) -> (Vec<Rule<'a>>, Option<(Rule<'a>, &'static str)>) {
    match new.iter().find_map(|rule| Some((*rule, lack(rule, places)?))) {
        None => (new, None),
        unmet => (
            narrowed(new.into_iter().filter(|it| lack(it, places).is_none()).collect(), old),
            unmet,
        ),
    }
}

/// The limits of both, and only what both allow.
pub fn narrowed<'a>(new: Vec<Rule<'a>>, old: &[Rule<'a>]) -> Vec<Rule<'a>> {
    let (allows, key) =
        (|rule: &Rule<'_>| rule.kind.allows(), |it: &Rule<'a>| (it.kind.name(), it.value));
    let [in_old, in_new] = [old, &new].map(|all| BTreeSet::from_iter(all.iter().map(key)));
    let (was_open, is_open) = (!old.iter().any(allows), !new.iter().any(allows));
    let grants = |rule: &Rule<'_>| {
        allows(rule)
            || matches!(
                rule.kind,
                Kind::Exempt | Kind::ShareUser | Kind::ShareGroup | Kind::Authority
            )
    };
    let of_new = new
        .iter()
        .filter(|it| !grants(it) || in_old.contains(&key(it)) || (was_open && allows(it)));
    let of_old = old
        .iter()
        .filter(|it| !in_new.contains(&key(it)) && (!grants(it) || (is_open && allows(it))));
    let mut all = Vec::from_iter(of_new.chain(of_old).copied());
    // With no rule that allows, everybody could log in.
    if !was_open && !all.iter().any(allows) {
        all.push(Rule::new(Kind::AllowUser, "root", "nsscachectl"));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowed_of(new: &str, old: &str) -> String {
        fn rules(text: &str) -> Vec<Rule<'_>> {
            let kind =
                |word: &str| if word.starts_with('+') { Kind::AllowUser } else { Kind::DenyUser };
            text.split_whitespace().map(|it| Rule::new(kind(it), it, "")).collect()
        }
        Vec::from_iter(narrowed(rules(new), &rules(old)).iter().map(|rule| rule.value)).join(" ")
    }

    #[test]
    fn rules_that_lack_a_limit_take_access_away_and_give_none() {
        assert_eq!(narrowed_of("+a +b -c", "+a +x -y"), "+a -c -y");
        assert_eq!(narrowed_of("+a -c", ""), "+a -c");
        assert_eq!(narrowed_of("-c", "+x"), "-c +x");
        assert_eq!(narrowed_of("+a", "+x"), "root");
    }
}
