//! A generation that the guards have yet to pass, with the facts that they need.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::{Generation, ShutOut};

use crate::directories::Directories;
use crate::render::{Rendered, Visudo, render};
use crate::resolve::ledger::{AccountTable, Ledger};
use crate::resolve::{Inputs, Objections, resolve};

pub struct Proposal {
    pub generation: Generation,
    /// Where directories are merged, the new ledger says which of them each name is from.
    pub merged_ledger: Option<Ledger>,
    pub unwritten_passwd: Option<Vec<u8>>,
    pub shut_out: ShutOut,
    pub objections: Objections,
    /// How many entries the last run served, and how many this one has skipped.
    pub served_before: BTreeMap<Map, usize>,
    pub skipped: BTreeMap<Map, usize>,
    pub failures: Vec<String>,
    /// The warnings that have not been shown yet.
    pub warnings: Vec<String>,
}

impl Proposal {
    pub fn new(inputs: &Inputs, directories: &mut Directories, visudo: Visudo) -> Result<Self> {
        let entries = directories.entries()?;
        let explain = |error| directories.explain(error);
        let mut ledger = Ledger::gather(&inputs.previous.all()).map_err(explain)?;
        let served_before = ledger.count(AccountTable::served);
        let unchanged_users = inputs.freezes_user_table().then(|| ledger.users.clone());

        let resolved = resolve(inputs, entries, &mut ledger).map_err(explain)?;
        let shut_out = resolved.users.shut_out(&ledger.users);
        let Rendered { texts, unwritten_passwd, objections, failures } =
            render(inputs, resolved, &mut ledger, visudo).map_err(explain)?;

        let skipped = ledger.count(AccountTable::skipped);
        if let Some(table) = unchanged_users {
            ledger.users = AccountTable { restrictions: ledger.users.restrictions, ..table };
        }
        let ledger_text = inputs.previous.allows_a_ledger().then(|| ledger.to_text());
        // Entries that are kept are no fresher than they were.
        let keeps_some = !directories.failures().is_empty() || !failures.is_empty();
        let read_at =
            inputs.previous.read_at().filter(|_| keeps_some).unwrap_or(directories.read_at);
        Ok(Self {
            generation: Generation { texts, ledger: ledger_text, read_at },
            merged_ledger: inputs.is_merged().then_some(ledger),
            unwritten_passwd,
            shut_out,
            objections,
            served_before,
            skipped,
            failures,
            warnings: Vec::new(),
        })
    }
}
