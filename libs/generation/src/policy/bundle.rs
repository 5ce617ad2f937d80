//! Each item's text by its file's name, as a feed carries them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Bundle {
    format: u64,
    items: BTreeMap<String, String>,
}

pub fn of(items: BTreeMap<String, String>) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Bundle { format: FORMAT, items })?)
}

pub fn texts_of(bundle: &[u8]) -> Result<BTreeMap<String, String>> {
    crate::check_format(bundle, FORMAT, "a policy")?;
    Ok(serde_json::from_slice::<Bundle>(bundle).context("not a policy")?.items)
}
