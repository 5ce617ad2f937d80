//! The SCIM source.

mod client;
pub mod members;
mod paging;
pub mod resource;

use std::collections::HashSet;

use anyhow::{Context, Result};
use nsscache_common::Map;
use serde_json::Value;

use crate::config::Settings;
use crate::progress::Progress;
use crate::source::Wanted;
use crate::source::bounds::Bounds;
use crate::source::directory::{Directory, WithheldMembers};
use client::Client;
use members::Listed;
use paging::Listing;

pub fn fetch(wanted: &Wanted<'_>, bounds: &Bounds, progress: &dyn Progress) -> Result<Directory> {
    let (Wanted { config, maps, .. }, mut directory) = (wanted, Directory::default());
    let (warn, mut warned) = (|warning: &str| progress.warn(warning), HashSet::new());
    let mut connect = |settings: &Settings<'_>| {
        let client = Client::read(settings, bounds, &warn)?;
        let exposure = client.exposure.iter().filter(|&warning| warned.insert(warning.clone()));
        exposure.for_each(|warning| warn(warning));
        Ok(client)
    };
    fetch_users(wanted, &mut connect, progress, &mut directory).context("fetching users")?;
    if maps.contains(&Map::Group) {
        let settings = config.settings(Map::Group);
        connect(&settings)
            .and_then(|client| fetch_groups(&settings, &client, progress, &mut directory))
            .context("fetching groups")?;
    }
    Ok(directory)
}

/// passwd, shadow and sshkey share one pass over the users where they ask for the same list.
fn fetch_users<'a>(
    &Wanted { config, users, ref maps }: &Wanted<'_>,
    connect: &mut dyn FnMut(&Settings<'_>) -> Result<Client<'a>>,
    progress: &dyn Progress,
    directory: &mut Directory,
) -> Result<()> {
    let users = users.unwrap_or(config.user_settings());
    if config.has_map(Map::Passwd) && config.user_settings().get("source") == Some("scim") {
        users.required("scim_path_uid")?;
    }
    let (shadow, sshkey) = (config.settings(Map::Shadow), config.settings(Map::Sshkey));
    let numbers = resource::shadow_defaults(&shadow).with_context(|| {
        format!("{}: a value is not a number", shadow.place("scim_shadow_default_*"))
    })?;
    let key_path =
        if maps.contains(&Map::Sshkey) { sshkey.required("scim_path_ssh_keys")? } else { "" };

    let mut passes: Vec<(Listing, Settings<'_>, Vec<Map>)> = Vec::new();
    let others = [(Map::Shadow, shadow), (Map::Sshkey, sshkey)]
        .into_iter()
        .filter(|(map, _)| maps.contains(map));
    for (map, settings) in [(Map::Passwd, users)].into_iter().chain(others) {
        let listing = Listing::read(&settings, "users", "Users")?;
        match passes.iter_mut().find(|(known, ..)| *known == listing) {
            Some((.., served)) => served.push(map),
            None => passes.push((listing, settings, vec![map])),
        }
    }
    for (listing, settings, served) in passes {
        let part = |map| served.contains(&map);
        let convert = |user: &Value| {
            progress.fetched(served[0], 1);
            let record = part(Map::Passwd).then(|| resource::user(&users, user));
            let origin = record
                .as_ref()
                .map_or_else(|| resource::origin(user), |it| it.claim.origin.clone());
            (
                record,
                resource::shadow(numbers, origin.clone()).filter(|_| part(Map::Shadow)),
                part(Map::Sshkey).then(|| resource::keys(key_path, user, origin)),
            )
        };
        for (user, shadow, keys) in listing.all(&connect(&settings)?, &convert)? {
            directory.users.extend(user);
            directory.shadows.extend(shadow);
            directory.keys.extend(keys);
        }
    }
    Ok(())
}

fn fetch_groups(
    settings: &Settings<'_>,
    client: &Client<'_>,
    progress: &dyn Progress,
    directory: &mut Directory,
) -> Result<()> {
    settings.required("scim_path_gid")?;
    let listing = Listing::read(settings, "groups", "Groups")?;
    let reader = members::Reader::new(settings, &directory.users);
    let mut groups = listing.all(client, &|group| {
        progress.fetched(Map::Group, 1);
        (resource::group(settings, group), reader.read(group))
    })?;

    // Some servers leave the members out of a list, or send them empty, and tell them only singly.
    let is_silent = |groups: &[(_, Option<Listed>)]| {
        groups.iter().all(|(_, listed)| listed.as_ref().is_none_or(Listed::is_empty))
    };
    if is_silent(&groups) {
        let mut is_any_withheld = false;
        for (group, listed) in &mut groups {
            let mut url = listing.url.clone();
            let id = String::from_utf8_lossy(&group.claim.origin);
            url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().push(&id);
            match client.get(&url)? {
                Ok(single) => *listed = reader.read(&single).or(listed.take()),
                Err(_) => is_any_withheld = true,
            }
        }
        let has_no_lists = is_any_withheld || groups.iter().all(|(_, listed)| listed.is_none());
        let empty_lists = is_silent(&groups).then_some(WithheldMembers::EmptyLists);
        directory.withheld_members.extend(
            has_no_lists.then_some(WithheldMembers::NoLists).or(empty_lists).map(|it| (0, it)),
        );
    }
    directory.groups = reader.resolve(groups);
    Ok(())
}
