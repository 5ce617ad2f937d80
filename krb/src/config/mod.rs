//! `/etc/nsscache-krb.toml`, which is the same on every machine.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::{limited, shown};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use nsscache_kerberos::{Kerberos, Principal};

pub const DEFAULT_PATH: &str = "/etc/nsscache-krb.toml";

const MAX_BYTES: u64 = 64 << 10;

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub keeper: Address,
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "absolute")]
    pub keytab: PathBuf,
    #[serde(deserialize_with = "seconds")]
    pub check_interval: u64,
    #[serde(deserialize_with = "seconds")]
    pub renew_margin: u64,
    #[serde(deserialize_with = "absolute")]
    pub ticket_dir: PathBuf,
    #[serde(deserialize_with = "absolute")]
    pub state_dir: PathBuf,
    pub require_ticket: bool,
    node_domains: Option<Vec<String>>,
    pub afs: bool,
    aklog_dirs: Vec<Absolute>,
}

#[derive(Clone, Deserialize)]
struct Absolute(#[serde(deserialize_with = "absolute")] PathBuf);

impl Default for Config {
    fn default() -> Self {
        Self {
            keeper: Address::default(),
            listen: None,
            keytab: "/etc/krb5.keytab".into(),
            check_interval: 15 * 60,
            renew_margin: 60 * 60,
            ticket_dir: "/tmp".into(),
            state_dir: "/var/lib/nsscache-krb".into(),
            require_ticket: false,
            node_domains: None,
            afs: false,
            aklog_dirs: ["/bin", "/usr/bin", "/usr/local/bin"].map(|it| Absolute(it.into())).into(),
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = limited::read_file(path, MAX_BYTES).with_context(|| shown(path))?;
        Self::parse(&shown(path), &bytes)
    }

    fn parse(file: &str, bytes: &[u8]) -> Result<Self> {
        let at = |offset: usize, cause: &str| {
            let line = bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1;
            anyhow!("{file}:{line}: {}", cause.replace(char::is_control, " "))
        };
        let text = str::from_utf8(bytes).map_err(|it| at(it.valid_up_to(), "not UTF-8"))?;
        let config: Self = toml::from_str(text)
            .map_err(|error| at(error.span().unwrap_or_default().start, error.message()))?;
        ensure!(config.keeper.port != 0, "{file}: `keeper = \"HOST:PORT\"` is missing");
        Ok(config)
    }

    pub fn keeper_principal(&self, kerberos: &Kerberos) -> Result<Principal> {
        kerberos.service("nsscache", &self.keeper.host)
    }

    /// The domains in which `host/NAME.DOMAIN` is the node that Slurm calls `NAME`.
    pub fn node_domains(&self) -> Vec<String> {
        let of_keeper = self.keeper.host.split_once('.').map(|(_, domain)| domain.into());
        self.node_domains.clone().unwrap_or(of_keeper.into_iter().collect())
    }

    pub fn aklog(&self) -> Result<PathBuf> {
        let mut places = self.aklog_dirs.iter().map(|folder| folder.0.join("aklog"));
        places.find(|path| path.is_file()).context("there is no aklog in aklog_dirs")
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        match text.split_once(':').map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port @ 1..))) if !host.is_empty() && host.bytes().all(is_plain) => {
                Ok(Self { host: host.to_lowercase(), port })
            }
            _ => Err("expected a host's name and a port, as in \"ctl.example.org:7749\""),
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let time = humantime::parse_duration(&String::deserialize(from)?).ok();
    time.as_ref()
        .map(Duration::as_secs)
        .filter(|seconds| (1..=7 * 86_400).contains(seconds))
        .ok_or(D::Error::custom("expected a time from \"1s\" to \"7d\""))
}

fn absolute<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let path = String::deserialize(from)?;
    if !path.starts_with('/') || path.contains(char::is_control) {
        return Err(D::Error::custom("expected an absolute path"));
    }
    Ok(path.into())
}
