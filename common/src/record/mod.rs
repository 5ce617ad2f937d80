//! One line of a map, parsed. `docs/reference/files.md` has the rules and how they differ from
//! glibc's.
//!
//! A line arrives with its newline, if it has one, and holds no NUL: [`crate::Text`] has dropped
//! those that do.

mod automount;
mod fields;
mod group;
mod host;
mod keys;
mod netgroup;
mod passwd;
mod shadow;
mod shutout;
mod skip;
mod split;
mod sshkey;
mod subid;
mod sudo_rule;

pub use automount::Automount;
pub use fields::Names;
pub(crate) use fields::{is_blank, trim};
pub use group::{Group, Gshadow};
pub use host::Host;
pub use keys::{Key, Keys, Record};
pub use netgroup::{Netgroup, NetgroupMember, NetgroupMembers, join_continued_lines};
pub use passwd::Passwd;
pub use shadow::Shadow;
pub use shutout::Shutout;
pub use skip::Skip;
pub use sshkey::Sshkey;
pub use subid::Subid;
pub use sudo_rule::SudoRule;

/// The name that `line` starts with, even if the rest of it is no record.
pub fn claimed_name(line: &[u8]) -> &[u8] {
    trim(line).split(|&byte| byte == b':').next().unwrap_or_default()
}

/// The first line of `text`, with its newline.
#[inline]
pub fn first_line(text: &[u8]) -> &[u8] {
    memchr::memchr(b'\n', text).and_then(|end| text.get(..=end)).unwrap_or(text)
}

/// Each line of `text`, with its newline.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = first_line(text);
        text = text.get(line.len()..)?;
        (!line.is_empty()).then_some(line)
    })
}
