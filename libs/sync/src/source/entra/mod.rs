//! The Entra ID source. It reads Microsoft Graph by delta queries, even for one run: only those give
//! all groups' members without a request for each group.

mod delta;
mod follow;
mod objects;
mod selection;
#[cfg(test)]
mod tests;

use std::{panic, thread};

use anyhow::{Context, Result};
use nsscache_common::Map;

use crate::config::Settings;
use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::directory::Directory;
use crate::source::plan::Request;
use delta::{Delta, Graph};
pub use follow::{Inbox, Tenant};
use objects::{Group, Object, Objects, User};
use selection::Selection;

pub fn fetch(request: &Request<'_>, bounds: &Bounds, progress: &dyn Progress) -> Result<Directory> {
    let (selection, settings) = (Selection::read(request)?, &selection::settings_of(request));
    let (users, groups) = thread::scope(|scope| {
        let groups = selection
            .needs_groups()
            .then(|| scope.spawn(|| all::<Group>(settings, bounds, progress)));
        let users = all::<User>(settings, bounds, progress);
        (users, groups.map(|it| it.join().unwrap_or_else(|it| panic::resume_unwind(it))))
    });
    let (users, groups) = (users?, groups.unwrap_or(Ok(Objects::default())));
    Ok(selection.directory(&users, (groups.as_ref().ok(), groups.as_ref().err()), progress))
}

fn all<T: Object>(
    settings: &Settings<'_>,
    bounds: &Bounds,
    progress: &dyn Progress,
) -> Result<Objects<T>> {
    let warn = |warning: &str| progress.warn(warning);
    let graph = Graph::connect(settings, bounds, &warn)?;
    let counted = |items| {
        progress.fetched(T::MAP, items);
        Ok(())
    };
    let what = if T::MAP == Map::Group { "fetching groups" } else { "fetching users" };
    Ok(Delta::read_all(&graph, &counted).context(what)?.1)
}
