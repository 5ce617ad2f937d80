//! Printing that goes on when the reader has gone, so that `| head` cannot leave work half done.

use std::path::Path;

use nsscache_common::Escaped;

macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

macro_rules! warn_on_stderr {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all((format!($($argument)*) + "\n").as_bytes());
    }};
}

pub(crate) use {say, warn_on_stderr as warn};

pub fn shown(path: &Path) -> String {
    Escaped::path(path).to_string()
}
