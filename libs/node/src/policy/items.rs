//! Reading a folder of items, and finding the names in them that mean nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::{Map, Places, limited, shown};
use nsscache_generation::policy::{ItemEntry, Labels, MAX_BYTES, Policy, Subject};

use crate::Notes;
use crate::system::accounts;

/// Each file that ends in `.toml` is an item. Hidden ones are an editor's or a kubelet's.
pub fn read_items(folder: &Path, notes: &dyn Notes) -> Result<Policy> {
    let (mut texts, mut bytes) = (BTreeMap::new(), 0);
    for entry in fs::read_dir(folder).with_context(|| shown(folder))? {
        let path = entry.with_context(|| shown(folder))?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        } else if !name.to_lowercase().ends_with(".toml") {
            let path = shown(&path);
            notes.warn(&format!("{path} is ignored: only files that end in .toml are items"));
            continue;
        }
        let text = read(&path).with_context(|| shown(&path))?;
        bytes += text.len();
        let path = shown(&path);
        ensure!(bytes <= MAX_BYTES, "{path}: the items are larger than the limit of 1 MiB");
        texts.insert(name, text);
    }
    // A folder that is not mounted must not open every node.
    ensure!(
        !texts.is_empty(),
        "{} holds no .toml file; for no rules, put an empty one there",
        shown(folder)
    );
    Policy::new(&shown(&folder.join("")), texts)
}

/// Reads the items, and makes every check that needs no node.
pub fn read_checked_items(folder: &Path, notes: &dyn Notes) -> Result<Policy> {
    let policy = read_items(folder, notes)?;
    policy.check_conflicts()?.iter().for_each(|it| notes.complain(&format!("warning: {it}")));
    Ok(policy)
}

pub fn parse_label(text: &str) -> Result<(String, String)> {
    let pair =
        text.split_once('=').filter(|(key, _)| !key.is_empty() && !text.contains(char::is_control));
    let (key, value) = pair.context("it is not of the form KEY=VALUE")?;
    ensure!(!value.contains([',', '=']), "give each label a --label of its own");
    Ok((key.trim().into(), value.trim().into()))
}

/// The labels by which items select this node. `host` is its name, unless that is given.
pub fn node_labels(given: &[(String, String)]) -> Result<Labels> {
    let mut labels = Labels::new();
    for (key, value) in given {
        let earlier = labels.insert(key.clone(), value.clone());
        ensure!(earlier.is_none_or(|it| it == *value), "--label gives {key} two values");
    }
    let host = nix::unistd::gethostname()?.to_string_lossy().replace(char::is_control, "?");
    labels.entry("host".into()).or_insert(host);
    Ok(labels)
}

fn read(path: &Path) -> Result<String> {
    ensure!(fs::metadata(path)?.is_file(), "not a regular file");
    Ok(limited::read_text(path)?)
}

/// A typo in a rule that allows shuts everyone out, and in one that denies, nobody.
pub fn warn_of_unknown_names<'a>(
    entries: impl Iterator<Item = ItemEntry<'a>>,
    places: Places<'_>,
    notes: &dyn Notes,
) {
    let mut seen = BTreeSet::new();
    for given in entries {
        for subject in given.subjects().into_iter().filter(|subject| seen.insert(subject.clone())) {
            let (map, name) = match &subject {
                Subject::User(name) => (Map::Passwd, name),
                Subject::Group(name) => (Map::Group, name),
                Subject::Netgroup(name) => (Map::Netgroup, name),
            };
            if !accounts::exists(map, name.as_bytes(), places) {
                let place = given.place();
                notes.warn(&format!(
                    "{place}: there is no {subject}, in the cache or on this machine"
                ));
            }
        }
    }
}
