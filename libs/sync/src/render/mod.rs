//! Writing what was resolved as sorted lines that parse back to it.

mod access;
mod accounts;
mod automount;
mod hosts;
mod identity;
#[cfg(test)]
mod implied;
mod local;
pub(crate) mod names;
mod netgroups;
mod shadow;
mod shutout;
mod sshkey;
mod subids;
mod sudoers;
#[cfg(test)]
mod tests;
mod trim;

use std::mem::take;

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;
use nsscache_generation::Texts;
use nsscache_generation::guard::Guard;
use nsscache_generation::sudoers::Visudo;

use crate::guard::RunFacts;
use crate::resolve::ledger::{Assignment, Ledger};
use crate::resolve::{Inputs, Merged, Resolved, Users};
use crate::source::directory::Group;
pub use accounts::{group_line, with_members};
pub use names::{entry_key, has_name};
pub use shutout::add_shadow_ends;
use subids::is_allotted;
pub use sudoers::RoleFacts;

#[derive(Default)]
pub struct Rendered {
    /// The maps of the run, and this machine's other maps where accounts had to be taken out.
    pub texts: Texts,
    /// Why a map or a rule is not as the directory has it, while the others go on.
    pub failures: Vec<String>,
    /// Whether a map stays as it was for one of these.
    pub keeps_a_map: bool,
}

struct Renderer<'a, 'f> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    groups: Assignment<Group>,
    merged: Merged,
    ledger: &'a mut Ledger,
    guard: &'a mut Guard,
    facts: &'a mut RunFacts<'f>,
    visudo: Visudo<'a>,
    rendered: Rendered,
}

/// `ledger` gets the subordinate ids that are allotted, and loses the leavers whom no group lists.
pub fn render(
    inputs: &Inputs,
    resolved: Resolved,
    ledger: &mut Ledger,
    (guard, facts): (&mut Guard, &mut RunFacts),
    visudo: Visudo,
) -> Result<Rendered> {
    let Resolved { users, groups, merged } = resolved;
    let failures = unread_maps(inputs, &merged)?;
    let rendered = Rendered { keeps_a_map: !failures.is_empty(), failures, ..Rendered::default() };
    let users = &users.index();
    let mut renderer =
        Renderer { inputs, users, groups, merged, ledger, guard, facts, visudo, rendered };
    let mut maps = inputs.maps.to_vec();
    // Its denials go by the names map.
    maps.sort_by_key(|&map| map == Map::Sudoers);
    for map in maps {
        let old = || inputs.previous.has(map).then(|| trim::old_text(inputs, users, map));
        let Some(text) = renderer.new_text(map)?.or_else(old) else { continue };
        local::warn_of_clashes(inputs, map, &text);
        renderer.rendered.texts.insert(map, text.into());
    }
    let Renderer { merged, mut rendered, .. } = renderer;
    if inputs.writes(Map::Passwd) {
        rendered.texts.extend(trim::maps_left_alone(inputs, users, &merged.entries.shadows)?);
    }
    Ok(rendered)
}

/// Says why. With no passwd to go on from, there is no revocation for which to write the rest.
fn unread_maps(inputs: &Inputs<'_>, merged: &Merged) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for (own, (map, why)) in inputs
        .rules
        .iter()
        .zip(&merged.failures)
        .flat_map(|(own, all)| all.iter().map(move |it| (own, it)))
    {
        let of = if inputs.is_merged() {
            format!(" of the directory {}", own.name)
        } else {
            String::new()
        };
        ensure!(
            inputs.previous.has(Map::Passwd) || inputs.previous.has(*map) || own.rank > 0,
            "{why}"
        );
        let way_out =
            if map.about().is_of_accounts { "" } else { "; to end it, take it out of `maps`" };
        failures.push(format!("the {} map{of} stays as it was: {why}{way_out}", map.name()));
    }
    Ok(failures)
}

impl Renderer<'_, '_> {
    /// Gives `None` for a map that has to stay as it is. It takes away the entries that only this
    /// map needs, so that their memory is free for the next.
    fn new_text(&mut self, map: Map) -> Result<Option<Vec<u8>>> {
        let Self { inputs, users, groups, merged, ledger, guard, facts, visudo, rendered } = self;
        let is_of_accounts =
            map.about().is_of_accounts || is_allotted(&inputs.config.settings(map));
        let has_failed = merged.has_failed(0, map);
        // Only the first directory gives the other maps.
        if (!is_of_accounts && (merged.is_fallback[0] || has_failed))
            || (has_failed && !inputs.previous.has(map))
        {
            return Ok(None);
        }
        let unless_failed = |text: Result<Vec<u8>>, rendered: &mut Rendered| {
            let failure = |error| format!("the {} map stays as it was: {error:#}", map.name());
            rendered.keeps_a_map |= text.is_err();
            Ok(text.map_err(|error| rendered.failures.push(failure(error))).ok())
        };
        let (entries, review) = (&mut merged.entries, &merged.reviews[0]);
        Ok(Some(match map {
            Map::Passwd => accounts::passwd(inputs, users),
            Map::Group => {
                let groups = &take(groups);
                let text =
                    accounts::group(inputs, (users, groups, merged), ledger, (guard, facts))?;
                if inputs.writes(Map::Names) {
                    rendered.texts.insert(
                        Map::Names,
                        names::render(inputs, users, Some(groups), merged, ledger)?.into(),
                    );
                }
                text
            }
            Map::Names => match rendered.texts.remove(&map) {
                Some(text) => text.into(),
                None => names::render(inputs, users, None, merged, ledger)?,
            },
            Map::Shutout => shutout::render(inputs, users, merged, &ledger.users),
            Map::Identity => identity::render(inputs, users, merged, &ledger.users),
            Map::Access => access::render(inputs, users, merged),
            Map::Origin => accounts::origin(inputs, users),
            Map::Shadow => shadow::render(inputs, users, &take(&mut entries.shadows))?,
            Map::Sshkey => sshkey::render(inputs, users, &take(&mut entries.keys))?,
            Map::Host => hosts::render(inputs, users, &entries.hosts),
            Map::Netgroup => {
                netgroups::render(inputs, users, take(&mut entries.netgroups), (review, guard))
            }
            Map::Automount => {
                return unless_failed(automount::render(inputs, &entries.mounts), rendered);
            }
            Map::Sudoers => {
                let roles = sudoers::in_their_place(inputs, take(&mut entries.sudo_roles), ledger);
                let names = rendered
                    .texts
                    .get(&Map::Names)
                    .map_or(inputs.previous.text(Map::Names), AsRef::as_ref);
                let (text, failures) = sudoers::render(
                    inputs,
                    users,
                    (&roles, &ledger.groups, names),
                    (review, guard),
                    *visudo,
                );
                rendered.failures.extend(failures);
                text
            }
            Map::Subuid | Map::Subgid => {
                let groups = rendered.texts.get(&Map::Group);
                let groups = groups.map_or(inputs.previous.text(Map::Group), AsRef::as_ref);
                return unless_failed(
                    subids::render(inputs, users, map, (&entries.subids, groups), ledger),
                    rendered,
                );
            }
            Map::Gshadow => bail!("no directory gives {}", map.name()),
        }))
    }
}
