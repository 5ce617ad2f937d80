//! What has to change in Slurm. It asks Slurm nothing and changes nothing, other than the record.
//!
//! The record says what a step is about to overwrite before the step is taken, and forgets it only once
//! Slurm shows that it is back. So a run may stop anywhere.

mod accounts;
mod cases;
mod jobs;
#[cfg(test)]
mod tests;
mod users;

pub use accounts::plan_accounts;
pub use cases::{Limits, Review};
pub use jobs::plan_jobs;
pub use users::Planner;
