//! What a node and a publisher ask of the place that holds a feed.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = "manifest";
pub const MAX_MANIFEST_BYTES: u64 = 64 << 10;

/// The folder of the snapshots, deltas and policies.
pub const FILES: &str = "files";

/// How long all the files of one generation may take to arrive.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);

/// How long a mirror may be silent, and the time that it has for the smallest file.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Tells one version of a file from the next, as in HTTP's conditional requests.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Validator {
    Etag(String),
    LastModified(String),
}

pub struct FileRequest<'a> {
    /// It starts at the feed's root.
    pub path: &'a str,
    pub max_bytes: u64,
    /// The version that the reader has already.
    pub unless: Option<&'a Validator>,
    pub deadline: Instant,
    /// Whether a cache may answer, since the file never changes.
    pub may_be_cached: bool,
    /// What a web server is told besides.
    pub headers: &'a [(&'a str, &'a str)],
}

impl<'a> FileRequest<'a> {
    pub fn new(path: &'a str, max_bytes: u64) -> Self {
        Self {
            path,
            max_bytes,
            unless: None,
            deadline: Instant::now() + TIME_LIMIT,
            may_be_cached: false,
            headers: &[],
        }
    }
}

pub enum Fetched {
    Unchanged,
    Missing,
    TooLarge,
    File(Vec<u8>, Option<Validator>),
}

pub trait Source {
    fn get(&mut self, request: &FileRequest<'_>) -> Result<Fetched>;
}

/// Each write is made whole or not at all.
pub trait Store: Source {
    fn put(&mut self, path: &str, content: &[u8]) -> Result<()>;

    /// Says whether the manifest was still `expected`, and so has been replaced.
    fn swap_manifest(&mut self, expected: Option<&Validator>, content: &[u8]) -> Result<bool>;

    /// The names in the folder [`FILES`].
    fn list(&mut self) -> Result<Vec<String>>;

    fn delete(&mut self, path: &str) -> Result<()>;
}
