//! `nsscache-authkeys`: sshd's `AuthorizedKeysCommand` for `sshkey.cache`.

// Rust's own start-up reads /proc and sets up a signal stack, on every key that sshd tries.
#![cfg_attr(not(test), no_main)]

mod deadline;
mod filter;
mod gather;
mod local_account;
mod options;
mod syslog;
mod worker;

use std::ffi::c_int;
use std::io::{stderr, stdout};

use deadline::{Deadline, Failure};
use gather::Report;
use nsscache_common::Escaped;
use options::{Options, Request};
use syslog::Severity;

const EXIT_FAILURE: c_int = 1;
const EXIT_USAGE: c_int = 2;

/// Linux allows no longer login name, and a longer line might not reach the log.
const MAX_LOGGED_NAME: usize = 256;

#[allow(unsafe_code, reason = "the C entry point")]
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> c_int {
    let request = options::parse(lexopt::Parser::from_env());
    let deadline = Deadline::start(match &request {
        Ok(Request::Keys(options)) => options.timeout,
        _ => options::DEFAULT_TIMEOUT,
    });
    match request {
        Ok(Request::Keys(options)) => print_keys(&options, &deadline),
        Ok(Request::Show(text)) => match deadline.write_all(stdout(), text.as_bytes()) {
            Ok(()) => 0,
            Err(_) => EXIT_FAILURE,
        },
        Err(error) => {
            let problem = format!("{error}; see --help");
            syslog::send(Severity::Error, &format!("usage: {problem}"));
            complain(&problem, &deadline);
            EXIT_USAGE
        }
    }
}

fn print_keys(options: &Options, deadline: &Deadline) -> c_int {
    let mut report = worker::run(deadline, || gather::gather(options))
        .unwrap_or_else(|failure| Report::failed(format!("reading the cache: {failure}")));
    let mut unwritten = report.keys.as_slice();
    match deadline.write(stdout(), &mut unwritten) {
        // sshd may stop reading at a match, and would cancel that match for a failure.
        Ok(()) | Err(Failure::System(nix::errno::Errno::EPIPE)) => {}
        Err(failure) => {
            (report.failed, report.problem) = (true, format!("printing the keys: {failure}"))
        }
    }
    let count_lines = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
    let printed = count_lines(&report.keys) - count_lines(unwritten);

    let user = Escaped(&options.user[..options.user.len().min(MAX_LOGGED_NAME)]);
    let millis = deadline.elapsed().as_secs_f64() * 1e3;
    let mut line = format!("user=\"{user}\" keys={printed} via={} time={millis:.2}ms", report.via);
    let severity = match (report.failed, report.problem.is_empty()) {
        (true, _) => Severity::Error,
        (false, false) => Severity::Warning,
        (false, true) => Severity::Info,
    };
    if !report.problem.is_empty() {
        line = format!("{line}: {}", report.problem);
        complain(&report.problem, deadline);
    }
    syslog::send(severity, &line);
    if report.failed { EXIT_FAILURE } else { 0 }
}

fn complain(problem: &str, deadline: &Deadline) {
    // There is nowhere left to report a failure of this.
    let _ = deadline.write_all(stderr(), format!("nsscache-authkeys: {problem}\n").as_bytes());
}
