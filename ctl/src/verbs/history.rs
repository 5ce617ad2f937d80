use std::ffi::OsString;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use nsscache_generation::history::{Edit, Run, RunKind, net_edits};
use nsscache_node::state::history::runs_after;

use super::sync;
use crate::flags::Common;
use crate::report::output::report;

/// Show when a user or group has changed, and how
///
/// Without a name it lists the runs that have changed something. Run it as root, where the sync runs.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl history jdoe")]
pub struct Args {
    name: Option<OsString>,

    /// Show all that differs between two serials
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with = "name")]
    diff: Option<Vec<u64>>,

    #[command(flatten)]
    common: Common,
}

/// A run's line names so many of its changes.
const SHOWN_EDITS: usize = 3;

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let runs = sync::setup_of(&args.common.or(before_verb))?.history()?.runs()?;
    let lines = match (args.diff.as_deref(), &args.name) {
        (Some(&[from, to]), _) => {
            ensure!(from <= to, "give the earlier serial first");
            let between = runs_after(&runs, from)?.iter().filter(|run| run.serial <= to);
            net_edits(between).iter().map(Edit::describe).collect()
        }
        (_, Some(name)) => Vec::from_iter(runs.iter().flat_map(|run| {
            let hers = run.edits.iter().filter_map(|it| it.about(name.as_encoded_bytes()));
            hers.map(|it| dated(run, &it))
        })),
        _ => runs.iter().map(|run| dated(run, &summary(run))).collect(),
    };
    report(&String::from_iter(lines.into_iter().map(|line| line + "\n"))).map(|()| true)
}

fn dated(run: &Run, what: &str) -> String {
    // The formatter ends at the year 9999.
    let time = UNIX_EPOCH + Duration::from_secs(run.at.min(u32::MAX.into()));
    format!("{} serial {}: {what}", humantime::format_rfc3339(time), run.serial)
}

fn summary(Run { edits, kind, .. }: &Run) -> String {
    let shown = edits.iter().take(SHOWN_EDITS).map(|it| it.describe().chars().take(80).collect());
    let more =
        (edits.len() > SHOWN_EDITS).then(|| format!("and {} more", edits.len() - SHOWN_EDITS));
    let start = edits.is_empty().then(|| {
        if matches!(kind, RunKind::Rollback | RunKind::Resume) {
            kind.name()
        } else {
            "the history starts"
        }
        .into()
    });
    Vec::from_iter(shown.chain(more).chain(start)).join("; ")
}
