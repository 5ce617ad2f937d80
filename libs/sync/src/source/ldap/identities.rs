//! The values of a user's entry by which a token can name her.

use anyhow::Result;
use nsscache_generation::identity::Match;

use super::attributes::Attribute;
use super::entry::Entry;
use crate::config::Settings;
use crate::source::id_mapping::sid_text;
use crate::source::list::List;

#[derive(Clone)]
pub struct IdentityAttributes<'a> {
    mail: Attribute<'a>,
    pub upn: Attribute<'a>,
}

impl<'a> IdentityAttributes<'a> {
    pub fn read(settings: &Settings<'a>) -> Result<Self> {
        let one = |name| Attribute::read(settings, name, &[name]);
        Ok(Self { mail: one("mail")?, upn: one("userPrincipalName")? })
    }

    pub fn all(&self) -> [&Attribute<'a>; 2] {
        [&self.mail, &self.upn]
    }

    pub fn of(&self, entry: &Entry<'_>, lasting_ids: &Attribute<'_>, sid: Option<&[u8]>) -> List {
        let of_kind = |(kind, it): (Match, &'_ Attribute<'a>)| {
            Vec::from_iter(it.all_values(entry).map(|it| kind.key(it.trim_ascii())))
        };
        let as_text = |name: &&str| {
            let value = entry.first(name)?;
            if name.eq_ignore_ascii_case("objectGUID") {
                guid_text(value).map(Vec::from)
            } else {
                Some(value.into())
            }
        };
        let ids =
            lasting_ids.0.iter().filter_map(as_text).chain(sid.and_then(sid_text).map(Vec::from));
        let addresses =
            [(Match::Mail, &self.mail), (Match::Upn, &self.upn)].into_iter().flat_map(of_kind);
        addresses.chain(ids.map(|id| Match::Id.key(&id))).collect()
    }
}

/// Its first three numbers start with their lowest bytes.
fn guid_text(guid: &[u8]) -> Option<String> {
    const ORDER: [&[usize]; 5] =
        [&[3, 2, 1, 0], &[5, 4], &[7, 6], &[8, 9], &[10, 11, 12, 13, 14, 15]];
    let part =
        |places: &[usize]| String::from_iter(places.iter().map(|&at| format!("{:02x}", guid[at])));
    (guid.len() == 16).then(|| ORDER.map(part).join("-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_ids_read_as_issuers_write_them() {
        assert_eq!(
            guid_text(&Vec::from_iter(0..16)).unwrap(),
            "03020100-0504-0706-0809-0a0b0c0d0e0f"
        );
        assert_eq!(
            sid_text(b"\x01\x02\0\0\0\0\0\x05\x20\0\0\0\x20\x02\0\0").unwrap(),
            "S-1-5-32-544"
        );
        assert_eq!([guid_text(b"short"), sid_text(b"\x01\x02\0\0\0\0\0\x05")], [None, None]);
    }
}
