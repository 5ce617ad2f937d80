//! SSSD's settings, from its file and the snippets of `conf.d`, and which of them have been asked for.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::limited::read_text;
use nsscache_common::shown;

#[derive(Default)]
pub struct SssdConf(BTreeMap<String, BTreeMap<String, Setting>>);

pub struct Setting {
    pub text: String,
    /// Its file, its line and its name.
    pub place: String,
    is_used: Cell<bool>,
}

impl Setting {
    pub fn list(&self) -> impl Iterator<Item = &str> {
        self.text.split(',').map(str::trim).filter(|it| !it.is_empty())
    }

    pub fn is_on(&self) -> Result<bool> {
        self.text
            .to_lowercase()
            .parse()
            .with_context(|| format!("{}: neither true nor false", self.place))
    }
}

impl SssdConf {
    /// As in SSSD, the snippets come in the order of their names, and a later value wins.
    pub fn read(path: &Path) -> Result<Self> {
        let (folder, mut conf) = (path.with_file_name("conf.d"), Self::default());
        let mut snippets = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            found => found
                .and_then(|all| all.map(|it| Ok(it?.path())).collect())
                .with_context(|| shown(&folder))?,
        };
        snippets.retain(|it| {
            it.file_name()
                .map(|it| it.as_encoded_bytes())
                .is_some_and(|it| it.ends_with(b".conf") && it[0] != b'.')
        });
        snippets.sort();
        // SSSD can do with snippets alone.
        let main = Some(path.to_owned()).filter(|it| snippets.is_empty() || it.exists());
        for path in main.into_iter().chain(snippets) {
            conf.add(&shown(&path), &read_text(&path).with_context(|| shown(&path))?)?;
        }
        Ok(conf)
    }

    /// No error quotes a line, which may hold a secret.
    pub fn add(&mut self, file: &str, text: &str) -> Result<()> {
        let mut section = None;
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim))
        {
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            ensure!(
                !line.contains(|it: char| it.is_control() && it != '\t'),
                "{file}:{number}: it holds a control character"
            );
            if let Some(name) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
                section = Some(self.0.entry(name.trim().into()).or_default());
                continue;
            }
            let assignment =
                line.split_once('=').map(|(key, text)| (key.trim().to_lowercase(), text.trim()));
            let (Some((key, text)), Some(section)) = (assignment, &mut section) else {
                bail!(
                    "{file}:{number}: neither a section's name, nor `key = value` within a section"
                );
            };
            let place = format!("{file}:{number}: {}", key.escape_debug());
            section.insert(key, Setting { text: text.into(), place, is_used: Cell::new(false) });
        }
        Ok(())
    }

    /// An empty value counts as none.
    pub fn get(&self, section: &str, key: &str) -> Option<&Setting> {
        let setting = self.0.get(section)?.get(key)?;
        setting.is_used.set(true);
        Some(setting).filter(|it| !it.text.is_empty())
    }

    /// The names of those in use, in SSSD's order.
    pub fn domains(&self) -> Result<Vec<&str>> {
        self.get("sssd", "config_file_version");
        self.get("sssd", "services");
        let listed =
            Vec::from_iter(self.get("sssd", "domains").into_iter().flat_map(Setting::list));
        let others = self
            .0
            .keys()
            .filter_map(|it| it.strip_prefix("domain/"))
            .filter(|it| !listed.contains(it));
        let mut all = Vec::new();
        for name in listed.iter().copied().chain(others) {
            let enabled =
                self.get(&format!("domain/{name}"), "enabled").map(Setting::is_on).transpose()?;
            all.extend(enabled.unwrap_or(listed.contains(&name)).then_some(name));
        }
        Ok(all)
    }

    pub fn unused(&self) -> impl Iterator<Item = String> {
        self.0
            .values()
            .flat_map(BTreeMap::values)
            .filter(|it| !it.is_used.get())
            .map(|it| it.place.clone())
    }
}
