//! The rows of the decision's table. No check knows at which door it runs.

mod account;
mod clashes;
mod denials;
mod limits;

pub use account::{local_account, not_in_maps, not_in_shadow, root, shut_out};
pub use clashes::{clash_of_group, clash_of_user, granted_to_another};
pub use denials::{denied, denied_by_hand};
pub use limits::{
    access_map, host_attribute, no_rules, not_allowed, only_ssh_limited, past_max_age,
    pending_policy,
};

use super::request::Request;
use super::verdict::Outcome;

pub type Check = for<'a> fn(&Request<'a, '_>) -> Outcome<'a>;
