use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_delivery::kubernetes::Secrets;
use nsscache_generation::feed::without_hashes;
use nsscache_generation::{
    Change, Contents, Destination, Generation, Guard, MAX_REMOVED_PERCENT, now,
};
use nsscache_node::status::health;

use crate::flags::{CacheDir, Cluster, FeedTarget, parse_name};
use crate::jobs::publish::publish_policy;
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
        Some(prefix) => args.read().and_then(|new| args.to_secrets(prefix, &new)),
        None => args.to_feed(),
    };
    if !args.dry_run {
        let to = args.prefix.as_ref().map_or(args.feed.flag(), |it| format!(" --prefix {it}"));
        audit::record(&format!("publish{to}"), outcome.as_deref().unwrap_or_default(), &outcome);
    }
    outcome.map(|_| true)
}

impl Args {
    /// Where no sync of ours writes the folder, it is itself the directory.
    fn read(&self) -> Result<Generation> {
        let cache = self.cache.cache();
        // First, so that a sync that ends meanwhile cannot lend its time to older texts.
        let read_at = health::read_at(cache, cache.present()?.iter().map(|file| file.map));
        Ok(Generation { texts: cache.texts()?, ledger: None, read_at: read_at.unwrap_or_else(now) })
    }

    fn to_secrets(&self, prefix: &str, new: &Generation) -> Result<Vec<String>> {
        let (connection, layout) = self.cluster.clone().with_prefix(prefix.into());
        let maps = new.texts.keys().copied().collect();
        let mut secrets = Secrets::new(connection, layout, maps, &warning);
        let published = self.publish(&mut secrets, new);
        say_stored(&secrets.stored, self.dry_run);
        published
    }

    fn to_feed(&self) -> Result<Vec<String>> {
        let mut feed = self.feed.open()?.context("no feed is named")?;
        feed.force = self.force_write;
        if let Some(folder) = &self.feed.policy {
            publish_policy(&mut feed, folder, self.dry_run, &warning)?;
        }
        let mut new = self.read()?;
        // The feed would, but the changes are to be those that the nodes see.
        for (&map, text) in new.texts.iter_mut().filter(|_| !feed.with_hashes) {
            *text = without_hashes(map, text).into_owned();
        }
        health::sync_problems(self.cache.cache(), &Map::ALL).iter().for_each(|it| warning(it));
        self.publish(&mut feed, &new).inspect(|_| say_published(&feed))
    }

    /// Gives the changes, for the audit trail.
    fn publish(&self, destination: &mut dyn Destination, new: &Generation) -> Result<Vec<String>> {
        let held = destination.read()?;
        let guard = Guard {
            percents: Map::ALL.map(|map| (map, self.max_removed_percent)).into(),
            allow_removed: self.allow_removed,
            shut_out: Guard::shut_out_by(&held, &new.texts),
            ..Guard::default()
        };
        let check = |held: &Contents| {
            if self.force_write { Ok(()) } else { guard.check_all(held, &new.texts) }
        };
        let changed = new.texts.iter().filter(|&(&map, text)| held.text(map) != Some(text));
        let changes: Vec<_> = changed
            .map(|(&map, text)| Change::between(map, held.text(map).unwrap_or_default(), text))
            .collect();
        changes.iter().filter(|_| self.dry_run).for_each(|change| changes::print(change, true));
        check(&held)?;
        destination.write(&held, new, &check, self.dry_run).map(|()| changes::for_audit(&changes))
    }
}
