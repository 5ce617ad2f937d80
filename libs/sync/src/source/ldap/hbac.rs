//! The entries of FreeIPA's host-based access control.

use super::dn;
use super::entry::Entry;
use crate::source::directory::{HbacEntry, HbacKind, Origin};

pub const FILTER: &str = "(|(objectClass=ipaHBACRule)(objectClass=ipaHBACService)(objectClass=ipaHost)\
    (objectClass=ipaHBACServiceGroup)(objectClass=ipaHostGroup)(objectClass=ipaUserGroup))";

/// For each part of a rule, the attribute that can say "all", and the one with the DNs.
const PARTS: [[&str; 2]; 3] = [
    ["userCategory", "memberUser"],
    ["hostCategory", "memberHost"],
    ["serviceCategory", "memberService"],
];

pub fn attributes() -> Vec<&'static str> {
    [
        &["objectClass", "cn", "fqdn", "member", "ipaEnabledFlag", "accessRuleType"],
        PARTS.as_flattened(),
    ]
    .concat()
}

/// A rule that is off, or that does not allow, is left out.
pub fn entry(entry: &Entry<'_>, origin: Origin) -> Option<HbacEntry> {
    let has =
        |name, value: &str| entry.all(name).any(|it| it.eq_ignore_ascii_case(value.as_bytes()));
    let dns = |name| entry.all(name).map(dn::normal).collect();
    let kind = if has("objectClass", "ipaHBACRule") {
        let parts = PARTS.map(|[category, members]| (!has(category, "all")).then(|| dns(members)));
        (has("ipaEnabledFlag", "true") && has("accessRuleType", "allow"))
            .then_some(HbacKind::Rule(parts))?
    } else if has("objectClass", "ipaHost") {
        HbacKind::Host(entry.first("fqdn")?.into())
    } else if has("objectClass", "ipaHBACService") {
        HbacKind::Service(entry.first("cn")?.into())
    } else {
        HbacKind::Group(dns("member"))
    };
    Some(HbacEntry { origin, kind })
}
