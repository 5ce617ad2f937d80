//! The sources that hand over each map as one file: a web server, S3, GCS and Consul.

pub mod automount;
mod consul;
mod download;
mod fields;
mod gcs;
pub mod lines;
mod s3;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use foldhash::HashSet;
use nsscache_common::Map;

use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::directory::{Claim, Directory, Origin, User};
use crate::source::plan::{Request, Service};
pub use download::Downloads;
use download::{Fetcher, File};

pub fn fetch(
    service: Service,
    &Request { config, users, ref maps }: &Request<'_>,
    bounds: &Bounds,
    downloads: &dyn Downloads,
    progress: &dyn Progress,
) -> Result<Directory> {
    let (mut all, warn) = (Directory::default(), &|warning: &str| progress.warn(warning));
    let is_wanted = |map: &Map| maps.contains(map) || users.is_some_and(|it| it.map == *map);
    for map in Map::ALL.into_iter().filter(is_wanted) {
        let (settings, directory) = (config.settings(map), config.name());
        let fetcher = Fetcher { settings, directory, bounds, downloads, warn };
        let part = match fetch_map(service, &fetcher)
            .with_context(|| format!("fetching {}", map.name()))
        {
            // The news in the other files must not wait for this one.
            Err(error) if users.is_some_and(|it| it.map != map) => Directory::failed([map], &error),
            part => part?,
        };
        bounds.check_entries(part.entries())?;
        progress.fetched(map, part.entries());
        all.append(part);
    }
    if users.is_some_and(|users| users.map != Map::Passwd) {
        all.users = users_by_name(&all);
    }
    Ok(all)
}

fn fetch_map(service: Service, fetcher: &Fetcher<'_>) -> Result<Directory> {
    let map = fetcher.settings.map;
    let File { place, content } = match service {
        Service::Http if map == Map::Automount => return automount::fetch(fetcher),
        Service::Http => fetcher.by_http(&fetcher.url(&format!("http_{}_url", map.name()))?, "")?,
        Service::S3 => s3::get(fetcher)?,
        Service::Gcs => gcs::get(fetcher)?,
        Service::Consul => consul::get(fetcher)?,
    };
    let content = content.with_context(|| format!("{place}: there is no such file (HTTP 404)"))?;
    let directory = match service {
        Service::Http | Service::Gcs => lines::read(map, &content, &place, fetcher.warn),
        Service::S3 => fields::from_s3(map, &content),
        Service::Consul => fields::from_consul(map, &content),
    };
    directory.context(place)
}

/// Without passwd, whoever has a line in shadow or sshkey is a user.
fn users_by_name(Directory { shadows, keys, .. }: &Directory) -> Vec<User> {
    let names = shadows.iter().map(|it| &it.origin).chain(keys.iter().map(|it| &it.origin));
    let user = |origin: &Origin| User {
        claim: Claim { name: origin[..].into(), origin: origin.clone(), ..Claim::default() },
        ..User::default()
    };
    names.collect::<HashSet<_>>().into_iter().map(user).collect()
}
