//! One line of a map, parsed. `docs/reference/files.md` has the rules and how they differ from
//! glibc's.
//!
//! A line arrives with its newline, if it has one, and holds no NUL: [`crate::Text`] has dropped
//! those that do.

mod automount;
mod fields;
mod group;
mod host;
mod netgroup;
mod passwd;
mod shadow;
mod split;
mod sshkey;
mod subid;
mod sudo_rule;

use std::fmt;

use crate::Keys;
pub use automount::Automount;
pub use fields::Names;
pub(crate) use fields::{is_blank, trim};
pub use group::{Group, Gshadow};
pub use host::Host;
pub use netgroup::{Netgroup, NetgroupMember, NetgroupMembers, join_continued_lines};
pub use passwd::Passwd;
pub use shadow::Shadow;
pub use sshkey::Sshkey;
pub use subid::Subid;
pub use sudo_rule::SudoRule;

pub trait Record<'a>: Sized {
    fn parse(line: &'a [u8]) -> Result<Self, Skip>;

    fn keys(&self) -> Keys<'a>;
}

/// Why a line gives no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// An empty line or a comment, which is no fault.
    Comment,
    EmptyName,
    SignedName,
    IndentedName,
    Nul,
    TooLong,
    BadUid,
    BadGid,
    BadNumber,
    TooFewFields,
    TooManyFields,
    CutShort,
    EndsInCr,
    BadKeyList,
    BadRange,
    BadFileName,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Comment => "the line is empty or a comment",
            Self::EmptyName => "the name is empty",
            Self::SignedName => "the name starts with + or -",
            Self::IndentedName => "the name starts with a blank",
            Self::Nul => "the line holds a NUL byte",
            Self::TooLong => "the line is longer than 64 MiB",
            Self::BadUid => "the uid is not a number from 0 to 4294967294",
            Self::BadGid => "the gid is not a number from 0 to 4294967294",
            Self::BadNumber => "an ageing field is not empty, -1 or a number up to 4294967295",
            Self::TooFewFields => "the line has too few fields",
            Self::TooManyFields => "the line has too many fields",
            Self::CutShort => "the last line is cut short: it lacks fields and its newline",
            Self::EndsInCr => "lines end in CR alone; save the file with LF or CRLF",
            Self::BadKeyList => "the key list is malformed or cut short",
            Self::BadRange => "the range is empty, or not within 0 to 4294967294",
            Self::BadFileName => "the first field cannot be part of a file's name",
        })
    }
}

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
