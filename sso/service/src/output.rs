//! Printing that goes on when the reader has gone, and in which no text can forge a line.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;
use nsscache_common::without_controls;

static PROGRAM: OnceLock<&str> = OnceLock::new();

/// Runs a program's work, which says whether all is well.
pub fn run(program: &'static str, work: impl FnOnce() -> Result<bool>) -> ExitCode {
    PROGRAM.get_or_init(|| program);
    let is_well = work().unwrap_or_else(|error| {
        log(&format!("{error:#}"));
        false
    });
    if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn program() -> &'static str {
    PROGRAM.get().unwrap_or(&"")
}

pub fn say(line: &str) {
    let _ = io::stdout().write_all(&one_line(line));
}

pub fn log(message: &str) {
    let _ = io::stderr().write_all(&one_line(&format!("{}: {message}", program())));
}

pub fn warning(message: &str) {
    log(&format!("warning: {message}"));
}

fn one_line(text: &str) -> Vec<u8> {
    [&*without_controls(text.as_bytes()), b"\n"].concat()
}

/// Logs a lasting fault once, and then its end.
#[derive(Default)]
pub struct FaultLog(Option<String>);

impl FaultLog {
    pub fn note(&mut self, fault: Option<String>, recovery: &str) {
        if fault != self.0 {
            log(fault.as_deref().unwrap_or(recovery));
            self.0 = fault;
        }
    }
}
