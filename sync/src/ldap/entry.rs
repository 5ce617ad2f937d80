//! An entry of a search's result. ldap3's own type panics on a malformed one, and copies it all.

use anyhow::{Context, Result};
use ldap3::ResultEntry;
use ldap3::asn1::StructureTag;

use crate::directory::{Bytes, integer};

pub struct Entry {
    pub dn: Vec<u8>,
    pub attributes: Vec<(Vec<u8>, Vec<Vec<u8>>)>,
}

impl Entry {
    pub fn decode(entry: ResultEntry) -> Result<Self> {
        let pair = |tag: StructureTag| {
            let [first, rest] = <[_; 2]>::try_from(tag.expect_constructed()?).ok()?;
            Some((first.expect_primitive()?, rest.expect_constructed()?))
        };
        let attribute = |tag| {
            let (name, values) = pair(tag)?;
            Some((
                name,
                values.into_iter().map(StructureTag::expect_primitive).collect::<Option<_>>()?,
            ))
        };
        let decoded = pair(entry.0).and_then(|(dn, attributes)| {
            Some(Self {
                dn,
                attributes: attributes.into_iter().map(attribute).collect::<Option<_>>()?,
            })
        });
        decoded.context("the server sent a malformed entry")
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self
            .attributes
            .iter()
            .filter(move |(found, _)| found.eq_ignore_ascii_case(name.as_bytes()));
        named.flat_map(|(_, values)| values).map(Vec::as_slice)
    }

    pub fn first(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// The first value of the first of these attributes that is there, or nothing.
    pub fn any_of(&self, names: &[&str]) -> Bytes {
        names.iter().find_map(|name| self.first(name)).unwrap_or_default().into()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        integer(self.first(name)?)
    }
}

/// For a name such as `member;range=0-1499`: the plain name, the first number, and the last unless
/// this is the final slice.
pub fn range_of(name: &[u8]) -> Option<(&str, usize, Option<usize>)> {
    let (plain, option) = str::from_utf8(name).ok()?.split_once(';')?;
    let (word, range) = option.split_once('=')?;
    let (low, high) = range.split_once('-').filter(|_| word.eq_ignore_ascii_case("range"))?;
    Some((plain, low.parse().ok()?, if high == "*" { None } else { Some(high.parse().ok()?) }))
}
