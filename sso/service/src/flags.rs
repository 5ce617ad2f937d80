//! The flags that say where the policy and the cache are.

use std::env;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use nsscache_common::{Places, access, shown};
use nsscache_node::Warnings;
use nsscache_node::policy::{Bindings, LastItems, Rules, node_labels, parse_label, salvage_items};

use crate::output::warning;

#[derive(clap::Args)]
pub struct Sources {
    /// The folder of the policy's items [default: the policy that is applied to --dir]
    #[arg(long, value_name = "DIR")]
    policy: Option<PathBuf>,

    /// A label by which those items select; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, requires = "policy")]
    label: Vec<(String, String)>,

    /// The folder of the maps [default: $NSSCACHE_DIR, or /etc and /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    #[arg(skip = env::var_os("NSSCACHE_DIR").filter(|it| !it.is_empty()).map(PathBuf::from))]
    variable_dir: Option<PathBuf>,

    /// The items that were last read, which stand in for any that become faulty, and their denials' ids.
    #[arg(skip)]
    last: Arc<Mutex<(Vec<u8>, Bindings)>>,
}

impl Sources {
    pub fn places(&self) -> Places<'_> {
        let folder = self.dir.as_deref().or(self.variable_dir.as_deref());
        folder.map_or(Places::Standard, Places::Folder)
    }

    pub fn rules(&self) -> Result<Rules> {
        self.rules_if_any(&warning)?.with_context(|| {
            let folder = shown(access::folder_for(self.places()));
            format!("no policy is applied in {folder}; give --policy, or apply one")
        })
    }

    pub fn rules_if_any(&self, warn: &dyn Fn(&str)) -> Result<Option<Rules>> {
        let Some(folder) = &self.policy else { return Rules::applied(self.places()) };
        let (bundle, bindings) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let mut last = || Ok(LastItems::of_bundle(bundle).unwrap_or_default());
        let items = salvage_items(folder, &mut last, false, &Warnings(warn))?;
        let rules = Rules::of(&items.policy, &node_labels(&self.label)?, self.places(), bindings)?;
        *bundle = items.policy.bundle;
        Ok(Some(Rules { failure: items.faults.into_iter().next(), ..rules }))
    }
}
