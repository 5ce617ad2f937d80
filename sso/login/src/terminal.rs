//! Messages to the user.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

/// Standard output is not the user's. What a server says must not act on the terminal.
pub fn tell(line: &str) {
    let _ = io::stderr().write_all((line.replace(char::is_control, " ") + "\n").as_bytes());
}

pub fn end(program: &str, outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    tell(&format!("{program}: {error:#}"));
    ExitCode::FAILURE
}
