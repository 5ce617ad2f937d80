//! The `--dir` option, and the maps that it leads to.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use nsscache_common::{DIR_VARIABLE, Error, Map, MapFile, Places};

use crate::output::shown;

#[derive(clap::Args)]
pub struct CacheDir {
    /// The folder of the <map>.cache files [default: $NSSCACHE_DIR, or /etc and then /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,

    #[arg(skip = env::var_os(OsStr::from_bytes(DIR_VARIABLE.to_bytes())).map(PathBuf::from))]
    variable: Option<PathBuf>,
}

/// Whether the module finds this text by itself, and so looks for its index in the standard folders.
pub fn is_standard(file: &MapFile<'_>) -> bool {
    let text = file.path();
    Places::Standard.texts(file.map).any(|place| place.to_path_buf() == text)
}

impl CacheDir {
    pub fn places(&self) -> Places<'_> {
        let by_variable = Places::from_variable(self.variable.as_ref().map(|dir| dir.as_os_str()));
        self.dir.as_deref().map_or(by_variable, Places::Folder)
    }

    pub fn file(&self, map: Map) -> MapFile<'_> {
        MapFile::new(map, self.places()).even_untrusted()
    }

    /// The maps that are there, usable or not. None at all is an error.
    pub fn present(&self) -> Result<Vec<MapFile<'_>>> {
        let files = Map::ALL.into_iter().map(|map| self.file(map));
        let present: Vec<_> = files.filter(|file| file.stamp() != Err(Error::Missing)).collect();
        ensure!(!present.is_empty(), "no <map>.cache file in {}", self.describe());
        Ok(present)
    }

    /// Without passwd, no user resolves whatever else is there.
    pub fn require_passwd(&self) -> Result<()> {
        self.present()?;
        ensure!(
            self.file(Map::Passwd).stamp() != Err(Error::Missing),
            "no passwd.cache in {}",
            self.describe()
        );
        Ok(())
    }

    fn describe(&self) -> String {
        match self.places() {
            Places::Folder(path) | Places::File(path) => shown(path),
            Places::Standard => "/etc or /etc/nsscache".into(),
        }
    }
}
