//! Which users get a home here, also when PAM or Slurm has started the run.

mod entry;
mod folder;
mod skeleton;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::record::{Passwd, Record};
use nsscache_common::{Map, MapFile, Store, shown};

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
    /// Serves the `named` users, or else the one of the session or job, or else all.
    pub fn provide_for(
        &self,
        named: &[OsString],
        mut report: impl FnMut(&[u8], Provided),
    ) -> Result<()> {
        let mut named = Vec::from_iter(named.iter().map(|name| name.as_bytes()));
        named.sort_unstable();
        named.iter().for_each(|name| report(name, self.provide_one(name, true)));
        if !named.is_empty() || env::var_os("PAM_TYPE").is_some_and(|it| it == "close_session") {
            return Ok(());
        }
        let Some(name) = ["PAM_USER", "SLURM_JOB_USER"].into_iter().find_map(env::var_os) else {
            return self.provide_all(report);
        };
        // Whatever state the cache is in, a local administrator has to get her session.
        if self.local.named::<Passwd<'_>>(name.as_bytes()).is_none() {
            report(name.as_bytes(), self.provide_one(name.as_bytes(), false));
        }
        Ok(())
    }

    /// A login waits for this, so it reads the other users only if the home is not hers yet, and
    /// then only those whose lines can matter. If `is_named`, a home that we do not manage is an error.
    fn provide_one(&self, name: &[u8], is_named: bool) -> Provided {
        let in_passwd = || shown(&self.passwd.path());
        let line = Store::new(Map::Passwd).line_named(self.passwd.places, name);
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
    fn provide_all(&self, mut report: impl FnMut(&[u8], Provided)) -> Result<()> {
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
        // Another entry that names her folder must not keep it from her.
        let is_named_after_her = home.file_name().is_some_and(|it| it.as_bytes() == user.name);
        let around = above.skip(is_named_after_her.into()).filter_map(|folder| self.0.get(folder));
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
