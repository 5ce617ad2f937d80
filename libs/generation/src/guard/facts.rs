//! What a guard may know beyond the texts.

use nsscache_common::Map;

use super::holds::Kind;
use crate::{Contents, Entry};

/// The defaults are those of a publisher that knows nothing.
pub trait Facts {
    /// Whether the user is locked, so that her keys and memberships go with her.
    fn is_shut_out(&self, user: &[u8]) -> bool;

    /// The directories that answer for the map in this run.
    fn directories(&self, _: Map) -> Vec<&str> {
        vec![""]
    }

    fn directory_of(&self, _: Map, _name: &[u8]) -> &str {
        ""
    }

    fn directory_of_member(&self, _: Map, _group: &[u8], _member: &[u8]) -> &str {
        ""
    }

    fn is_written(&self, _: Map) -> bool {
        true
    }

    /// Whether another guard has dealt with all that this destination would lose.
    fn has_judged(&self, _: &Contents) -> bool {
        false
    }

    /// Whether another guard has dealt with what becomes of this old entry.
    fn is_judged(&self, _: Map, _old: &Entry<'_>) -> bool {
        false
    }

    /// Whether this value of the user's is known to go on purpose.
    fn is_meant(&self, _: Kind, _user: &[u8]) -> bool {
        false
    }

    /// Whether the entry behind the user's line in this map is known to be as the last run saw it.
    fn is_unchanged(&self, _: Map, _user: &[u8]) -> bool {
        false
    }

    fn is_reconfigured(&self, _directory: &str, _: Map) -> bool {
        false
    }

    /// Whether an empty sudoers map has roles behind it, which only grant nothing.
    fn has_sudo_roles(&self) -> bool {
        false
    }

    fn objection_to_lost_members(&self, _directory: &str) -> Option<String> {
        None
    }

    /// The likely cause of an empty map.
    fn hint(&self, _directory: &str, _: Map) -> Option<&str> {
        None
    }
}
