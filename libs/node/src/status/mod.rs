//! How this node is doing, for `status`.

mod policy;
mod summary;

pub use policy::PolicyStatus;
pub use summary::{MapStatus, Status, rough_duration};

#[cfg(test)]
mod tests;
