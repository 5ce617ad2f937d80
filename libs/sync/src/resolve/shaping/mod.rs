//! Giving a directory's entries the ids, names and homes that SSSD would, or that they lack, before anything is decided about them.

mod assigned;
mod homes;
mod ids;
mod names;
mod private_groups;
#[cfg(test)]
mod tests;

use anyhow::Result;
use nsscache_common::Map;

use super::inputs::Inputs;
use super::ledger::Ledger;
use crate::config::Config;
use crate::source::directory::Directory;
pub use assigned::{ENTRY_MARK, mark_of, ranges as assigned_ranges};
use homes::Templates;
use names::Naming;
pub use private_groups::{add_private_groups, is_private, is_private_origin, private_holders};

const KEYS: &str = "ldap_id_mapping name_case name_blank name_format home_override home_fallback private_groups \
    assign_ids entra_id_mapping";

/// Whether the maps can differ from the entries in ways that only a whole run works out.
pub fn reshapes(config: &Config) -> bool {
    config.has_map(Map::Access)
        || KEYS.split(' ').any(|key| config.user_settings().get(key).is_some())
}

/// `directories` are in the order of their ranks.
pub fn shape(
    inputs: &Inputs<'_>,
    directories: &mut [Option<Directory>],
    ledger: &mut Ledger,
) -> Result<()> {
    ids::map_all(inputs, directories, &mut ledger.slices)?;
    assigned::assign_all(inputs, directories, ledger)?;
    for (own, directory) in inputs.rules.iter().zip(directories) {
        let Some(directory) = directory.as_mut().filter(|_| reshapes(own.config)) else { continue };
        let settings = own.config.user_settings();
        let naming = Naming::read(&settings)?;
        directory.principals = naming.principals(&settings, &directory.users)?;
        Templates::read(&settings)?.fill_in(&naming, &mut directory.users);
        directory.users.iter_mut().for_each(|it| it.upn = None);
        naming.rename(directory)?;
        private_groups::make_primary(&settings, directory)?;
    }
    Ok(())
}
