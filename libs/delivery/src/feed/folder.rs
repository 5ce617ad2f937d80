//! A feed in a folder.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use nsscache_common::shown;
use nsscache_generation::feed::sha256;

use super::store::{Got, Source, Store, Tag, Wanted};
use super::{FILES, MANIFEST, MAX_MANIFEST_BYTES};

/// Starts the name of a file that is being written. All are among the snapshots and deltas, and
/// are pruned with them.
pub const DRAFT: &str = ".draft-";

const LOCK: &str = ".lock";
const LOCK_WAIT: Duration = Duration::from_secs(30);

pub struct Folder(pub PathBuf);

impl Source for Folder {
    fn get(&mut self, wanted: &Wanted<'_>) -> Result<Got> {
        let path = self.0.join(wanted.path);
        match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Got::Missing),
            // Opening a FIFO would hang.
            found => ensure!(found?.is_file(), "not a regular file"),
        }
        let mut content = Vec::new();
        File::open(&path)?.take(wanted.max_bytes + 1).read_to_end(&mut content)?;
        let tag = (wanted.path == MANIFEST).then(|| Tag::Etag(sha256(&content)));
        Ok(Got::File(content, tag))
    }
}

impl Store for Folder {
    fn put(&mut self, path: &str, content: &[u8]) -> Result<()> {
        self.create()?;
        self.replace(path, content, SystemTime::now())
    }

    fn swap_manifest(&mut self, expected: Option<&Tag>, content: &[u8]) -> Result<bool> {
        self.create()?;
        let _lock = self.lock().with_context(|| shown(&self.0.join(LOCK)))?;
        let (path, max_bytes) = (MANIFEST, MAX_MANIFEST_BYTES);
        let found =
            match self.get(&Wanted { path, max_bytes, unless: None, deadline: Instant::now() })? {
                Got::File(_, tag) => tag,
                Got::Missing | Got::Unchanged => None,
            };
        if found.as_ref() != expected {
            return Ok(false);
        }
        // Web servers tell versions apart by size and whole seconds, so two manifests of one second
        // would pass for the same.
        let last = fs::metadata(self.0.join(MANIFEST)).and_then(|found| found.modified()).ok();
        let mtime = last.map(|last| last + Duration::from_secs(1)).max(Some(SystemTime::now()));
        self.replace(MANIFEST, content, mtime.unwrap_or_else(SystemTime::now)).map(|()| true)
    }

    fn list(&mut self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(self.0.join(FILES)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn delete(&mut self, path: &str) -> Result<()> {
        match fs::remove_file(self.0.join(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }
}

impl Folder {
    /// The web server is another user, whatever the operator's umask.
    fn create(&self) -> Result<()> {
        let files = self.0.join(FILES);
        let missing = files.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists());
        let missing: Vec<_> = missing.collect();
        fs::create_dir_all(&files).with_context(|| shown(&files))?;
        Ok(missing
            .iter()
            .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))?)
    }

    fn replace(&self, path: &str, content: &[u8], mtime: SystemTime) -> Result<()> {
        let path = self.0.join(path);
        let mut draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(self.0.join(FILES))?;
        draft.write_all(content)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.as_file().set_modified(mtime)?;
        draft.as_file().sync_all()?;
        draft.persist(&path).map_err(|failure| failure.error)?;
        Ok(File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()?)
    }

    /// Only its owner can open it, or any user could keep a revocation from being published.
    fn lock(&self) -> Result<File> {
        let mut options = File::options();
        let file = options.append(true).create(true).mode(0o600).open(self.0.join(LOCK))?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    ensure!(start.elapsed() < LOCK_WAIT, "another publisher does not let go of it");
                    sleep(Duration::from_millis(5));
                }
                locked => return Ok(locked.map(|()| file)?),
            }
        }
    }
}
