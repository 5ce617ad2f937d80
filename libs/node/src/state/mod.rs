//! The files in which our programs keep state between runs, and the locks that guard them.

pub mod enabled;
mod file;
pub mod history;
pub mod lock;
pub mod outcome;
pub mod policy;
pub mod publisher;
pub mod running;
pub mod serial;
pub mod sessions;
pub mod slurm;
pub mod surge;
pub mod timestamps;

pub(crate) use file::{
    APPLIED_ITEMS, APPLIED_POLICY, AUTOMOUNT_FILES, DENY_LIST, GRANTED, LAST_PULL, LEDGER,
    LOGIN_RULES, REVOKED, SESSIONS, SHARED,
};
pub use file::{StateFile, is_state_file};

#[cfg(test)]
mod tests;
