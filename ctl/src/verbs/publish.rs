use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Error, Result, anyhow, ensure};
use nsscache_common::Map;
use nsscache_delivery::feed::Feed;
use nsscache_delivery::publication::publish;
use nsscache_generation::feed::without_hashes;
use nsscache_generation::guard::{Guard, Held, Limits, MAX_REMOVED_PERCENT, Names};
use nsscache_generation::policy::{LastItems, Policy};
use nsscache_generation::{Destination, Generation};
use nsscache_node::policy::{check_meaning, salvage_items};
use nsscache_node::state::publisher::PublisherFiles;
use nsscache_node::state::timestamps;
use nsscache_node::{Warnings, health};
use nsscache_sync::config::{Config, Settings};
use nsscache_sync::ledger::{Ledger, RestrictionKind};

use crate::flags::{CacheDir, Cluster, Common, FeedTarget, command_line, parse_name};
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

    /// Lift every hold, and publish even over later data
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
    let mut changes = Vec::new();
    let outcome = match &args.prefix {
        Some(prefix) => args.to_secrets(prefix, &mut changes),
        None => args.to_feed(&mut changes),
    };
    if !args.dry_run {
        let to = args.prefix.as_ref().map_or(args.feed.flag(), |it| format!(" --prefix {it}"));
        audit::record(&format!("publish{to}"), &changes, outcome.as_ref().err());
    }
    outcome.map(|()| true)
}

/// A faulty item stays as the feed has it, and fails this once the others are out. A dry run only
/// checks the items. `published` gets what is left of them.
pub fn publish_policy(
    feed: &mut Feed<'_>,
    folder: &Path,
    dry_run: bool,
    warn: &dyn Fn(&str),
    published: &mut Option<Policy>,
) -> Result<()> {
    let mut last =
        || Ok(feed.current_policy()?.and_then(|it| LastItems::of_bundle(&it)).unwrap_or_default());
    let items = salvage_items(folder, &mut last, true, &Warnings(warn))?;
    let policy = published.insert(items.policy);
    let name = policy.name();
    if !dry_run && let Some(serial) = feed.set_policy(policy.bundle.clone(), items.edited_at)? {
        let news = format!("feed {}: serial {serial}, policy {name}", feed.address);
        audit::announce("publish --policy", news);
    }
    ensure!(items.faults.is_empty(), items.faults.join("; "));
    Ok(())
}

/// The maps, and the users whom their sync has disabled. Without a shadow map, only that tells a lock
/// from keys that have vanished.
type Read = (Generation, Names);

/// Each of these adds to `changes`, for the audit trail.
impl Args {
    fn to_secrets(&self, prefix: &str, changes: &mut Vec<String>) -> Result<()> {
        let (new, folder) = (self.read_generation()?, health::folder_of_maps(self.cache.cache()));
        let mut secrets =
            self.cluster.secrets(prefix, new.0.texts.keys().copied().collect(), &warning);
        secrets.force = self.force_write;
        let files = PublisherFiles { folder, destination: self.cluster.name_of(prefix) };
        let published = self.publish(&mut secrets, new, &files, changes);
        say_stored(&secrets.stored, self.dry_run);
        published
    }

    fn to_feed(&self, changes: &mut Vec<String>) -> Result<()> {
        let folder = health::folder_of_maps(self.cache.cache());
        let (mut feed, files) =
            self.feed.open()?.zip(self.feed.files(&folder)).context("no feed is named")?;
        (feed.force, feed.disk) =
            (self.force_write, self.feed.files(&folder).map(|it| Box::new(it) as _));
        let mut items = None;
        let policy =
            self.feed.policy.iter().try_for_each(|it| {
                publish_policy(&mut feed, it, self.dry_run, &warning, &mut items)
            });
        let meaning = items
            .iter()
            .try_for_each(|it| check_meaning(it, self.cache.cache().0, &Warnings(&warning)));
        let policy = policy.and(meaning);
        // The run returns only one error.
        let warn_of_policy = |_: &Error| {
            policy
                .as_ref()
                .err()
                .into_iter()
                .for_each(|it| warning(&format!("the policy is not published: {it:#}")))
        };
        let mut new = self.read_generation().inspect_err(warn_of_policy)?;
        new.0.renews_every = self.feed.renews_every.map(|it| it.as_secs());
        // The feed removes the hashes too, but the changes that we report are to be those that nodes see.
        for (&map, text) in new.0.texts.iter_mut().filter(|_| !feed.with_hashes) {
            *text = without_hashes(map, text).into_owned().into();
        }
        let problems = health::sync_problems(self.cache.cache(), &Map::ALL);
        problems.iter().filter(|it| !it.starts_with("held: ")).for_each(|it| warning(it));
        let published = self.publish(&mut feed, new, &files, changes);
        say_published(&feed);
        // The run's own line may have no room for them.
        let is_cut_short = changes.iter().any(|it| it.ends_with(crate::report::changes::MORE));
        for published in feed.published.iter().filter(|_| is_cut_short) {
            audit::record_taken_off(&format!("publish{}", self.feed.flag()), &published.taken_off);
        }
        if !self.dry_run {
            self.feed.keep_reserve();
        }
        published.inspect_err(warn_of_policy)?;
        policy.context("the maps are published, but not all of the policy")
    }

    /// nsscache rewrites only the maps that change, but notes each good run.
    fn read_generation(&self) -> Result<Read> {
        let (cache, config) =
            (self.cache.cache(), Config::read(&Common::default().config_path()).ok());
        let settings = config.as_ref().map(|it| it.settings(Map::Passwd));
        let is_its =
            |it: &Settings<'_>| it.path().is_ok_and(|path| path == cache.file(Map::Passwd).path());
        let folder = settings.filter(is_its).and_then(|it| it.get("timestamp_dir"));
        let synced =
            folder.and_then(|it| timestamps::read(Path::new(it), Map::Passwd, "update").ok()?);
        let synced = synced.and_then(|it| Some(it.duration_since(UNIX_EPOCH).ok()?.as_secs()));
        let mut new = health::read_generation(cache, synced)?;
        let ledger =
            health::read_ledger(cache).ok().flatten().and_then(|it| Ledger::parse(&it).ok());
        new.changed_at = ledger.as_ref().map_or(0, Ledger::last_change);
        let restrictions = ledger.into_iter().flat_map(|it| it.users.restrictions);
        let disabled = restrictions.filter(|it| it.kind == RestrictionKind::Disabled);
        Ok((new, disabled.map(|it| it.name.into()).collect()))
    }

    fn publish(
        &self,
        destination: &mut dyn Destination,
        (new, disabled): Read,
        files: &PublisherFiles,
        changes: &mut Vec<String>,
    ) -> Result<()> {
        let &Self { allow_removed, force_write: is_lifted, dry_run, .. } = self;
        let limits = Limits { is_lifted, allow_removed, ..Limits::default() }
            .with_percent(self.max_removed_percent);
        let holds = files.holds().inspect_err(|error| warning(&format!("{error:#}")));
        let mut guard = Guard::new(limits, holds.unwrap_or_default());
        *changes = publish(destination, (&new, disabled), &mut guard, dry_run, |changes| {
            changes.iter().filter(|_| dry_run).for_each(|change| changes::print(change, true));
            changes::for_audit(changes)
        })?;
        guard.held.iter().filter(|_| dry_run).for_each(changes::print_held);
        let held = Held::describe_all(&guard.held, &command_line());
        if !dry_run && let Err(error) = files.save_holds(&guard.holds, held.as_deref()) {
            warning(&format!("the next run will not know what is held: {error:#}"));
        }
        held.map_or(Ok(()), |held| Err(anyhow!(held)))
    }
}
