//! Whether a user may come in. Every door asks [`decide`], and only words the reason that it gets.
//! The module never asks, so no rule changes what `getent` answers.

pub mod access_map;
pub mod authority;
mod checks;
mod clash;
mod decision;
mod facts;
mod files;
pub mod names;
pub mod netgroups;
mod outcomes;
mod request;
pub mod rules;
mod shadow;
mod state;
#[cfg(test)]
mod tests;
mod verdict;

pub use clash::{Clash, ClashKind, Local};
pub use decision::{Door, decide};
pub use facts::{Account, Fact, Facts, Groups, Unreadable, age_of_maps, check_maps};
pub use files::Files;
pub use request::User;
pub use shadow::{End, Ends, public_ends_path};
pub use state::{
    DENIED, FEED_DENIED, FEED_SHUT_OUT, FOLDER, GRANTED, OUTCOMES, REVOKED, RULES, SHARED,
    denied_names, folder_for, folder_of_rules, folders_for_services, is_standard_folder,
    listed_after, read_at, read_file, read_lists,
};
pub use verdict::{Admission, Permission, Refusal, Staleness};
