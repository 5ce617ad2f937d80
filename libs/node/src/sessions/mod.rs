//! Ending what a user runs on this node. `docs/reference/sessions.md` has the rules.
//!
//! `process` reads the kernel's facts, `choice` says what is hers, `ending` acts on that, and `sweep`
//! does so by itself for those whom the decision shuts out.

mod choice;
mod daemon;
mod ending;
mod named;
mod namespace;
mod neighbours;
mod process;
mod signals;
mod sweep;
mod terminal;
#[cfg(test)]
mod tests;

pub use ending::Outcome;
pub use named::end_user;
pub use sweep::{Sweeper, Swept};
