//! This machine: its maps and their indexes, its login settings and policy, and its homes.

pub mod access;
pub mod home;
pub mod maps;
pub mod policy;
pub mod replace;
pub mod setup;
pub mod system;

/// Hears what the operator should know of work that goes on regardless.
pub trait Notes {
    fn tell(&self, news: &str);

    fn complain(&self, problem: &str);
}
