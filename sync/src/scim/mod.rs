//! The SCIM source.

mod client;
mod paging;
mod resource;

use anyhow::{Context, Result};
use nsscache_common::Map;
use serde_json::Value;

use crate::Progress;
use crate::config::{Config, Settings};
use crate::directory::Directory;
use client::Client;
use paging::Listing;

pub fn fetch(config: &Config, maps: &[Map], progress: &dyn Progress) -> Result<Directory> {
    let mut directory = Directory { group_password: "x", ..Directory::default() };
    fetch_users(config, maps, progress, &mut directory).context("fetching users")?;
    if maps.contains(&Map::Group) {
        fetch_groups(&config.settings(Map::Group), progress, &mut directory)
            .context("fetching groups")?;
    }
    Ok(directory)
}

/// passwd, shadow and sshkey share one pass over the users where they ask for the same list.
fn fetch_users(
    config: &Config,
    maps: &[Map],
    progress: &dyn Progress,
    directory: &mut Directory,
) -> Result<()> {
    let users = config.user_settings();
    if config.has_map(Map::Passwd) {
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
    let warn = |warning: &str| progress.warn(warning);
    for (listing, settings, served) in passes {
        listing.each(&Client::read(&settings, &warn)?, &mut |user| {
            for &map in &served {
                progress.fetched(map, 1);
                match map {
                    Map::Shadow => directory.shadows.push(resource::shadow(numbers, &user)),
                    Map::Sshkey => directory.keys.push(resource::keys(key_path, &user)),
                    Map::Passwd => directory.users.push(resource::user(&users, &user)),
                    Map::Group | Map::Gshadow => {}
                }
            }
        })?;
    }
    Ok(())
}

fn fetch_groups(
    settings: &Settings<'_>,
    progress: &dyn Progress,
    directory: &mut Directory,
) -> Result<()> {
    settings.required("scim_path_gid")?;
    let warn = |warning: &str| progress.warn(warning);
    let (client, listing) =
        (Client::read(settings, &warn)?, Listing::read(settings, "groups", "Groups")?);
    let mut groups = Vec::new();
    listing.each(&client, &mut |group| {
        progress.fetched(Map::Group, 1);
        groups.push(group);
    })?;

    // Some servers leave the members out of a list, or send them empty, and tell them only singly.
    let (list, _) = resource::member_path(settings);
    let has_members = |group: &Value| {
        resource::field(group, list)
            .is_some_and(|members| members.as_array().is_none_or(|all| !all.is_empty()))
    };
    if !groups.iter().any(has_members) {
        for group in &mut groups {
            let mut url = listing.url.clone();
            url.path_segments_mut()
                .ok()
                .context("the URL has no path")?
                .push(&String::from_utf8_lossy(&resource::origin(group)));
            let single = client.try_get(&url)?.ok();
            directory.hides_members |= single.is_none();
            if let Some((members, group)) = single
                .as_ref()
                .and_then(|single| resource::field(single, list))
                .zip(group.as_object_mut())
            {
                group.insert(list.into(), members.clone());
            }
        }
        directory.hides_members |=
            groups.iter().all(|group| resource::field(group, list).is_none());
    }
    let known = resource::Known::new(&directory.users, &groups, list);
    directory.groups =
        groups.iter().map(|group| resource::group(settings, group, &known)).collect();
    Ok(())
}
