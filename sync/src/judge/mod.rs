//! Judging what was fetched, and writing it as sorted lines that parse back to it.

mod groups;
mod key_lines;
mod policy;
mod users;

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_generation::{Generation, Texts};

use crate::Progress;
use crate::config::Config;
use crate::directory::Directory;
use crate::past::{self, Past};
use policy::Policy;
use users::{PasswdRole, Users};

pub struct Judged {
    pub generation: Generation,
    /// The passwd text of a run that leaves it alone. The other maps rest on it, so it too has to
    /// pass the guards.
    pub unwritten_passwd: Option<Vec<u8>>,
    /// Whether the groups have lost their members only because the server does not tell them.
    pub hides_members: bool,
}

pub fn judge(
    mut directory: Directory,
    config: &Config,
    maps: &[Map],
    past: &Past<'_>,
    progress: &dyn Progress,
) -> Result<Judged> {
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
            Map::Passwd => users.passwd(),
            Map::Group => {
                groups::render(&mut directory, &users, &settings, &mut departed, progress)?
            }
            Map::Shadow => users.shadow(&directory.shadows, progress),
            Map::Sshkey => key_lines::render(
                &directory.keys,
                &users,
                settings.number("max_key_bytes")?,
                progress,
            ),
            Map::Gshadow => bail!("no directory gives {}", map.name()),
        };
        texts.insert(map, text);
    }
    let old_groups = past.text(Map::Group).unwrap_or_default();
    Ok(Judged {
        hides_members: directory.hides_members && groups::lists_any_of(old_groups, &users),
        unwritten_passwd: (role == PasswdRole::LeftAlone).then(|| users.passwd()),
        generation: Generation { texts, state: past::state(&departed, users.contested_passwd()) },
    })
}
