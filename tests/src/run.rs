//! Running programs and waiting for things.

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn run(&mut self) -> Ran;

    /// The output of a run that has to succeed.
    #[track_caller]
    fn ok(&mut self) -> String;

    fn in_background(&mut self) -> Background;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    fn ok(&mut self) -> String {
        let ran = self.run();
        assert_eq!(ran.code, Some(0), "{self:?}\n{}\n{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    fn in_background(&mut self) -> Background {
        Background(
            self.stdin(Stdio::null()).spawn().unwrap_or_else(|error| panic!("{self:?}: {error}")),
        )
    }
}

/// Bytes that are not UTF-8 come out as `\xNN`, so that tests can tell them apart.
pub(crate) fn text(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}

pub fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

/// A process that ends with this value.
pub struct Background(pub Child);

impl Background {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        sleep(Duration::from_millis(5));
    }
}
