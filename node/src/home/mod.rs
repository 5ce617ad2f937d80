//! Which users get a home here.

mod entry;
mod folder;
mod skeleton;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::record::Passwd;
use nsscache_common::shown;

use crate::maps::entries::Entries;
use folder::Home;
pub use folder::Outcome;

pub struct Rules<'a> {
    /// Only homes strictly below it are touched.
    pub base: &'a Path,
    /// Whether to take over a root-owned home that holds more than the skeleton.
    pub recursive: bool,
    pub dry_run: bool,
}

/// Everyone who has an account here.
pub struct Users<'a> {
    directory: HashMap<&'a [u8], Passwd<'a>>,
    local: HashMap<&'a [u8], Passwd<'a>>,
    /// The uids that have each home. A folder comes just before all that are below it.
    homes: BTreeMap<&'a Path, Vec<u32>>,
}

impl<'a> Users<'a> {
    pub fn new(directory: &'a Entries, local: &'a Entries) -> Self {
        let mut homes = BTreeMap::<_, Vec<_>>::new();
        let mut by_name = |entries: &'a Entries| {
            let mut users = HashMap::new();
            for user in entries.records::<Passwd<'a>>() {
                homes.entry(home_of(&user)).or_default().push(user.uid);
                users.entry(user.name).or_insert(user);
            }
            users
        };
        Self { directory: by_name(directory), local: by_name(local), homes }
    }

    /// Of the directory's users.
    pub fn names(&self) -> impl Iterator<Item = &'a [u8]> {
        self.directory.keys().copied()
    }

    /// What became of the home, and where it is. A user who is none of our business is a problem
    /// only if `is_named`.
    pub fn provide(
        &self,
        name: &[u8],
        is_named: bool,
        rules: &Rules<'_>,
    ) -> Result<Option<(Outcome, &'a Path)>> {
        let &Rules { base, recursive, dry_run } = rules;
        let user = match (self.directory.get(name), self.local.get(name)) {
            (Some(user), Some(local)) if local.uid != user.uid => {
                bail!("a local account has this name, with another uid")
            }
            (Some(user), _) => user,
            (None, None) if is_named => bail!("not in passwd.cache"),
            (None, _) => return Ok(None),
        };
        let path = home_of(user);
        let Some(home) = Home::new(user, base) else {
            ensure!(!is_named, "{} is not strictly below {}", shown(path), shown(base));
            return Ok(None);
        };
        ensure!(user.uid != 0, "has uid 0");
        let outcome = home.provide(|| self.share(user, base), recursive, dry_run);
        Ok(Some((outcome.with_context(|| shown(path))?, path)))
    }

    /// Whether another user's home is the same folder, inside it, or around it below `base`.
    fn share(&self, user: &Passwd<'_>, base: &Path) -> bool {
        let home = home_of(user);
        let around = home
            .ancestors()
            .take_while(|&folder| folder != base)
            .filter_map(|folder| self.homes.get(folder));
        let after = self.homes.range::<&Path, _>((Bound::Excluded(home), Bound::Unbounded));
        let inside = after.take_while(|(other, _)| other.starts_with(home)).map(|(_, uids)| uids);
        around.chain(inside).flatten().any(|&uid| uid != user.uid)
    }
}

fn home_of<'a>(user: &Passwd<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(user.home))
}
