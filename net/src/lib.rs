//! TLS, one HTTP client, and retries.

pub mod http;
mod retry;
pub mod tls;

pub use retry::{Failure, Retry};

/// Hears what the operator should know even if the work succeeds.
pub type Warn<'a> = &'a (dyn Fn(&str) + Sync);
