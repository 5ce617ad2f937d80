//! Judging what was fetched, and writing it as sorted lines that parse back to it.

mod change;
mod groups;
mod key_lines;
mod policy;
mod steps;
mod users;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nsscache_common::Map;

pub use change::{Change, Loss, MAX_REMOVED_PERCENT, count_entries};
pub use steps::steps;

use crate::config::Config;
use crate::{Directory, Progress};
use policy::Policy;
use users::{PasswdRole, Users};

pub type Names = BTreeSet<Vec<u8>>;

/// In the order of `Map`, which has passwd first and sshkey last.
pub type Texts = BTreeMap<Map, Vec<u8>>;

/// What earlier runs have left.
#[derive(Default)]
pub struct Past<'a> {
    pub passwd: &'a [u8],
    pub group: &'a [u8],
    /// Deleted users whom the directory's groups still listed by name.
    pub departed: Names,
}

pub struct Rendered {
    pub texts: Texts,
    /// The passwd text of a run that leaves it alone. The other maps rest on it, so it too has to
    /// pass the guards.
    pub unwritten_passwd: Option<Vec<u8>>,
    /// For the next run's [`Past`].
    pub departed: Names,
    /// The passwd lines of the users who won against another entry of their name or uid.
    pub contested: Vec<u8>,
    /// Whether the groups have lost their members only because the server does not tell them.
    pub hides_members: bool,
}

pub fn render(
    mut directory: Directory,
    config: &Config,
    maps: &[Map],
    past: &Past<'_>,
    progress: &dyn Progress,
) -> Result<Rendered> {
    let role = match (maps.contains(&Map::Passwd), config.has_map(Map::Passwd)) {
        (true, _) => PasswdRole::Written,
        (false, true) => PasswdRole::LeftAlone,
        (false, false) => PasswdRole::Absent,
    };
    let (settings, fetched) = (config.user_settings(), std::mem::take(&mut directory.users));
    let users =
        Users::settle(fetched, &directory.shadows, &Policy::read(&settings)?, role, past, progress);
    let mut departed = users.gone_since(past);
    let mut texts = Texts::new();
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
        texts.insert(map, text);
    }
    let hides_members = directory.hides_members && groups::lists_any_of(past.group, &users);
    let unwritten_passwd = (role == PasswdRole::LeftAlone).then(|| users.passwd());
    Ok(Rendered {
        texts,
        unwritten_passwd,
        departed,
        contested: users.contested_passwd(),
        hides_members,
    })
}
