//! TLS, one HTTP client, and retries.

pub mod http;
pub mod jwt;
pub mod pod;
mod retry;
pub mod s3;
pub mod srv;
pub mod stream;
pub mod tls;

use std::net::IpAddr;

pub use retry::{Deadline, Failure, Retry};

/// Is called with what the operator should know even if the work succeeds.
pub type Warn<'a> = &'a (dyn Fn(&str) + Sync);

/// Whether `host` names this machine.
pub fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// The value of the first of these environment variables that is set and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}
