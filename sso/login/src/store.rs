//! The tokens of one client at one issuer, in a file that only its user can read.

use std::env;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::settings::Settings;
use crate::terminal::tell;

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    pub id_token: Option<String>,
    /// When to get the next, by this machine's clock.
    pub renew_at: u64,
    pub refresh_token: Option<String>,
    /// Whether the last login was begun and never finished.
    pub is_login_open: bool,
}

pub struct Store {
    path: PathBuf,
}

pub struct Lock {
    _file: File,
    pub has_waited: bool,
}

impl Store {
    pub fn open(settings: &Settings) -> Result<Self> {
        let home = env::home_dir().context("there is no home folder to keep the tokens in")?;
        let folder = home.join(".kube/cache/nsscache");
        make_private_folder(&folder)?;
        let key = json!([settings.issuer, settings.client_id, settings.scope]).to_string();
        let path = folder.join(HEXLOWER.encode(&Sha256::digest(key)[..16]) + ".json");
        Ok(Self { path })
    }

    /// A damaged file costs only a login.
    pub fn read(&self) -> Result<Stored> {
        let json = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::default()),
            read => read.with_context(|| self.shown())?,
        };
        let stored: Value = serde_json::from_slice(&json).unwrap_or_default();
        ensure!(
            stored["version"].as_u64().is_none_or(|version| version <= VERSION.into()),
            "{} is from a later release; `logout` removes it",
            self.shown()
        );
        Ok(serde_json::from_value(stored).unwrap_or_default())
    }

    pub fn write(&self, stored: &mut Stored, _: &Lock) -> Result<()> {
        stored.version = VERSION;
        write_private(&self.path, &serde_json::to_vec(stored)?)
    }

    pub fn clear(&self) -> Result<()> {
        let _lock = self.lock()?;
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| self.shown()),
        }
    }

    /// Its holder bounds each of its own waits, and the system frees it if that one dies.
    pub fn lock(&self) -> Result<Lock> {
        let path = self.path.with_extension("lock");
        let lock = || {
            let file = lock_file(&path)?;
            let has_waited = match file.try_lock() {
                Ok(()) => false,
                Err(TryLockError::WouldBlock) => true,
                Err(TryLockError::Error(error)) => return Err(error),
            };
            if has_waited {
                if self.read().is_ok_and(|stored| stored.is_login_open) {
                    tell("Waiting for the login that another command has begun.");
                }
                file.lock()?;
            }
            Ok(Lock { _file: file, has_waited })
        };
        lock().with_context(|| format!("locking {}", path.display()))
    }

    fn shown(&self) -> String {
        self.path.display().to_string()
    }
}

pub fn make_private_folder(folder: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).with_context(|| folder.display().to_string())
}

/// Replaces the file in one step, with one of the mode 0600.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let mut draft = NamedTempFile::new_in(path.with_file_name(""))?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| path.display().to_string())
}

/// Opens a file that is only there to be locked.
pub fn lock_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).write(true).truncate(false).open(path)
}
