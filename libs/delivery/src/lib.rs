//! Getting a generation to other machines.

mod credentials;
pub mod feed;
pub mod kubernetes;
pub mod publication;
