//! A publisher that makes one request at a time. It reads its token before each, and here that
//! file is a FIFO.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;

use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use rig::Background;

use super::*;

pub struct Stepped {
    process: Background,
    fifo: String,
    /// Open while the publisher waits for a token.
    waiting: Option<File>,
}

impl Stepped {
    pub fn start(cluster: &Cluster, site: &Site, flags: &str) -> Self {
        let fifo = format!("{}/token", site.folder.display());
        renew(&fifo);
        let mut command = publish_as(cluster, &fifo, site, flags);
        let process = command.stdout(Stdio::null()).stderr(Stdio::piped()).in_background();
        let mut stepped = Self { process, fifo, waiting: None };
        stepped.wait();
        stepped
    }

    /// Lets it make one request, and says whether it has another.
    pub fn step_with(&mut self, token: &[u8]) -> bool {
        if let Some(mut waiting) = self.waiting.take() {
            // Or the next token could reach the reading of this one.
            renew(&self.fifo);
            waiting.write_all(token).unwrap();
            drop(waiting);
            self.wait();
        }
        self.waiting.is_some()
    }

    pub fn step(&mut self) -> bool {
        self.step_with(&fs::read(ADMIN_TOKEN_FILE).unwrap())
    }

    /// Gives its exit status and its warnings.
    pub fn finish(mut self) -> (Option<i32>, String) {
        while self.step() {}
        let mut stderr = String::new();
        self.process.0.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        (self.process.0.wait().unwrap().code(), stderr)
    }

    fn wait(&mut self) {
        wait_until("the publisher asks for a token or ends", || {
            self.waiting =
                File::options().write(true).custom_flags(O_NONBLOCK).open(&self.fifo).ok();
            self.waiting.is_some() || self.process.0.try_wait().unwrap().is_some()
        });
    }
}

fn renew(fifo: &str) {
    let _ = fs::remove_file(fifo);
    mkfifo(fifo, Mode::S_IRWXU).unwrap();
}
