//! The users whom `deny` has shut out of this node: one name a line.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use nsscache_common::access::{denied_names, is_local};
use nsscache_common::{Escaped, has_control};

use crate::state::StateFile;

pub fn names(list: &[u8]) -> BTreeSet<&[u8]> {
    denied_names(list).collect()
}

/// Returns the list with or without `user`, or `None` if it is then empty.
pub fn edited(folder: &Path, user: &[u8], is_denied: bool) -> Result<Option<Vec<u8>>> {
    let shown = Escaped(user);
    ensure!(
        !user.is_empty() && user.trim_ascii() == user && !has_control(user),
        "\"{shown}\" is no user's name"
    );
    ensure!(
        !is_denied || !is_local(user),
        "{shown} is a local account, which no rule of ours shuts out"
    );
    let list = StateFile::deny_list(folder).read()?.unwrap_or_default();
    let mut names = names(&list);
    _ = if is_denied { names.insert(user) } else { names.remove(user) };
    Ok((!names.is_empty()).then(|| bstr::concat(names.into_iter().flat_map(|name| [name, b"\n"]))))
}
