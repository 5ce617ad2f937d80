//! What each run has changed, and the way back to an earlier generation.
//! `docs/reference/history.md` has the format.

mod rollback;
mod runs;
#[cfg(test)]
mod tests;

pub use rollback::{limit, undo};
pub use runs::{Edit, Run, RunKind, edits_of, net_edits, parse_runs, to_text};
