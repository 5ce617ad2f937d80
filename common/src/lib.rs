//! Reading nsscache's maps: their records, their index, and looking a key up in them.
//!
//! This code runs inside other people's processes. On the paths that the NSS module takes it
//! must not panic, wait for a lock, keep a descriptor, or allocate without checking.

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::print_stderr,
    clippy::print_stdout,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod access;
mod activity;
pub mod clock;
mod enumeration;
mod error;
mod escaped;
pub mod image;
pub mod index;
pub mod key_line;
pub mod key_list;
pub mod limited;
pub mod lock_file;
mod map;
mod map_file;
mod mapping;
mod memory;
mod ownership;
mod places;
pub mod record;
pub mod scan;
mod skipped;
mod sort;
mod stamp;
mod store;
mod text;
mod user_keys;
mod versions;

pub use enumeration::Enumeration;
pub use error::{Error, Result};
pub use escaped::{Escaped, backslashed, count, has_control, shown, without_controls};
pub use map::{About, Map};
pub use map_file::MapFile;
pub use memory::Buffer;
pub use ownership::check_ownership;
pub use places::{DIR_VARIABLE, Place, Places, SPARE_INDEX_FOLDER};
pub use record::{Key, Keys};
pub use skipped::{Skipped, skipped_lines};
pub use stamp::{Stamp, is_world_readable};
pub use store::{Method, Store};
pub use text::{Piece, Text};
pub use user_keys::UserKeys;

/// The largest map that is read. Offsets into its text fit in 32 bits.
pub const MAX_MAP_BYTES: u64 = 4 << 30;

/// The longest line that is read, not counting its newline.
pub const MAX_LINE_BYTES: usize = 64 << 20;
