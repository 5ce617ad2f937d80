use anyhow::Result;
use nsscache_common::count;
use nsscache_node::check::{self, Severity};
use serde_json::json;

use crate::flags::CacheDir;
use crate::report::output::{report, report_json};

/// Find faults in the cache files; errors fail, warnings alone do not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl check --dir /etc/nsscache")]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let findings = check::run(args.cache.cache());
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let warnings = findings.len() - errors;
    if args.json {
        report_json(
            &json!({"ok": errors == 0, "errors": errors, "warnings": warnings, "findings": findings}),
        )?;
    } else {
        let lines: String = findings.iter().map(|finding| format!("{finding}\n")).collect();
        report(&format!("{lines}{}, {}\n", count(errors, "error"), count(warnings, "warning")))?;
    }
    Ok(errors == 0)
}
