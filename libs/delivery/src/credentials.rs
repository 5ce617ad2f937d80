//! Reading keys, tokens and CA certificates, as people save them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::{is_world_readable, limited, shown};
use nsscache_net::Warn;
use nsscache_net::tls::Trust;

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = limited::read_file(path, 1 << 20).with_context(|| shown(path))?;
    ensure!(
        !bytes.contains(&0),
        "{}: encoded as UTF-16, or not text; save it as UTF-8",
        shown(path)
    );
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

pub fn read_word(path: &Path) -> Result<String> {
    let word = read_text(path)?.trim().to_owned();
    let is_word = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_word, "{}: not one word of ASCII", shown(path));
    Ok(word)
}

/// With no file, the system's roots count.
pub fn read_trust(ca_file: Option<&Path>) -> Result<Trust> {
    let Some(file) = ca_file else { return Ok(Trust::system()) };
    Trust::only(ca_file, None).with_context(|| shown(file))
}

pub fn warn_if_world_readable(path: &Path, secret: &str, warn: Warn<'_>) {
    if is_world_readable(path) {
        let path = shown(path);
        warn(&format!("{path} holds {secret}, and every user can read it; chmod o-r {path}"));
    }
}
