//! `nsscache.conf`. Values stay text until something asks for a number or a switch.

mod ini;
mod known;
mod pattern;
mod settings;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_common::limited::{MAX_TEXT_BYTES, read_file, without_bom};
use nsscache_common::{Escaped, Map, shown};
use nsscache_generation::guard::{MAX_REMOVED_PERCENT, is_too_many};

use ini::{Ini, Section, Sections, Value};
pub(crate) use known::{DEFAULT, SUFFIX};
pub(crate) use pattern::Pattern;
pub use settings::Settings;

/// Ranks are kept in a byte, and each directory is fetched in a thread.
const MAX_MERGED: usize = 64;

#[derive(Clone, Default)]
pub struct Config {
    /// The path as messages show it.
    file: String,
    /// For each map, its own section on top of `[DEFAULT]`.
    sections: BTreeMap<Map, Section>,
    written: Sections,
    defaults: Section,
    /// The pattern and the replacement for automount's locations.
    pub(crate) rewrite: Option<[String; 2]>,
    pub path: PathBuf,
    /// The configurations that `merge` names, in falling priority.
    pub merged: Vec<Self>,
    pub warnings: Vec<String>,
}

/// A known key with a value, as the file has it.
pub(crate) struct Written<'a> {
    pub section: &'a str,
    pub key: &'a str,
    pub text: &'a str,
    /// Its file, its line and its name.
    pub place: String,
}

/// Why a configuration cannot be used.
#[derive(Debug)]
pub struct ConfigError {
    pub cause: anyhow::Error,
    /// The folders that it names in `files_dir`, where the failure is to be recorded.
    pub folders: Vec<PathBuf>,
}

pub(crate) const ASSIGN_IDS: &str = "assign_ids";

impl From<ConfigError> for anyhow::Error {
    fn from(error: ConfigError) -> Self {
        error.cause
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut config = Self::read_alone(path)?;
        config.read_merged().map_err(|cause| config.error(cause))?;
        Ok(config)
    }

    pub fn parse(text: &str, file: String) -> Result<Self> {
        Self::from_ini(&Ini::parse(text, &file), file)
    }

    /// Adds this configuration's folders to a fault that was found in it.
    pub fn error(&self, cause: anyhow::Error) -> ConfigError {
        let folders = Map::ALL.into_iter().filter_map(|map| self.settings(map).get("files_dir"));
        ConfigError { cause, folders: folders.map(PathBuf::from).collect() }
    }

    /// This configuration, and then those that it merges.
    pub fn directories(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.merged)
    }

    /// A directory is named after its configuration file.
    pub fn name(&self) -> &str {
        self.path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
    }

    pub fn settings(&self, map: Map) -> Settings<'_> {
        Settings { map, file: &self.file, section: &self.sections[&map], defaults: &self.defaults }
    }

    /// The settings that say who the users are: passwd's, on any site that has that map.
    pub fn user_settings(&self) -> Settings<'_> {
        self.first_settings(&[Map::Passwd, Map::Sshkey, Map::Shadow])
    }

    pub fn has_map(&self, map: Map) -> bool {
        match map.about().is_implied {
            true if map == Map::Origin => !self.merged.is_empty(),
            true if map == Map::Access => {
                let keys = ["ldap_access_filter", "ldap_hbac_base", "passwords"];
                let has_one =
                    |it: &Self| keys.iter().any(|key| it.settings(map).get(key).is_some());
                self.has_map(Map::Passwd) && self.directories().any(has_one)
            }
            true => self.has_map(Map::Passwd),
            false => self.settings(Map::Passwd).list("maps").contains(&map.name()),
        }
    }

    pub(crate) fn assigns_ids(&self) -> bool {
        self.user_settings().get(ASSIGN_IDS).is_some()
    }

    /// The maps to write: those `asked` for, or else all that `maps` lists.
    pub fn maps(&self, asked: &[String]) -> Result<Vec<Map>> {
        let settings = self.settings(Map::Passwd);
        settings.required("maps")?;
        let (listed, place) = (settings.list("maps"), settings.place("maps"));
        let asked = Vec::from_iter(asked.iter().map(String::as_str));
        let names = if asked.is_empty() { &listed } else { &asked };
        let supported = Vec::from_iter(known::maps().map(Map::name));
        for name in names {
            let (is_known, all) = (supported.contains(name), supported.join(", "));
            ensure!(is_known, "{place}: the map {name:?} is not supported, only {all}");
            ensure!(listed.contains(name), "{place}: the map {name} is not among them");
        }
        let mut maps = Vec::from_iter(known::maps().filter(|map| names.contains(&map.name())));
        let further = [(Map::Names, Map::Group), (Map::Shutout, Map::Shadow)];
        let is_due = |map| {
            maps.contains(&Map::Passwd)
                || further.iter().any(|it| it.0 == map && maps.contains(&it.1))
        };
        let implied = Map::ALL
            .into_iter()
            .filter(|&it| it.about().is_implied && self.has_map(it) && is_due(it));
        maps.extend(Vec::from_iter(implied));
        Ok(maps)
    }

    pub fn ledger_folder(&self) -> Result<&Path> {
        self.first_settings(&Map::ALL).required("files_dir").map(Path::new)
    }

    /// How long a run may take.
    pub fn time_limit(&self) -> Result<Duration> {
        self.duration("max_run_seconds", 3600)
    }

    /// How often a follower checks that its server answers, and records that all is well.
    pub fn heartbeat(&self) -> Result<Duration> {
        self.duration("follow_heartbeat_seconds", 10)
    }

    /// How often a follower reads the whole directory anew. A large tenant takes minutes, for which its locks wait.
    pub fn reread_period(&self) -> Result<Duration> {
        let are_tenants = self.directories().all(|it| it.user_settings().is_of_entra());
        self.duration("follow_reread_seconds", if are_tenants { 86_400 } else { 3600 })
    }

    /// Whether no guard would hold so many deletions of so many users. It leaves room for other losses.
    pub fn surely_removes(&self, deleted: usize, users: usize) -> bool {
        let percent =
            self.settings(Map::Passwd).number::<f64>("max_removed_percent").ok().flatten();
        deleted < users
            && !is_too_many(deleted, users, percent.unwrap_or(MAX_REMOVED_PERCENT) / 2.0)
    }

    /// How many seconds a deleted user goes on resolving.
    pub(crate) fn keep_leavers(&self) -> Result<u64> {
        let (settings, key) = (self.user_settings(), "keep_leavers");
        let Some(text) = settings.get(key).filter(|it| *it != "0") else { return Ok(0) };
        let duration = humantime::parse_duration(text).ok();
        Ok(duration
            .with_context(|| format!("{}: {text:?} is no time such as 90d", settings.place(key)))?
            .as_secs())
    }

    /// Leaves out the keys that have a warning already, and those whose value another key takes in.
    pub(crate) fn written(&self) -> Vec<Written<'_>> {
        let all = || self.written.iter().flat_map(|(name, it)| it.iter().map(move |it| (name, it)));
        let (sections, keys) =
            (Vec::from_iter(known::sections()), BTreeSet::from_iter(known::keys()));
        let is_taken_in = |key: &str| {
            all().any(|(_, (_, it))| it.text.to_lowercase().contains(&format!("%({key})s")))
        };
        let counts = |&(section, (key, value)): &(&String, (&String, &Value))| {
            sections.contains(section)
                && (section == SUFFIX || keys.contains(key))
                && !value.text.is_empty()
        };
        let written = all().filter(counts).filter(|(_, (key, _))| !is_taken_in(key));
        let written = written.map(|(section, (key, Value { text, line }))| Written {
            section,
            key,
            text,
            place: format!("{}:{line}: {}", self.file, Escaped(key.as_bytes())),
        });
        written.collect()
    }

    /// The settings of the first of `maps` that the site has, or else passwd's.
    fn first_settings(&self, maps: &[Map]) -> Settings<'_> {
        self.settings(maps.iter().copied().find(|&map| self.has_map(map)).unwrap_or(Map::Passwd))
    }

    fn duration(&self, key: &str, default_seconds: u64) -> Result<Duration> {
        let duration = self.user_settings().seconds(key)?.filter(|it| !it.is_zero());
        Ok(duration.unwrap_or(Duration::from_secs(default_seconds)))
    }

    fn read_alone(path: &Path) -> Result<Self, ConfigError> {
        let file = shown(path);
        let bytes = read_file(path, MAX_TEXT_BYTES).context(file.clone());
        let bytes = bytes.map_err(|cause| ConfigError { cause, folders: Vec::new() })?;
        let ini = Ini::parse(&String::from_utf8_lossy(&bytes), &file);
        let error = |cause| {
            let folders = ini.all_values("files_dir").flat_map(|it| ini::expand(it, &|_| None));
            let folders = folders.filter(|it| !it.is_empty()).map(PathBuf::from).collect();
            ConfigError { cause, folders }
        };
        without_bom(&bytes).context(file.clone()).map_err(error)?;
        let mut config = Self::from_ini(&ini, file).map_err(error)?;
        config.path = path.into();
        let readable = warnings::of_readable_secrets(path, &Map::ALL.map(|it| config.settings(it)));
        config.warnings.extend(readable);
        Ok(config)
    }

    fn from_ini(ini: &Ini, file: String) -> Result<Self> {
        let written = ini.sections()?;
        let section = |map| Ok((map, section_of(map, written, &file)?));
        Ok(Self {
            sections: Map::ALL.into_iter().map(section).collect::<Result<_>>()?,
            rewrite: automount_rewrite(written, &file)?,
            defaults: written.get(DEFAULT).cloned().unwrap_or_default(),
            written: written.clone(),
            warnings: warnings::of_text(written, &file),
            file,
            ..Self::default()
        })
    }

    fn read_merged(&mut self) -> Result<()> {
        let settings = self.settings(Map::Passwd);
        let (place, files) = (settings.place("merge"), settings.list("merge"));
        ensure!(files.len() <= MAX_MERGED, "{place}: more than the limit of {MAX_MERGED} files");
        let read = |file| Ok(Self::read_alone(&self.path.with_file_name("").join(file))?);
        self.merged = files.into_iter().map(read).collect::<Result<_>>().context(place.clone())?;
        self.check_merged().context(place)?;
        for other in &self.merged {
            self.warnings.extend_from_slice(&other.warnings);
            for map in known::maps().filter(|&it| other.has_map(it) && !it.about().is_of_accounts) {
                let (file, map) = (&other.file, map.name());
                let why = "since only accounts are merged";
                self.warnings.push(format!("{file}: its {map} map is ignored, {why}"));
            }
        }
        Ok(())
    }

    fn check_merged(&self) -> Result<()> {
        let mut names = BTreeSet::new();
        for config in self.directories().filter(|_| !self.merged.is_empty()) {
            let (file, name) = (&config.file, config.name());
            let is_plain = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
            ensure!(
                !name.is_empty() && name.chars().all(is_plain),
                "{file}: a directory goes by its file's name, so use only letters, digits, `.`, `_` and `-`"
            );
            ensure!(names.insert(name), "two directories are called {name}; rename {file}");
            ensure!(config.maps(&[])?.contains(&Map::Passwd), "{file}: its `maps` lack passwd");
        }
        for other in &self.merged {
            let merges = other.settings(Map::Passwd).get("merge").is_some();
            let has_rules = other.settings(Map::Passwd).get("ldap_hbac_base").is_some();
            ensure!(
                !has_rules,
                "{} has ldap_hbac_base, which only the first directory may have",
                other.file
            );
            ensure!(!merges, "{} has a `merge` of its own; list them all here", other.file);
        }
        Ok(())
    }
}

/// The map's own section on top of those that it inherits from, with each `%(key)s` replaced.
fn section_of(map: Map, written: &Sections, file: &str) -> Result<Section> {
    // Each of these maps comes from the same entries as the one that it inherits from.
    let inherited = if map == Map::Subgid { Map::Subuid } else { map };
    let inherited =
        if map == Map::Host || map.about().is_implied { Map::Passwd } else { inherited };
    let mut values = BTreeMap::new();
    for name in [DEFAULT, inherited.name(), map.name()] {
        for (key, value) in written.get(name).into_iter().flatten() {
            if !value.text.trim_matches(['"', '\'']).is_empty() || !known::is_for_safety(key) {
                values.insert(key.as_str(), value);
            }
        }
    }
    let look_up = |key: &str| values.get(key).map(|value| value.text.as_str());
    let mut section = Section::new();
    for (&key, Value { text, line }) in &values {
        let text = ini::expand(text, &look_up).with_context(|| format!("{file}:{line}: {key}"))?;
        section.insert(key.into(), Value { text, line: *line });
    }
    Ok(section)
}

fn automount_rewrite(written: &Sections, file: &str) -> Result<Option<[String; 2]>> {
    let read = |key| match written.get(known::SUFFIX).and_then(|section| section.get(key)) {
        Some(Value { text, line }) => {
            ini::expand(text, &|_| None).with_context(|| format!("{file}:{line}: {key}"))
        }
        None => Ok(String::new()),
    };
    Ok(Some([read("prefix")?, read("suffix")?]).filter(|[pattern, _]| !pattern.is_empty()))
}
