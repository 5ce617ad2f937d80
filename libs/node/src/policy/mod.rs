//! Putting a policy in force on this node, keeping it so, and shutting single users out.

mod capabilities;
mod control_plane;
mod enforcer;
mod from_feed;
mod items;
mod login;
mod render;
mod status;

pub use crate::state::policy::Kubernetes;
pub use crate::status::PolicyStatus;
pub(crate) use enforcer::plan_removing;
pub use enforcer::{Applied, Enforcer};
pub use from_feed::FeedPolicy;
pub use items::{
    node_labels, parse_label, read_checked_items, read_items, salvage_items, warn_of_unknown_names,
};
pub use nsscache_generation::policy::LastItems;
pub use render::Rules;
