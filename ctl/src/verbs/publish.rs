use anyhow::Result;
use nsscache_common::Map;
use nsscache_delivery::kubernetes::Secrets;
use nsscache_generation::{Change, Destination, Generation, Guard, Held, MAX_REMOVED_PERCENT};

use crate::flags::{CacheDir, Cluster, parse_name};
use crate::output::{say_stored, warning};
use crate::{audit, changes};

/// Store the maps as Kubernetes Secrets, for the kubelets to bring to every pod
///
/// Each map becomes the key <map>.cache of the Secret PREFIX-<map>. Beyond a Secret's 1 MiB, use
/// --parts, and `watch --from` in the pods.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl publish --dir /etc/nsscache --prefix slurm-nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// What the names of the Secrets start with
    #[arg(long, value_parser = parse_name)]
    prefix: String,

    /// How much of a published map one run may remove
    #[arg(long, value_name = "PERCENT", default_value_t = MAX_REMOVED_PERCENT)]
    max_removed_percent: f64,

    /// Let up to N entries or memberships go from each map, whatever share of it they are
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    allow_removed: usize,

    /// Publish even an empty map, or one that has lost many entries
    #[arg(long)]
    force_write: bool,

    /// Show what would change, have the server check each write, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args) -> Result<bool> {
    let (verb, dry_run) = (format!("publish --prefix {}", args.prefix), args.dry_run);
    let outcome = publish(args);
    if !dry_run {
        audit::record(&verb, outcome.as_deref().unwrap_or_default(), &outcome);
    }
    outcome.map(|_| true)
}

/// Gives the changes, for the audit trail.
fn publish(args: Args) -> Result<Vec<String>> {
    let new = Generation { texts: args.cache.cache().texts()?, ..Generation::default() };
    let (connection, layout) = args.cluster.with_prefix(args.prefix);
    let mut secrets =
        Secrets::new(connection, layout, new.texts.keys().copied().collect(), &warning);
    let held = secrets.read()?;
    let guard = Guard {
        percents: Map::ALL.map(|map| (map, args.max_removed_percent)).into(),
        allow_removed: args.allow_removed,
        shut_out: Guard::shut_out_by(&held, &new.texts),
        ..Guard::default()
    };
    let check =
        |held: &Held| if args.force_write { Ok(()) } else { guard.check_all(held, &new.texts) };
    let changed = new.texts.iter().filter(|&(&map, text)| held.text(map) != Some(text));
    let changes: Vec<_> = changed
        .map(|(&map, text)| Change::between(map, held.text(map).unwrap_or_default(), text))
        .collect();
    changes.iter().filter(|_| args.dry_run).for_each(|change| changes::print(change, true));
    check(&held)?;
    let written = secrets.write(&held, &new, &check, args.dry_run);
    say_stored(&secrets.stored, args.dry_run);
    written.map(|()| changes::for_audit(&changes))
}
