//! Who may log in. What cannot be said in our terms is a lost rule, and never passed over.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use nsscache_common::record::{claimed_name, lines};

use super::accounts::{base_of, bracketed};
use super::domain::{Domain, Provider};
use super::file::Setting;

const NOBODY: &str = "(!(objectClass=*))";

/// Each of these keeps some users out, or narrows how they come in, where it is set.
const WITHOUT_COUNTERPART: [(&str, &str); 9] = [
    ("nss", "allowed_shells"),
    ("nss", "vetoed_shells"),
    ("pam", "pam_trusted_users"),
    ("pam", "pam_app_services"),
    ("pam", "pam_gssapi_indicators_map"),
    ("", "ldap_user_ad_user_account_control"),
    ("", "ldap_user_ad_account_expires"),
    ("", "ldap_ns_account_lock"),
    ("", "ipa_hbac_search_base"),
];

/// The policy.
#[derive(Default)]
pub struct Rules {
    by_access_map: bool,
    pub by_host_attribute: bool,
    /// Whether only those who are allowed come in.
    is_limited: bool,
    /// Whether each `user` or `group` is allowed.
    logins: BTreeMap<(&'static str, String), bool>,
}

pub fn carry_over(
    domain: &mut Domain<'_>,
    rules: &mut Rules,
    (is_first, is_alone): (bool, bool),
) -> Result<()> {
    let lost =
        WITHOUT_COUNTERPART.iter().filter_map(|(section, key)| domain.inherited(section, key));
    let lost = Vec::from_iter(lost.map(|it| format!("{}: it has no counterpart", it.place)));
    domain.lost_rules.extend(lost);
    let filter = match domain.word("access_provider", "permit").as_str() {
        "permit" => None,
        "deny" => Some(NOBODY.into()),
        "simple" => return simple(domain, rules, is_alone),
        "ldap" => by_ldap(domain, rules),
        "ad" => by_ad(domain),
        "ipa" if is_first => {
            if domain.switch("ipa_hbac_support_srchost", false)? {
                domain.lose_rule("ipa_hbac_support_srchost", "source hosts are not checked");
            }
            let own =
                fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().to_lowercase();
            let short = |name: &str| name.trim().split('.').next().map(String::from);
            if short(&domain.word("ipa_hostname", &own)) != short(&own) {
                domain.lose_rule(
                    "ipa_hostname",
                    "the rules would go by the host name; apply the policy with --label host=NAME",
                );
            }
            domain.set("ldap_hbac_base", base_of(&domain.word("krb5_realm", &domain.dns_name())));
            rules.by_access_map = true;
            None
        }
        other => {
            domain.lose_rule("access_provider", &format!("{other:?} has no counterpart here"));
            None
        }
    };
    rules.by_access_map |= filter.is_some();
    domain.settings.extend(filter.map(|it| ("ldap_access_filter", it)));
    Ok(())
}

fn by_ldap(domain: &mut Domain<'_>, rules: &mut Rules) -> Option<String> {
    let (key, mut filter) = ("ldap_access_order", None);
    let policy = domain.word("ldap_account_expire_policy", "");
    for check in domain.word(key, "filter").split(',').map(str::trim) {
        match check {
            "filter" => {
                filter = Some(domain.get("ldap_access_filter").map_or(NOBODY.into(), bracketed))
            }
            "host" => rules.by_host_attribute = true,
            // Locks always count here.
            "expire" if ["ad", "rhds", "ipa", "389ds", "shadow"].contains(&&*policy) => {}
            "lockout" | "pwd_expire_policy_warn" | "" => {}
            other => domain.lose_rule(key, &format!("{other:?} has no counterpart")),
        }
    }
    filter
}

fn by_ad(domain: &mut Domain<'_>) -> Option<String> {
    let key = "ad_gpo_access_control";
    if !["disabled", "permissive"].contains(&domain.word(key, "enforcing").as_str()) {
        domain
            .lose_rule(key, "group policies are enforced, and LDAP cannot give their logon rights");
    }
    // Each is `FILTER`, `DOMAIN:FILTER`, `DOM:DOMAIN:FILTER` or `FOREST:FOREST:FILTER`, and the narrowest counts.
    let (mut for_all, mut own, names) =
        (None, None, [domain.name.to_lowercase(), domain.dns_name()]);
    for part in domain.get("ad_access_filter")?.split('?').map(str::trim) {
        let start = &part[..part.find(['(', '=']).unwrap_or(part.len())];
        let is_scoped =
            start.contains(':') && (part[start.len()..].starts_with('(') || !start.ends_with(':'));
        let at = start.rfind(':').filter(|_| is_scoped).map_or(0, |it| it + 1);
        let (scope, filter) = (part[..at].to_lowercase(), Some(bracketed(&part[at..])));
        match Vec::from_iter(scope.split_terminator(':'))[..] {
            [] => for_all = for_all.or(filter),
            [name] | ["dom", name] if names.iter().any(|it| it == name) => own = own.or(filter),
            [name] | ["dom", name] if name.contains('.') => {}
            // It may be this domain's flat name, or its forest.
            _ => domain.lose_rule(
                "ad_access_filter",
                &format!("it cannot be told whether {scope:?} means this domain"),
            ),
        }
    }
    own.or(for_all)
}

fn simple(domain: &mut Domain<'_>, rules: &mut Rules, is_alone: bool) -> Result<()> {
    for (key, kind, allows) in [
        ("simple_allow_users", "user", true),
        ("simple_allow_groups", "group", true),
        ("simple_deny_users", "user", false),
        ("simple_deny_groups", "group", false),
    ] {
        let written = Vec::from_iter(domain.setting(key).into_iter().flat_map(Setting::list));
        let is_nested = domain.provider == Provider::Ldap
            && domain.of_groups.iter().any(|it| it.0 == "ldap_nested_groups");
        if allows && !written.is_empty() {
            rules.is_limited = true;
            if !is_alone && domain.ours("name_format").is_none() {
                domain.lose_rule(key, "its names could mean those of another domain");
            } else if !is_alone {
                domain.leave_out(
                    key,
                    "the users of the other domains now need a rule that allows them too",
                );
            }
            if is_nested && kind == "group" {
                domain.lose_rule(key, "groups nest without the limit of ldap_group_nesting_level");
            }
        }
        if !allows && kind == "group" && !written.is_empty() && domain.lacks_groups {
            domain.lose_rule(
                key,
                "a group may be in filter_groups or below a further base, which are not read",
            );
        }
        for name in written {
            if allows
                && kind == "group"
                && in_the_maps(domain, name, true).is_some_and(|it| is_a_local_group(&it))
            {
                domain.lose_rule(key, &format!("{name:?} would also mean the group of /etc/group"));
            }
            match in_the_maps(domain, name, allows) {
                Some(name) => *rules.logins.entry((kind, name)).or_insert(allows) &= allows,
                None => domain.leave_out(key, &format!("{name:?} may be of another domain")),
            }
        }
    }
    Ok(())
}

fn is_a_local_group(name: &str) -> bool {
    lines(&fs::read("/etc/group").unwrap_or_default()).any(|it| claimed_name(it) == name.as_bytes())
}

/// Where it is unsure whether a name is this domain's, it denies but does not allow.
fn in_the_maps(domain: &Domain<'_>, written: &str, allows: bool) -> Option<String> {
    let dns_name = domain.dns_name();
    let names = [domain.name, &dns_name, dns_name.split('.').next().unwrap_or_default()];
    let (name, of) = written
        .split_once('\\')
        .map(|(of, name)| (name, of))
        .or(written.rsplit_once('@'))
        .unwrap_or((written, domain.name));
    if allows && !names.iter().any(|it| it.eq_ignore_ascii_case(of)) {
        return None;
    }
    let name = if domain.ours("name_case").is_some() { name.to_lowercase() } else { name.into() };
    let name = name.replace(' ', domain.ours("name_blank").unwrap_or(" "));
    Some(
        domain
            .ours("name_format")
            .unwrap_or("%u")
            .replace("%d", domain.name)
            .replacen("%u", &name, 1),
    )
}

impl Rules {
    pub fn text(&self) -> String {
        let switches = [
            ("access_map", self.by_access_map),
            ("host_attribute", self.by_host_attribute),
            ("every_door", self.is_limited || self.by_host_attribute),
        ];
        let switches = switches.iter().filter(|it| it.1).map(|(key, _)| format!("{key} = true\n"));
        // With no rule that allows, everybody could log in.
        let root = (("user", "root".to_owned()), true);
        let root =
            (self.is_limited && !self.logins.values().any(|&it| it)).then_some((&root.0, &root.1));
        let rule = |((kind, name), allows): (&(&str, String), &bool)| {
            format!(
                "\n[[login]]\n{kind} = {}\nallow = {allows}\n",
                serde_json::Value::from(name.as_str())
            )
        };
        switches.chain(self.logins.iter().chain(root).map(rule)).collect()
    }
}
