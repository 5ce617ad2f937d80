//! Holding back absences that are too many to be believed, while all else goes out.
//!
//! A directory states some things: that a user is locked, or who is in a group. Others are only
//! absent, and a broken filter or a lost right looks just the same. Only those come to a guard.

mod accounts;
mod batch;
mod facts;
mod history;
mod holds;
mod judge;
mod lines;
mod members;
mod report;
#[cfg(test)]
mod tests;
mod texts;
mod values;

pub use batch::{Batch, is_too_many};
pub use facts::Facts;
pub use history::LossHistory;
pub use holds::{Holds, Kind, Subject};
pub use judge::{Guard, Limits, MAX_REMOVED_PERCENT, Names};
pub use members::{KeptMembers, hold_members};
pub use report::Held;
pub use texts::{deliver, hold_all, locked_in, shut_out_in};
pub use values::hold_values;
