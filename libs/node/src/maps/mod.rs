//! The maps' files: reading, indexing and replacing them.

pub mod downloads;
mod drafts;
pub mod entries;
pub mod files;
pub mod folders;
pub mod health;
pub mod index_state;
pub mod indexer;
pub mod installer;
pub mod lock;
pub mod outcome;
pub mod receiving;
pub mod running;
pub mod status;
pub mod watcher;
