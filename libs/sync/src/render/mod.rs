//! Judging what was fetched, and writing it as sorted lines that parse back to it.

mod automount;
#[cfg(test)]
mod histories;
mod hosts;
mod local;
mod netgroups;
mod shadow;
mod sshkey;
pub mod subids;
mod sudoers;
mod trim;

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::{Result, bail};
use foldhash::HashSet;
use nsscache_common::{Map, count};
use nsscache_generation::{Generation, Texts, named_lines};

use crate::Progress;
use crate::config::{Config, Settings};
use crate::resolve::groups::Groups;
use crate::resolve::ledger::Ledger;
use crate::resolve::limits::Limits;
use crate::resolve::merge::{self, DirectoryRules};
use crate::resolve::previous::PreviousState;
use crate::resolve::users::{PasswdRole, UserList, Users};
use crate::source::directory::{Claim, Directory};
pub use sudoers::{Visudo, names_in};

pub struct Judge<'a> {
    pub config: &'a Config,
    pub maps: &'a [Map],
    /// This machine's `/etc/passwd` and `/etc/group`.
    pub local: &'a Texts,
    pub visudo: Visudo<'a>,
    pub progress: &'a dyn Progress,
}

#[derive(Default)]
pub struct Judged {
    pub generation: Generation,
    /// Texts of this machine that the run is not about, without the accounts that have ended.
    pub trimmed: Texts,
    /// The passwd text of a run that leaves it alone. The other maps rest on it, so it too has to
    /// pass the guards.
    pub unwritten_passwd: Option<Vec<u8>>,
    /// Those who lose their memberships because they are disabled, skipped or gone.
    pub shut_out: HashSet<Vec<u8>>,
    /// By a directory's rank, why it is not to be believed, whatever the guards count.
    pub objections: BTreeMap<u8, String>,
    /// Why a map or a directory stays as it was, while the rest goes on.
    pub failures: Vec<String>,
    /// How many entries the last run served, and how many this one has skipped.
    pub served_before: BTreeMap<Map, usize>,
    pub skipped: BTreeMap<Map, usize>,
}

/// What every map is made from.
struct Inputs<'a> {
    rules: &'a [DirectoryRules<'a>],
    users: &'a Users<'a>,
    previous: &'a PreviousState<'a>,
}

impl Judged {
    pub fn check_objection(&self, rank: u8) -> Result<()> {
        self.objections
            .get(&rank)
            .map_or(Ok(()), |it| bail!("refused: {it}; --force-write allows that"))
    }
}

impl Judge<'_> {
    /// `directories` are in the order of their ranks, with `None` for one that cannot be used.
    pub fn judge(
        &self,
        directories: Vec<Option<Directory>>,
        previous: &PreviousState<'_>,
    ) -> Result<Judged> {
        let &Self { config, maps, progress, .. } = self;
        let role = match (maps.contains(&Map::Passwd), config.has_map(Map::Passwd)) {
            (true, _) => PasswdRole::Written,
            (false, true) => PasswdRole::LeftAlone,
            (false, false) => PasswdRole::Absent,
        };
        let mut ledger = Ledger::gather(&previous.all())?;
        let served_before =
            [(Map::Passwd, ledger.users.served()), (Map::Group, ledger.groups.served())];
        let mut judged = Judged { served_before: served_before.into(), ..Judged::default() };
        // Who holds what changes only along with passwd.
        let has_passwd = role == PasswdRole::LeftAlone || !previous.text(Map::Passwd).is_empty();
        let unchanged_table =
            (role != PasswdRole::Written && has_passwd).then(|| ledger.users.clone());

        let (rules, is_first_down) =
            (DirectoryRules::of_all(config)?, directories.first().is_some_and(Option::is_none));
        let mut directory = merge::combine(&rules, directories, &ledger, previous)?;
        let limits = rules
            .iter()
            .map(|own| Limits::read(&own.config.user_settings()))
            .collect::<Result<Vec<_>>>()?;
        let user_list = UserList::assign(
            &mut directory,
            &mut ledger.users,
            (&limits, role),
            previous,
            progress,
        );
        let users = user_list.users();
        let disabled = users.accepted.iter().filter(|user| user.disabled.is_some());
        judged.shut_out.extend(disabled.map(|user| user.claim.name.to_vec()));
        if !judged.shut_out.is_empty() && !config.has_map(Map::Shadow) {
            progress.warn(&format!(
                "without the shadow map, {} can still log in by a key in the home; add shadow to maps",
                count(judged.shut_out.len(), "disabled user")
            ));
        }
        let remarked = ledger.users.restrictions.iter().map(|restriction| &*restriction.name);
        let gone =
            ledger.users.listed_leavers().chain(remarked).filter(|it| users.named(it).is_none());
        judged.shut_out.extend(gone.map(Vec::from));

        if role == PasswdRole::Written {
            ledger.ranges.follow(&users.renumberings());
        }
        let inputs = Inputs { rules: &rules, users: &users, previous };
        for &map in maps {
            let is_of_the_first =
                !map.about().is_of_accounts && !subids::is_allotted(&config.settings(map));
            let rendered = match is_first_down && is_of_the_first {
                true => None,
                false => self.render(map, &inputs, (&mut directory, &mut ledger), &mut judged)?,
            };
            let old = || previous.first_with(map).map(|_| trim::kept(map, previous, &users));
            let Some(text) = rendered.or_else(old) else { continue };
            let local = self.local.get(&map).map_or(&[][..], Vec::as_slice);
            local::warn_of_clashes(map, local, (previous.text(map), &text), progress);
            judged.generation.texts.insert(map, text);
        }
        match role {
            PasswdRole::Written => {
                judged.trimmed = trim::left_alone(previous.own, maps, &users, config);
                let is_left_alone = config.has_map(Map::Shadow) && !maps.contains(&Map::Shadow);
                if let Some(old) = previous.own.text(Map::Shadow).filter(|_| is_left_alone) {
                    let fresh = shadow::render(&directory.shadows, &inputs, progress)?;
                    trim::add_newcomers_shadows(&mut judged.trimmed, old, &fresh);
                }
            }
            PasswdRole::LeftAlone => judged.unwritten_passwd = Some(users.passwd()),
            PasswdRole::Absent => {}
        }
        let skipped = [(Map::Passwd, &ledger.users), (Map::Group, &ledger.groups)];
        judged.skipped = skipped.map(|(map, table)| (map, table.skipped().count())).into();
        if let Some(mut table) = unchanged_table {
            table.restrictions = ledger.users.restrictions;
            ledger.users = table;
        }
        drop(users);
        drop(user_list);
        judged.generation.ledger = Some(ledger.to_text());
        Ok(judged)
    }

    /// Takes from `directory` what only this map needs, so that its memory is free for the next.
    /// Gives `None` for a map that has to stay as it is.
    fn render(
        &self,
        map: Map,
        inputs: &Inputs<'_>,
        (directory, ledger): (&mut Directory, &mut Ledger),
        judged: &mut Judged,
    ) -> Result<Option<Vec<u8>>> {
        let (&Inputs { rules, users, previous }, progress) = (inputs, self.progress);
        let mut unless_failed = |rendered: Result<Vec<u8>>| {
            let note = |error| {
                judged.failures.push(format!("the {} map stays as it was: {error:#}", map.name()))
            };
            Ok(rendered.map_err(note).ok())
        };
        Ok(Some(match map {
            Map::Passwd => users.passwd(),
            Map::Group => {
                let local = self.local.get(&Map::Passwd).map_or(&[][..], Vec::as_slice);
                let local_users = named_lines(Map::Passwd, local).map(|(name, _)| name).collect();
                let groups =
                    Groups { rules, users, local_users, old_text: previous.text(map), progress };
                let rendered = groups.render(directory, ledger)?;
                judged.objections = rendered.objections;
                rendered.text
            }
            Map::Shadow => shadow::render(&take(&mut directory.shadows), inputs, progress)?,
            Map::Sshkey => {
                let waits = self.config.has_map(Map::Passwd) && !self.maps.contains(&Map::Passwd);
                if waits && crate::resolve::users::ids_in(previous.text(Map::Passwd)).is_empty() {
                    progress.warn("no keys are written before passwd has their users");
                    return Ok(Some(Vec::new()));
                }
                let max_bytes =
                    inputs.for_each_rank(map, |settings| settings.number("max_key_bytes"))?;
                sshkey::render(&take(&mut directory.keys), users, &max_bytes, progress)
            }
            Map::Host => hosts::render(&directory.hosts, users, progress),
            Map::Netgroup => netgroups::render(take(&mut directory.netgroups), inputs, progress),
            Map::Automount => {
                return unless_failed(automount::render(&directory.mounts, self.config, progress));
            }
            Map::Sudoers => {
                return unless_failed(sudoers::render(
                    &directory.sudo_roles,
                    inputs,
                    &ledger.groups,
                    (self.visudo, progress),
                ));
            }
            Map::Subuid | Map::Subgid => {
                let groups = judged
                    .generation
                    .texts
                    .get(&Map::Group)
                    .map_or(previous.text(Map::Group), Vec::as_slice);
                subids::render(map, inputs, (directory, ledger, groups), progress)?
            }
            Map::Origin => {
                let line = |claim: &Claim| {
                    [&claim.name, &b":"[..], rules[usize::from(claim.rank)].name.as_bytes(), b"\n"]
                        .concat()
                };
                users.accepted.iter().flat_map(|user| line(&user.claim)).collect()
            }
            Map::Gshadow => bail!("no directory gives {}", map.name()),
        }))
    }
}

impl Inputs<'_> {
    fn for_each_rank<T>(
        &self,
        map: Map,
        read: impl Fn(&Settings<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.rules.iter().map(|own| read(&own.config.settings(map))).collect()
    }

    /// Whether this is a user whom the first directory's netgroups and roles may not name.
    fn is_foreign(&self, name: &[u8]) -> bool {
        self.users.named(name).is_some_and(|user| !self.rules[0].may_name(user.claim.rank))
    }
}
