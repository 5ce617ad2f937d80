//! The files that other programs read in the place of a map: autofs's, sudo's, and `/etc/subuid`.

pub mod automount;
pub mod subids;
pub mod sudo;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nsscache_common::{Map, Place, Places, Stamp, shown};

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::{is_read_only, read_trusted};
use crate::state::lock;
use crate::system::nsswitch;
use automount::Layout;

pub const MAPS: [Map; 4] = [Map::Automount, Map::Sudoers, Map::Subuid, Map::Subgid];

/// The files that are derived from one map in one folder. Without its text there are none.
pub struct Derived<'a> {
    map: Map,
    folder: &'a Path,
    /// By default, the layout that was last used here stays.
    pub layout: Option<&'a Layout>,
}

impl<'a> Derived<'a> {
    pub fn of(map: Map, folder: &'a Path) -> Option<Self> {
        MAPS.contains(&map).then_some(Self { map, folder, layout: None })
    }

    pub fn update(&self, notes: &dyn Notes) -> Result<()> {
        let (mut changes, mut warning) = self.plan()?;
        if !changes.is_empty() {
            let _lock = match subids::kind(self.map) {
                Some(_) => lock::account_files()?,
                None => lock::wait_for(self.folder, lock::DERIVED)?,
            };
            (changes, warning) = self.plan()?;
            changes.apply(notes)?;
        }
        match warning {
            Some(refused) if self.map == Map::Sudoers => bail!(refused),
            warning => warning.iter().for_each(|warning| notes.warn(warning)),
        }
        Ok(())
    }

    /// Says where this machine falls short of the map.
    pub fn problems(&self) -> Vec<String> {
        let (changes, warning) = match self.plan() {
            Ok(plan) => plan,
            Err(error) => return vec![format!("{error:#}")],
        };
        let mut paths = changes.edits().map(|edit| edit.path);
        let stale = paths.find(|path| !path.contains("/.nsscache-")).map(|path| {
            let text = shown(&self.text_path());
            format!("{path} is not as {text} has it; `sync`, `pull` or `watch --once` mends that")
        });
        warning.into_iter().chain(stale).collect()
    }

    /// The result stays the same for as long as an update would read nothing new.
    pub fn stamps(&self) -> [Option<Stamp>; 3] {
        let of_machine = Path::new("/etc").join(self.map.name());
        [&*self.text_path(), &of_machine, Path::new(nsswitch::PATH)]
            .map(|it| Stamp::of_path(it).ok())
    }

    fn text_path(&self) -> PathBuf {
        Place::text(self.folder, self.map).to_path_buf()
    }

    /// Returns the changes, and a warning if they leave a part of the map out.
    fn plan(&self) -> Result<(Changes, Option<String>)> {
        let (mut changes, path) = (Changes::default(), self.text_path());
        let text = read_trusted(&path)?;
        let planned = if subids::kind(self.map).is_some() {
            let is_used = Places::Standard.texts(self.map).any(|it| it.to_path_buf() == path)
                && nsswitch::uses_the_cache()
                && !is_read_only(Path::new("/etc"));
            if is_used { subids::plan(self.map, &mut changes) } else { Ok(None) }
        } else if self.map == Map::Sudoers {
            sudo::plan(text, &path, &mut changes)
        } else if is_read_only(self.folder) {
            Ok(None)
        } else {
            automount::plan(text.as_deref(), self.folder, self.layout, &mut changes).map(|()| None)
        };
        let warning = planned.with_context(|| format!("putting {} to use", shown(&path)))?;
        Ok((changes, warning))
    }
}
