//! An entry of a search's result, read in place.

use super::ber::{Elements, OCTETS, SEQUENCE, SET, element, nest};

pub struct Entry<'a> {
    pub dn: &'a [u8],
    /// Each name, with the BER of its values.
    pub attributes: Vec<(&'a [u8], &'a [u8])>,
}

impl<'a> Entry<'a> {
    pub fn decode(content: &'a [u8]) -> Option<Self> {
        let mut parts = Elements(content);
        let (dn, list) = (parts.content()?, Elements(parts.content()?));
        let attribute = |(_, content)| {
            let mut parts = Elements(content);
            Some((parts.content()?, parts.content().filter(|values| Elements(values).is_whole())?))
        };
        let attributes = list.map(attribute).collect::<Option<_>>()?;
        list.is_whole().then_some(Self { dn, attributes })
    }

    /// What [`Self::decode`] takes.
    pub fn encode(&self) -> Box<[u8]> {
        let attribute = |(name, values): &(&[u8], &[u8])| {
            nest(SEQUENCE, &[element(OCTETS, name), element(SET, values)])
        };
        let attributes: Vec<_> = self.attributes.iter().map(attribute).collect();
        [element(OCTETS, self.dn), nest(SEQUENCE, &attributes)].concat().into()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named =
            self.attributes.iter().filter(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes()));
        named.flat_map(|&(_, values)| Elements(values)).map(|(_, value)| value)
    }

    pub fn first(&self, name: &str) -> Option<&'a [u8]> {
        self.all(name).next()
    }

    /// The values of the first of these attributes that the entry has.
    pub fn of_first(&self, names: &[&str]) -> impl Iterator<Item = &'a [u8]> {
        let name = names.iter().find(|name| self.first(name).is_some());
        name.into_iter().flat_map(|name| self.all(name))
    }
}

/// For a name such as `member;range=0-1499`: the plain name, the first number, and the last unless
/// this is the final range.
pub fn range_of(name: &[u8]) -> Option<(&str, u32, Option<u32>)> {
    let (plain, option) = str::from_utf8(name).ok()?.split_once(';')?;
    let (word, range) = option.split_once('=')?;
    let (low, high) = range.split_once('-').filter(|_| word.eq_ignore_ascii_case("range"))?;
    Some((plain, low.parse().ok()?, if high == "*" { None } else { Some(high.parse().ok()?) }))
}
