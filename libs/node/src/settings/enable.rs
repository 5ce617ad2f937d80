//! Making this machine use the cache.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::User;
use nsscache_common::{Error, Escaped, Map, MapFile, Places};

use super::pull_service::{self, Pull};
use super::record::{Bytes, HEADING, RECORD, Record};
use super::sshd_hook;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::install::derived::{subids, sudo};
use crate::system::nsswitch::{self, Line};
use crate::system::{accounts, authselect, sshd, sudoers};
use crate::{Notes, Warnings};

/// Those that are left out keep their recorded values.
pub struct Options {
    pub sudo_groups: Vec<Vec<u8>>,
    pub command_user: Option<String>,
    /// Whether to override another `AuthorizedKeysCommand`.
    pub force: bool,
    pub pull: Option<Pull>,
}

/// Gives what was changed, or in a dry run would be. On failure no setting is. `fill` gets the maps,
/// once the plan stands.
pub fn enable(
    options: Options,
    fill: impl FnOnce() -> Result<()>,
    dry_run: bool,
    notes: &dyn Notes,
) -> Result<Changes> {
    let mut record = Record::read(notes)?;
    if !options.sudo_groups.is_empty() {
        record.sudo_groups = options.sudo_groups.into_iter().map(Bytes).collect();
    }
    record.command_user = options.command_user.unwrap_or(record.command_user);
    let plan = |notes| plan(record.clone(), options.force, options.pull.as_ref(), notes);
    if !dry_run && options.pull.is_some() {
        // The plan is made again, since it depends on which maps there are.
        plan(&Warnings(&|_| {}))?;
        fill()?;
    }
    let _lock =
        (!dry_run && has_map(Map::Subuid) | has_map(Map::Subgid)).then(subids::lock).transpose()?;
    let changes = plan(notes)?;
    warn_of_unknown_groups(&record.sudo_groups, notes);
    if !dry_run && !changes.is_empty() {
        check_and_apply(&changes, notes)?;
    }
    Ok(changes)
}

fn plan(
    mut record: Record,
    force: bool,
    pull: Option<&Pull>,
    notes: &dyn Notes,
) -> Result<Changes> {
    let mut changes = Changes::default();
    let current = read_if_present(Path::new(nsswitch::PATH))?.unwrap_or_default();
    let enabled = nsswitch::enabled(&current, has_map(Map::Netgroup));
    for rival in ["passwd", "group", "shadow"]
        .into_iter()
        .filter_map(|it| Line::find(&enabled, it)?.earlier_directory_warning())
    {
        notes.complain(&format!(
            "warning: {}: {rival}; remove it, or move it behind",
            nsswitch::PATH
        ));
    }
    if enabled != current {
        authselect::refuse_nsswitch_edit(&current, &enabled)?;
        record.nsswitch_before = record.nsswitch_without_us()?.map(Bytes);
        record.nsswitch_after = Bytes(enabled.clone());
        changes.edit(nsswitch::PATH, Some(enabled))?;
    }

    if sshd::is_installed() {
        ensure!(
            User::from_name(&record.command_user)?.is_some(),
            "there is no account {} to run the key command as; see --command-user",
            record.command_user
        );
        sshd_hook::plan_adding(&mut changes, &record.command_user, force, notes)?;
    } else {
        notes.tell("sshd is not installed; run this again if it is later");
    }

    if !record.sudo_groups.is_empty() {
        if sudoers::is_installed() {
            let rules = bstr::concat(record.sudo_groups.iter().map(|Bytes(it)| sudoers::rule(it)));
            changes.own(sudoers::DROP_IN, Some([HEADING, &rules].concat()), 0o440)?;
        } else {
            notes.tell("sudo is not installed; run this again if it is later");
        }
    }

    if has_map(Map::Sudoers) && sudoers::is_installed() {
        let rules = sudo::folder_for(&MapFile::new(Map::Sudoers, Places::Standard).path());
        // RHEL 8 began with a sudo from before `@includedir`.
        let include = format!("#includedir {}\n", rules.display());
        changes.own(sudo::DROP_IN, Some([HEADING, include.as_bytes()].concat()), 0o440)?;
    }
    subids::plan_adding(&mut changes)?
        .iter()
        .for_each(|it| notes.complain(&format!("warning: {it}")));
    pull.into_iter().try_for_each(|pull| pull.plan(&mut changes))?;

    let ours = [
        sshd_hook::DROP_IN,
        sudoers::DROP_IN,
        sudo::DROP_IN,
        pull_service::SETTINGS,
        pull_service::KEYS,
    ];
    for path in ours.into_iter().filter(|path| changes.touches(path)) {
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
    let json = (serde_json::to_string_pretty(&record)? + "\n").into();
    changes.own(RECORD, Some(json), 0o644)?;
    // After a crash half-way, `disable` must know what may have been done.
    if changes.touches(RECORD) {
        changes.do_last_first();
    }
    Ok(changes)
}

fn has_map(map: Map) -> bool {
    MapFile::new(map, Places::Standard).stamp() != Err(Error::Missing)
}

/// A misspelt group gives nobody sudo, and root to whoever makes a group of that name.
fn warn_of_unknown_groups(groups: &[Bytes], notes: &dyn Notes) {
    for Bytes(name) in groups {
        if !accounts::exists(Map::Group, name, Places::Standard) {
            notes.complain(&format!("warning: there is no group {}, in the cache or on this machine; check --sudo-group", Escaped(name)));
        }
    }
}

fn check_and_apply(changes: &Changes, notes: &dyn Notes) -> Result<()> {
    let (for_sshd, rules) =
        (sshd_hook::is_touched_by(changes), changes.new_content(sudoers::DROP_IN));
    let scratch = tempfile::tempdir()?;
    if for_sshd {
        sshd_hook::check_draft(changes, scratch.path()).context("nothing was changed")?;
    }
    if let Some(rules) = rules {
        sudoers::check_draft(rules).context("nothing was changed")?;
    }
    changes.apply(notes, || {
        if for_sshd {
            sshd_hook::check_installed()?;
        }
        let mut drop_ins =
            [sudoers::DROP_IN, sudo::DROP_IN].into_iter().filter(|it| changes.touches(it));
        drop_ins.try_for_each(sudoers::check_installed)
    })
}
