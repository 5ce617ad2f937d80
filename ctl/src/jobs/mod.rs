//! The work for which a verb connects several libraries that may not use each other.

pub mod follow;
pub mod publish;
pub mod pull;
pub mod sync;
