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
    /// A name of this node, on which the access map has to admit her.
    Access,
    /// The limits on SSH hold for su, sudo, cron and the console too.
    EveryDoor,
    /// A local account whose name or uid the directory may have.
    ShareUser,
    ShareGroup,
    /// The public key of an authority whose SSH certificates count.
    Authority,
    /// A policy is due here, and none has come into force yet.
    Pending,
}

const KINDS: [(Kind, &str); 16] = [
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
    (Kind::Access, "access_map"),
    (Kind::EveryDoor, "every_door"),
    (Kind::ShareUser, "share user"),
    (Kind::ShareGroup, "share group"),
    (Kind::Authority, "ssh_authority"),
    (Kind::Pending, "pending"),
];

/// Neither the value nor the item's name holds a control character.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule<'a> {
    pub kind: Kind,
    pub value: &'a str,
    pub item: &'a str,
    /// Whether it denies on every node, and so for the whole cluster.
    pub is_everywhere: bool,
    /// The uids or gids that a denial's name has had, between commas.
    pub ids: &'a str,
    /// The last known members of a group or netgroup that it denies, between commas.
    pub members: &'a str,
}

/// What a rule of `nsscachectl deny` has in place of an item's name.
pub const BY_HAND: &str = "nsscachectl deny";

const EVERYWHERE: &str = "everywhere";

impl<'a> Rule<'a> {
    pub fn new(kind: Kind, value: &'a str, item: &'a str) -> Self {
        Self { kind, value, item, is_everywhere: false, ids: "", members: "" }
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.ids.split(',').filter_map(|id| id.parse().ok())
    }
}

impl Kind {
    pub fn allows(self) -> bool {
        matches!(self, Self::AllowUser | Self::AllowGroup | Self::AllowNetgroup)
    }

    pub fn denies(self) -> bool {
        matches!(self, Self::DenyUser | Self::DenyGroup | Self::DenyNetgroup)
    }

    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }
}

/// A denial's further fields follow the item, of which an older key command takes them for a part.
pub fn to_text(rules: &[Rule<'_>]) -> Vec<u8> {
    let line = |&Rule { kind, value, item, is_everywhere, ids, members }: &Rule<'_>| {
        let scope = if is_everywhere { EVERYWHERE } else { "" };
        let further = format!("\t{scope}\t{ids}\t{members}");
        format!("{}\t{value}\t{item}{}\n", kind.name(), further.trim_end_matches('\t'))
    };
    [HEADING, rules.iter().map(line).collect::<String>().as_bytes(), END].concat()
}

pub fn parse(text: &[u8]) -> Option<Vec<Rule<'_>>> {
    fn rule(line: &[u8]) -> Option<Rule<'_>> {
        let mut fields = str::from_utf8(line).ok()?.strip_suffix('\n')?.split('\t');
        let (name, value, item) = (fields.next()?, fields.next()?, fields.next()?);
        let [scope, ids, members] = [(); 3].map(|()| fields.next().unwrap_or_default());
        let kind = KINDS.iter().find(|(_, known)| *known == name)?.0;
        Some(Rule { kind, value, item, is_everywhere: scope == EVERYWHERE, ids, members })
    }
    lines(text.strip_prefix(HEADING)?.strip_suffix(END)?).map(rule).collect()
}
