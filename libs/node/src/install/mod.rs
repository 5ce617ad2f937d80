//! Installing a generation of maps, with their indexes and the files that are derived from them.
//!
//! `installer` replaces the texts. `sync`, `pull` and `parts` call it, each for one origin of a
//! generation.

pub mod derived;
pub mod indexer;
mod installer;
pub mod parts;
pub mod pull;
pub mod sync;
pub mod sync_files;
pub mod watcher;

#[cfg(test)]
mod tests;
