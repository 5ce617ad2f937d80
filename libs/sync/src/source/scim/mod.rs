//! The SCIM source.

mod client;
pub mod members;
mod paging;
pub mod resource;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use anyhow::{Context, Result};
use nsscache_common::Map;
use serde_json::Value;

use crate::config::Settings;
use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::directory::{Directory, Group, Reading, Shadow, WithheldMembers};
use crate::source::plan::Request;
use crate::source::rest::Client;
use members::{Listed, Reader};
use paging::Listing;

pub fn fetch(request: &Request<'_>, bounds: &Bounds, progress: &dyn Progress) -> Result<Directory> {
    let (warn, mut warned) = (|warning: &str| progress.warn(warning), HashSet::new());
    let mut connect = |settings: &Settings<'_>| {
        let (client, place) =
            (client::connect(settings, bounds, &warn)?, settings.place("scim_base_url"));
        if client.is_in_the_clear && warned.insert(place.clone()) {
            warn(&format!("{place}: the token travels without TLS; use https://"));
        }
        Ok(client)
    };
    let mut directory = fetch_users(request, &mut connect, progress).context("fetching users")?;
    if request.maps.contains(&Map::Group) {
        let settings = request.config.settings(Map::Group);
        let fetched = connect(&settings).and_then(|client| {
            if !request.config.assigns_ids() {
                settings.required("scim_path_gid")?;
            }
            fetch_groups(&settings, &client, progress, &mut directory)
        });
        match fetched.context("fetching groups") {
            Ok(()) => drop(directory.readings.insert(Map::Group, reading(&settings))),
            Err(error) => directory.append(Directory::failed([Map::Group], &error)),
        }
    }
    Ok(directory)
}

fn fetch_users<'a>(
    &Request { config, users, ref maps }: &Request<'_>,
    connect: &mut dyn FnMut(&Settings<'_>) -> Result<Client<'a>>,
    progress: &dyn Progress,
) -> Result<Directory> {
    let (users, mut directory) = (users.unwrap_or(config.user_settings()), Directory::default());
    let needs_uids = config.has_map(Map::Passwd) && !config.assigns_ids();
    if needs_uids && config.user_settings().get("source") == Some("scim") {
        users.required("scim_path_uid")?;
    }
    let (shadow, sshkey) = (config.settings(Map::Shadow), config.settings(Map::Sshkey));
    let numbers = resource::shadow_defaults(&shadow)?;
    let key_path = maps.contains(&Map::Sshkey).then(|| sshkey.required("scim_path_ssh_keys"));
    let key_path = key_path.transpose()?.unwrap_or_default();

    let others = [shadow, sshkey].into_iter().filter(|it| maps.contains(&it.map));
    for (listing, settings, maps) in user_listings(users, others)? {
        let convert = |user: &Value| {
            progress.fetched(maps[0], 1);
            let record = maps.contains(&Map::Passwd).then(|| resource::user(&users, user));
            let origin = record.as_ref().map(|it| it.claim.origin.clone());
            let origin = origin.unwrap_or_else(|| resource::origin(user));
            let shadow = Shadow { origin: origin.clone(), password: None, numbers: Some(numbers) };
            let keys = maps.contains(&Map::Sshkey).then(|| resource::keys(key_path, user, origin));
            (record, shadow.unless_blank().filter(|_| maps.contains(&Map::Shadow)), keys)
        };
        for (user, shadow, keys) in listing.all(&connect(&settings)?, &convert)? {
            directory.users.extend(user);
            directory.shadows.extend(shadow);
            directory.keys.extend(keys);
        }
    }
    directory.readings.insert(Map::Passwd, reading(&users));
    Ok(directory)
}

fn reading(settings: &Settings<'_>) -> Reading {
    Reading {
        server: settings.get("scim_base_url").unwrap_or_default().into(),
        ..Reading::default()
    }
}

/// passwd, shadow and sshkey share one pass over the users where they ask for the same list in the same way.
fn user_listings<'a>(
    users: Settings<'a>,
    others: impl Iterator<Item = Settings<'a>>,
) -> Result<Vec<(Listing, Settings<'a>, Vec<Map>)>> {
    let mut all = vec![(Listing::read(&users, "Users")?, users, vec![Map::Passwd])];
    for settings in others {
        let listing = Listing::read(&settings, "Users")?;
        match all
            .iter_mut()
            .find(|(known, own, _)| *known == listing && client::is_the_same(own, &settings))
        {
            Some((.., maps)) => maps.push(settings.map),
            None => all.push((listing, settings, vec![settings.map])),
        }
    }
    Ok(all)
}

fn fetch_groups(
    settings: &Settings<'_>,
    client: &Client<'_>,
    progress: &dyn Progress,
    directory: &mut Directory,
) -> Result<()> {
    let listing = Listing::read(settings, "Groups")?;
    let reader = Reader::new(settings, &directory.users);
    let mut groups = listing.all(client, &|group| {
        progress.fetched(Map::Group, 1);
        (resource::group(settings, group), reader.read(group))
    })?;

    // Some servers leave the members out of a list, or send them empty, and show them only singly.
    if has_no_members(&groups) {
        let mut is_any_refused = false;
        for (group, listed) in &mut groups {
            match client.get(&listing.url_of(&group.claim.origin)?)? {
                Ok(single) => *listed = reader.read(&single).or(listed.take()),
                Err(_) => is_any_refused = true,
            }
        }
        if is_any_refused || groups.iter().all(|(_, listed)| listed.is_none()) {
            directory.withheld_members.insert(0, WithheldMembers::NoLists);
        } else if has_no_members(&groups) {
            directory.withheld_members.insert(0, WithheldMembers::EmptyLists);
        }
    }
    directory.groups = reader.resolve(groups);
    Ok(())
}

fn has_no_members(groups: &[(Group, Option<Listed>)]) -> bool {
    groups.iter().flat_map(|(_, listed)| listed).all(Listed::is_empty)
}
