//! Reading the maps and their indexes. Nothing here writes.

pub mod entries;
pub mod folders;
pub mod index_state;
