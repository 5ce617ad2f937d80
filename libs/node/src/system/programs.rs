//! Finding and running other programs.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use nsscache_common::{Escaped, check_ownership, shown};

pub const KEY_COMMAND: &str = "nsscache-authkeys";
pub const PASSWORD_COMMAND: &str = "nsscache-password";

/// These are searched whatever `PATH` holds, which under pam_exec or cron is little or nothing.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(SYSTEM_PATH).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// A program with the bare environment that it would have during a login.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", SYSTEM_PATH).stdin(Stdio::null());
    command
}

/// What a successful run prints. A failed one gives an error with what it complained of.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = shown(command.get_program().as_ref());
    let output = command.output().with_context(|| program.clone())?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = if output.stderr.is_empty() { output.stdout } else { output.stderr };
    let lines = complaint.lines().map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines.map(|line| Escaped(line).to_string()).collect();
    bail!("{program} failed ({}): {}", output.status, lines.join("; "))
}

/// The key command that sshd would agree to run: the one beside this program, or the system's.
pub fn key_command() -> Result<PathBuf> {
    trusted(KEY_COMMAND)
}

fn trusted(name: &str) -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|this| this.with_file_name(name));
    let found: Vec<_> =
        beside.filter(|path| path.is_file()).into_iter().chain(find(name)).collect();
    let first = found.first().with_context(|| format!("{name} is not installed"))?;
    let chosen = found.iter().find(|path| check_ownership(path).is_ok()).unwrap_or(first);
    check_ownership(chosen)
        .map_err(anyhow::Error::msg)
        .with_context(|| format!("sshd would refuse to run {}", shown(chosen)))?;
    Ok(chosen.clone())
}

pub fn plain_key_command() -> Result<String> {
    plain_path(KEY_COMMAND)
}

/// The path of one of our programs, which must be one word that needs no quoting in any settings file.
pub fn plain_path(name: &str) -> Result<String> {
    let command = trusted(name)?;
    let is_plain = |path: &&str| {
        path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._+-".contains(&byte))
    };
    let plain = command.to_str().filter(is_plain).map(String::from);
    plain.with_context(|| format!("{} has too odd a path for sshd_config", shown(&command)))
}
