//! Judging what was fetched, and writing it as sorted lines that parse back to it.

mod groups;
#[cfg(test)]
mod histories;
mod hosts;
mod key_lines;
mod local;
mod members;
mod policy;
mod shadow;
mod trim;
mod users;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use foldhash::HashSet;
use nsscache_common::{Map, count};
use nsscache_generation::{Generation, Texts, named_lines};

use crate::Progress;
use crate::config::Config;
use crate::directory::Directory;
use crate::ledger::Ledger;
use crate::past::Past;
use groups::Groups;
use policy::Policy;
use users::{PasswdRole, Roll, Users};

pub struct Judge<'a> {
    pub config: &'a Config,
    pub maps: &'a [Map],
    /// This machine's `/etc/passwd` and `/etc/group`.
    pub local: &'a Texts,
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
    /// Why the result is not to be believed, whatever the guards count.
    pub objection: Option<String>,
    /// How many entries the last run served, and how many this one has skipped.
    pub served_before: BTreeMap<Map, usize>,
    pub skipped: BTreeMap<Map, usize>,
}

impl Judge<'_> {
    pub fn judge(&self, mut directory: Directory, past: &Past<'_>) -> Result<Judged> {
        let &Self { config, maps, progress, .. } = self;
        let role = match (maps.contains(&Map::Passwd), config.has_map(Map::Passwd)) {
            (true, _) => PasswdRole::Written,
            (false, true) => PasswdRole::LeftAlone,
            (false, false) => PasswdRole::Absent,
        };
        let mut ledger = Ledger::gather(&past.all())?;
        let served_before =
            [(Map::Passwd, ledger.users.served()), (Map::Group, ledger.groups.served())];
        let mut judged = Judged { served_before: served_before.into(), ..Judged::default() };
        // Who holds what changes only along with passwd.
        let has_passwd = role == PasswdRole::LeftAlone || !past.text(Map::Passwd).is_empty();
        let unchanged_book =
            (role != PasswdRole::Written && has_passwd).then(|| ledger.users.clone());

        let policy = Policy::read(&config.user_settings())?;
        let roll = Roll::settle(&mut directory, &mut ledger.users, (&policy, role), past, progress);
        let users = roll.users();
        let disabled = users.winners.iter().filter(|user| user.disabled.is_some());
        judged.shut_out.extend(disabled.map(|user| user.claim.name.to_vec()));
        if !judged.shut_out.is_empty() && !config.has_map(Map::Shadow) {
            progress.warn(&format!(
                "without the shadow map, {} can still log in by a key in the home; add shadow to maps",
                count(judged.shut_out.len(), "disabled user")
            ));
        }
        let remarked = ledger.users.remarks.iter().map(|remark| &*remark.name);
        let gone =
            ledger.users.listed_leavers().chain(remarked).filter(|it| users.named(it).is_none());
        judged.shut_out.extend(gone.map(Vec::from));

        for &map in maps {
            let text =
                self.render(map, &mut directory, (&users, &mut ledger), past, &mut judged)?;
            let local = self.local.get(&map).map_or(&[][..], Vec::as_slice);
            local::warn_of_clashes(map, local, (past.text(map), &text), progress);
            judged.generation.texts.insert(map, text);
        }
        match role {
            PasswdRole::Written => {
                judged.trimmed = trim::left_alone(past.own, maps, &users, config);
                let is_left_alone = config.has_map(Map::Shadow) && !maps.contains(&Map::Shadow);
                if let Some(old) = past.own.text(Map::Shadow).filter(|_| is_left_alone) {
                    let settings = config.settings(Map::Shadow);
                    let fresh = shadow::render(&directory.shadows, &users, &settings, progress)?;
                    trim::add_newcomers_shadows(&mut judged.trimmed, old, &fresh);
                }
            }
            PasswdRole::LeftAlone => judged.unwritten_passwd = Some(users.passwd()),
            PasswdRole::Absent => {}
        }
        let skipped = [(Map::Passwd, &ledger.users), (Map::Group, &ledger.groups)];
        judged.skipped = skipped.map(|(map, book)| (map, book.skipped().count())).into();
        if let Some(mut book) = unchanged_book {
            book.remarks = ledger.users.remarks;
            ledger.users = book;
        }
        drop(users);
        drop(roll);
        judged.generation.ledger = Some(ledger.to_text());
        Ok(judged)
    }

    /// Takes from `directory` what only this map needs, so that its memory is free for the next.
    fn render(
        &self,
        map: Map,
        directory: &mut Directory,
        (users, ledger): (&Users<'_>, &mut Ledger),
        past: &Past<'_>,
        judged: &mut Judged,
    ) -> Result<Vec<u8>> {
        let (settings, progress) = (self.config.settings(map), self.progress);
        match map {
            Map::Passwd => Ok(users.passwd()),
            Map::Group => {
                let local = self.local.get(&Map::Passwd).map_or(&[][..], Vec::as_slice);
                let local_users = named_lines(Map::Passwd, local).map(|(name, _)| name).collect();
                let groups = Groups { users, local_users, old_text: past.text(map), progress };
                let rendered = groups.render(directory, ledger, &settings)?;
                judged.objection = rendered.objection;
                Ok(rendered.text)
            }
            Map::Shadow => {
                shadow::render(&std::mem::take(&mut directory.shadows), users, &settings, progress)
            }
            Map::Sshkey => {
                let waits = self.config.has_map(Map::Passwd) && !self.maps.contains(&Map::Passwd);
                if waits && users::ids_in(past.text(Map::Passwd)).is_empty() {
                    progress.warn("no keys are written before passwd has their users");
                    return Ok(Vec::new());
                }
                let (keys, max_bytes) =
                    (std::mem::take(&mut directory.keys), settings.number("max_key_bytes")?);
                Ok(key_lines::render(&keys, users, max_bytes, progress))
            }
            Map::Host => Ok(hosts::render(&directory.hosts, users, progress)),
            Map::Gshadow => bail!("no directory gives {}", map.name()),
        }
    }
}
