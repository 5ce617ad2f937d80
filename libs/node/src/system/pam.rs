//! Making the account check of each door's PAM service ask the key command, with PAM's own modules.
//!
//! Debian keeps what stands above pam-auth-update's part of `common-account`, which serves a program that
//! is installed later too, and changes no package's file. Elsewhere authselect or pam-config would undo
//! that, so each service's own file gets the lines. So does any whose own lines can end the check first.

use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use nsscache_common::access::Door;

use crate::fs::changes::Changes;
use crate::fs::read_if_present;

pub const FOLDER: &str = "/etc/pam.d";

/// SUSE's packages have their files here, and one of the same name in `/etc` replaces each.
const VENDOR_FOLDERS: [&str; 2] = ["/usr/lib/pam.d", "/usr/etc/pam.d"];

const COMMON: &str = "common-account";

/// Ends each line of ours.
const MARK: &str = " # nsscachectl policy";

/// Without `seteuid`, su's check would run as the caller, who could tamper with it.
const EXEC: &str = "account [success=ignore default=die] pam_exec.so quiet seteuid";

/// A local account skips the next line, so that no fault of ours can shut it out.
const FOR_LOCAL_ACCOUNTS: &str = "account [success=1 default=ignore] pam_localuser.so";

/// The same where the caller counts too, whom no module of PAM's looks up in `/etc/passwd`. She goes by her
/// uid as well, which is the real one of su or sudo, since her entry may have taken a local name.
const UNLESS_BOTH_ARE_LOCAL: &str = "is_local() { while IFS=: read -r name _ uid _; do \
    case $1 in uid=0|\"uid=$uid\"|\"name=$name\") return 0;; esac; done </etc/passwd; false; }; \
    while read -r key caller _ && test \"$key\" != Uid:; do :; done </proc/$PPID/status; \
    is_local \"uid=${caller:-0}\" && { test \"$PAM_RUSER\" = root || \
    { is_local \"name=$PAM_USER\" && is_local \"name=${PAM_RUSER:-root}\"; }; } || exec";

/// Starts each line by which a file of ours takes in the distribution's.
const INCLUDES: [&str; 4] =
    ["auth include ", "account include ", "password include ", "session include "];

const MAX_INCLUDE_DEPTH: usize = 8;

/// With no `command`, our lines go. They come first, since a line of the site's can end the check.
pub fn plan(changes: &mut Changes, command: Option<&str>) -> Result<()> {
    let has_common = Path::new(&path_of(COMMON)).symlink_metadata().is_ok_and(|it| it.is_file());
    let plain = |it| vec![FOR_LOCAL_ACCOUNTS.into(), format!("{EXEC} {it} --pam")];
    let switching = |it| vec![format!("{EXEC} /bin/sh -c [{UNLESS_BOTH_ARE_LOCAL} {it} --pam]")];
    let mut for_all = Vec::new();
    for (services, lines) in [
        (&Door::SERVICES[..], command.map(plain)),
        (&Door::SWITCHING_SERVICES, command.map(switching)),
    ] {
        let (lines, mut covered) = (lines.unwrap_or_default(), Vec::new());
        for &service in services {
            let is_covered =
                has_common && reaches_common(service, 0)?.unwrap_or(!is_installed(service));
            covered.extend(is_covered.then_some(service));
            plan_file(changes, service, if is_covered { &[] } else { &lines })?;
        }
        if !lines.is_empty() && !covered.is_empty() {
            let (count, covered) = (lines.len(), covered.join(":"));
            for_all.push(format!("account [success={count} default=ignore] pam_succeed_if.so quiet service notin {covered}"));
            for_all.extend(lines);
        }
    }
    if has_common { plan_file(changes, COMMON, &for_all) } else { Ok(()) }
}

pub fn is_installed(service: &str) -> bool {
    Path::new(&path_of(service)).exists() || vendor_file(service).is_some()
}

/// The files that lack our lines, or have them elsewhere than they belong.
pub fn unhooked() -> Vec<String> {
    let files = Door::SERVICES.iter().chain(&Door::SWITCHING_SERVICES).chain(&[COMMON]);
    let text =
        bstr::concat(files.filter_map(|name| read_if_present(Path::new(&path_of(name))).ok()?));
    let command = text
        .lines()
        .filter(|line| is_ours(line))
        .find_map(|line| line.split_once_str(" --pam")?.0.rsplit_str(" ").next());
    let mut changes = Changes::default();
    match plan(&mut changes, Some(&command.unwrap_or(b"none").to_str_lossy())) {
        Ok(()) => changes.edits().map(|edit| edit.path.into()).collect(),
        Err(_) => vec![FOLDER.into()],
    }
}

fn path_of(service: &str) -> String {
    format!("{FOLDER}/{service}")
}

fn vendor_file(service: &str) -> Option<String> {
    VENDOR_FOLDERS
        .iter()
        .map(|folder| format!("{folder}/{service}"))
        .find(|it| Path::new(it).exists())
}

fn plan_file(changes: &mut Changes, service: &str, ours: &[String]) -> Result<()> {
    let (path, mut ours) = (path_of(service), ours.to_vec());
    let old = read_if_present(Path::new(&path))?;
    let all = || old.iter().flat_map(|it| it.lines_with_terminator());
    let is_include = |line: &[u8]| INCLUDES.iter().any(|it| line.starts_with_str(it));
    // Once the site has added to such a file, the lines that take in the distribution's are the site's too.
    let unmarked = |line: &[u8]| if is_ours(line) { line.replace(MARK, "") } else { line.into() };
    let mut lines =
        Vec::from_iter(all().filter(|line| !is_ours(line) || is_include(line)).map(unmarked));
    if all().all(is_ours) && old.as_ref().is_none_or(|it| !it.is_empty()) {
        let Some(vendor) = vendor_file(service).filter(|_| !ours.is_empty()) else {
            return changes.edit(&path, None);
        };
        lines.clear();
        ours.extend(INCLUDES.map(|start| format!("{start}{vendor}")));
    }
    let ours = String::from_iter(ours.iter().map(|line| format!("{line}{MARK}\n")));
    let top = usize::from(lines.len() > 1 && lines[0].starts_with(b"#%PAM"));
    lines.insert(top, ours.into());
    changes.edit(&path, Some(lines.concat()))
}

/// Whether each account check of the service comes to `common-account`. It is `None` if the file has no
/// line that tells.
fn reaches_common(service: &str, depth: usize) -> Result<Option<bool>> {
    if service == COMMON || depth > MAX_INCLUDE_DEPTH {
        return Ok(Some(service == COMMON));
    }
    let text = read_if_present(&Path::new(FOLDER).join(service))?.unwrap_or_default();
    for line in text.lines().filter(|line| !is_ours(line)).map(|line| line.to_str_lossy()) {
        let words = Vec::from_iter(line.split_whitespace());
        let is_account = words
            .first()
            .is_some_and(|it| it.trim_start_matches('-').eq_ignore_ascii_case("account"));
        let verdict = match words[..] {
            ["@include", other, ..] => reaches_common(other, depth + 1)?,
            _ if !is_account => None,
            [_, "include", other, ..] => reaches_common(other, depth + 1)?,
            [_, "required" | "requisite" | "optional", ..] => None,
            _ => Some(false),
        };
        if verdict.is_some() {
            return Ok(verdict);
        }
    }
    Ok(None)
}

fn is_ours(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with_str(MARK)
}
