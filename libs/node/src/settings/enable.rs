//! Making this machine use the cache.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::User;
use nsscache_common::access::{Facts, Files};
use nsscache_common::{Escaped, Map, Places};

use super::pull_service::{KEYS, Pull, SETTINGS};
use super::{sshd_hook, unread_files};
use crate::fs::changes::{Changes, missing_folders_above};
use crate::install::derived::{subids, sudo};
use crate::maps::folders::Cache;
use crate::state::enabled::{Bytes, Enabled, HEADING};
use crate::state::{StateFile, lock};
use crate::system::nsswitch::{self, Line};
use crate::system::{accounts, authselect, pam, pam_passwords, pam_sss, programs, sshd, sudoers};
use crate::upkeep::shared;
use crate::{Notes, Warnings};

const CACHE: Cache<'static> = Cache(Places::Standard);

/// Options that are left out keep their recorded values.
pub struct Options {
    pub sudo_groups: Vec<Vec<u8>>,
    pub command_user: Option<String>,
    /// Whether another `AuthorizedKeysCommand` is no longer asked.
    pub force: bool,
    pub passwords: bool,
    pub without_sss: bool,
    pub pull: Option<Pull>,
}

/// Returns what was changed, or in a dry run would be. On failure no setting is. `get_maps` is
/// called for a node that is to pull, once the plan is known to work.
pub fn enable(
    options: Options,
    get_maps: impl FnOnce() -> Result<()>,
    dry_run: bool,
    notes: &dyn Notes,
) -> Result<Changes> {
    let mut enabled = Enabled::read(notes)?;
    if !options.sudo_groups.is_empty() {
        enabled.sudo_groups = options.sudo_groups.iter().cloned().map(Bytes).collect();
    }
    enabled.command_user = options.command_user.clone().unwrap_or(enabled.command_user);
    enabled.passwords |= options.passwords;
    enabled.without_sss |= options.without_sss;
    if !dry_run && options.pull.is_some() {
        // The plan is made again below, since it depends on which maps there are.
        plan(enabled.clone(), &options, &Warnings(&|_| {}))?;
        get_maps()?;
    }
    let writes_subids = !dry_run && subids::MAPS.into_iter().any(|map| CACHE.has(map));
    let _lock = writes_subids.then(lock::account_files).transpose()?;
    let changes = plan(enabled.clone(), &options, notes)?;
    warn_of_unknown_groups(&enabled.sudo_groups, notes);
    if !dry_run && !changes.is_empty() {
        check_and_apply(&changes, notes)?;
    }
    unread_files().iter().for_each(|it| notes.warn(&it.what));
    Ok(changes)
}

fn plan(mut enabled: Enabled, options: &Options, notes: &dyn Notes) -> Result<Changes> {
    let mut changes = Changes::default();
    plan_nsswitch(&mut changes, &mut enabled, notes)?;
    if sshd::is_installed() {
        let user = &enabled.command_user;
        ensure!(
            User::from_name(user)?.is_some(),
            "there is no account {user} to run the key command as; see --command-user"
        );
        sshd_hook::plan_adding(&mut changes, &mut enabled, options.force, notes)?;
    } else {
        notes.tell("sshd is not installed; run this again if it is later");
    }
    plan_doors(&mut changes, notes)?;
    plan_passwords(&mut changes, &enabled, notes)?;
    plan_sudo(&mut changes, &enabled.sudo_groups, notes)?;
    for map in subids::MAPS {
        subids::plan(map, &mut changes)?.inspect(|warning| notes.warn(warning));
    }
    options.pull.iter().try_for_each(|pull| pull.plan(&mut changes))?;
    with_state_first(changes, enabled)
}

fn plan_nsswitch(changes: &mut Changes, enabled: &mut Enabled, notes: &dyn Notes) -> Result<()> {
    let current = nsswitch::read()?;
    let wanted = nsswitch::enabled(&current, CACHE.has(Map::Netgroup));
    let wanted = if enabled.without_sss { nsswitch::without_sss(&wanted) } else { wanted };
    for database in ["passwd", "group", "shadow"] {
        if let Some(risk) =
            Line::find(&wanted, database).and_then(|it| it.earlier_directory_warning())
        {
            notes.warn(&format!("{}: {risk}; remove it, or move it behind", nsswitch::PATH));
        }
    }
    if wanted != current {
        authselect::refuse_nsswitch_edit(&current, &wanted)?;
        enabled.nsswitch_before = enabled.nsswitch_without_us()?.map(Bytes);
        enabled.nsswitch_after = Bytes(wanted.clone());
        changes.edit(nsswitch::PATH, Some(wanted))?;
    }
    Ok(())
}

fn plan_doors(changes: &mut Changes, notes: &dyn Notes) -> Result<()> {
    shared::plan_keeping(changes, notes)?;
    if Path::new(pam::FOLDER).is_dir() {
        match programs::plain_key_command() {
            Ok(command) => pam::plan(changes, Some(&command))?,
            Err(error) => notes.warn(&format!("su, sudo and cron will refuse nobody: {error:#}")),
        }
    }
    sudoers::plan_live_groups(changes, true)
}

fn plan_passwords(changes: &mut Changes, enabled: &Enabled, notes: &dyn Notes) -> Result<()> {
    if enabled.without_sss {
        pam_sss::plan(changes, true)?;
        if Files::new(Places::Standard).rules().is_ok_and(|it| it.is_none()) {
            notes.warn(
                "no policy is in force, so whoever SSSD's access rules refused may now log in",
            );
        }
    }
    if enabled.passwords {
        pam_passwords::plan(changes, Some(&programs::plain_path(programs::PASSWORD_COMMAND)?))?;
        if !CACHE.has(Map::Access) {
            notes.warn("no password will pass until the sync has `passwords = kerberos` or `ldap`");
        }
    }
    Ok(())
}

fn plan_sudo(changes: &mut Changes, groups: &[Bytes], notes: &dyn Notes) -> Result<()> {
    if !sudoers::is_installed() {
        if !groups.is_empty() {
            notes.tell("sudo is not installed; run this again if it is later");
        }
        return Ok(());
    }
    if !groups.is_empty() {
        let rules = bstr::concat(groups.iter().map(|Bytes(group)| sudoers::rule(group)));
        changes.write_as_root(sudoers::DROP_IN, [HEADING, &rules].concat(), 0o440)?;
    }
    if CACHE.has(Map::Sudoers) {
        let rules = sudo::folder_for(&CACHE.file(Map::Sudoers).path());
        // RHEL 8 began with a sudo from before `@includedir`.
        let include = format!("#includedir {}\n", rules.display());
        changes.write_as_root(sudo::DROP_IN, [HEADING, include.as_bytes()].concat(), 0o440)?;
    }
    Ok(())
}

/// Records what `changes` create. That comes first, since after a crash half-way `disable` must
/// know what may have been done.
fn with_state_first(changes: Changes, mut enabled: Enabled) -> Result<Changes> {
    let ours = [sshd_hook::DROP_IN, sudoers::DROP_IN, sudo::DROP_IN, SETTINGS, KEYS];
    for path in ours.into_iter().filter(|path| changes.touches(path)) {
        ensure!(enabled.owns(path)?, "{path} is not ours; move it away first");
        if !enabled.created_files.iter().any(|file| file == path) {
            enabled.created_files.push(path.into());
        }
    }
    let state = StateFile::enabled().path;
    for folder in changes.missing_folders().into_iter().chain(missing_folders_above(&state)) {
        if !enabled.created_folders.contains(&folder) {
            enabled.created_folders.push(folder);
        }
    }
    let mut all = Changes::default();
    enabled.plan_writing(&mut all)?;
    all.extend(changes);
    Ok(all)
}

/// A misspelt group gives nobody sudo, and root to whoever makes a group of that name.
fn warn_of_unknown_groups(groups: &[Bytes], notes: &dyn Notes) {
    for Bytes(name) in groups {
        if !accounts::exists(Map::Group, name, Places::Standard) {
            notes.warn(&format!(
                "there is no group {}, in the cache or on this machine; check --sudo-group",
                Escaped(name)
            ));
        }
    }
}

fn check_and_apply(changes: &Changes, notes: &dyn Notes) -> Result<()> {
    let changes_sshd = sshd_hook::is_touched_by(changes);
    if changes_sshd {
        sshd_hook::check_draft(changes).context("nothing was changed")?;
    }
    if let Some(rules) = changes.new_content(sudoers::DROP_IN) {
        sudoers::check_draft(rules).context("nothing was changed")?;
    }
    changes.apply_and_verify(notes, || {
        if changes_sshd {
            sshd_hook::check_installed()?;
        }
        let drop_ins = [sudoers::DROP_IN, sudo::DROP_IN].into_iter();
        drop_ins.filter(|path| changes.touches(path)).try_for_each(sudoers::check_installed)
    })
}
