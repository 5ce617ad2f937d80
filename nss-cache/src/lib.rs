//! `libnss_cache.so.2`: the C boundary between glibc and `nsscache-common`.

#![allow(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::print_stderr,
    clippy::print_stdout,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod database;
mod entry;
mod environment;
mod exports;
mod guest;
mod initgroups;
mod listing;
mod lookup;
mod netgroup;
mod packer;
#[cfg(test)]
mod referee;
