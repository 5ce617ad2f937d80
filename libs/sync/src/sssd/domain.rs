//! One domain of SSSD's, and what has been made of it so far.

use anyhow::{Context, Result, ensure};

use super::file::{Setting, SssdConf};

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Ad,
    Ipa,
    Ldap,
}

type Section = Vec<(&'static str, String)>;

pub struct Domain<'a> {
    pub conf: &'a SssdConf,
    pub name: &'a str,
    pub provider: Provider,
    /// Our `[DEFAULT]`, and our `[group]`.
    pub settings: Section,
    pub of_groups: Section,
    /// Whether the sync will not read some groups that SSSD goes by.
    pub lacks_groups: bool,
    pub left_out: Vec<String>,
    pub lost_rules: Vec<String>,
}

impl<'a> Domain<'a> {
    /// It is `None` for one that reads no directory.
    pub fn new(conf: &'a SssdConf, name: &'a str) -> Result<Option<Self>> {
        let provider = conf.get(&format!("domain/{name}"), "id_provider");
        let provider =
            provider.with_context(|| format!("the domain {name:?} has no id_provider"))?;
        let provider = match provider.text.to_lowercase().as_str() {
            "ad" => Provider::Ad,
            "ipa" => Provider::Ipa,
            "ldap" => Provider::Ldap,
            "files" => return Ok(None),
            other => anyhow::bail!(
                "{}: {other:?} has no counterpart; take the domain out of a copy",
                provider.place
            ),
        };
        let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        ensure!(
            is_plain && name != "nsscache",
            "the domain {name:?} has too odd a name for a file"
        );
        let (settings, of_groups, lacks_groups, left_out, lost_rules) = Default::default();
        Ok(Some(Self {
            conf,
            name,
            provider,
            settings,
            of_groups,
            lacks_groups,
            left_out,
            lost_rules,
        }))
    }

    pub fn setting(&self, key: &str) -> Option<&'a Setting> {
        self.conf.get(&format!("domain/{}", self.name), key)
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.setting(key).map(|it| it.text.as_str())
    }

    /// In lower case.
    pub fn word(&self, key: &str, default: &str) -> String {
        self.get(key).unwrap_or(default).to_lowercase()
    }

    /// The domain's own, or else that of the section which gives it to all.
    pub fn inherited(&self, section: &str, key: &str) -> Option<&'a Setting> {
        self.setting(key).or(self.conf.get(section, key))
    }

    pub fn switch(&self, key: &str, default: bool) -> Result<bool> {
        self.setting(key).map_or(Ok(default), Setting::is_on)
    }

    /// Its name in DNS.
    pub fn dns_name(&self) -> String {
        self.word(
            if self.provider == Provider::Ipa { "ipa_domain" } else { "ad_domain" },
            self.name,
        )
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<String>) {
        self.settings.push((key, value.into()));
    }

    pub fn ours(&self, key: &str) -> Option<&str> {
        self.settings.iter().find(|it| it.0 == key).map(|it| it.1.as_str())
    }

    /// Each pair is SSSD's key and ours.
    pub fn copy(&mut self, pairs: &[(&str, &'static str)]) {
        for &(theirs, ours) in pairs {
            self.settings.extend(self.get(theirs).map(|value| (ours, value.into())));
        }
    }

    pub fn leave_out(&mut self, key: &str, why: &str) {
        self.left_out.push(format!("{}: {why}", self.place(key)));
    }

    pub fn lose_rule(&mut self, key: &str, why: &str) {
        self.lost_rules.push(format!("{}: {why}", self.place(key)));
    }

    pub fn place(&self, key: &str) -> String {
        self.setting(key).map_or_else(
            || format!("[domain/{}]: {key}, by default", self.name),
            |it| it.place.clone(),
        )
    }

    pub fn text(&self) -> String {
        let line = |(key, value): &(&str, String)| {
            let quote = if value.starts_with(['"', '\'']) { "\"" } else { "" };
            format!("{key} = {quote}{}{quote}\n", value.replace('%', "%%"))
        };
        let [of_all, of_groups] =
            [&self.settings, &self.of_groups].map(|all| String::from_iter(all.iter().map(line)));
        format!("[DEFAULT]\n{of_all}\n[group]\n{of_groups}")
    }
}
