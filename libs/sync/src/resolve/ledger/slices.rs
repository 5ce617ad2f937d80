//! SSSD's slices of the range of ids, and which part of which domain has each.
//!
//! Where two hash to one slice, SSSD gives the next to whichever a node meets second. The ledger keeps one
//! answer for all.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::config::Settings;
use crate::progress::Progress;
use crate::source::id_mapping::{RANGE_MAX, RANGE_MIN, is_a_domain};

const SEED: u32 = 0xdead_beef;
const PINS: &str = "ldap_idmap_slices";

/// The number of each slice, by the name of its layout and then by its own.
#[derive(Default)]
pub struct Slices(pub(super) BTreeMap<String, BTreeMap<String, u32>>);

/// How the range is cut up.
pub struct Layout {
    min: u32,
    size: u32,
    count: u32,
    hashes: bool,
    /// The settings that decide on the numbers. A number that was given under others means nothing.
    pub name: String,
    /// The slices that the settings give.
    fixed: BTreeMap<String, u32>,
}

impl Layout {
    pub fn read(settings: &Settings<'_>) -> Result<Self> {
        let number = |key, default| anyhow::Ok(settings.number::<u32>(key)?.unwrap_or(default));
        let (min, max) = (number(RANGE_MIN, 200_000)?, number(RANGE_MAX, 2_000_200_000)?);
        let (size_key, default_key) = ("ldap_idmap_range_size", "ldap_idmap_default_domain_sid");
        let size = number(size_key, 200_000)?;
        let count = max.saturating_sub(min).checked_div(size).filter(|&it| it > 0);
        let count = count.with_context(|| {
            format!("{}: the range has no room for one slice", settings.place(size_key))
        })?;
        let (default, hashes) =
            (settings.get(default_key), !settings.switch("ldap_idmap_autorid_compat", false)?);
        ensure!(
            default.is_none_or(is_a_domain),
            "{}: not a domain's SID, such as S-1-5-21-1-2-3",
            settings.place(default_key)
        );

        let mut fixed = BTreeMap::from_iter(default.map(|it| (it.to_owned(), 0)));
        for pin in settings.list(PINS) {
            let parsed = pin.split_once('=').and_then(|(name, id)| {
                let (name, offset) =
                    (name.trim(), id.trim().parse::<u32>().ok()?.checked_sub(min)?);
                let is_a_later_part = |(domain, first): (&str, &str)| {
                    is_a_domain(domain)
                        && first.parse().is_ok_and(|it: u32| it > 0 && it.is_multiple_of(size))
                };
                let is_a_slice =
                    is_a_domain(name) || name.rsplit_once('-').is_some_and(is_a_later_part);
                (is_a_slice && offset.is_multiple_of(size) && offset / size < count)
                    .then_some((name, offset / size))
            });
            let place = settings.place(PINS);
            let (name, number) = parsed.with_context(|| {
                format!("{place}: {pin:?} is not a domain's SID, `=` and the first id of a slice")
            })?;
            let is_free = fixed.iter().all(|(other, &its)| (other == name) == (its == number));
            ensure!(is_free, "{place}: {pin:?} disagrees with another pin, or with {default_key}");
            fixed.insert(name.into(), number);
        }
        let name = format!(
            "{min}+{count}*{size},{},{}",
            default.unwrap_or("-"),
            if hashes { "hashed" } else { "autorid" }
        );
        Ok(Self { min, size, count, hashes, name, fixed })
    }

    /// The first RID of the slice that has `rid`.
    pub fn first_rid(&self, rid: u32) -> u32 {
        rid - rid % self.size
    }

    fn first_id(&self, slice: u32) -> u32 {
        self.min + slice * self.size
    }
}

impl Slices {
    /// Gives the first id for each first RID and domain. A domain's first slice comes before any later one, as
    /// it does in SSSD. Where none is free, there is no id.
    pub fn allot(
        &mut self,
        layout: &Layout,
        wanted: &BTreeSet<(u32, String)>,
        progress: &dyn Progress,
    ) -> BTreeMap<(u32, String), u32> {
        let given = self.0.entry(layout.name.clone()).or_default();
        given.retain(|_, number| {
            *number < layout.count && layout.fixed.values().all(|it| it != number)
        });
        given.extend(layout.fixed.clone());
        let mut owners =
            BTreeMap::from_iter(given.iter().map(|(name, &number)| (number, name.clone())));
        let mut ids = BTreeMap::new();
        for key @ (first, domain) in wanted {
            let name = if *first == 0 { domain.clone() } else { format!("{domain}-{first}") };
            if !given.contains_key(&name) {
                let hash = murmur3::murmur3_32_of_slice(name.as_bytes(), SEED);
                let own = if layout.hashes { hash % layout.count } else { 0 };
                let Some(free) =
                    (own..layout.count).chain(0..own).find(|it| !owners.contains_key(it))
                else {
                    progress
                        .warn(&format!("no slice of ids is left for {name}; raise {RANGE_MAX}"));
                    continue;
                };
                if let Some(other) = owners.get(&own) {
                    let (own, free) = (layout.first_id(own), layout.first_id(free));
                    progress.warn(&format!(
                        "{name} gets the ids from {free}, since {other} has those from {own}; SSSD may have \
                         met them in another order, and {PINS} can pin each"
                    ));
                }
                owners.insert(free, name.clone());
                given.insert(name.clone(), free);
            }
            ids.insert(key.clone(), layout.first_id(given[&name]));
        }
        ids
    }

    pub fn keep_only(&mut self, layouts: &[&Layout]) {
        self.0.retain(|name, _| layouts.iter().any(|it| it.name == *name));
    }
}
