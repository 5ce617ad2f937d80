//! The shape of the source: which crate may use which, and that no modules import in a circle.

mod crates;
mod imports;
