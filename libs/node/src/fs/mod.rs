//! Writing files safely: atomic replacement, owners and modes, and changes that can be undone.

mod access;
pub mod changes;
mod paths;
mod replace;
pub mod space;

pub use access::{ACL, FileAccess};
pub use paths::{
    create_folder, exists_and_is_trusted, folder_of, is_read_only, is_replaceable, read_if_present,
    read_plain, read_trusted, remove_if_present, secure_folder,
};
pub use replace::{Draft, remove_stale_drafts, replace};
