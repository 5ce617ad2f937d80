//! Whether a user may come in. Every door asks [`decide`], and only words the reason that it gets.
//! The module never asks, so no rule changes what `getent` answers.

mod checks;
mod clash;
mod decision;
mod facts;
mod files;
mod outcomes;
mod request;
pub mod rules;
mod state;
#[cfg(test)]
mod tests;
mod verdict;

pub use decision::{Door, decide};
pub use facts::{Account, Clash, Fact, Facts, Groups, age_of_maps};
pub use files::{Files, each_local_line, is_local, name_if_member};
pub use request::User;
pub use state::{
    DENIED, FOLDER, OUTCOMES, RULES, denied_names, folder_for, folder_of_rules,
    folders_for_services, is_standard_folder, read_at, read_denied, read_file,
};
pub use verdict::{Admission, Permission, Refusal, Staleness};
