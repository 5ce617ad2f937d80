//! Whose work may be ended: the decision asked by uid, and the guard against ending too many users'.

mod sample;
mod standing;
mod surge;
#[cfg(test)]
mod tests;

pub use sample::Sample;
pub use standing::{Revoked, Standing, is_reserved, resolve, stamps};
pub use surge::Guard;
