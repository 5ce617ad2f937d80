//! `ldap_id_mapping`: how the SIDs of Active Directory become ids.

use anyhow::{Context, Result, ensure};

use crate::config::Settings;
use crate::source::directory::Bytes;

const KEY: &str = "ldap_id_mapping";
pub const RANGE_MIN: &str = "ldap_idmap_range_min";
pub const RANGE_MAX: &str = "ldap_idmap_range_max";

#[derive(Clone, Copy, PartialEq)]
pub enum IdMapping {
    /// The source gives each RID as the id, and the ledger's slices then move it.
    Sssd,
    /// As winbind's `rid` backend.
    Rid { low: u32, high: u32, base: u32 },
    /// The entries have ids of their own.
    Posix,
}

impl IdMapping {
    pub fn read(settings: &Settings<'_>) -> Result<Option<Self>> {
        let choices = [("sssd", Some(Self::Sssd)), ("rid", None), ("posix", Some(Self::Posix))];
        let Some(mapping) = settings.choice(KEY, &choices)? else { return Ok(None) };
        let place = settings.place(KEY);
        ensure!(settings.switch("ldap_ad", false)?, "{place}: it needs ldap_ad = true");
        if mapping.is_some() {
            return Ok(mapping);
        }
        let range = settings.number(RANGE_MIN)?.zip(settings.number(RANGE_MAX)?);
        let (low, high) = range.filter(|(low, high)| low <= high).with_context(|| {
            format!("{place}: `rid` needs winbind's range, as {RANGE_MIN} and {RANGE_MAX}")
        })?;
        Ok(Some(Self::Rid {
            low,
            high,
            base: settings.number("ldap_idmap_base_rid")?.unwrap_or(0),
        }))
    }

    pub fn is_sssds_for_entra(settings: &Settings<'_>) -> Result<bool> {
        Ok(settings.choice("entra_id_mapping", &[("sssd", ())])?.is_some())
    }

    /// It is `None` for a RID that winbind would not map.
    pub fn id_of(self, rid: u32) -> Option<u32> {
        let Self::Rid { low, high, base } = self else { return Some(rid) };
        low.checked_add(rid.checked_sub(base)?).filter(|&id| id <= high)
    }
}

/// A binary SID's domain and its last number.
pub fn split_sid(sid: &[u8]) -> Option<(&[u8], u32)> {
    let count = usize::from(*sid.get(1).filter(|&&count| count > 0)?);
    let (domain, rid) = sid.split_last_chunk().filter(|_| sid.len() == 8 + 4 * count)?;
    Some((domain, u32::from_le_bytes(*rid)))
}

pub fn sid_text(sid: &[u8]) -> Option<String> {
    let ([revision, count, 0, 0, 0, 0, 0, authority], rest) = sid.split_first_chunk()? else {
        return None;
    };
    let numbers = rest.as_chunks().0.iter().map(|it| format!("-{}", u32::from_le_bytes(*it)));
    (rest.len() == 4 * usize::from(*count))
        .then(|| format!("S-{revision}-{authority}{}", String::from_iter(numbers)))
}

/// `domain` is the text of a domain's SID.
pub fn binary_sid(domain: &str, rid: u32) -> Option<Bytes> {
    let numbers = domain.strip_prefix("S-1-5-")?.split('-').map(|it| it.parse().ok());
    let numbers: Vec<u32> = numbers.chain([Some(rid)]).collect::<Option<_>>()?;
    let head = [1, numbers.len().try_into().ok()?, 0, 0, 0, 0, 0, 5];
    Some(head.into_iter().chain(numbers.into_iter().flat_map(u32::to_le_bytes)).collect())
}

/// The text of a binary SID's domain. A builtin or well-known SID has none.
pub fn domain_of(sid: &[u8]) -> Option<String> {
    let text = sid_text(sid)?;
    Some(text.rsplit_once('-')?.0).filter(|it| is_a_domain(it)).map(String::from)
}

pub fn is_a_domain(text: &str) -> bool {
    let numbers = text.strip_prefix("S-1-5-21-").map(|rest| Vec::from_iter(rest.split('-')));
    numbers.is_some_and(|all| all.len() == 3 && all.iter().all(|it| it.parse::<u32>().is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn winbind_maps_nothing_outside_its_range() {
        let mapping = IdMapping::Rid { low: 10_000, high: 19_999, base: 500 };
        let ids = [499, 500, 10_499, 10_500, u32::MAX].map(|rid| mapping.id_of(rid));
        assert_eq!(ids, [None, Some(10_000), Some(19_999), None, None]);
    }
}
