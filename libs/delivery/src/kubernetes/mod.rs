//! Delivering the maps as Secrets, which the kubelets carry to the pods.

mod api;
mod layout;
mod ledger;
mod published;
mod publisher;
mod secrets;

pub use api::Connection;
pub use layout::{Layout, check_name};
pub use secrets::{Secrets, Stored};
