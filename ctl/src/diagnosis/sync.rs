//! What the sync on this machine has to say: of its last run, and of one user.

use std::path::Path;

use anyhow::Result;
use nsscache_common::record::Host;
use nsscache_common::{Escaped, Map, Places, shown};
use nsscache_node::maps::entries::Entries;
use nsscache_node::maps::files::ledger_file;
use nsscache_node::maps::folders::Cache;
use nsscache_node::maps::health;
use nsscache_node::replace::{folder_of, read_if_present};
use nsscache_sync::ledger::{Ledger, Remark, Standing};

use super::{Steps, maps};

const STEP: &str = "sync";

pub fn check(steps: &mut Steps) {
    let problems = health::sync_problems(Cache(Places::Standard), &Map::ALL);
    if problems.is_empty()
        && health::outcome_of(&maps::file(Map::Passwd).path(), Map::Passwd).is_some()
    {
        steps.ok(STEP, "the last run was good");
    }
    for problem in problems {
        steps.fail(
            STEP,
            problem,
            "run `nsscachectl sync` or `pull`, and mend what it names; until then nobody is revoked",
        );
    }
}

pub fn check_user(name: &[u8], steps: &mut Steps) {
    let origins = Entries::read(&maps::file(Map::Origin)).unwrap_or_default();
    if let Some(Host { hosts: directory, .. }) = origins.named(name) {
        steps.ok(
            STEP,
            format!("the user comes from the directory {}", Escaped(directory.as_bytes())),
        );
    }
    let passwd = maps::file(Map::Passwd).path();
    let path = ledger_file(folder_of(&passwd.canonicalize().unwrap_or(passwd)));
    let book = match read(&path) {
        Ok(Some(ledger)) => ledger.users,
        Ok(None) => return,
        Err(error) => {
            return steps.fail(
                STEP,
                format!("{}: {error:#}", shown(&path)),
                "restore it, or delete it",
            );
        }
    };
    let mut is_remarked = false;
    for remark @ Remark { standing, origin, why, .. } in book.remarks_on(name) {
        let verb = if *standing == Standing::Skipped { "skipped" } else { "disabled" };
        let detail = format!(
            "the sync {verb} {} ({}): {}",
            Escaped(&remark.name),
            Escaped(origin),
            why.replace(char::is_control, " ")
        );
        if book.is_about_a_rival(name, remark) {
            steps.warn(
                STEP,
                detail,
                "that is another entry than this user's; rename or remove it in the directory",
            );
        } else {
            steps.fail(STEP, detail, "if that is wrong, change it in the directory, and sync");
        }
        is_remarked = true;
    }
    if !is_remarked && book.has_left(name) {
        steps.warn(
            STEP,
            "the directory had this name, and no longer gives it",
            "check the entry, and the sync's filter",
        );
    }
}

fn read(path: &Path) -> Result<Option<Ledger>> {
    read_if_present(path)?.map(|text| Ledger::parse(&text)).transpose()
}
