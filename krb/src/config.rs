//! `/etc/nsscache-krb.toml`, which is the same on every machine.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::shown;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::kerberos::{Kerberos, Principal};

pub const USUAL_PATH: &str = "/etc/nsscache-krb.toml";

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
        let (file, mut bytes) = (shown(path), Vec::new());
        let read = File::open(path).and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        ensure!(read.context(file.clone())? as u64 <= MAX_BYTES, "{file}: larger than 64 KiB");
        let at = |offset: usize, cause: &str| {
            let line = bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1;
            anyhow!("{file}:{line}: {}", cause.replace(char::is_control, " "))
        };
        let text = str::from_utf8(&bytes).map_err(|it| at(it.valid_up_to(), "not UTF-8"))?;
        let config: Self = toml::from_str(text)
            .map_err(|error| at(error.span().unwrap_or_default().start, error.message()))?;
        ensure!(config.keeper.port != 0, "{file}: `keeper = \"HOST:PORT\"` is missing");
        Ok(config)
    }

    pub fn keeper_principal(&self, kerberos: &Kerberos) -> Result<Principal> {
        kerberos.service("nsscache", &self.keeper.host)
    }

    /// Those in which `host/NAME.DOMAIN` is the node that Slurm calls `NAME`.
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
        let parts = text.split_once(':').filter(|(host, _)| host.bytes().all(is_plain));
        parts
            .and_then(|(host, port)| {
                Some(Self { host: host.to_lowercase(), port: port.parse().ok()? })
            })
            .filter(|address| !address.host.is_empty() && address.port != 0)
            .ok_or("expected a host's name and a port, as in \"ctl.example.org:7749\"")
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
