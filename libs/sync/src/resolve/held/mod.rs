//! The users and groups that keep their last lines, because a guard holds what would become of them
//! or the server has an older version. Such an entry can still be locked, and lose a key.

mod entries;
mod groups;
mod last;
mod locks;
mod restore;
mod review;
mod users;

pub use entries::{UNKNOWN_ORIGIN, hold_older, restore_claim};
pub use groups::hold_groups;
pub use review::review;
pub use users::hold_users;
