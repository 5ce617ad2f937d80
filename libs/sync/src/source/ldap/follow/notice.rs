//! A server's word that one entry has changed.

use anyhow::Result;
use data_encoding::HEXLOWER;

use crate::source::directory::Bytes;
use crate::source::ldap::ber::OCTETS;
use crate::source::ldap::entry::Entry;
use crate::source::ldap::reply::{Reply, malformed};

const SYNC_STATE: &[u8] = b"1.3.6.1.4.1.4203.1.9.1.2";
const ENTRY_CHANGE: &[u8] = b"2.16.840.1.113730.3.4.7";

pub const HAS_CHILDREN: &str = "hasSubordinates";

/// Each kind, and parts of the names of its object classes. The first that fits counts.
const KINDS: [(Kind, &[&str]); 3] = [
    (Kind::Role, &["nsroledefinition", "cossuperdefinition", "costemplate"]),
    (Kind::Group, &["group"]),
    (
        Kind::Leaf,
        &["person", "account", "device", "dnsnode", "idnsrecord", "krbprincipal", "ipahost"],
    ),
];

pub struct Notice {
    pub dn: Bytes,
    pub old_dn: Option<Bytes>,
    pub id: Option<Bytes>,
    pub kind: Kind,
    pub is_deleted: bool,
    /// Whether there are entries below it, which move with it and get no notice of their own.
    pub has_children: bool,
}

/// The kind of an entry tells what else can change along with it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It affects no other entry.
    Leaf,
    /// It affects whom a filter on `memberOf` finds.
    Group,
    /// It affects who is locked, which 389 DS can work out from roles.
    Role,
    Other,
}

impl Notice {
    pub fn of(entry: &Entry<'_>, id_attribute: &str) -> Self {
        let classes: Vec<_> = entry.all("objectClass").map(String::from_utf8_lossy).collect();
        let classes = classes.join(" ").to_lowercase();
        let kind = KINDS.into_iter().find(|(_, parts)| parts.iter().any(|it| classes.contains(it)));
        let (kind, id) = (kind.map_or(Kind::Other, |(kind, _)| kind), entry.first(id_attribute));
        let has_children =
            entry.first(HAS_CHILDREN).is_some_and(|it| it.eq_ignore_ascii_case(b"true"));
        Self {
            dn: entry.dn.into(),
            old_dn: None,
            id: id.map(Bytes::from),
            kind,
            is_deleted: false,
            has_children,
        }
    }

    /// Reads an entry that a persistent request has brought, and its controls.
    pub fn decode(reply: &Reply<'_>, id_attribute: &str) -> Result<Self> {
        let entry = Entry::decode(reply.content).ok_or_else(malformed)?;
        let mut notice = Self::of(&entry, id_attribute);
        if let Some(mut state) = reply.control(SYNC_STATE).flatten() {
            notice.is_deleted = state.content() == Some(&[3]);
            notice.id = state.content().and_then(uuid_text).or(notice.id);
        } else if let Some(mut change) = reply.control(ENTRY_CHANGE).flatten() {
            notice.is_deleted = change.content() == Some(&[2]);
            notice.old_dn = change.find(|&(tag, _)| tag == OCTETS).map(|(_, dn)| dn.into());
        }
        Ok(notice)
    }
}

/// Spells a UUID as `entryUUID` does.
fn uuid_text(bytes: &[u8]) -> Option<Bytes> {
    let bytes = bytes.get(..16)?;
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| HEXLOWER.encode(&bytes[part]));
    Some(parts.join("-").into_bytes().into())
}
