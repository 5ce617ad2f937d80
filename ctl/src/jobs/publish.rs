//! Handing a feed its policy, for `publish` and `sync`.

use std::path::Path;

use anyhow::Result;
use nsscache_delivery::feed::Feed;
use nsscache_generation::policy::Policy;
use nsscache_node::policy::read_items;
use nsscache_node::{Notes, Warnings};

use crate::report::audit;
use crate::report::output::say;

/// A dry run only checks the items.
pub fn publish_policy(
    feed: &mut Feed<'_>,
    folder: &Path,
    dry_run: bool,
    warn: &dyn Fn(&str),
) -> Result<()> {
    let policy = read_checked(folder, &Warnings(warn))?;
    let name = policy.name();
    if !dry_run && let Some(serial) = feed.set_policy(policy.bundle)? {
        let news = format!("feed {}: serial {serial}, policy {name}", feed.address());
        say!("{news}");
        audit::record("publish --policy", &[news], &Ok(()));
    }
    Ok(())
}

/// With every check that needs no node.
pub fn read_checked(folder: &Path, notes: &dyn Notes) -> Result<Policy> {
    let policy = read_items(folder, notes)?;
    policy.check_conflicts()?.iter().for_each(|it| notes.complain(&format!("warning: {it}")));
    Ok(policy)
}
