use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nsscache_common::{count, shown};
use nsscache_node::doctor::{self, LedgerFacts, OfferedKey, Verdict};
use nsscache_sync::ledger::Ledger;
use serde_json::json;

use crate::report::output::{report, report_json};

/// Follow the path of a login on this machine, and say how to fix each step that fails
///
/// Run it as root: shadow and sshd's settings are closed to others.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl doctor jdoe --key id_ed25519.pub")]
pub struct Args {
    /// Also follow this user's account, groups, home and keys
    user: Option<OsString>,

    /// Also tell whether this public key is listed for the user
    #[arg(long, value_name = "FILE.pub", requires = "user")]
    key: Option<PathBuf>,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let read_key = |path: &PathBuf| {
        fs::read(path)
            .map_err(Into::into)
            .and_then(|text| OfferedKey::parse(&text))
            .with_context(|| shown(path))
    };
    let key = args.key.as_ref().map(read_key).transpose()?;
    let steps = doctor::run(args.user.as_deref(), key.as_ref(), ledger_facts);
    let tally = |verdict| steps.iter().filter(|step| step.verdict == verdict).count();
    let is_well = tally(Verdict::Fail) == 0;
    if args.json {
        report_json(&json!({"ok": is_well, "steps": steps}))?;
    } else {
        let lines: String = steps.iter().map(|step| format!("{step}\n")).collect();
        let (problems, warnings) =
            (count(tally(Verdict::Fail), "problem"), count(tally(Verdict::Warn), "warning"));
        report(&format!("{lines}{problems}, {warnings}\n"))?;
    }
    Ok(is_well)
}

fn ledger_facts(ledger: &[u8], user: &[u8]) -> Result<LedgerFacts> {
    let users = Ledger::parse(ledger)?.users;
    let restrictions = users.restrictions_on(user);
    Ok(LedgerFacts { restrictions, has_left: users.has_left(user) })
}
