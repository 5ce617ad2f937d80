//! Refusing a run that loses more than is to be believed.

pub mod history;
pub mod shares;
