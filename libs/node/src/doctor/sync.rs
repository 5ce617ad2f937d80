//! What the sync on this machine has to say: of its last run, and of one user.

use anyhow::Result;
use nix::unistd::geteuid;
use nsscache_common::clock::now;
use nsscache_common::record::Host;
use nsscache_common::{Escaped, Map, Places, shown};

use super::maps;
use super::steps::{AS_ROOT, Steps};
use crate::fs::{folder_of, read_if_present};
use crate::health;
use crate::maps::folders::Cache;
use crate::state::{LAST_PULL, LEDGER};
use crate::status::rough_duration;

const STEP: &str = "sync";

/// For a publisher that does not say how often it runs.
const OLD_FEED_SECONDS: u64 = 3600;

/// Finds what the text of a ledger says of a user. Only the sync's crate knows that format.
pub type LedgerParser = fn(ledger: &[u8], user: &[u8]) -> Result<LedgerFacts>;

pub struct LedgerFacts {
    /// What the sync skipped or disabled under her name, and whether that is another's entry.
    pub restrictions: Vec<(String, bool)>,
    pub has_left: bool,
}

pub fn check(steps: &mut Steps) {
    let problems = health::sync_problems(Cache(Places::Standard), &Map::ALL);
    let passwd = maps::file(Map::Passwd).path();
    let outcome = health::outcome_of(&passwd, Map::Passwd);
    let is_pulled = LAST_PULL.at(folder_of(&passwd.canonicalize().unwrap_or(passwd))).path.exists();
    if problems.is_empty() && outcome.is_some() {
        steps.ok(STEP, "the last run was good");
    }
    let age = outcome
        .filter(|it| it.overdue_after.is_none())
        .and_then(|it| now().checked_sub(it.last_success?));
    if let Some(age) = age.filter(|&it| is_pulled && it > OLD_FEED_SECONDS) {
        let detail =
            format!("the feed's publisher last read the directory {} ago", rough_duration(age));
        steps.warn(
            STEP,
            detail,
            "see `nsscachectl status` on the publisher; no later change is here",
        );
    }
    let fix = match is_pulled {
        true => "see the log of nsscache-pull, and `nsscachectl status` on the publisher",
        false => "run `nsscachectl sync`, and mend what it names",
    };
    for problem in problems {
        steps.fail(STEP, problem, format!("{fix}; until then nobody is revoked"));
    }
}

pub fn check_user(name: &[u8], parse_ledger: LedgerParser, steps: &mut Steps) {
    let origins = maps::entries(Map::Origin);
    if let Some(Host { hosts: directory, .. }) = origins.named(name) {
        let directory = Escaped(directory.as_bytes());
        steps.ok(STEP, format!("the user comes from the directory {directory}"));
    }
    let passwd = maps::file(Map::Passwd).path();
    let path = LEDGER.at(folder_of(&passwd.canonicalize().unwrap_or(passwd))).path;
    let read = || read_if_present(&path)?.map(|text| parse_ledger(&text, name)).transpose();
    match read() {
        Err(_) if !geteuid().is_root() => steps.warn(STEP, "the ledger is not checked", AS_ROOT),
        Ok(Some(facts)) => report_ledger(&facts, steps),
        Ok(None) => {}
        Err(error) => {
            steps.fail(STEP, format!("{}: {error:#}", shown(&path)), "restore it, or delete it")
        }
    }
}

fn report_ledger(facts: &LedgerFacts, steps: &mut Steps) {
    for (detail, is_about_another_entry) in &facts.restrictions {
        if *is_about_another_entry {
            let fix =
                "that is another entry than this user's; rename or remove it in the directory";
            steps.warn(STEP, detail, fix);
        } else {
            steps.fail(STEP, detail, "if that is wrong, change it in the directory, and sync");
        }
    }
    if facts.restrictions.is_empty() && facts.has_left {
        let detail = "the directory had this name, and no longer gives it";
        steps.warn(STEP, detail, "check the entry, and the sync's filter");
    }
}
