use std::path::Path;

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_delivery::feed::Feed;
use nsscache_delivery::publication::publish;
use nsscache_generation::feed::without_hashes;
use nsscache_generation::{Destination, Generation, Guard, MAX_REMOVED_PERCENT};
use nsscache_node::Warnings;
use nsscache_node::health;
use nsscache_node::policy::read_checked_items;

use crate::flags::{CacheDir, Cluster, FeedTarget, parse_name};
use crate::report::output::{say_published, say_stored, warning};
use crate::report::{audit, changes};

/// Publish the maps as a signed feed for nodes to pull, or as Kubernetes Secrets
///
/// With --prefix, each map becomes the key <map>.cache of the Secret PREFIX-<map>. Beyond a
/// Secret's 1 MiB, use a feed, or --parts and `watch --from` in the pods.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl publish --dir /etc/nsscache --feed /srv/feed --sign-key feed.key\n  \
                  nsscachectl publish --dir /etc/nsscache --prefix slurm-nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// What the names of the Secrets start with
    #[arg(long, value_parser = parse_name, required_unless_present = "feed", conflicts_with = "feed")]
    prefix: Option<String>,

    /// How much of a published map one run may remove
    #[arg(long, value_name = "PERCENT", default_value_t = MAX_REMOVED_PERCENT)]
    max_removed_percent: f64,

    /// Let up to N entries or memberships go from each map, whatever share of it they are
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    allow_removed: usize,

    /// Publish even an empty map, or one that has lost many entries
    #[arg(long)]
    force_write: bool,

    /// Show what would change, have an API server check each write, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    feed: FeedTarget,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: &Args) -> Result<bool> {
    let outcome = match &args.prefix {
        Some(prefix) => args.to_secrets(prefix),
        None => args.to_feed(),
    };
    if !args.dry_run {
        let to = args.prefix.as_ref().map_or(args.feed.flag(), |it| format!(" --prefix {it}"));
        let changes = outcome.as_deref().unwrap_or_default();
        audit::record(&format!("publish{to}"), changes, outcome.as_ref().err());
    }
    outcome.map(|_| true)
}

/// A dry run only checks the items.
pub fn publish_policy(
    feed: &mut Feed<'_>,
    folder: &Path,
    dry_run: bool,
    warn: &dyn Fn(&str),
) -> Result<()> {
    let policy = read_checked_items(folder, &Warnings(warn))?;
    let name = policy.name();
    if !dry_run && let Some(serial) = feed.set_policy(policy.bundle)? {
        let news = format!("feed {}: serial {serial}, policy {name}", feed.address);
        audit::announce("publish --policy", news);
    }
    Ok(())
}

/// Each of these gives the changes, for the audit trail.
impl Args {
    fn to_secrets(&self, prefix: &str) -> Result<Vec<String>> {
        let new = health::read_generation(self.cache.cache())?;
        let mut secrets =
            self.cluster.secrets(prefix, new.texts.keys().copied().collect(), &warning);
        let published = self.publish(&mut secrets, &new);
        say_stored(&secrets.stored, self.dry_run);
        published
    }

    fn to_feed(&self) -> Result<Vec<String>> {
        let mut feed = self.feed.open()?.context("no feed is named")?;
        feed.force = self.force_write;
        if let Some(folder) = &self.feed.policy {
            publish_policy(&mut feed, folder, self.dry_run, &warning)?;
        }
        let mut new = health::read_generation(self.cache.cache())?;
        // The feed removes the hashes too, but the changes that we report are to be those that nodes see.
        for (&map, text) in new.texts.iter_mut().filter(|_| !feed.with_hashes) {
            *text = without_hashes(map, text).into_owned();
        }
        health::sync_problems(self.cache.cache(), &Map::ALL).iter().for_each(|it| warning(it));
        self.publish(&mut feed, &new).inspect(|_| say_published(&feed))
    }

    fn publish(&self, destination: &mut dyn Destination, new: &Generation) -> Result<Vec<String>> {
        let &Self { allow_removed, force_write: is_lifted, dry_run, .. } = self;
        let percents = Map::ALL.map(|map| (map, self.max_removed_percent)).into();
        let guard = Guard { is_lifted, percents, allow_removed, ..Guard::default() };
        publish(destination, new, guard, dry_run, |changes| {
            changes.iter().filter(|_| dry_run).for_each(|change| changes::print(change, true));
            changes::for_audit(changes)
        })
    }
}
