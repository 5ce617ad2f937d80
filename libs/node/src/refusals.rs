//! Asking the decision about every user of the maps.

use std::time::SystemTime;

use anyhow::{Context, Result};
use nsscache_common::access::{Door, Ends, Files, User, decide};
use nsscache_common::record::Passwd;
use nsscache_common::{Escaped, Map, Places, shown};
use serde::Serialize;

use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use crate::upkeep::shared;

#[derive(Serialize)]
pub struct Refused {
    pub user: String,
    pub doors: Vec<&'static str>,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Refusals {
    pub refused: Vec<Refused>,
    /// What an upgrade of this node would keep, and a new node would refuse.
    pub kept: Vec<String>,
}

pub fn name_of(door: Door) -> &'static str {
    match door {
        Door::Key => "keys",
        Door::Login => "ssh",
        Door::Command => "sudo",
        Door::Kubectl => "kubectl",
        Door::Ticket => "tickets",
        Door::Certificate => "certificates",
        Door::Job => "jobs",
        Door::Session => "sessions",
    }
}

/// One for each reason.
pub fn of_user(name: &[u8], doors: &[Door], files: &Files<'_>) -> Vec<Refused> {
    let mut all = Vec::<Refused>::new();
    for &door in doors {
        let Err(refusal) = decide(User::named(name), door, SystemTime::now(), files) else {
            continue;
        };
        let reason = refusal.to_string();
        match all.iter_mut().find(|it| it.reason == reason) {
            Some(same) => same.doors.push(name_of(door)),
            None => all.push(Refused {
                user: Escaped(name).to_string(),
                doors: vec![name_of(door)],
                reason,
            }),
        }
    }
    all
}

/// It changes nothing, so a new release's program can run it before that is installed.
pub fn of_all(places: Places<'_>) -> Result<Refusals> {
    let (passwd, mut files) = (Cache(places).file(Map::Passwd), Files::for_service(places));
    let users = Entries::read(&passwd).with_context(|| shown(&passwd.path()))?;
    let kept = if matches!(places, Places::Standard) && shared::is_due() {
        shared::present()?
    } else {
        Vec::new()
    };
    (files.ends, files.also_shared) =
        (Ends::read(places).ok(), (!kept.is_empty()).then(|| shared::to_text(&kept)));
    let refused =
        users.records().flat_map(|it: Passwd<'_>| of_user(it.name, &Door::ALL, &files)).collect();
    let kept = std::collections::BTreeSet::from_iter(kept.iter().map(shared::describe));
    Ok(Refusals { refused, kept: kept.into_iter().collect() })
}
