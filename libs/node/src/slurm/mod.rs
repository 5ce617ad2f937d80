//! Making Slurm's users, accounts and jobs follow the maps. `docs/reference/slurm.md` has the rules.
//!
//! `directory` and `observed` read the two sides, `plan` compares them and touches nothing, and `run`
//! repeats that and the `steps` until they agree.

mod directory;
mod observed;
mod plan;
mod run;
mod settings;
mod steps;

pub use run::{Options, run};
pub use settings::Settings;
