//! Messages to the user.

use std::io::{self, Write};

/// Standard output is kubectl's. What an issuer says must not act on the terminal.
pub fn tell(line: &str) {
    let _ = io::stderr().write_all((line.replace(char::is_control, " ") + "\n").as_bytes());
}
