//! Putting a policy in force on this node, keeping it so, and shutting single users out.

mod bindings;
mod capabilities;
mod comparison;
mod control_plane;
mod enforcer;
mod for_kubectl;
mod from_feed;
mod items;
mod login;
mod meaning;
mod render;
mod status;

pub use crate::state::policy::{Bindings, Kubernetes};
pub use crate::status::PolicyStatus;
pub(crate) use capabilities::{Capabilities, why_sshd_skips_pam};
pub use comparison::compare;
pub(crate) use enforcer::parts::{SUDOERS, plan_removing};
pub use enforcer::{Applied, Enforcer};
pub use for_kubectl::Rules;
pub use from_feed::FeedPolicy;
pub use items::{node_labels, parse_label, read_checked_items, read_items, salvage_items};
pub use meaning::check_meaning;
pub use nsscache_generation::policy::LastItems;
