//! The files in which our programs keep state between runs, and the locks that guard them.

pub mod downloads;
pub mod lock;
pub mod names;
pub mod outcome;
pub mod running;
