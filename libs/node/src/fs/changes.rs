//! Changes to several files that are made together or not at all.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use nsscache_common::shown;

use super::access::FileAccess;
use super::paths::{create_folder, folder_of, read_if_present};
use super::replace::{Draft, remove_stale_drafts};
use crate::Notes;

/// A file's content and access, or `None` for no file.
type Version = Option<(Vec<u8>, FileAccess)>;

struct Change {
    path: String,
    /// Where the path leads. An administrator's symlink stays a symlink.
    target: PathBuf,
    old: Version,
    new: Version,
}

#[derive(Clone, Copy)]
pub enum Action {
    Create,
    Change,
    Remove,
}

/// What becomes of one file.
pub struct Edit<'a> {
    pub path: &'a str,
    pub action: Action,
    /// The settings that go, after a `-`, and those that come, after a `+`.
    pub lines: Vec<(char, &'a [u8])>,
}

#[derive(Default)]
pub struct Changes(Vec<Change>);

impl Changes {
    /// Plans the content of one of our own files, or with `None` its removal.
    pub fn write(
        &mut self,
        path: PathBuf,
        content: Option<Vec<u8>>,
        access: FileAccess,
    ) -> Result<()> {
        self.plan(&shown(&path), path, content, |_| access)
    }

    /// Plans the content of one of our own files, which is root's and has this mode.
    pub fn write_as_root(&mut self, path: &str, content: Vec<u8>, mode: u32) -> Result<()> {
        self.write(path.into(), Some(content), FileAccess::of_root(mode))
    }

    pub fn remove(&mut self, path: impl Into<PathBuf>) -> Result<()> {
        self.write(path.into(), None, FileAccess::of_root(0))
    }

    /// Plans the content of one of the site's files, which keeps its owner and mode.
    pub fn edit(&mut self, path: &str, content: Option<Vec<u8>>) -> Result<()> {
        let target = fs::canonicalize(path).unwrap_or(path.into());
        self.plan(path, target, content, |old| old.cloned().unwrap_or(FileAccess::of_root(0o644)))
    }

    /// As [`Self::edit`], but on top of what is planned for the file so far. A missing file stays so.
    pub fn rewrite(
        &mut self,
        path: &str,
        new: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let target = fs::canonicalize(path).unwrap_or(path.into());
        let content = match self.0.iter().find(|change| change.target == target) {
            Some(change) => change.new.as_ref().map(|(content, _)| content.clone()),
            None => read_if_present(&target)?,
        };
        let Some((content, old)) = content.map(|it| (new(&it), it)) else { return Ok(()) };
        let content = content.context(path.to_owned())?;
        if content == old {
            return Ok(());
        }
        self.0.retain(|change| change.target != target);
        self.edit(path, Some(content))
    }

    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn touches(&self, path: &str) -> bool {
        self.0.iter().any(|change| change.path == path)
    }

    pub fn new_content(&self, path: &str) -> Option<&[u8]> {
        let change = self.0.iter().find(|change| change.path == path)?;
        change.new.as_ref().map(|(content, _)| content.as_slice())
    }

    /// The folders that these changes would create. Deeper ones come first.
    pub fn missing_folders(&self) -> Vec<PathBuf> {
        let written = self.0.iter().filter(|change| change.new.is_some());
        written.flat_map(|change| missing_folders_above(&change.target)).collect()
    }

    /// Makes all the changes or none.
    pub fn apply(&self, notes: &dyn Notes) -> Result<()> {
        self.apply_and_verify(notes, || Ok(()))
    }

    /// Makes the changes, and takes them back unless `verify` passes.
    pub fn apply_and_verify(
        &self,
        notes: &dyn Notes,
        verify: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (new_folders, mut begun) = (self.missing_folders(), 0);
        let outcome = self.0.iter().try_for_each(|change| {
            begun += 1;
            change.put(&change.new)
        });
        let Err(error) = outcome.and_then(|()| verify()) else { return Ok(()) };
        let mut is_restored = true;
        for change in self.0[..begun].iter().rev() {
            if read(&change.target).ok().as_ref() != Some(&change.old)
                && let Err(failure) = change.put(&change.old)
            {
                notes.complain(&format!("could not restore {failure:#}"));
                is_restored = false;
            }
        }
        remove_if_empty(&new_folders);
        Err(if is_restored { error.context("nothing was changed") } else { error })
    }

    pub fn edits(&self) -> impl Iterator<Item = Edit<'_>> {
        self.0.iter().map(|Change { path, old, new, .. }| {
            let action = match (old, new) {
                (None, _) => Action::Create,
                (_, None) => Action::Remove,
                _ => Action::Change,
            };
            let [old, new] =
                [old, new].map(|version| version.as_ref().map_or(&[][..], |(content, _)| content));
            let mut lines = Vec::new();
            for (sign, these, others) in [('-', old, new), ('+', new, old)] {
                let others: HashSet<_> = others.lines().collect();
                let is_news = |line: &&[u8]| !line.starts_with(b"#") && !others.contains(line);
                lines.extend(these.lines().filter(is_news).map(|line| (sign, line)));
            }
            Edit { path, action, lines }
        })
    }

    fn plan(
        &mut self,
        path: &str,
        target: PathBuf,
        content: Option<Vec<u8>>,
        access: impl FnOnce(Option<&FileAccess>) -> FileAccess,
    ) -> Result<()> {
        let old = read(&target)?;
        let new = content.map(|content| (content, access(old.as_ref().map(|(_, access)| access))));
        if new != old {
            self.0.push(Change { path: path.into(), target, old, new });
        }
        Ok(())
    }
}

impl Change {
    fn put(&self, version: &Version) -> Result<()> {
        let Some((content, access)) = version else {
            remove_stale_drafts(&self.target);
            return fs::remove_file(&self.target).with_context(|| shown(&self.target));
        };
        create_folder(folder_of(&self.target))?;
        Draft::write(&self.target, content, access)?.put_in_place()
    }
}

pub fn missing_folders_above(path: &Path) -> impl Iterator<Item = PathBuf> {
    path.ancestors().skip(1).filter(|folder| !folder.exists()).map(PathBuf::from)
}

pub fn remove_if_empty(folders: &[PathBuf]) {
    for folder in folders {
        // It fails for a folder that somebody has put to use since, which is right.
        let _ = fs::remove_dir(folder);
    }
}

fn read(path: &Path) -> Result<Version> {
    let Some(content) = read_if_present(path)? else { return Ok(None) };
    Ok(Some((content, FileAccess::at(path).with_context(|| shown(path))?)))
}
