//! Installing a generation of maps, with their indexes and the files that are derived from them.
//!
//! `generation` does the work. `sync`, `pull` and `parts` adapt it to where a generation comes from.

pub mod derived;
mod generation;
pub mod indexer;
pub mod parts;
pub mod pull;
pub mod sync;
pub mod watcher;
