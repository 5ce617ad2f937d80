//! PAM's side. It touches no file and no network, so nothing can keep it past its deadline.

use std::env;
use std::io::{Write, stdin};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{geteuid, getuid};
use nsscache_common::Escaped;
use nsscache_node::system::programs;
use nsscache_node::system::syslog::Severity;
use nsscache_node::system::timeout::within;

use crate::request::{ADMITTED, DEADLINE, Request, log, read_all};

const SOCKET: &str = "/run/nsscache-password.socket";

pub fn run() -> Result<()> {
    let [user, service] =
        ["PAM_USER", "PAM_SERVICE"].map(|it| env::var_os(it).map(OsStringExt::into_vec));
    let (user, service) =
        user.zip(service).context("it needs PAM_USER and PAM_SERVICE; see --help")?;
    // Root's side gives up first, and says why.
    let answer = within(DEADLINE + Duration::from_secs(1), move || {
        let request = Request::encode(&user, &service, &read_all(stdin())?);
        let mut stream = connect()?;
        stream.write_all(&request)?;
        stream.shutdown(Shutdown::Write)?;
        read_all(stream)
    });
    let answer = answer.unwrap_or_else(|| Err(anyhow!("no answer in time")));
    let answer =
        answer.inspect_err(|error| log(Severity::Error, &format!("refused: {error:#}")))?;
    ensure!(answer == ADMITTED.as_bytes(), "{}", Escaped(answer.trim_ascii_end()));
    Ok(())
}

/// PAM's environment is partly the user's, and could name another KDC or CA. So root too asks a new process.
fn connect() -> Result<UnixStream> {
    if !(geteuid().is_root() && getuid().is_root()) {
        return UnixStream::connect(SOCKET)
            .with_context(|| format!("{SOCKET}, of nsscache-password.socket"));
    }
    let (ours, its) = UnixStream::pair()?;
    let mut server = programs::command(env::current_exe()?);
    server
        .arg("--serve")
        .current_dir("/")
        .stdin(OwnedFd::from(its))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    server.spawn().context("starting itself").map(|_| ours)
}
