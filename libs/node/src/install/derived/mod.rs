//! The files that other programs read in the place of a map: autofs's, sudo's, and `/etc/subuid`.

pub mod automount;
pub mod subids;
pub mod sudo;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::statvfs::{FsFlags, statvfs};
use nsscache_common::{Map, Place, Places, Stamp, shown};

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::folder_of;
use crate::install::parts::read_trusted;
use crate::state::lock;
use crate::system::nsswitch;
use automount::Layout;

pub const MAPS: [Map; 4] = [Map::Automount, Map::Sudoers, Map::Subuid, Map::Subgid];

const LOCK: &str = ".nsscache-derived-lock";

/// What follows from one map in one folder. With no text there, nothing does.
pub struct Derived<'a> {
    map: Map,
    folder: &'a Path,
    /// With none, the one that was last used here.
    pub layout: Option<&'a Layout>,
}

#[derive(Default)]
struct Plan {
    changes: Changes,
    warnings: Vec<String>,
}

impl<'a> Derived<'a> {
    pub fn of(map: Map, folder: &'a Path) -> Option<Self> {
        MAPS.contains(&map).then_some(Self { map, folder, layout: None })
    }

    pub fn update(&self, notes: &dyn Notes) -> Result<()> {
        let mut plan = self.plan()?;
        if !plan.changes.is_empty() {
            let _lock = match subids::kind(self.map) {
                Some(_) => subids::lock()?,
                None => lock::wait_for(&self.folder.join(LOCK))?,
            };
            plan = self.plan()?;
            if self.map == Map::Sudoers {
                sudo::check(&plan.changes, &self.text_path())?;
            }
            plan.changes.apply(notes, || Ok(()))?;
        }
        plan.warnings.iter().for_each(|warning| notes.complain(&format!("warning: {warning}")));
        Ok(())
    }

    /// Where this machine falls short of the map.
    pub fn problems(&self) -> Vec<String> {
        let Plan { changes, warnings: mut problems } = match self.plan() {
            Ok(plan) => plan,
            Err(error) => return vec![format!("{error:#}")],
        };
        let stale = changes.edits().find(|edit| !edit.path.contains("/.nsscache-"));
        problems.extend(stale.map(|edit| {
            let text = shown(&self.text_path());
            format!(
                "{} is not as {text} has it; `sync`, `pull` or `watch --once` mends that",
                edit.path
            )
        }));
        problems
    }

    /// Stays the same for as long as an update has nothing new to go by.
    pub fn stamps(&self) -> [Option<Stamp>; 3] {
        let of_machine = Path::new("/etc").join(self.map.name());
        [&*self.text_path(), &of_machine, Path::new(nsswitch::PATH)]
            .map(|it| Stamp::at(Place::file(it)).ok())
    }

    fn text_path(&self) -> PathBuf {
        Place::text(self.folder, self.map).to_path_buf()
    }

    fn plan(&self) -> Result<Plan> {
        let (mut plan, path) = (Plan::default(), self.text_path());
        let text = read_trusted(&path, usize::MAX)?;
        let planned = if subids::kind(self.map).is_some() {
            let is_used = Places::Standard.texts(self.map).any(|it| it.to_path_buf() == path)
                && nsswitch::uses_the_cache();
            if is_used && !is_read_only(Path::new("/etc")) {
                subids::plan(self.map, &mut plan)
            } else {
                Ok(())
            }
        } else if is_read_only(self.folder) {
            Ok(())
        } else if self.map == Map::Automount {
            automount::plan(text.as_deref(), self.folder, self.layout, &mut plan)
        } else {
            sudo::plan(text, &path, &mut plan.changes)
        };
        planned.with_context(|| format!("putting {} to use", shown(&path))).map(|()| plan)
    }
}

/// As a Secret's volume is, or a container's root.
fn is_read_only(path: &Path) -> bool {
    let volume = statvfs(path).or_else(|_| statvfs(folder_of(path)));
    volume.is_ok_and(|volume| volume.flags().contains(FsFlags::ST_RDONLY))
}
