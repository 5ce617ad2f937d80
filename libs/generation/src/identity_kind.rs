//! The kinds of value in the identity map.

use nsscache_common::access::names::folded;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde::{Deserialize, Serialize};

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
    /// The name of the value's line. That of the empty value says that the directory has such values.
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
