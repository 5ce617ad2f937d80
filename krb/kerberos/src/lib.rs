//! The boundary to MIT Kerberos. No well-kept crate renews or forwards a ticket.

#![allow(unsafe_code)]

mod cache;
mod context;
mod gss;
mod kdc;
mod keytab;
mod password;
mod ticket;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/kerberos.rs"));
}

pub use cache::Cache;
pub use context::{Kerberos, Principal};
pub use gss::{Acceptor, Initiator, Session};
pub use keytab::Keytab;
pub use ticket::Ticket;
