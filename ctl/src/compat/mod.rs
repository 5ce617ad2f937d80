//! The parts of the command line that are there for those who come from nsscache.

pub mod timestamps;
pub mod verify;
