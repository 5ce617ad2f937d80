//! Getting a generation to other machines.

pub mod feed;
pub mod kubernetes;
mod small_file;
