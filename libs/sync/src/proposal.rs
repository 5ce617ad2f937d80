//! From the directories' entries to a generation, in which all that the guards hold is as it was.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use nsscache_common::{Escaped, Map};
use nsscache_generation::guard::{Facts, Guard, Kind, Names, hold_values};
use nsscache_generation::sudoers::Visudo;
use nsscache_generation::{Generation, Texts, count_entries, named_lines};

use crate::guard::RunFacts;
use crate::render::{Rendered, RoleFacts, add_shadow_ends, render};
use crate::resolve::ledger::{AccountTable, Ledger, RestrictionKind};
use crate::resolve::{Inputs, resolve};
use crate::source::StillReading;
use crate::source::directory::Directory;

pub struct Proposal {
    pub generation: Generation,
    pub shut_out: Names,
    pub roles: RoleFacts,
    /// Whether all of it could be read anew.
    pub is_current: bool,
    /// Whether nothing in it is held, has failed, lags or is being reloaded.
    pub is_settled: bool,
    /// How many entries of each map were skipped.
    pub skipped: BTreeMap<Map, usize>,
    /// Why a directory, a map or a rule is not as the source has it.
    pub failures: Vec<String>,
}

impl Proposal {
    /// `fetched` is in the order of the directories' ranks.
    pub fn new(
        inputs: &Inputs,
        fetched: Vec<Result<Directory>>,
        guard: &mut Guard,
        visudo: Visudo,
    ) -> Result<Self> {
        let (entries, unusable) = usable(inputs, fetched)?;
        let explain = |error| match unusable.is_empty() {
            true => error,
            false => anyhow!("{}; {error:#}", unusable.join("; ")),
        };
        let mut proposal = Self::of(inputs, entries, guard, visudo).map_err(explain)?;
        proposal.failures.splice(..0, unusable);
        Ok(proposal)
    }

    fn of(
        inputs: &Inputs,
        entries: Vec<Option<Directory>>,
        guard: &mut Guard,
        visudo: Visudo,
    ) -> Result<Self> {
        let previous = inputs.previous;
        let (mut ledger, damage) = Ledger::gather(&previous.all())?;
        guard.holds = std::mem::take(&mut ledger.holds);
        let served_before = ledger.count(AccountTable::served);
        let unchanged_users = inputs.freezes_user_table().then(|| ledger.users.clone());

        let resolved = resolve(inputs, entries, &mut ledger, guard)?;
        let mut facts = RunFacts::new(inputs, &resolved, &ledger);
        let is_partly_read = resolved.merged.is_fallback.contains(&true);
        let is_behind = resolved.merged.reviews.iter().any(|it| it.is_behind);
        let roles = RoleFacts::of(&resolved.merged.entries.sudo_roles, inputs.read_at);
        let Rendered { mut texts, mut failures, keeps_a_map } =
            render(inputs, resolved, &mut ledger, (guard, &mut facts), visudo)?;
        hold_values(guard, &|map| previous.text(map), &mut texts, &facts);
        add_shadow_ends(inputs, &mut texts);
        failures.extend(check_without_old_lines(
            inputs,
            &mut texts,
            (&served_before, &ledger),
            guard,
            &facts,
        )?);

        let skipped = ledger.count(AccountTable::skipped);
        if let Some(table) = unchanged_users {
            ledger.users = AccountTable { restrictions: ledger.users.restrictions, ..table };
        }
        let older = Vec::from_iter(
            guard.held.iter().map(|it| &it.subject).filter(|it| it.kind == Kind::Older),
        );
        ledger.versions.settle(|directory, map| {
            older.iter().any(|it| it.directory == directory && it.map == map)
        });
        ledger.holds = guard.holds.clone();
        // Entries that could not be read anew are no fresher than they were. Held ones are, or a
        // hold would shut everybody out by `max_age`.
        let is_stale = is_partly_read || keeps_a_map || !older.is_empty();
        let generation = Generation {
            texts,
            // A damaged ledger stays for the operator to see, since a new one would forget who has left.
            ledger: (previous.allows_a_ledger() && damage.is_empty())
                .then(|| ledger.next_text(previous.ledger(), inputs.read_at).into()),
            read_at: previous.read_at().filter(|_| is_stale).unwrap_or(inputs.read_at),
            changed_at: ledger.versions.newest(),
            renews_every: None,
        };
        failures.extend(damage);
        let is_settled = !(is_stale || is_behind || ledger.is_reloading)
            && failures.is_empty()
            && ledger.holds.is_empty();
        Ok(Self {
            generation,
            shut_out: facts.shut_out,
            roles,
            is_current: !is_stale,
            is_settled,
            skipped,
            failures,
        })
    }
}

/// Gives `None` for a directory that cannot be used, and the reasons.
fn usable(
    inputs: &Inputs,
    mut fetched: Vec<Result<Directory>>,
) -> Result<(Vec<Option<Directory>>, Vec<String>)> {
    if !inputs.is_merged() {
        return Ok((vec![fetched.pop().transpose()?], Vec::new()));
    }
    let has_any = fetched.iter().any(Result::is_ok);
    let unusable = inputs.rules.iter().zip(&fetched).filter_map(|(own, fetched)| {
        let why = fetched.as_ref().err().filter(|why| !why.is::<StillReading>() || !has_any)?;
        Some(format!("the directory {} keeps its last good entries: {why:#}", own.name))
    });
    let unusable = Vec::from_iter(unusable);
    ensure!(has_any, unusable.join("; "));
    Ok((fetched.into_iter().map(Result::ok).collect(), unusable))
}

/// Where there are no lines to keep, nothing can be held. Nobody has access by such a map either, so
/// refusing it delays no revocation. Gives the reasons for the maps that it takes out of `texts`.
fn check_without_old_lines(
    inputs: &Inputs,
    texts: &mut Texts,
    (served_before, ledger): (&BTreeMap<Map, usize>, &Ledger),
    guard: &Guard,
    facts: &RunFacts,
) -> Result<Vec<String>> {
    let (previous, mut failures) = (inputs.previous, Vec::new());
    for map in [Map::Passwd, Map::Group] {
        let has_lines = named_lines(map, previous.text(map)).next().is_some();
        let Some(text) = texts.get(&map).filter(|_| inputs.writes(map) && !has_lines) else {
            continue;
        };
        // Where an error page has taken a map's place, the ledger still knows how long it was.
        let before = if previous.has(map) { served_before[&map] } else { 1 };
        let after = if before == 0 { 0 } else { count_entries(map, text) };
        let Err(refusal) = guard.check_counts(map, before, after) else { continue };
        let of_skipped = || {
            let table = if map == Map::Passwd { &ledger.users } else { &ledger.groups };
            let first = table.restrictions.iter().find(|it| it.kind == RestrictionKind::Skipped)?;
            Some(format!("entries are skipped, such as {}: {}", Escaped(&first.name), first.why))
        };
        let hint = facts.hint("", map).map(String::from).or_else(of_skipped);
        let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
        ensure!(map == Map::Group && previous.has(Map::Passwd), "{refusal}{hint}");
        failures.push(format!("{refusal}{hint}"));
        texts.remove(&map);
    }
    Ok(failures)
}
