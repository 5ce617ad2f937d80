//! What the configuration says for one map.

use std::env;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::limited::read_text;
use nsscache_common::{Map, shown};
use nsscache_net::Retry;
use nsscache_net::tls::Trust;

use super::ini::Section;

const SUFFIX_KEY: &str = "files_cache_filename_suffix";

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub map: Map,
    pub(super) file: &'a str,
    pub(super) section: &'a Section,
    pub(super) defaults: &'a Section,
}

impl<'a> Settings<'a> {
    /// The value of `key`, even if it is empty.
    fn written(&self, key: &str) -> Option<&'a str> {
        self.section.get(key).map(|value| value.text.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.written(key).filter(|text| !text.is_empty())
    }

    pub(crate) fn all(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.section.iter().map(|(key, value)| (key.as_str(), value.text.as_str()))
    }

    /// The value of `key`, unless it comes from `[DEFAULT]`.
    pub fn own(&self, key: &str) -> Option<&'a str> {
        let line = |section: &Section| section.get(key).map(|value| value.line);
        self.get(key).filter(|_| line(self.section) != line(self.defaults))
    }

    /// Whether the map's own section says where in LDAP its entries are.
    pub(crate) fn has_own_ldap_search(&self) -> bool {
        self.own("ldap_base").or(self.own("ldap_filter")).is_some()
    }

    pub(crate) fn is_of_entra(&self) -> bool {
        self.get("source") == Some("entra")
    }

    /// Whether a group has the members of the groups in it.
    pub(crate) fn nests_groups(&self) -> Result<bool> {
        Ok(self.is_of_entra() || self.switch("ldap_nested_groups", false)?)
    }

    pub fn required(&self, key: &str) -> Result<&'a str> {
        self.get(key).with_context(|| {
            format!("{}: {key} is not set, in [{}] or [DEFAULT]", self.file, self.map.name())
        })
    }

    /// Where `key` is set, for the start of a message.
    pub fn place(&self, key: &str) -> String {
        let line = self.section.get(key).map(|value| format!(":{}", value.line));
        format!("{}{}: {key}", self.file, line.unwrap_or_default())
    }

    pub fn list(&self, key: &str) -> Vec<&'a str> {
        let items = self.get(key).unwrap_or_default().split([',', '\n']).map(str::trim);
        items.filter(|item| !item.is_empty()).collect()
    }

    pub fn switch(&self, key: &str, default: bool) -> Result<bool> {
        Ok(match self.get(key).map(str::to_lowercase).as_deref() {
            None => default,
            Some("1" | "true" | "yes" | "on") => true,
            Some("0" | "false" | "no" | "off") => false,
            Some(other) => bail!("{}: {other:?} is neither true nor false", self.place(key)),
        })
    }

    /// What `choices` has for the value, in any capitals.
    pub(crate) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let names = Vec::from_iter(choices.iter().map(|it| it.0)).join(", ");
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(text)).map(|it| Some(it.1));
        found.with_context(|| format!("{}: {text:?} is none of {names}", self.place(key)))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let fault = || format!("{}: {text:?} is not a number that fits", self.place(key));
        text.parse().ok().with_context(fault).map(Some)
    }

    /// A negative time counts as zero.
    pub fn seconds(&self, key: &str) -> Result<Option<Duration>> {
        let seconds = self.number::<f64>(key)?;
        Ok(seconds.map(|it| Duration::from_secs_f64(it.max(0.0).min(f64::from(u32::MAX)))))
    }

    pub(crate) fn retry(&self, source: &str) -> Result<Retry> {
        let delay = self.seconds(&format!("{source}_retry_delay"))?;
        Ok(Retry {
            attempts: self.number(&format!("{source}_retry_max"))?.unwrap_or(3),
            delay: delay.unwrap_or(Duration::from_secs(5)),
        })
    }

    /// Trusts the CA in the file that `key` names, or else in `fallback`, or else the system's.
    pub(crate) fn trust(&self, key: &str, fallback: Option<&Path>) -> Result<Trust> {
        Trust::of_file(self.get(key).map(Path::new).or(fallback)).with_context(|| self.place(key))
    }

    /// Where the map's text goes.
    pub fn path(&self) -> Result<PathBuf> {
        // nsscache writes no such file, so its suffix does not apply.
        let has_one_name = self.map.about().is_implied
            || matches!(self.map, Map::Automount | Map::Sudoers | Map::Subuid | Map::Subgid);
        let name = match if has_one_name { "cache" } else { self.suffix() } {
            "" => self.map.name().into(),
            suffix => format!("{}.{suffix}", self.map.name()),
        };
        let path = Path::new(self.required("files_dir")?).join(name);
        let is_system_file =
            self.map != Map::Netgroup && path == Path::new("/etc").join(self.map.name());
        ensure!(!is_system_file, "{}: this would replace {}", self.place(SUFFIX_KEY), shown(&path));
        Ok(path)
    }

    pub fn suffix(&self) -> &'a str {
        self.written(SUFFIX_KEY).unwrap_or("cache")
    }

    /// Takes a secret from the file that `KEY_file` names, or from `KEY`, or from the environment.
    pub fn secret(&self, key: &str, variable: &str) -> Result<Option<String>> {
        let file_key = format!("{key}_file");
        let secret = match self.get(&file_key) {
            Some(path) => {
                let text = read_text(Path::new(path))
                    .with_context(|| format!("{}: {path}", self.place(&file_key)))?;
                Some(text.trim_end_matches(['\r', '\n']).into())
            }
            None => self.get(key).map(String::from).or_else(|| env::var(variable).ok()),
        };
        Ok(secret.filter(|secret| !secret.is_empty()))
    }
}
