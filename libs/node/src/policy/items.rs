//! Reading a folder of items, and a node's labels.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use nsscache_common::{limited, shown};
use nsscache_generation::policy::{Labels, LastItems, MAX_BYTES, Policy};

use crate::Notes;
use crate::system::host_name;

/// A folder's items, as far as they can be used.
pub struct Items {
    pub policy: Policy,
    /// Why some stay as they were.
    pub faults: Vec<String>,
    /// When the folder or an item last changed, in milliseconds since 1970.
    pub edited_at: u64,
}

pub fn read_items(folder: &Path, notes: &dyn Notes) -> Result<Policy> {
    Ok(salvage_items(folder, &mut || Ok(LastItems::default()), false, notes)?.policy)
}

/// Reads the items, and makes every check that needs no node.
pub fn read_checked_items(folder: &Path, notes: &dyn Notes) -> Result<Policy> {
    Ok(salvage_items(folder, &mut || Ok(LastItems::default()), true, notes)?.policy)
}

/// Each file that ends in `.toml` is an item. Hidden ones are an editor's or a kubelet's. `last` gives
/// those that stand in for faulty ones, and is asked only if there may be any.
pub fn salvage_items(
    folder: &Path,
    last: &mut dyn FnMut() -> Result<LastItems>,
    checks_conflicts: bool,
    notes: &dyn Notes,
) -> Result<Items> {
    let edited =
        |path: &Path| fs::metadata(path).ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok();
    let (mut texts, mut bytes, mut edited_at) = (BTreeMap::new(), 0, edited(folder));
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
        let text = read(&path).with_context(|| shown(&path));
        (bytes, edited_at) =
            (bytes + text.as_ref().map_or(0, String::len), edited_at.max(edited(&path)));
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
    let (folder, edited_at) =
        (shown(&folder.join("")), edited_at.unwrap_or_default().as_millis() as u64);
    let sound = texts.iter().map(|(name, text)| {
        Some((name.clone(), text.as_ref().ok().filter(|it| !it.trim().is_empty())?.clone()))
    });
    let whole = sound.collect::<Option<_>>().and_then(|texts| Policy::new(&folder, texts).ok());
    let (mut policy, mut faults) = match whole {
        Some(policy) => (policy, Vec::new()),
        None => Policy::salvaged(&folder, texts, &last()?)?,
    };
    if checks_conflicts {
        let warnings = match policy.check_conflicts() {
            Ok(warnings) => warnings,
            Err(_) => {
                let (rest, [conflicts, warnings]) = policy.without_conflicts(&folder, &last()?)?;
                (policy, faults) = (rest, [faults, conflicts].concat());
                warnings
            }
        };
        warnings.iter().for_each(|warning| notes.warn(warning));
    }
    Ok(Items { policy, faults, edited_at })
}

pub fn parse_label(text: &str) -> Result<(String, String)> {
    let pair =
        text.split_once('=').filter(|(key, _)| !key.is_empty() && !text.contains(char::is_control));
    let (key, value) = pair.context("it is not of the form KEY=VALUE")?;
    ensure!(!value.contains([',', '=']), "give each label a --label of its own");
    Ok((key.trim().into(), value.trim().into()))
}

/// The labels by which items select this node. `host` is its full name, unless that is given.
pub fn node_labels(given: &[(String, String)]) -> Result<Labels> {
    let mut labels = Labels::new();
    for (key, value) in given {
        let earlier = labels.insert(key.clone(), value.clone());
        ensure!(earlier.is_none_or(|it| it == *value), "--label gives {key} two values");
    }
    if !labels.contains_key("host") {
        labels.insert("host".into(), host_name::full()?);
    }
    Ok(labels)
}

fn read(path: &Path) -> Result<String> {
    ensure!(fs::metadata(path)?.is_file(), "not a regular file");
    Ok(limited::read_text(path)?)
}
