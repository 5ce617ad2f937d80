//! Reading the directories, once or as they change. Nothing here decides which entries count.

mod background;
mod bounds;
pub(crate) mod directory;
mod effects;
mod entra;
mod follower;
pub(crate) mod id_mapping;
pub(crate) mod ldap;
pub(crate) mod list;
pub mod locks;
pub(crate) mod map_files;
pub(crate) mod mirrored;
pub(crate) mod mounts;
mod parallel;
mod plan;
pub(crate) mod reasons;
pub(crate) mod rest;
mod revoked;
pub(crate) mod scim;
mod snapshot;
#[cfg(test)]
mod tests;

pub(crate) use background::StillReading;
pub use bounds::Bounds;
pub use effects::report_keys_without_effect;
pub use follower::Follower;
pub use ldap::check_password;
pub use ldap::follow::Unreachable;
pub use map_files::Downloads;
pub use mirrored::Mirrored;
pub use revoked::Revoked;
pub use snapshot::{Snapshot, Sources};
