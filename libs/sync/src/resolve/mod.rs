//! Who holds which name and id, and who is in which group.

pub mod groups;
pub mod ledger;
pub mod limits;
mod members;
pub mod merge;
pub mod previous;
pub mod users;
