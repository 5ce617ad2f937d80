//! Judging what was fetched, and writing it as sorted lines that parse back to it.

mod change;
mod groups;
mod key_lines;
mod policy;
mod users;

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use nsscache_common::Map;
use nsscache_common::record::{claimed_name, lines};

pub use change::Change;

use crate::config::Config;
use crate::{Directory, Progress};
use policy::Policy;
use users::Users;

pub type Names = BTreeSet<Vec<u8>>;

/// What earlier runs have left.
#[derive(Default)]
pub struct Past<'a> {
    pub passwd: &'a [u8],
    pub group: &'a [u8],
    /// Deleted users whom the directory's groups still listed by name.
    pub departed: Names,
}

pub struct Texts {
    pub texts: Vec<(Map, Vec<u8>)>,
    /// For the next run's [`Past`].
    pub departed: Names,
    /// Whether the groups have lost their members only because the server does not tell them.
    pub hides_members: bool,
}

pub fn render(
    mut directory: Directory,
    config: &Config,
    maps: &[Map],
    past: &Past<'_>,
    progress: &dyn Progress,
) -> Result<Texts> {
    let users = std::mem::take(&mut directory.users);
    let users = Users::settle(
        users,
        &directory.shadows,
        &Policy::read(&config.user_settings())?,
        config.has_map(Map::Passwd),
        progress,
    );
    let mut departed = users.gone_since(past);
    if !maps.contains(&Map::Passwd) && !past.passwd.is_empty() {
        // The key command keeps keys out of a local account only if passwd has the name too.
        let written: HashSet<_> = lines(past.passwd).map(claimed_name).collect();
        let is_written = |at: usize| written.contains(&*users.winners[at].name);
        directory.keys.retain(|keys| users.position_of_entry(&keys.origin).is_some_and(is_written));
    }
    let mut texts = Vec::new();
    for &map in maps {
        let settings = config.settings(map);
        let text = match map {
            Map::Group => {
                groups::render(&mut directory, &users, &settings, &mut departed, progress)?
            }
            Map::Sshkey => key_lines::render(
                &directory.keys,
                &users,
                settings.number("max_key_bytes")?,
                progress,
            ),
            Map::Shadow => users.shadow(&directory.shadows, progress),
            _ => users.passwd(),
        };
        texts.push((map, text));
    }
    let hides_members = directory.hides_members && groups::lists_any_of(past.group, &users);
    Ok(Texts { texts, departed, hides_members })
}
