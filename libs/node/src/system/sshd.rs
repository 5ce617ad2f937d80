//! Asking sshd itself, and reloading it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::{BStr, ByteSlice};
use nix::sys::signal::{Signal, kill};

use super::programs::{self, command, output_of};
use super::sshd_process::Sshd;
use crate::fs::create_folder;

pub const KEY_COMMAND: &str = "authorizedkeyscommand";
pub const KEY_COMMAND_USER: &str = "authorizedkeyscommanduser";

pub fn is_installed() -> bool {
    programs::find("sshd").is_some() && Sshd::find().config().exists()
}

/// `sshd -t` on this file.
pub fn check(config: &Path) -> Result<()> {
    run(&["-t".as_ref(), "-f".as_ref(), config.as_os_str()]).map(drop)
}

/// What `sshd -T` prints.
pub struct Effective(Vec<u8>);

impl Effective {
    /// The settings outside `Match` blocks, or those for `user` coming from this machine.
    pub fn read(sshd: &Sshd, user: Option<&OsStr>) -> Result<Self> {
        // sshd insists on a port if any block matches on one. No block is likely to match port 1.
        let mut connection = OsString::from("lport=1");
        // A comma would start another part of the connection's description.
        if let Some(user) = user.filter(|user| !user.as_encoded_bytes().contains(&b',')) {
            let port = Self::read(sshd, None)?.get("port").to_owned();
            connection =
                format!("lport={port},laddr=127.0.0.1,host=localhost,addr=127.0.0.1,user=").into();
            connection.push(user);
        }
        let config = sshd.config();
        let mut arguments =
            vec!["-T".as_ref(), "-C".as_ref(), &*connection, "-f".as_ref(), config.as_os_str()];
        arguments.extend(sshd.options.iter().flat_map(|it| ["-o".as_ref(), OsStr::from_bytes(it)]));
        run(&arguments).map(Self)
    }

    pub fn all(&self, keyword: &str) -> impl Iterator<Item = &BStr> {
        // From OpenSSH 10.4 on, the keywords are in mixed case.
        let settings = self.0.lines().filter_map(|line| line.split_once_str(" "));
        settings
            .filter(move |(found, _)| found.eq_ignore_ascii_case(keyword.as_bytes()))
            .map(|(_, value)| value.as_bstr())
    }

    pub fn get(&self, keyword: &str) -> &BStr {
        self.all(keyword).next().unwrap_or("none".into())
    }

    pub fn pid_file(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.get("pidfile")))
    }
}

/// Says whether there was an sshd to reload. SIGHUP is all that its service units send, too.
pub fn reload() -> Result<bool> {
    let sshd = Sshd::find();
    // It would not come back from settings that fail.
    Effective::read(&sshd, None)?;
    let Some(listener) = sshd.pid else { return Ok(false) };
    kill(listener, Signal::SIGHUP).context("reloading sshd")?;
    Ok(true)
}

/// In an image, or before its first start, sshd lacks two things that even a check needs.
fn run(arguments: &[&OsStr]) -> Result<Vec<u8>> {
    let sshd = programs::find("sshd").context("sshd is not installed")?;
    let scratch = tempfile::tempdir()?;
    let mut sshd = command(sshd);
    sshd.args(arguments);
    let mut output = output_of(&mut sshd);
    let lacks = |output: &Result<_>, what| {
        output.as_ref().is_err_and(|error| error.to_string().contains(what))
    };
    if lacks(&output, "no hostkeys available") {
        let key = scratch.path().join("key");
        output_of(command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key))?;
        output = output_of(sshd.arg("-h").arg(key));
    }
    if lacks(&output, "Missing privilege separation directory: /run/sshd")
        && create_folder(Path::new("/run/sshd")).is_ok()
    {
        output = output_of(&mut sshd);
    }
    output
}
