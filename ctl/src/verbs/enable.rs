use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use nix::unistd::{User, geteuid};

use crate::output::say;
use crate::setup::changes::Changes;
use crate::setup::{self, HEADING, RECORD, Record, sshd_hook};
use crate::system::{from_bytes, nsswitch, read_settings, sshd, sudoers, to_bytes};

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
    sudo_group: Vec<String>,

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
    let mut record = Record::read()?;
    if !args.sudo_group.is_empty() {
        record.sudo_groups = args.sudo_group;
    }
    record.command_user = args.command_user.unwrap_or(record.command_user);
    let changes = plan(record, args.force)?;
    if changes.is_empty() {
        say!("already enabled; nothing to change");
        return Ok(true);
    }
    if !args.dry_run {
        check_and_apply(&changes)?;
    }
    changes.print(args.dry_run, RECORD);
    if args.dry_run {
        return Ok(true);
    }
    let is_well = setup::announce(&changes);
    say!("enabled; `nsscachectl doctor USER` checks a login");
    Ok(is_well)
}

fn plan(mut record: Record, force: bool) -> Result<Changes> {
    let mut changes = Changes::default();
    let current = read_settings(nsswitch::PATH)?.unwrap_or_default();
    let enabled = nsswitch::enabled(&current);
    if enabled != current {
        record.nsswitch_before = record.nsswitch_without_us()?;
        record.nsswitch_after = enabled.clone();
        changes.edit(nsswitch::PATH, Some(enabled))?;
    }

    if sshd::is_installed() {
        ensure!(
            User::from_name(&record.command_user)?.is_some(),
            "there is no account {} to run the key command as; see --command-user",
            record.command_user
        );
        sshd_hook::plan_adding(&mut changes, &record.command_user, force)?;
    } else {
        say!("sshd is not installed; run this again if it is later");
    }

    if !record.sudo_groups.is_empty() {
        if sudoers::is_installed() {
            let rules: String =
                record.sudo_groups.iter().map(|group| sudoers::rule(group)).collect();
            changes.own(sudoers::DROP_IN, Some(format!("{HEADING}{rules}")), 0o440)?;
        } else {
            say!("sudo is not installed; run this again if it is later");
        }
    }

    for path in
        [sshd_hook::DROP_IN, sudoers::DROP_IN].into_iter().filter(|path| changes.touches(path))
    {
        ensure!(record.owns(path)?, "{path} is not ours; move it away first");
        if !record.created_files.iter().any(|file| file == path) {
            record.created_files.push(path.into());
        }
    }
    for folder in changes.missing_folders(RECORD) {
        if !record.created_folders.contains(&folder) {
            record.created_folders.push(folder);
        }
    }
    let json = from_bytes(&serde_json::to_vec_pretty(&record)?) + "\n";
    changes.own(RECORD, Some(json), 0o644)?;
    // After a crash half-way, `disable` must know what may have been done.
    if changes.touches(RECORD) {
        changes.do_last_first();
    }
    Ok(changes)
}

fn check_and_apply(changes: &Changes) -> Result<()> {
    let (for_sshd, rules) =
        (sshd_hook::is_touched_by(changes), changes.new_content(sudoers::DROP_IN));
    let scratch = tempfile::tempdir()?;
    if for_sshd {
        sshd_hook::check_draft(changes, scratch.path()).context("nothing was changed")?;
    }
    if let Some(rules) = rules {
        let draft = scratch.path().join("sudoers");
        fs::write(&draft, to_bytes(rules))?;
        sudoers::check_draft(&draft).context("nothing was changed")?;
    }
    changes.apply(|| {
        if for_sshd {
            sshd_hook::check_installed()?;
        }
        rules.map_or(Ok(()), |_| sudoers::check_installed())
    })
}

fn group_name(name: OsString) -> Result<String> {
    sudoers::check_group_name(name.as_bytes())?;
    Ok(from_bytes(name.as_bytes()))
}

fn account_name(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(is_plain && !name.is_empty(), "use letters, digits, `.`, `_` and `-` only");
    Ok(name.into())
}
