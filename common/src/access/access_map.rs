//! The words of the access map. A rule admits her if its id is on her line, on a line of this node and on
//! a line of the service.

/// Each starts the name of a line, which goes on in lower case. No user's name holds a slash.
pub const HOST: &[u8] = b"/host/";
pub const SERVICE: &[u8] = b"/service/";

/// The name of every host and of every service, and the id of the rule that has both.
pub const EVERY: &[u8] = b"*";

/// Each starts a word on a user's line that says how her password is checked. The rest is percent-encoded.
pub const PRINCIPAL: &[u8] = b"principal=";
pub const DN: &[u8] = b"dn=";

pub fn is_a_rule(word: &[u8]) -> bool {
    !word.contains(&b'=')
}
