//! The flags that say where the policy and the cache are.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nsscache_common::{Places, access, shown};
use nsscache_generation::policy::Labels;
use nsscache_node::Notes;
use nsscache_node::policy::{Rules, read_items};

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
}

impl Sources {
    pub fn places(&self) -> Places<'_> {
        let folder = self.dir.as_deref().or(self.variable_dir.as_deref());
        folder.map_or(Places::Standard, Places::Folder)
    }

    pub fn rules(&self, notes: &dyn Notes) -> Result<Rules> {
        self.rules_if_any(notes)?.with_context(|| {
            let folder = shown(access::folder_for(self.places()));
            format!("no policy is applied in {folder}; give --policy, or apply one")
        })
    }

    pub fn rules_if_any(&self, notes: &dyn Notes) -> Result<Option<Rules>> {
        match &self.policy {
            Some(folder) => Rules::of(&read_items(folder, notes)?, &self.labels()?).map(Some),
            None => Rules::applied(self.places()),
        }
    }

    fn labels(&self) -> Result<Labels> {
        let mut labels = Labels::new();
        for (key, value) in &self.label {
            let earlier = labels.insert(key.clone(), value.clone());
            ensure!(earlier.is_none_or(|it| it == *value), "--label gives {key} two values");
        }
        labels.entry("host".into()).or_insert(nix::unistd::gethostname()?.to_string_lossy().into());
        Ok(labels)
    }
}

fn parse_label(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.context("it is not of the form KEY=VALUE")?;
    ensure!(!value.contains([',', '=']), "give each label a --label of its own");
    Ok((key.trim().into(), value.trim().into()))
}
