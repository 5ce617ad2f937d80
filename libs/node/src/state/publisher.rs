//! What a publisher keeps beside its maps, for each destination.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nsscache_common::shown;
use nsscache_generation::PublisherDisk;
use nsscache_generation::guard::Holds;

use super::StateFile;
use super::serial::Serial;
use crate::fs::space::Spare;
use crate::fs::{is_replaceable, read_trusted, remove_if_present};

const HELD: &str = "held";

pub struct PublisherFiles {
    /// The folder of the maps.
    pub folder: PathBuf,
    /// It tells the destination from any other.
    pub destination: String,
}

impl PublisherFiles {
    /// What `publish` has held so far. A sync has that in its ledger.
    pub fn holds(&self) -> Result<Holds> {
        let (file, mut holds) = (self.file(HELD), Holds::default());
        let text =
            String::from_utf8_lossy(&read_trusted(&file.path)?.unwrap_or_default()).into_owned();
        for (number, line) in (1..).zip(text.lines()).skip(1) {
            holds.add_line(line).with_context(|| format!("{}:{number}", shown(&file.path)))?;
        }
        Ok(holds)
    }

    /// `message` says what is held, for `status`.
    pub fn save_holds(&self, holds: &Holds, message: Option<&str>) -> Result<()> {
        let file = self.file(HELD);
        let Some(message) = message else {
            return if file.path.exists() {
                remove_if_present(&file.path).map(drop)
            } else {
                Ok(())
            };
        };
        let lines = [message.replace('\n', " ")].into_iter().chain(holds.lines());
        file.write(String::from_iter(lines.map(|line| line + "\n")).as_bytes())
    }

    fn file(&self, kind: &str) -> StateFile {
        StateFile::of_publisher(&self.folder, kind, &self.destination)
    }
}

/// The messages of all that `publish` holds from this folder.
pub fn held_in(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = files.filter(|file| file.file_name().as_bytes().starts_with(b".nsscache-held-1-"));
    files
        .filter_map(|file| Some(fs::read_to_string(file.path()).ok()?.lines().next()?.into()))
        .collect()
}

impl PublisherDisk for PublisherFiles {
    /// Whoever could write it could have a policy of their own signed.
    fn recall(&self) -> Option<Vec<u8>> {
        read_trusted(&self.file("published").path).ok()?
    }

    /// Another program's maps may be on a volume that we cannot write, and then there is no state.
    fn remember(&self, state: &[u8]) -> Result<()> {
        let file = self.file("published");
        let is_needless = self.folder.exists() && !is_replaceable(&file.path)
            || self.recall().as_deref() == Some(state);
        if is_needless { Ok(()) } else { file.write(state) }
    }

    /// A failure shows when the state itself is written.
    fn note_serial(&self, serial: u64, rolled_back_to: Option<u64>) {
        let _ = Serial { serial, rolled_back_to }.record(&self.folder);
    }

    fn make_room(&self, folder: &Path) {
        Spare::ALL.iter().for_each(|spare| spare.give_up(&[folder, &self.folder]));
    }
}
