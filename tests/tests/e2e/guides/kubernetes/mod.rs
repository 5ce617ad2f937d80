//! The guides that need a cluster.

mod from_sunk;
mod kubectl;
mod pods;
