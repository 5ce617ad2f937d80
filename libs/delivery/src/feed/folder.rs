//! A feed in a folder.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use nsscache_common::record::lines;
use nsscache_common::{Map, limited, lock_file, shown};
use nsscache_generation::feed::sha256;

use super::store::{
    FILES, Fetched, FileRequest, MANIFEST, MAX_MANIFEST_BYTES, Source, Store, Validator,
};

/// Starts the name of a file that is being written. All are among the snapshots and deltas, and
/// are pruned with them.
pub const DRAFT: &str = ".draft-";

const WEB_SERVERS: [&[u8]; 3] = [b"www-data", b"nginx", b"apache"];

const LOCK: &str = ".lock";
const LOCK_WAIT: Duration = Duration::from_secs(30);

pub struct Folder(pub PathBuf);

impl Source for Folder {
    fn get(&mut self, request: &FileRequest<'_>) -> Result<Fetched> {
        let path = self.0.join(request.path);
        match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Fetched::Missing),
            // Opening a FIFO would hang.
            found => ensure!(found?.is_file(), "not a regular file"),
        }
        let content = match limited::read_file(&path, request.max_bytes) {
            Err(error) if error.kind() == ErrorKind::FileTooLarge => return Ok(Fetched::TooLarge),
            content => content?,
        };
        let validator = (request.path == MANIFEST).then(|| Validator::Etag(sha256(&content)));
        Ok(Fetched::File(content, validator))
    }
}

/// A folder that a node pulls from. It may be a network's mount, on which a call can hang for good.
pub struct Mount {
    folder: PathBuf,
    /// The outcome of a call that has not come back in time.
    stuck: Option<Receiver<Result<Fetched>>>,
}

impl Mount {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, stuck: None }
    }
}

impl Source for Mount {
    fn get(
        &mut self,
        &FileRequest { path, max_bytes, deadline, .. }: &FileRequest<'_>,
    ) -> Result<Fetched> {
        let is_stuck =
            self.stuck.as_ref().is_some_and(|it| matches!(it.try_recv(), Err(TryRecvError::Empty)));
        ensure!(!is_stuck, "the folder still hangs");
        let (mut folder, path, (sender, outcome)) =
            (Folder(self.folder.clone()), path.to_owned(), mpsc::channel());
        thread::Builder::new()
            .spawn(move || sender.send(folder.get(&FileRequest::new(&path, max_bytes))))?;
        let fetched = outcome.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        self.stuck = fetched.is_err().then_some(outcome);
        fetched.context("the folder hangs")?
    }
}

impl Store for Folder {
    fn put(&mut self, path: &str, content: &[u8]) -> Result<()> {
        self.create()?;
        self.replace(path, content, SystemTime::now())
    }

    fn swap_manifest(&mut self, expected: Option<&Validator>, content: &[u8]) -> Result<bool> {
        self.create()?;
        let _lock = self.lock().with_context(|| shown(&self.0.join(LOCK)))?;
        let is_expected = match self.get(&FileRequest::new(MANIFEST, MAX_MANIFEST_BYTES))? {
            Fetched::File(_, validator) => validator.as_ref() == expected,
            Fetched::Missing => expected.is_none(),
            Fetched::Unchanged | Fetched::TooLarge => false,
        };
        if !is_expected {
            return Ok(false);
        }
        // Web servers tell versions apart by size and whole seconds, so two manifests of one second
        // would pass for the same.
        let last = fs::metadata(self.0.join(MANIFEST)).and_then(|found| found.modified());
        let earliest = last.map_or(UNIX_EPOCH, |last| last + Duration::from_secs(1));
        self.replace(MANIFEST, content, SystemTime::now().max(earliest)).map(|()| true)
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
    /// Leaves the snapshots and deltas to their owner and the web server. A group that the site has given
    /// them stays.
    pub fn close(&self, warn: &dyn Fn(&str)) -> Result<()> {
        self.create()?;
        let files = self.0.join(FILES);
        let found = fs::metadata(&files)?;
        if found.mode() & 0o007 == 0 {
            return Ok(());
        }
        fs::set_permissions(&files, Permissions::from_mode(found.mode() & 0o7750))?;
        let groups = fs::read("/etc/group").unwrap_or_default();
        let server = lines(&groups)
            .filter_map(|it| Map::Group.keys(it).ok())
            .find(|it| WEB_SERVERS.contains(&it.name));
        let gid = [fs::metadata(&self.0)?.gid(), found.gid()]
            .into_iter()
            .find(|&it| it != 0)
            .or(server.and_then(|it| it.id));
        if gid.is_none() || chown(&files, None, gid).is_err() {
            warn(&format!(
                "{} is closed to others, for its hashes; give it to the web server's group",
                shown(&files)
            ));
        } else if let Some(gid) = gid {
            warn(&format!(
                "{} is closed to all but its owner and gid {gid}, which the web server needs",
                shown(&files)
            ));
        }
        Ok(())
    }

    /// New folders are open to all whatever the umask, because the web server is another user.
    fn create(&self) -> Result<()> {
        let files = self.0.join(FILES);
        let missing = files.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists());
        let missing: Vec<_> = missing.collect();
        fs::create_dir_all(&files).with_context(|| shown(&files))?;
        let open_to_all = |folder| fs::set_permissions(folder, Permissions::from_mode(0o755));
        Ok(missing.into_iter().try_for_each(open_to_all)?)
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

    fn lock(&self) -> Result<File> {
        let file = lock_file::open_private(&self.0.join(LOCK))?;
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
