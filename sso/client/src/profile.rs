//! One cluster's files, in `~/.ssh/nsscache/NAME`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nsscache_sso_login::{Settings, lock_file, write_private};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const KEY: &str = "key";
pub const PUBLIC_KEY: &str = "key.pub";
pub const CERTIFICATE: &str = "key-cert.pub";
pub const CONFIG: &str = "config";
/// It has the line that tells ssh her login name.
pub const USER: &str = "user";
const RECORD: &str = "profile.json";

const USUAL_NAME: &str = "default";
const VERSION: u64 = 1;

#[derive(clap::Args)]
pub struct Profile {
    /// Tells one cluster's settings from another's
    #[arg(long, default_value = USUAL_NAME, value_parser = parse_name)]
    pub name: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub server: String,
    pub server_ca: Option<PathBuf>,
    /// The flags that name the issuer.
    pub login: Vec<String>,
    /// These two are the certificate's, in seconds since 1970 by this machine's clock.
    pub renew_at: u64,
    pub ends_at: u64,
}

#[derive(Parser)]
struct Login {
    #[command(flatten)]
    settings: Settings,
}

pub fn ssh_folder() -> Result<PathBuf> {
    Ok(env::home_dir().context("there is no home folder to keep the key in")?.join(".ssh"))
}

impl Profile {
    pub fn folder(&self) -> Result<PathBuf> {
        Ok(ssh_folder()?.join("nsscache").join(&self.name))
    }

    /// The command that does `verb` for this profile.
    pub fn command(&self, verb: &str) -> String {
        let flag =
            if self.name == USUAL_NAME { String::new() } else { format!(" --name {}", self.name) };
        format!("nsscache-ssh {verb}{flag}")
    }

    pub fn read(&self) -> Result<Record> {
        let path = self.folder()?.join(RECORD);
        let read = || {
            let json: Value = serde_json::from_slice(&fs::read(&path)?)?;
            ensure!(json["version"] == VERSION, "it is from a later release");
            Ok(serde_json::from_value(json)?)
        };
        read().with_context(|| {
            format!("run `{}`, since {} cannot be used", self.command("setup"), path.display())
        })
    }

    pub fn write(&self, record: Record, _lock: &File) -> Result<()> {
        let json = serde_json::to_vec_pretty(&Record { version: VERSION, ..record })?;
        write_private(&self.folder()?.join(RECORD), &json)
    }

    pub fn lock(&self) -> Result<File> {
        let path = self.folder()?.join("lock");
        let locked = lock_file(&path).and_then(|file| file.lock().map(|()| file));
        locked.with_context(|| format!("locking {}", path.display()))
    }
}

impl Record {
    pub fn new(server: String, server_ca: Option<PathBuf>, login: Vec<String>) -> Self {
        Self { server, server_ca, login, ..Self::default() }
    }

    pub fn settings(&self) -> Result<Settings> {
        let words = iter::once("nsscache-ssh").chain(self.login.iter().map(String::as_str));
        Ok(Login::try_parse_from(words).context("the stored flags are damaged")?.settings)
    }

    pub fn with_times(self, renew_at: u64, ends_at: u64) -> Self {
        Self { renew_at, ends_at, ..self }
    }
}

/// It stands in a path, and in a shell's command.
fn parse_name(name: &str) -> Result<String> {
    let is_plain = name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    ensure!(is_plain, "use letters and digits, and after the first also `.`, `_` and `-`");
    Ok(name.into())
}
