//! Writing what was resolved as sorted lines that parse back to it.

mod accounts;
mod automount;
mod hosts;
mod local;
mod netgroups;
mod shadow;
mod sshkey;
mod subids;
mod sudoers;
#[cfg(test)]
mod tests;
mod trim;

use std::mem::take;

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_generation::Texts;

use crate::resolve::ledger::{Assignment, Ledger};
use crate::resolve::{Inputs, Merged, Objections, Resolved, Users};
use crate::source::directory::Group;
pub use accounts::with_members;
pub use subids::is_allotted;
pub use sudoers::Visudo;

#[derive(Default)]
pub struct Rendered {
    /// The maps of the run, and this machine's other maps where accounts had to be taken out.
    pub texts: Texts,
    /// The passwd text of a run that leaves it alone. The other maps merged on it, so it too has to
    /// pass the guards.
    pub unwritten_passwd: Option<Vec<u8>>,
    pub objections: Objections,
    /// Why a map stays as it was, while the others go on.
    pub failures: Vec<String>,
}

struct Renderer<'a> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    groups: Assignment<Group>,
    merged: Merged,
    ledger: &'a mut Ledger,
    visudo: Visudo<'a>,
    rendered: Rendered,
}

/// `ledger` gets the subordinate ids that are allotted, and loses the leavers whom no group lists.
pub fn render(
    inputs: &Inputs,
    resolved: Resolved,
    ledger: &mut Ledger,
    visudo: Visudo,
) -> Result<Rendered> {
    let (Resolved { users, groups, merged }, rendered) = (resolved, Rendered::default());
    let users = &users.index();
    let mut renderer = Renderer { inputs, users, groups, merged, ledger, visudo, rendered };
    for &map in inputs.maps {
        let old = || inputs.previous.has(map).then(|| trim::old_text(inputs, users, map));
        let Some(text) = renderer.new_text(map)?.or_else(old) else { continue };
        local::warn_of_clashes(inputs, map, &text);
        renderer.rendered.texts.insert(map, text);
    }
    let Renderer { merged, mut rendered, .. } = renderer;
    if inputs.writes(Map::Passwd) {
        rendered.texts.extend(trim::maps_left_alone(inputs, users, &merged.entries.shadows)?);
    }
    rendered.unwritten_passwd = inputs.leaves_alone(Map::Passwd).then(|| accounts::passwd(users));
    Ok(rendered)
}

impl Renderer<'_> {
    /// Gives `None` for a map that has to stay as it is. It takes away the entries that only this
    /// map needs, so that their memory is free for the next.
    fn new_text(&mut self, map: Map) -> Result<Option<Vec<u8>>> {
        let Self { inputs, users, groups, merged, ledger, visudo, rendered } = self;
        let is_of_accounts =
            map.about().is_of_accounts || is_allotted(&inputs.config.settings(map));
        // Only the first directory gives the other maps.
        if !is_of_accounts && merged.is_fallback[0] {
            return Ok(None);
        }
        let mut unless_failed = |text: Result<Vec<u8>>| {
            let failure = |error| format!("the {} map stays as it was: {error:#}", map.name());
            Ok(text.map_err(|error| rendered.failures.push(failure(error))).ok())
        };
        let entries = &mut merged.entries;
        Ok(Some(match map {
            Map::Passwd => accounts::passwd(users),
            Map::Group => {
                let (text, objections) =
                    accounts::group(inputs, (users, &take(groups), merged), ledger)?;
                rendered.objections = objections;
                text
            }
            Map::Origin => accounts::origin(inputs, users),
            Map::Shadow => shadow::render(inputs, users, &take(&mut entries.shadows))?,
            Map::Sshkey => sshkey::render(inputs, users, &take(&mut entries.keys))?,
            Map::Host => hosts::render(inputs, users, &entries.hosts),
            Map::Netgroup => netgroups::render(inputs, users, take(&mut entries.netgroups)),
            Map::Automount => return unless_failed(automount::render(inputs, &entries.mounts)),
            Map::Sudoers => {
                let (roles, groups) = (&entries.sudo_roles, &ledger.groups);
                return unless_failed(sudoers::render(inputs, users, roles, groups, *visudo));
            }
            Map::Subuid | Map::Subgid => {
                let groups = rendered.texts.get(&Map::Group);
                let groups = groups.map_or(inputs.previous.text(Map::Group), Vec::as_slice);
                subids::render(inputs, users, map, (&entries.subids, groups), ledger)?
            }
            Map::Gshadow => bail!("no directory gives {}", map.name()),
        }))
    }
}
