//! Whether this machine gives an account, or the entries of a map, as `getent` tells.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nsscache_common::access::names::folded;
use nsscache_common::access::{Facts, Files};
use nsscache_common::record::{claimed_name, lines};
use nsscache_common::{Escaped, Map, MapFile, Places, Store, shown};

use super::programs::{command, output_of};
use crate::maps::entries::Entries;

/// In the cache, even before glibc asks that, or in any other service.
pub fn exists(map: Map, name: &[u8], places: Places<'_>) -> bool {
    matches!(Store::new(map).line_named(places, name), Ok(Some(_))) || getent_finds(map, name)
}

/// `getent` can ask about only one netgroup at a time.
const MAX_NETGROUPS_ASKED: usize = 20;
const NAMES_A_CALL: usize = 500;

/// Those of `names` that neither the cache nor any other service has.
pub fn unknown<'a>(map: Map, mut names: Vec<&'a str>, places: Places<'_>) -> Vec<&'a str> {
    let files = Files::for_service(places);
    let line = |name: &str| {
        if map == Map::Netgroup {
            files.netgroup(name.as_bytes())
        } else {
            files.line(map, name.as_bytes())
        }
    };
    names.retain(|name| line(name).unwrap_or_default().is_empty());
    if map == Map::Netgroup {
        let mut asked = 0..MAX_NETGROUPS_ASKED;
        names.retain(|name| asked.next().is_none() || !getent_finds(map, name.as_bytes()));
        return names;
    }
    let ask = |names: &[&str]| command("getent").args([map.name(), "--"]).args(names).output();
    let found =
        bstr::concat(names.chunks(NAMES_A_CALL).filter_map(|names| Some(ask(names).ok()?.stdout)));
    let found = HashSet::<_>::from_iter(lines(&found).map(|line| folded(claimed_name(line))));
    names.retain(|name| !found.contains(&folded(name.as_bytes())));
    names
}

pub fn check_is_served(map: Map, text: &Path) -> Result<()> {
    let entries =
        Entries::read(&MapFile::new(map, Places::File(text))).with_context(|| shown(text))?;
    let names = entries.lines().filter_map(|(_, line)| Some(map.keys(line.ok()?).ok()?.name));
    let missing: Vec<_> = if map.about().has_passwords {
        let listing = output_of(command("getent").arg(map.name()))?;
        let listed: HashSet<_> = lines(&listing).map(claimed_name).collect();
        names.filter(|name| !listed.contains(name)).collect()
    } else {
        // glibc lists no netgroups, so the first stands for all. It does not know the other maps.
        names
            .take(usize::from(map == Map::Netgroup))
            .filter(|name| !getent_finds(map, name))
            .collect()
    };
    let Some(first) = missing.first() else { return Ok(()) };
    let (text, count, first) = (shown(text), missing.len(), Escaped(first));
    bail!(
        "{text}: glibc does not give {count} of its entries, such as {first}; see `nsscachectl doctor`"
    )
}

fn getent_finds(map: Map, name: &[u8]) -> bool {
    output_of(command("getent").args([map.name(), "--"]).arg(OsStr::from_bytes(name))).is_ok()
}
