//! What `nsscache-kube` and `nsscache-ssh-ca` share: from a token to a user whom the decision admits, and
//! serving with TLS within limits.

pub mod counters;
pub mod flags;
pub mod identity;
pub mod output;
pub mod serve;
mod token;
