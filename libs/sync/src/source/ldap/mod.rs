//! The LDAP source.

mod attributes;
pub mod ber;
pub mod dn;
pub mod entry;
mod fetch;
pub mod filter;
pub mod follow;
#[cfg(feature = "gssapi")]
mod gssapi;
mod identities;
mod job;
mod other_maps;
mod reply;
mod schema;
mod search;
mod server;
mod session;
mod state;
#[cfg(test)]
mod tests;
mod times;
mod tls;
mod uri;

pub use fetch::{Servers, combine, fetch, further_maps};
