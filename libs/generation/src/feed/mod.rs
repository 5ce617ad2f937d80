//! The files of a feed, as bytes. `docs/reference/feed-format.md` has their format.

mod manifest;
mod pack;
mod passwords;
mod patch;
mod revocations;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

pub use manifest::{Kind, Link, Listed, Manifest};
pub use pack::Pack;
pub use passwords::without_hashes;
pub use revocations::Revocations;

const FORMAT: u64 = 1;

/// What the texts of one generation may add up to. A million users take a tenth of it.
const MAX_TEXT_BYTES: u64 = 4 << 30;

pub fn sha256(bytes: &[u8]) -> String {
    HEXLOWER.encode(&Sha256::digest(bytes))
}
