//! The parts of the command line that are there for those who come from nsscache.

pub mod status;
#[cfg(test)]
mod tests;
pub mod verify;
