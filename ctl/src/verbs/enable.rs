use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use nix::unistd::geteuid;
use nsscache_node::setup::{self, Options};
use nsscache_node::system::sudoers;

use crate::edits;
use crate::output::{Printer, say};

/// Make this machine use the cache for users, groups, SSH keys and sudo
///
/// Adds `cache` to nsswitch.conf, and a drop-in each for sshd and sudo. All is checked first, and
/// taken back on failure. Run it again to repair drift; it remembers its options.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl enable --sudo-group slurm-admins")]
pub struct Args {
    /// Let this group's members run anything with sudo, without a password; may be repeated, and
    /// replaces the groups of an earlier run
    #[arg(long, value_name = "GROUP", value_parser = OsStringValueParser::new().try_map(group_name))]
    sudo_group: Vec<OsString>,

    /// The account that sshd runs the key command as [default: nobody]
    #[arg(long, value_name = "USER", value_parser = account_name)]
    command_user: Option<String>,

    /// Override another AuthorizedKeysCommand; `disable` brings it back
    #[arg(long)]
    force: bool,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<bool> {
    ensure!(args.dry_run || geteuid().is_root(), "enable needs root");
    let sudo_groups = args.sudo_group.iter().map(|group| group.as_bytes().into()).collect();
    let options = Options { sudo_groups, command_user: args.command_user, force: args.force };
    let changes =
        edits::report("enable", args.dry_run, setup::enable(options, args.dry_run, &Printer))?;
    if changes.is_empty() {
        say!("already enabled; nothing to change");
    }
    if changes.is_empty() || args.dry_run {
        return Ok(true);
    }
    let is_well = setup::announce(&changes, &Printer);
    say!("enabled; `nsscachectl doctor USER` checks a login");
    Ok(is_well)
}

fn group_name(name: OsString) -> Result<OsString> {
    sudoers::check_group_name(name.as_bytes())?;
    Ok(name)
}

fn account_name(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(is_plain && !name.is_empty(), "use letters, digits, `.`, `_` and `-` only");
    Ok(name.into())
}
