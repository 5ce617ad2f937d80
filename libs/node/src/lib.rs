//! This machine: its maps and their indexes, its login settings and policy, and its homes.

pub mod check;
pub mod comparison;
pub mod doctor;
pub mod export;
pub mod fs;
pub mod health;
pub mod homes;
pub mod install;
pub mod maps;
pub mod nscd_server;
pub mod policy;
pub mod refusals;
pub mod revoked;
pub mod sessions;
pub mod settings;
pub mod slurm;
pub mod state;
pub mod status;
pub mod system;
pub mod upkeep;

/// Passes complaints on as warnings, and keeps the news to itself.
pub struct Warnings<'a>(pub &'a dyn Fn(&str));

impl Notes for Warnings<'_> {
    fn tell(&self, _: &str) {}

    fn complain(&self, problem: &str) {
        self.0(problem.trim_start_matches("warning: "));
    }
}

/// Hears what the operator should know of work that goes on regardless.
pub trait Notes {
    fn tell(&self, news: &str);

    fn complain(&self, problem: &str);

    fn warn(&self, warning: &str) {
        self.complain(&format!("warning: {warning}"));
    }
}
