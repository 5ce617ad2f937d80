//! Reading keys, tokens and CA certificates, as people save them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::limited::{MAX_TEXT_BYTES, read_file, without_bom};
use nsscache_common::{is_world_readable, shown};
use nsscache_net::Warn;

/// A key's comment can be in any encoding.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read_file(path, MAX_TEXT_BYTES).with_context(|| shown(path))?;
    Ok(String::from_utf8_lossy(without_bom(&bytes).with_context(|| shown(path))?).into())
}

pub fn read_word(path: &Path) -> Result<String> {
    let word = read_text(path)?.trim().to_owned();
    let is_word = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_word, "{}: not one word of ASCII", shown(path));
    Ok(word)
}

pub fn warn_if_world_readable(path: &Path, secret: &str, warn: Warn<'_>) {
    if is_world_readable(path) {
        let path = shown(path);
        warn(&format!("{path} holds {secret}, and every user can read it; chmod o-r {path}"));
    }
}
