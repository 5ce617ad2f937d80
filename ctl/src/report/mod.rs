//! What the verbs print, and what they put in the audit trail.

pub mod audit;
pub mod changes;
pub mod console;
pub mod edits;
pub mod fleet;
pub mod output;
pub mod repeats;
pub mod status;
