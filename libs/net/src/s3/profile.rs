//! AWS's variables, and its two files of profiles.

use std::collections::BTreeMap;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use url::Url;

use crate::variable;

/// A key below another is `outer.inner`.
type Section = BTreeMap<String, String>;

pub struct Profile {
    pub name: String,
    values: Section,
    /// The section that its key `services` names.
    services: Section,
}

impl Profile {
    pub fn chosen() -> Result<Self> {
        Self::named(&variable(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]).unwrap_or("default".into()))
    }

    pub fn named(name: &str) -> Result<Self> {
        let (config, credentials) = (
            read("AWS_CONFIG_FILE", "config")?,
            read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?,
        );
        Ok(Self::parse(name, &config, &credentials))
    }

    fn parse(name: &str, config: &str, credentials: &str) -> Self {
        let mut values = if name == "default" { section(config, name) } else { Section::new() };
        values.extend(
            section(config, &format!("profile {name}"))
                .into_iter()
                .chain(section(credentials, name)),
        );
        let services = values.get("services").map(|it| section(config, &format!("services {it}")));
        Self { name: name.into(), values, services: services.unwrap_or_default() }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn region(&self) -> String {
        variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])
            .unwrap_or(self.get("region").unwrap_or("us-east-1").into())
    }

    pub fn addressing_style(&self) -> Option<&str> {
        self.get("s3.addressing_style")
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        variable(&["AWS_CA_BUNDLE"]).or(self.get("ca_bundle").map(String::from)).map(PathBuf::from)
    }

    pub fn own_endpoint(&self, service: &str) -> Option<String> {
        let of_files = self
            .services
            .get(&format!("{service}.endpoint_url"))
            .map(String::as_str)
            .or(self.get("endpoint_url"));
        variable(&[&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()), "AWS_ENDPOINT_URL"])
            .or(of_files.map(String::from))
    }

    pub fn endpoint(&self, service: &str, region: &str) -> Result<Url> {
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        let usual = format!("https://{service}.{region}.amazonaws.com{country}");
        Url::parse(&self.own_endpoint(service).unwrap_or(usual))
            .context("AWS_ENDPOINT_URL or AWS_REGION")
    }
}

/// A confined unit or a pod may have no home that it can read.
fn read(file_variable: &str, name: &str) -> Result<String> {
    let named = variable(&[file_variable]).map(PathBuf::from);
    let Some(path) = named.clone().or_else(|| Some(env::home_dir()?.join(".aws").join(name)))
    else {
        return Ok(String::new());
    };
    match fs::read_to_string(&path) {
        Err(it) if it.kind() == NotFound || (it.kind() == PermissionDenied && named.is_none()) => {
            Ok(String::new())
        }
        read => read.with_context(|| path.display().to_string()),
    }
}

fn section(text: &str, name: &str) -> Section {
    let (mut values, mut is_inside, mut outer) = (Section::new(), false, None::<(String, usize)>);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            (is_inside, outer) =
                (heading.replace('"', "").split_whitespace().eq(name.split_whitespace()), None);
        } else if let Some((key, value)) =
            line.split_once('=').filter(|_| is_inside && !line.starts_with(['#', ';']))
        {
            let (key, value) = (key.trim().to_lowercase(), value.trim());
            match outer.as_ref().filter(|it| indent > it.1) {
                Some((outer, _)) => values.insert(format!("{outer}.{key}"), value.into()),
                None => {
                    outer = value.is_empty().then(|| (key.clone(), indent));
                    values.insert(key, value.into())
                }
            };
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_made_of_both_files_and_has_its_nested_keys() {
        let config = "\u{feff}[default]\r\nregion = a\r\n[profile  lab] # ours\r\nRegion=b\r\ns3 =\r\n  addressing_style = virtual\r\n\
                      services = own\r\n; token = no\r\ntoken = old\r\n[services own]\r\nsts =\r\n  endpoint_url = c\r\n[lab]\r\nregion = no";
        let lab = Profile::parse("lab", config, "[lab]\n  token = new==\n  secret = s\n");
        assert_eq!(
            [lab.get("region"), lab.addressing_style(), lab.get("token"), lab.get("secret")],
            ["b", "virtual", "new==", "s"].map(Some)
        );
        assert_eq!(lab.services["sts.endpoint_url"], "c");
        assert_eq!(Profile::parse("default", config, "").get("region"), Some("a"));
        assert!(Profile::parse("other", config, "").is_empty());
    }
}
