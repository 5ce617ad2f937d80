//! The kinds of value in the identity map.

use nsscache_common::access::names::folded;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde::{Deserialize, Serialize};

/// Starts the name of the line which says that the sync has made up its account's name.
pub const MADE: &str = "made=";

/// What a claim is compared with.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Match {
    Mail,
    Upn,
    Id,
    Name,
}

impl Match {
    /// The name of the value's line.
    pub fn key(self, value: &[u8]) -> Vec<u8> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b':').add(b',').add(b' ');
        let mut key = [self.word().as_bytes(), b"="].concat();
        percent_encode(&folded(value), ESCAPED).for_each(|part| key.extend(part.bytes()));
        key
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Mail => "mail",
            Self::Upn => "upn",
            Self::Id => "id",
            Self::Name => "name",
        }
    }
}

/// The name of the line which says that the directory has values like the one with this key: of its kind,
/// and in its domain.
pub fn marker_of(key: &[u8]) -> Vec<u8> {
    let value = key.iter().position(|&byte| byte == b'=').map_or(0, |at| at + 1);
    let is_address = !key.starts_with(b"id=");
    let domain = key.iter().rposition(|&byte| byte == b'@').filter(|_| is_address);
    [&key[..value], domain.map_or(&[], |at| &key[at..])].concat()
}
