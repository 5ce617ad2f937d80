//! Delivering the maps as a signed feed: plain files, which a web server or a bucket carries.

mod address;
mod bucket;
mod destination;
mod download;
mod folder;
mod keys;
mod memory;
mod policy;
mod pruning;
mod publisher;
mod puller;
mod reports;
mod requests;
mod rivals;
mod steered;
mod steering;
mod store;
#[cfg(test)]
mod tests;
mod web;

pub use address::Address;
pub use keys::{SigningKey, Trusted};
pub use publisher::{Feed, Published};
pub use puller::{Pulled, Puller, present_manifest, present_policy};
pub use reports::{Fleet, NodeState, Problem, Reporter};
pub use requests::Credentials;
