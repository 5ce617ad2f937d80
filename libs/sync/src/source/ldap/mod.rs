//! The LDAP source.

mod attributes;
pub mod ber;
mod discovery;
pub mod dn;
pub mod entry;
mod fetch;
pub mod filter;
pub mod follow;
#[cfg(feature = "gssapi")]
mod gssapi;
mod hbac;
mod identities;
mod job;
mod other_maps;
mod password;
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
mod wire;

pub use fetch::{Servers, combine, fetch, further_maps};
pub use password::check_password;
