use std::fmt;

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
