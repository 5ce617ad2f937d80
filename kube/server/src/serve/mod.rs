//! The two ways to put the directory in front of an API server.

mod headers;
pub mod proxy;
pub mod webhook;
