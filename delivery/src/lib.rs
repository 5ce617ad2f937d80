//! Getting a generation to other machines.

pub mod kubernetes;
