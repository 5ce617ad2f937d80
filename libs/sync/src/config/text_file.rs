//! Reading text as editors save it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::limited;

/// The limit on a file, and on a value once each `%(key)s` in it is replaced.
pub const MAX_BYTES: u64 = 1 << 20;

const NOT_TEXT: &str = "encoded as UTF-16, or not text; save it as UTF-8";

/// Drops a byte order mark, and refuses what cannot be text.
pub fn without_bom(bytes: &[u8]) -> Result<&[u8]> {
    ensure!(!bytes.contains(&0), NOT_TEXT);
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// Reads a small file of settings or a secret, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(limited::read_file(path, MAX_BYTES)?).ok();
    let text = text.filter(|text| !text.contains('\0')).context(NOT_TEXT)?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
