//! Writing files safely: atomic replacement, owners and modes, and changes that can be undone.

mod access;
pub mod changes;
mod replace;

pub use access::{ACL, FileAccess};
pub use replace::{
    Draft, create_folder, folder_of, read_if_present, remove_if_present, remove_stale_drafts,
    replace,
};
