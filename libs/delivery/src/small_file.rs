//! Keys and tokens, as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::{is_world_readable, shown};
use nsscache_net::Warn;

const MAX_BYTES: u64 = 1 << 20;

pub fn read(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "larger than the limit of 1 MiB");
        ensure!(!bytes.contains(&0), "encoded as UTF-16, or not text; save it as UTF-8");
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    };
    read().with_context(|| shown(path))
}

pub fn read_word(path: &Path) -> Result<String> {
    let word = read(path)?.trim().to_owned();
    let is_word = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_word, "{}: not one word of ASCII", shown(path));
    Ok(word)
}

pub fn warn_if_open(path: &Path, secret: &str, warn: Warn<'_>) {
    if is_world_readable(path) {
        warn(&format!(
            "{0} holds {secret}, and every user can read it; chmod o-r {0}",
            shown(path)
        ));
    }
}
