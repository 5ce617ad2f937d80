//! Saying what a verb does to the login settings.

use anyhow::Result;
use bstr::ByteSlice;
use nsscache_common::Escaped;
use nsscache_node::fs::changes::{Action, Changes, Edit};
use nsscache_node::policy::Applied;
use nsscache_node::settings::pull_service::SETTINGS;
use nsscache_node::state::is_state_file;

use super::audit;
use super::output::say;

/// The limit for one file, since `/etc/subuid` has a line for each user.
const MAX_LINES: usize = 200;

/// Prints the changes, and unless they are a dry run's, puts them in the audit trail.
pub fn report(verb: &str, dry_run: bool, outcome: Result<Changes>) -> Result<Changes> {
    let mut audited = Vec::new();
    for Edit { path, action, lines } in outcome.iter().flat_map(Changes::edits) {
        let (would, did) = match action {
            Action::Create => ("would create", "created"),
            Action::Change => ("would change", "changed"),
            Action::Remove => ("would remove", "removed"),
        };
        let mut summary = format!("{} {path}", if dry_run { would } else { did });
        say!("{summary}");
        // The pull's other settings can be secrets.
        let is_shown = |line: &[u8]| {
            !is_state_file(path) && (path != SETTINGS || line.starts_with(b"OPTIONS="))
        };
        let lines: Vec<_> = lines.into_iter().filter(|(_, line)| is_shown(line)).collect();
        for (sign, line) in lines.iter().take(MAX_LINES) {
            let line = Escaped(&line.replace("\t", " ")).to_string();
            say!("  {sign} {line}");
            summary += &format!(" {sign}\"{line}\"");
        }
        if lines.len() > MAX_LINES {
            say!("  and {} more", lines.len() - MAX_LINES);
        }
        audited.push(summary);
    }
    if !dry_run {
        audit::record(verb, &audited, outcome.as_ref().err());
    }
    outcome
}

/// Shows the parts that are in force, and then fails for those that are not.
pub fn report_applied(verb: &str, dry_run: bool, applied: Result<Applied>) -> Result<Changes> {
    let result = applied.as_ref().map_or(Ok(()), Applied::result);
    let changes = applied.map(|it| it.changes);
    let Err(failure) = result else { return report(verb, dry_run, changes) };
    if changes.as_ref().is_ok_and(|it| !it.is_empty()) {
        report(verb, dry_run, changes)?;
    }
    report(verb, dry_run, Err(failure))
}
