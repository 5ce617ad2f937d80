//! Delivering the maps as a signed feed: plain files, which a web server or a bucket carries.

mod bucket;
mod folder;
mod keys;
mod pruning;
mod publisher;
mod puller;
mod route;
mod store;
mod web;

pub use keys::{SigningKey, Trusted};
pub use publisher::{Feed, Published};
pub use puller::{Pulled, Puller};
pub use store::Address;
pub use web::Credentials;

const MANIFEST: &str = "manifest";
const MAX_MANIFEST_BYTES: u64 = 64 << 10;

/// The folder of the snapshots and deltas.
const FILES: &str = "files";
