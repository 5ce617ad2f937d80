//! The login rules that hold on this node, as `policy apply` writes them for the key command.

use crate::record::lines;

const HEADING: &[u8] = b"nsscache-login 1\n";

/// So that a file which is cut short cannot pass for one with fewer rules.
const END: &[u8] = b"end\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    AllowUser,
    AllowGroup,
    DenyUser,
    DenyGroup,
    AllowNetgroup,
    DenyNetgroup,
    /// A name of this node, for the hosts in a netgroup.
    Node,
    /// Its value is in seconds.
    MaxAge,
    /// A group to which that does not apply.
    Exempt,
    /// A name of this node, one of which a user's `host` attribute has to have.
    Host,
}

const KINDS: [(Kind, &str); 10] = [
    (Kind::AllowUser, "allow user"),
    (Kind::AllowGroup, "allow group"),
    (Kind::DenyUser, "deny user"),
    (Kind::DenyGroup, "deny group"),
    (Kind::AllowNetgroup, "allow netgroup"),
    (Kind::DenyNetgroup, "deny netgroup"),
    (Kind::Node, "node"),
    (Kind::MaxAge, "max_age"),
    (Kind::Exempt, "max_age_exempt"),
    (Kind::Host, "host_attribute"),
];

/// Neither the value nor the item's name holds a control character.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule<'a> {
    pub kind: Kind,
    pub value: &'a str,
    pub item: &'a str,
}

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }
}

pub fn to_text(rules: &[Rule<'_>]) -> Vec<u8> {
    let line = |rule: &Rule<'_>| format!("{}\t{}\t{}\n", rule.kind.name(), rule.value, rule.item);
    [HEADING, rules.iter().map(line).collect::<String>().as_bytes(), END].concat()
}

pub fn parse(text: &[u8]) -> Option<Vec<Rule<'_>>> {
    fn rule(line: &[u8]) -> Option<Rule<'_>> {
        let (name, rest) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once('\t')?;
        let (value, item) = rest.split_once('\t')?;
        Some(Rule { kind: KINDS.iter().find(|(_, known)| *known == name)?.0, value, item })
    }
    lines(text.strip_prefix(HEADING)?.strip_suffix(END)?).map(rule).collect()
}
