//! From a directory to a generation, complete or an error. It reaches files, Secrets and feeds
//! only through the destinations that it is given.

pub mod config;
mod excerpt;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guard;
mod progress;
mod proposal;
mod render;
mod resolve;
mod run;
pub mod schedule;
mod source;
pub mod sssd;
#[cfg(test)]
mod testing;

pub use excerpt::Basis;
pub use progress::Progress;
pub use render::has_name;
pub use resolve::ledger;
pub use run::{Entries, Run, Synced};
pub use source::{
    Bounds, Downloads, Follower, Mirrored, Revoked, Snapshot, Sources, Unreachable, check_password,
    report_keys_without_effect,
};
