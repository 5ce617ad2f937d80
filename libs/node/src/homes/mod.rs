//! Which users get a home here.

mod entry;
mod folder;
mod skeleton;
pub mod users;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::record::{Passwd, Record};
use nsscache_common::{Key, Map, MapFile, Store, shown};

use crate::maps::entries::Entries;
use folder::Home;
pub use folder::Outcome;

/// What became of a home, and where it is. It is `None` for a user whose home we do not manage.
pub type Provided = Result<Option<(Outcome, PathBuf)>>;

pub struct Homes<'a> {
    pub passwd: MapFile<'a>,
    /// This machine's `/etc/passwd`.
    pub local: &'a Entries,
    /// Only homes strictly below it are touched.
    pub base: &'a Path,
    /// Whether to take over a root-owned home that holds more than the skeleton.
    pub recursive: bool,
    pub dry_run: bool,
}

impl Homes<'_> {
    /// A login waits for this, so it reads the other users only if the home is not hers yet, and
    /// then only those whose lines can matter. If `is_named`, a home that we do not manage is an error.
    pub fn provide_one(&self, name: &[u8], is_named: bool) -> Provided {
        let in_passwd = || shown(&self.passwd.path());
        let take = |line: &[u8]| Map::Passwd.matches(line, Key::Name(name)).then(|| line.to_vec());
        let line = Store::new(Map::Passwd).first(self.passwd.places, Key::Name(name), &take);
        let line = line.with_context(in_passwd)?.unwrap_or_default();
        let local = self.local.named::<Passwd<'_>>(name);
        let Ok(user) = Passwd::parse(&line) else {
            ensure!(!is_named || local.is_some(), "not in passwd.cache");
            return Ok(None);
        };
        self.provide(&user, local.as_ref(), is_named, || {
            // A home that is hers, inside it or around it has this name in its path too.
            let top = home_of(&user).strip_prefix(self.base)?.iter().next().unwrap_or_default();
            let near = Entries::containing(&self.passwd, top.as_bytes()).with_context(in_passwd)?;
            Ok(Owners::of([&near, self.local]).share(&user, self.base))
        })
    }

    /// Serves every user in the cache, in the order of their names.
    pub fn provide_all(&self, mut report: impl FnMut(&[u8], Provided)) -> Result<()> {
        let directory = Entries::read(&self.passwd).with_context(|| shown(&self.passwd.path()))?;
        let owners = Owners::of([&directory, self.local]);
        let local = users_by_name(self.local);
        for (name, user) in users_by_name(&directory) {
            let is_shared = || Ok(owners.share(&user, self.base));
            report(name, self.provide(&user, local.get(name), false, is_shared));
        }
        Ok(())
    }

    fn provide(
        &self,
        user: &Passwd<'_>,
        local: Option<&Passwd<'_>>,
        is_named: bool,
        is_shared: impl Fn() -> Result<bool>,
    ) -> Provided {
        if local.is_some_and(|local| local.uid != user.uid) {
            bail!("a local account has this name, with another uid");
        }
        let path = home_of(user);
        let Some(home) = Home::new(user, self.base) else {
            ensure!(!is_named, "{} is not strictly below {}", shown(path), shown(self.base));
            return Ok(None);
        };
        ensure!(user.uid != 0, "has uid 0");
        let outcome = home.provide(is_shared, self.recursive, self.dry_run);
        Ok(Some((outcome.with_context(|| shown(path))?, path.into())))
    }
}

/// The uids that have each home. A folder comes just before all that are below it.
struct Owners<'a>(BTreeMap<&'a Path, Vec<u32>>);

impl<'a> Owners<'a> {
    fn of(texts: [&'a Entries; 2]) -> Self {
        let mut homes = BTreeMap::<_, Vec<_>>::new();
        for user in texts.into_iter().flat_map(Entries::records::<Passwd<'a>>) {
            homes.entry(home_of(&user)).or_default().push(user.uid);
        }
        Self(homes)
    }

    /// Whether another user's home is the same folder, inside it, or around it below `base`.
    fn share(&self, user: &Passwd<'_>, base: &Path) -> bool {
        let home = home_of(user);
        let above = home.ancestors().take_while(|&folder| folder != base);
        let around = above.filter_map(|folder| self.0.get(folder));
        let after = self.0.range::<&Path, _>((Bound::Excluded(home), Bound::Unbounded));
        let inside = after.take_while(|(other, _)| other.starts_with(home)).map(|(_, uids)| uids);
        around.chain(inside).flatten().any(|&uid| uid != user.uid)
    }
}

/// Of two lines with one name, the first counts.
fn users_by_name(entries: &Entries) -> BTreeMap<&[u8], Passwd<'_>> {
    let mut users = BTreeMap::new();
    entries.records().for_each(|user: Passwd<'_>| _ = users.entry(user.name).or_insert(user));
    users
}

fn home_of<'a>(user: &Passwd<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(user.home))
}
