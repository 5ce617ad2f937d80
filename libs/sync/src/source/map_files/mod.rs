//! The sources that hand over each map as one file: a web server, S3, GCS and Consul.

mod consul;
mod download;
pub mod fields;
mod gcs;
pub mod lines;
mod s3;

use anyhow::{Context, Result};
use foldhash::HashSet;
use nsscache_common::Map;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::config::Settings;
use crate::progress::Progress;
use crate::source::Wanted;
use crate::source::bounds::Bounds;
use crate::source::directory::{Claim, Directory, Mount, User};
pub use download::Downloads;
use download::{Fetcher, File};

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Http,
    S3,
    Gcs,
    Consul,
}

pub fn fetch(
    service: Service,
    &Wanted { config, users, ref maps }: &Wanted<'_>,
    (bounds, downloads): (&Bounds, &dyn Downloads),
    progress: &dyn Progress,
) -> Result<Directory> {
    let (mut directory, warn) = (Directory::default(), |warning: &str| progress.warn(warning));
    let mut all = Vec::from_iter(users.map(|it| it.map).into_iter().chain(maps.iter().copied()));
    all.sort_unstable();
    all.dedup();
    for map in all {
        let settings = config.settings(map);
        let fetcher =
            Fetcher { settings, directory: config.name(), bounds, downloads, warn: &warn };
        let read = || {
            let File { place, content } = match service {
                Service::Http if map == Map::Automount => return mounts(&fetcher, &settings),
                Service::Http => {
                    fetcher.by_http(&fetcher.url(&format!("http_{}_url", map.name()))?, "")?
                }
                Service::S3 => s3::get(&fetcher)?,
                Service::Gcs => gcs::get(&fetcher)?,
                Service::Consul => consul::get(&fetcher)?,
            };
            let content =
                content.with_context(|| format!("{place}: there is no such file (HTTP 404)"))?;
            let read = match service {
                Service::Http | Service::Gcs => lines::read(map, &content, (&place, progress)),
                Service::S3 => fields::from_s3(map, &content),
                Service::Consul => fields::from_consul(map, &content),
            };
            read.context(place)
        };
        let read = read().with_context(|| format!("fetching {}", map.name()))?;
        let entries = read.users.len()
            + read.groups.len()
            + read.shadows.len()
            + read.keys.len()
            + read.netgroups.len()
            + read.mounts.len();
        bounds.check_entries(entries)?;
        progress.fetched(map, entries);
        directory.append(read);
    }
    if users.is_some_and(|users| users.map != Map::Passwd) {
        add_users_by_name(&mut directory);
    }
    Ok(directory)
}

/// Without passwd, whoever has a line is a user.
fn add_users_by_name(directory: &mut Directory) {
    let names = directory
        .shadows
        .iter()
        .map(|it| &it.origin)
        .chain(directory.keys.iter().map(|it| &it.origin));
    let user = |origin: &std::sync::Arc<[u8]>| User {
        claim: Claim { name: origin[..].into(), origin: origin.clone(), ..Claim::default() },
        ..User::default()
    };
    directory.users = names.collect::<HashSet<_>>().into_iter().map(user).collect();
}

/// The master map, and the files that it names by the last part of their paths.
fn mounts(fetcher: &Fetcher<'_>, settings: &Settings<'_>) -> Result<Directory> {
    const MASTER: &[u8] = b"auto.master";
    let (key, mut directory) = ("http_automount_base_url", Directory::default());
    let (base, mut to_fetch, mut seen) =
        (fetcher.url(key)?, vec![MASTER.to_vec()], HashSet::default());
    while let Some(name) = to_fetch.pop() {
        let encoded = percent_encode(&name, NON_ALPHANUMERIC)
            .to_string()
            .replace("%2E", ".")
            .replace("%5F", "_")
            .replace("%2D", "-");
        let url = base.join(&encoded).with_context(|| settings.place(key))?;
        let File { place, content } = fetcher.by_http(&url, &encoded)?;
        // A map that is missing gets its warning along with the mount point.
        let Some(content) = content else { continue };
        let entries = lines::mounts(&name, &content).context(place)?;
        for Mount { value, .. } in entries.iter().filter(|_| name == MASTER) {
            let map = value
                .as_deref()
                .unwrap_or_default()
                .split(u8::is_ascii_whitespace)
                .next()
                .unwrap_or_default();
            let file = map.rsplit(|&byte| byte == b'/' || byte == b':').next().unwrap_or_default();
            if !matches!(file, [] | [b'-' | b'.', ..] | MASTER) && seen.insert(file.to_vec()) {
                to_fetch.push(file.into());
            }
        }
        directory.mounts.extend(entries);
    }
    Ok(directory)
}
