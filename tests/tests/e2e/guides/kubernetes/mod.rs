//! The guides that need a cluster.

mod cloud_directory;
mod from_sunk;
mod kubectl;
mod pods;
