//! `nsscache.conf`. Values stay text until something asks for a number or a switch.

mod ini;
mod known;
mod pattern;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::{Escaped, Map, is_world_readable, shown};

use ini::{DEFAULT, MAX_BYTES, Section, Value};
pub(crate) use pattern::Pattern;
pub use settings::Settings;

pub struct Config {
    file: String,
    /// For each map, its own section on top of `[DEFAULT]`.
    sections: BTreeMap<Map, Section>,
    defaults: Section,
    /// The pattern and the replacement for automount's locations.
    pub(crate) rewrite: Option<[String; 2]>,
    pub path: PathBuf,
    /// Those that `merge` names, in falling priority.
    pub merged: Vec<Self>,
    pub warnings: Vec<String>,
}

/// Ranks are kept in a byte, and each directory is fetched in a thread.
const MAX_MERGED: usize = 64;

fn can_be_listed(map: Map) -> bool {
    map.about().is_synced && map != Map::Origin
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let mut config = Self::read_alone(path)?;
        let settings = config.settings(Map::Passwd);
        let (place, files) = (settings.place("merge"), settings.list("merge"));
        ensure!(files.len() <= MAX_MERGED, "{place}: more than the limit of {MAX_MERGED} files");
        let read = |file: &&str| Self::read_alone(&path.with_file_name("").join(file));
        config.merged = files.iter().map(read).collect::<Result<_>>().context(place.clone())?;
        config.check_merged().context(place)?;
        let of_others = Vec::from_iter(config.merged.iter().flat_map(Self::warnings_if_merged));
        config.warnings.extend(of_others);
        Ok(config)
    }

    /// Itself, and then those that it merges.
    pub fn directories(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.merged)
    }

    /// What its directory is called.
    pub fn name(&self) -> &str {
        self.path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
    }

    fn check_merged(&self) -> Result<()> {
        let mut names = BTreeSet::new();
        for config in self.directories().filter(|_| !self.merged.is_empty()) {
            let (file, name) = (&config.file, config.name());
            let is_plain = !name.is_empty()
                && name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
            ensure!(
                is_plain,
                "{file}: a directory goes by its file's name, so use only letters, digits, `.`, `_` and `-`"
            );
            ensure!(names.insert(name), "two directories are called {name}; rename {file}");
            ensure!(config.maps(&[])?.contains(&Map::Passwd), "{file}: its `maps` lack passwd");
        }
        let nested = self.merged.iter().find(|it| it.settings(Map::Passwd).get("merge").is_some());
        nested
            .map_or(Ok(()), |it| bail!("{} has a `merge` of its own; list them all here", it.file))
    }

    fn warnings_if_merged(&self) -> impl Iterator<Item = String> {
        let ignored =
            Map::ALL.into_iter().filter(|&map| self.has_map(map) && !map.about().is_of_accounts);
        let ignored = ignored.map(|map| {
            format!(
                "{}: its {} map is ignored, since only accounts are merged",
                self.file,
                map.name()
            )
        });
        self.warnings.iter().cloned().chain(ignored)
    }

    fn read_alone(path: &Path) -> Result<Self> {
        let file = shown(path);
        let bytes = read_small(path).with_context(|| file.clone())?;
        ensure!(!bytes.contains(&0), "{file}: encoded as UTF-16, or not text; save it as UTF-8");
        let mut config = Self::parse(&String::from_utf8_lossy(&bytes), file)?;
        config.path = path.into();
        config.warn_of_open_secrets(path);
        Ok(config)
    }

    /// The folders that the file at `path` means its maps for, even if it cannot be read as a whole.
    pub fn folders_in(path: &Path) -> Vec<PathBuf> {
        let folders = |config: Self| {
            Map::ALL.map(|map| config.settings(map).get("files_dir").map(PathBuf::from))
        };
        let whole =
            Self::read_alone(path).map(folders).map(|it| it.into_iter().flatten().collect());
        whole.unwrap_or_else(|_| {
            let text = read_small(path).unwrap_or_default();
            let of_line = |line| Self::parse(&format!("[{DEFAULT}]\n{line}"), String::new()).ok();
            let text = String::from_utf8_lossy(&text);
            text.lines().filter_map(of_line).flat_map(folders).flatten().collect()
        })
    }

    fn warn_of_open_secrets(&mut self, path: &Path) {
        let mut open = BTreeSet::new();
        for (map, key) in Map::ALL.into_iter().flat_map(|map| known::SECRETS.map(|key| (map, key)))
        {
            let settings = self.settings(map);
            let file = settings.get(&format!("{key}_file")).map(Path::new);
            let holders = file.into_iter().chain(settings.get(key).map(|_| path));
            open.extend(
                holders.filter(|file| is_world_readable(file)).map(|file| (shown(file), key)),
            );
        }
        let warning = |(file, key)| {
            format!("{file} holds {key}, and every user can read it; chmod o-r {file}")
        };
        self.warnings.extend(open.into_iter().map(warning));
    }

    pub fn parse(text: &str, file: String) -> Result<Self> {
        let mut written = ini::parse(text, &file)?;
        let warnings = warnings(&written, &file);
        let mut sections = BTreeMap::new();
        for map in Map::ALL {
            // Each of these comes from the same entries as the other.
            let pairs =
                [(Map::Host, Map::Passwd), (Map::Origin, Map::Passwd), (Map::Subgid, Map::Subuid)];
            let base = pairs.into_iter().find(|pair| pair.0 == map).map_or(map, |pair| pair.1);
            let merged: BTreeMap<_, _> = [DEFAULT, base.name(), map.name()]
                .iter()
                .filter_map(|name| written.get(*name))
                .flatten()
                .filter(|(key, value)| {
                    !value.text.trim_matches(['"', '\'']).is_empty() || !known::is_for_safety(key)
                })
                .collect();
            let look_up = |key: &str| merged.get(&key.to_owned()).map(|value| value.text.as_str());
            let expanded = merged.iter().map(|(&key, &Value { text, line })| {
                let text =
                    ini::expand(text, &look_up).with_context(|| format!("{file}:{line}: {key}"))?;
                Ok((key.clone(), Value { text, line: *line }))
            });
            sections.insert(map, expanded.collect::<Result<_>>()?);
        }
        let rewrite = ["prefix", "suffix"].map(|key| {
            let value = written.get(known::SUFFIX).and_then(|section| section.get(key));
            value.map_or(Ok(String::new()), |it| {
                ini::expand(&it.text, &|_| None)
                    .with_context(|| format!("{file}:{}: {key}", it.line))
            })
        });
        let [pattern, replacement] = rewrite;
        let rewrite = Some([pattern?, replacement?]).filter(|[pattern, _]| !pattern.is_empty());
        let (defaults, path, merged) =
            (written.remove(DEFAULT).unwrap_or_default(), PathBuf::new(), Vec::new());
        Ok(Self { file, sections, defaults, rewrite, path, merged, warnings })
    }

    pub fn settings(&self, map: Map) -> Settings<'_> {
        Settings { map, file: &self.file, section: &self.sections[&map], defaults: &self.defaults }
    }

    /// The maps to write: those `asked` for, or else all that `maps` lists.
    pub fn maps(&self, asked: &[String]) -> Result<Vec<Map>> {
        let settings = self.settings(Map::Passwd);
        settings.required("maps")?;
        let (listed, place) = (settings.list("maps"), settings.place("maps"));
        let names = if asked.is_empty() {
            listed.clone()
        } else {
            asked.iter().map(String::as_str).collect()
        };
        let synced = || Map::ALL.into_iter().filter(|&map| can_be_listed(map));
        for name in &names {
            ensure!(
                synced().any(|map| map.name() == *name),
                "{place}: the map {name:?} is not supported, only {}",
                synced().map(Map::name).collect::<Vec<_>>().join(", ")
            );
            ensure!(listed.contains(name), "{place}: the map {name} is not among them");
        }
        let has_origins = self.has_map(Map::Origin) && names.contains(&Map::Passwd.name());
        Ok(synced()
            .filter(|map| names.contains(&map.name()))
            .chain(has_origins.then_some(Map::Origin))
            .collect())
    }

    pub fn ledger_folder(&self) -> Result<&Path> {
        let first = Map::ALL.into_iter().find(|&map| self.has_map(map)).unwrap_or(Map::Passwd);
        self.settings(first).required("files_dir").map(Path::new)
    }

    /// How long a run may take.
    pub fn time_limit(&self) -> Result<Duration> {
        self.span("max_run_seconds", 3600)
    }

    /// How often a sync that follows makes sure of its server, and says that all is still well.
    pub fn heartbeat(&self) -> Result<Duration> {
        self.span("follow_heartbeat_seconds", 10)
    }

    /// How often it reads everything anew.
    pub fn reread_period(&self) -> Result<Duration> {
        self.span("follow_reread_seconds", 3600)
    }

    fn span(&self, key: &str, default_seconds: u64) -> Result<Duration> {
        let span = self.user_settings().seconds(key)?.filter(|span| !span.is_zero());
        Ok(span.unwrap_or(Duration::from_secs(default_seconds)))
    }

    pub fn has_map(&self, map: Map) -> bool {
        match map == Map::Origin {
            true => !self.merged.is_empty(),
            false => self.settings(map).list("maps").contains(&map.name()),
        }
    }

    /// The settings that say who the users are: passwd's, on any site that has that map.
    pub fn user_settings(&self) -> Settings<'_> {
        let first =
            [Map::Passwd, Map::Sshkey, Map::Shadow].into_iter().find(|&map| self.has_map(map));
        self.settings(first.unwrap_or(Map::Passwd))
    }
}

fn read_small(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "larger than the limit of 1 MiB");
    Ok(bytes)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read_small(path)?).ok().filter(|text| !text.contains('\0'));
    Ok(text
        .context("encoded as UTF-16, or not text; save it as UTF-8")?
        .trim_start_matches('\u{feff}')
        .into())
}

/// One key of one section of another program's file.
pub(crate) fn value_in(path: &Path, section: &str, key: &str) -> Result<Option<String>> {
    let text = read_text(path).with_context(|| shown(path))?;
    Ok(ini::parse(&text, &shown(path))?
        .remove(section)
        .and_then(|mut it| it.remove(key))
        .map(|it| it.text))
}

fn warnings(written: &BTreeMap<String, Section>, file: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, section) in written {
        if let Some(question) = known::correction(name, known::sections(), |it| format!("[{it}]")) {
            warnings.push(format!(
                "{file}: the section [{}] is ignored{question}",
                Escaped(name.as_bytes())
            ));
        }
        for (key, Value { text, line }) in section.iter().filter(|_| name != known::SUFFIX) {
            let shown = Escaped(key.as_bytes());
            if let Some(question) = known::correction(key, known::keys(), str::to_owned) {
                warnings.push(format!("{file}:{line}: the key {shown} is ignored{question}"));
            } else if ini::seems_to_end_in_a_comment(text) {
                warnings.push(format!(
                    "{file}:{line}: {shown} seems to end in a comment, which is part of its value; \
                     put the comment on a line of its own, or the value in quotes"
                ));
            }
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, "conf".into())
    }

    #[test]
    fn values_are_read_as_python_reads_them_but_stay_text() {
        let config = parse(
            "\u{feff}[DEFAULT]\r\nmaps = passwd,\r\n  group\r\nLDAP_Base: dc=a # b\r\n; note\r\nldap_ad = False\r\n\
             ldap_bind_password = '007'\r\nldap_override_home_dir = /h/%%u/%u\r\n\
             [group]\r\n  ldap_ad = yes\r\n  ldap_filter = (%(ldap_base)s)\r\n",
        )
        .unwrap();
        let (passwd, group) = (config.settings(Map::Passwd), config.settings(Map::Group));
        assert_eq!(config.maps(&[]).unwrap(), [Map::Passwd, Map::Group]);
        assert_eq!(passwd.secret("ldap_bind_password", "UNSET").unwrap().as_deref(), Some("007"));
        assert_eq!(passwd.get("ldap_override_home_dir"), Some("/h/%u/%u"));
        assert_eq!(group.get("ldap_filter"), Some("(dc=a # b)"));
        assert_eq!(
            [passwd, group].map(|settings| settings.switch("ldap_ad", true).unwrap()),
            [false, true]
        );
        assert!(
            matches!(&config.warnings[..], [it] if it.starts_with("conf:4: ldap_base seems to end in a comment"))
        );
    }

    #[test]
    fn an_empty_value_weakens_no_safety_setting() {
        let config = parse(
            "[DEFAULT]\nscim_verify_ssl =\nldap_tls_starttls = on\nmin_id = 5000\nldap_bind_dn = a\n\
             [group]\nldap_tls_starttls =\nmin_id = ''\nldap_bind_dn =\n",
        )
        .unwrap();
        let group = config.settings(Map::Group);
        assert!(group.switch("scim_verify_ssl", true).unwrap());
        assert!(group.switch("ldap_tls_starttls", false).unwrap());
        assert_eq!([group.get("min_id"), group.get("ldap_bind_dn")], [Some("5000"), None]);
    }

    #[test]
    fn faults_are_named_with_their_line() {
        let error =
            |text| format!("{:#}", parse(text).and_then(|config| config.maps(&[])).unwrap_err());
        assert_eq!(error("[DEFAULT]\nhunter2\n"), "conf:2: neither a section nor a `key = value`");
        assert_eq!(
            error("[DEFAULT]\nscim_auth_token hunter2==\n"),
            "conf:2: neither a section nor a `key = value`"
        );
        assert_eq!(
            error("[DEFAULT]\nmaps = a\n scim_auth_token = hunter2\n"),
            "conf:3: scim_auth_token is indented, so it continues the key above"
        );
        assert_eq!(error("maps = passwd\n"), "conf:1: a key before any [section]");
        assert_eq!(
            error("[DEFAULT]\nmaps = a\nMAPS = b\n"),
            "conf:3: maps is already set on line 2"
        );
        assert!(error("[DEFAULT]\nmaps = %(maps)s\n").starts_with("conf:2: maps: a %(key)s"));
        assert!(
            error("[DEFAULT]\nmaps = passwd, aliases\n")
                .starts_with("conf:2: maps: the map \"aliases\" is not supported")
        );
        assert_eq!(
            parse("[DEFAULT]\nldap_fitler = x\nzsync_url = y\nldap_bind_password = 'a # b'\n[groups]\n").unwrap().warnings,
            [
                "conf:2: the key ldap_fitler is ignored; did you mean ldap_filter?",
"conf:3: the key zsync_url is ignored",
                "conf: the section [groups] is ignored; did you mean [group]?"
            ]
        );
    }
}
