use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nsscache_common::{Places, count};
use nsscache_delivery::feed::{Address, present_policy};
use nsscache_generation::policy::{ItemEntry, Labels, Policy};
use nsscache_node::policy::{
    Enforcer, check_meaning, compare, node_labels, parse_label, read_checked_items, read_items,
    salvage_items,
};

use nsscache_node::upkeep::Upkeep;

use crate::flags::{CacheDir, PolicyFolder, folder_or_default};
use crate::report::edits;
use crate::report::output::{Printer, report, say, warning};
use crate::sessions;

/// Check, show or apply a folder of items that say who may log in where, and use sudo
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl policy apply --from /srv/policy --label role=admin"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find the faults in every item
    Check {
        #[command(flatten)]
        items: Items,

        #[command(flatten)]
        cache: CacheDir,

        /// Say who would gain or lose a login or sudo, against the items in this folder or its feed's
        #[arg(long, value_name = "DIR")]
        against: Option<PathBuf>,

        /// Compare on a node with this label; may be repeated [default: a node for each `select`]
        #[arg(long, value_name = "KEY=VALUE", requires = "against", value_parser = parse_label)]
        label: Vec<(String, String)>,
    },

    /// Show what the items come to on a node, and which gives each entry
    Show {
        #[command(flatten)]
        items: Items,

        #[command(flatten)]
        labels: LabelFlags,
    },

    /// Put that in force on this node; a faulty part fails the command, and holds up no other
    Apply {
        #[command(flatten)]
        items: Items,

        #[command(flatten)]
        labels: LabelFlags,

        #[command(flatten)]
        folder: PolicyFolder,

        /// Say what would be done, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Items {
    /// The folder of the .toml files
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
}

#[derive(clap::Args)]
struct LabelFlags {
    /// A label of this node; may be repeated. `host` is this machine's name unless it is given
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
}

pub fn run(args: &Args) -> Result<bool> {
    match &args.action {
        Action::Check { items, cache, against, label } => {
            let policy = read_checked_items(&items.from, &Printer)?;
            check_meaning(&policy, cache.cache().0, &Printer)?;
            if let Some(folder) = against {
                say_differences([&policy_in(folder)?, &policy], label, cache.cache().0)?;
            }
            say!("policy {}: {}, no fault", policy.name(), count(policy.item_count(), "item"));
        }
        Action::Show { items, labels } => {
            let policy = read_items(&items.from, &Printer)?;
            let merged = policy.merged(&node_labels(&labels.label)?)?;
            let line =
                |it: &ItemEntry<'_>| format!("{it}  ({}, priority {})\n", it.item(), it.priority());
            report(&String::from_iter(merged.winners.iter().map(line)))?;
            if merged.items.is_empty() {
                warning("no item selects these labels, so everyone may log in");
            }
        }
        Action::Apply { items, labels, folder, dry_run } => {
            let folder = folder_or_default(&folder.dir);
            let enforcer = Enforcer::new(&folder, *dry_run, &Printer);
            if !dry_run {
                Upkeep::new(&folder).before(&Printer);
            }
            let applied =
                salvage_items(&items.from, &mut || Ok(enforcer.last_items()), false, &Printer)
                    .and_then(|it| {
                        enforcer.apply(
                            &it.policy,
                            &enforcer.labels(&labels.label)?,
                            it.faults,
                            false,
                        )
                    });
            let kept_up = if *dry_run { Ok(()) } else { Upkeep::new(&folder).after(&Printer) };
            let changes = edits::report_applied("policy apply", *dry_run, applied);
            let changes = if *dry_run { changes } else { sessions::after(changes, &folder) };
            if changes?.is_empty() {
                say!("already in force; nothing to change");
            }
            kept_up?;
        }
    }
    Ok(true)
}

fn policy_in(folder: &Path) -> Result<Policy> {
    if !folder.join("manifest").exists() {
        return read_items(folder, &Printer);
    }
    match present_policy(&Address::Folder(folder.into()), &warning)? {
        Some(bundle) => Policy::from_bundle(&bundle),
        None => Policy::new("", [("none.toml".into(), String::new())].into()),
    }
}

fn say_differences(
    policies: [&Policy; 2],
    given: &[(String, String)],
    places: Places<'_>,
) -> Result<()> {
    let mut kinds = BTreeMap::from([(String::new(), Labels::from_iter(given.iter().cloned()))]);
    kinds.extend(policies.iter().filter(|_| given.is_empty()).flat_map(|it| it.kinds_of_node()));
    let (mut text, mut everywhere) = (String::new(), BTreeSet::new());
    // The first has no label, so what differs there is said only once.
    for (select, mut labels) in kinds {
        labels.entry("host".into()).or_insert("unnamed.invalid".into());
        let lines = compare(policies, &labels, places)?;
        let place = if select.is_empty() { select.clone() } else { format!(" where {select}") };
        text.extend(
            lines.iter().filter(|it| !everywhere.contains(*it)).map(|it| format!("{it}{place}\n")),
        );
        everywhere.extend(lines.into_iter().filter(|_| select.is_empty()));
    }
    report(if text.is_empty() { "nobody gains or loses a login or sudo\n" } else { &text })
}
