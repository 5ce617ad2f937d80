//! `nsscache-authkeys`: sshd's `AuthorizedKeysCommand` for `sshkey.cache`.

// Rust's own start-up reads /proc and sets up a signal stack, on every key that sshd tries.
#![cfg_attr(not(test), no_main)]

mod deadline;
mod filter;
mod gather;
mod log;
mod options;
mod other;
mod worker;

use std::ffi::c_int;
use std::fmt::Arguments;
use std::io::stdout;

use deadline::{Deadline, Failure};
use gather::{gather, pam_refusal};
use log::Severity;
use nix::errno::Errno;
use nsscache_common::Escaped;
use options::{Options, Pam, Request};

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
        Ok(Request::Pam(pam)) => check_account(&pam, &deadline),
        Ok(Request::Show(text)) => match deadline.write_all(stdout(), text.as_bytes()) {
            Ok(()) => 0,
            Err(_) => EXIT_FAILURE,
        },
        Err(error) => {
            log::to_syslog(Severity::Error, format_args!("usage: {error}"));
            log::to_stderr(format_args!("{error}; see --help"), &deadline);
            EXIT_USAGE
        }
    }
}

fn print_keys(options: &Options, deadline: &Deadline) -> c_int {
    let run = Run { user: &options.user, deadline, via: "none", printed: 0 };
    let what = if options.other.is_empty() { "" } else { " or asking the other command" };
    let give_up =
        |failure| run.end(Severity::Error, format_args!("reading the cache{what}: {failure}"));
    // SAFETY: this program starts no thread, and `Run::end` only reads the options and the clock.
    #[allow(unsafe_code)]
    let found = match unsafe { worker::run(deadline, &|| gather(options), give_up) } {
        Ok(found) => found,
        Err(problem) => return run.end(Severity::Error, format_args!("{problem}")),
    };

    let mut unwritten = found.keys.as_slice();
    let written = deadline.write(stdout(), &mut unwritten);
    let count_lines = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
    let printed = count_lines(&found.keys) - count_lines(unwritten);
    let run = Run { via: found.via, printed, ..run };
    match (written, found.warning) {
        // sshd may stop reading at a match, and would cancel that match for a failure.
        (Err(failure), _) if failure != Failure::System(Errno::EPIPE) => {
            run.end(Severity::Error, format_args!("printing the keys: {failure}"))
        }
        (_, Some(warning)) => run.end(Severity::Warning, format_args!("{warning}")),
        (_, None) => run.end(Severity::Info, format_args!("")),
    }
}

/// PAM's environment is partly the user's, so no variable leads to other files.
fn check_account(pam: &Pam, deadline: &Deadline) -> c_int {
    let run = Run { user: &pam.user, deadline, via: "pam", printed: 0 };
    let give_up =
        |failure| run.end(Severity::Error, format_args!("refused: reading the rules: {failure}"));
    let ask = || pam_refusal(pam);
    // SAFETY: as in `print_keys`.
    #[allow(unsafe_code)]
    let refusal = unsafe { worker::run(deadline, &ask, give_up) };
    refusal.map_or(0, |refusal| {
        run.end(Severity::Warning, format_args!("{refusal}"));
        EXIT_FAILURE
    })
}

/// What the log line tells of a run.
struct Run<'a> {
    user: &'a [u8],
    deadline: &'a Deadline,
    via: &'static str,
    printed: usize,
}

impl Run<'_> {
    /// Logs the run, without allocating, and gives its exit status.
    fn end(&self, severity: Severity, problem: Arguments<'_>) -> c_int {
        let Self { user, deadline, via, printed } = self;
        let user = Escaped(&user[..user.len().min(MAX_LOGGED_NAME)]);
        let micros = deadline.elapsed().as_micros();
        let time = format_args!("{}.{:03}ms", micros / 1000, micros % 1000);
        let colon = if severity == Severity::Info { "" } else { ": " };
        log::to_syslog(
            severity,
            format_args!("user=\"{user}\" keys={printed} via={via} time={time}{colon}{problem}"),
        );
        if severity != Severity::Info {
            log::to_stderr(problem, deadline);
        }
        if severity == Severity::Error { EXIT_FAILURE } else { 0 }
    }
}
