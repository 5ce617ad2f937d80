//! How this node is doing, for `status`, `check` and `doctor`.

pub mod health;
mod summary;

pub use summary::{MapStatus, Status, rough_duration};
