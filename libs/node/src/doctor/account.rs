//! One user, as the cache has her and as glibc gives her to a login.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use nix::unistd::geteuid;
use nsscache_common::clock::now;
use nsscache_common::record::{Group, Passwd, Record, Shadow, claimed_name};
use nsscache_common::{Escaped, Map, shown};

use super::maps;
use super::steps::{AS_ROOT, Steps};
use crate::maps::entries::Entries;
use crate::system::programs::{command, output_of};
use crate::system::sshd::Effective;

const IN_DIRECTORY: &str = "change it in the directory, and sync";
const SEE_ABOVE: &str = "fix the steps above";
const DAY: u64 = 86_400;

pub struct Account {
    pub name: Vec<u8>,
    pub uid: u32,
    pub home: Vec<u8>,
    pub groups: Vec<Vec<u8>>,
}

/// Returns the account if the user resolves.
pub fn check(name: &OsStr, sshd: Option<&Effective>, steps: &mut Steps) -> Option<Account> {
    let (directory, local) = (maps::entries(Map::Passwd), Entries::local(Map::Passwd));
    let user = identify(name.as_bytes(), &directory, &local, steps)?;
    // `id` takes a name of digits as a name, and prints no full name, at whose colons getent fails.
    let id = |flags: &str| output_of(command("id").args([flags, "--"]).arg(name)).ok();
    let uid = id("-u").and_then(|uid| str::from_utf8(&uid).ok()?.trim().parse::<u32>().ok());
    let has_uid = format!("{} has uid {}", Escaped(user.name), user.uid);
    if uid != Some(user.uid) {
        let result = uid.map_or("does not find the user".into(), |uid| format!("gives uid {uid}"));
        let fix = format!("{SEE_ABOVE}; an earlier service or nscd may be answering");
        steps.fail("user", format!("{has_uid} in the cache, but glibc {result}"), fix);
        return None;
    }
    steps.ok("user", format!("{has_uid} and gid {}", user.gid));
    let gids = id("-G").unwrap_or_default();
    let groups = check_groups(&user, &String::from_utf8_lossy(&gids), steps);
    check_shadow(&user, sshd, steps);
    check_shell(&user, steps);
    check_home(&user, steps);
    Some(Account { name: user.name.into(), uid: user.uid, home: user.home.into(), groups })
}

/// The line that a login by this name should get.
fn identify<'a>(
    name: &[u8],
    directory: &'a Entries,
    local: &'a Entries,
    steps: &mut Steps,
) -> Option<Passwd<'a>> {
    let shown_name = Escaped(name);
    let local_user = local.named::<Passwd<'_>>(name);
    match (directory.named::<Passwd<'_>>(name), &local_user) {
        (Some(user), None) => return Some(user),
        (Some(user), Some(local_user)) => {
            let detail = format!(
                "a local account in /etc/passwd (uid {}) shadows the directory's {shown_name} (uid {})",
                local_user.uid, user.uid
            );
            let fix = "remove or rename one of the two";
            steps.fail_if(user.uid != local_user.uid, "user", detail, fix);
        }
        (None, Some(_)) => {
            steps.ok("user", format!("{shown_name} is a local account, and not in passwd.cache"))
        }
        (None, None) => {
            let hint = describe_similar_line(name, directory).unwrap_or_default();
            let detail = format!("{shown_name} is not in passwd.cache{hint}");
            steps.fail("user", detail, "check the name and its entry in the directory, and sync");
        }
    }
    local_user
}

fn describe_similar_line(name: &[u8], directory: &Entries) -> Option<String> {
    let mut lines = directory.lines().filter_map(|(number, line)| Some((number, line.ok()?)));
    let (number, line) = lines.find(|(_, line)| claimed_name(line).eq_ignore_ascii_case(name))?;
    Some(match Passwd::parse(line) {
        Ok(user) => format!("; names match exactly, and line {number} has {}", Escaped(user.name)),
        Err(cause) => format!("; line {number} is skipped because {cause}"),
    })
}

/// Returns the names of the groups that the user really gets.
fn check_groups(user: &Passwd<'_>, real_gids: &str, steps: &mut Steps) -> Vec<Vec<u8>> {
    let real: Vec<u32> = real_gids.split_whitespace().filter_map(|gid| gid.parse().ok()).collect();
    let (local, directory) = (Entries::local(Map::Group), maps::entries(Map::Group));
    let known: Vec<Group<'_>> = local.records().chain(directory.records()).collect();
    let is_missing = |group: &Group<'_>| {
        group.members.clone().any(|member| member == user.name) && !real.contains(&group.gid)
    };
    let missing = directory.records().filter(is_missing).map(|it| Escaped(it.name).to_string());
    let missing = Vec::from_iter(missing).join(",");
    let name_of = |gid: u32| known.iter().find(|group| group.gid == gid).map(|group| group.name);
    if missing.is_empty() {
        let describe = |&gid: &u32| format!("{gid}({})", Escaped(name_of(gid).unwrap_or(b"?")));
        steps.ok("groups", Vec::from_iter(real.iter().map(describe)).join(","));
    } else {
        let detail = format!("the cache lists the user in {missing}, but glibc does not");
        steps.fail("groups", detail, SEE_ABOVE);
    }
    real.into_iter().filter_map(name_of).map(Vec::from).collect()
}

fn check_shadow(user: &Passwd<'_>, sshd: Option<&Effective>, steps: &mut Steps) {
    if !geteuid().is_root() {
        return steps.warn("expiry", "shadow is not checked", AS_ROOT);
    }
    // sshd may leave the account checks to PAM. su and sudo always do.
    let uses_pam = sshd.is_none_or(|sshd| sshd.get("usepam") == "yes");
    // pam_unix looks at shadow only for the password x.
    let is_shadowed = user.password == b"x";
    let line =
        output_of(command("getent").args(["shadow", "--"]).arg(OsStr::from_bytes(user.name)));
    match Shadow::parse(&line.unwrap_or_default()) {
        Ok(entry) => check_expiry(&entry, is_shadowed, uses_pam, steps),
        Err(_) if is_shadowed => {
            let detail =
                "the password is x but there is no shadow entry, so pam_unix refuses the user";
            let fix = "sync the shadow map, and have `cache` on the `shadow:` line";
            steps.fail_if(uses_pam, "expiry", detail, fix);
        }
        Err(_) => steps.ok("expiry", "no shadow entry, and none is needed"),
    }
}

pub fn check_expiry(entry: &Shadow<'_>, is_shadowed: bool, uses_pam: bool, steps: &mut Steps) {
    let today = (now() / DAY) as i64;
    let expire = entry.expire.filter(|&day| day >= 0);
    let ageing = entry.last_change.zip(entry.max.filter(|&days| days >= 0));
    let is_too_old = ageing.is_some_and(|(day, days)| i64::from(day) + i64::from(days) < today);
    let fault = if expire.is_some_and(|day| day <= 1) {
        "the account is disabled"
    } else if let Some(day) = expire.filter(|&day| i64::from(day) <= today) {
        &format!("the account expired on {}", date(day))
    } else if entry.last_change == Some(0) || is_too_old {
        "the password has expired, and cannot be changed from here"
    } else if entry.password.starts_with(b"!") && !uses_pam {
        "the account is locked: its password starts with `!`"
    } else {
        let detail = expire.map(|day| format!("expires on {}", date(day)));
        return steps.ok("expiry", detail.as_deref().unwrap_or("never expires"));
    };
    steps.fail_if(is_shadowed || !uses_pam, "expiry", fault, IN_DIRECTORY);
}

fn date(day: i32) -> String {
    // The formatter ends at the year 9999.
    let seconds = u64::from(day.unsigned_abs()).min(2_932_896) * DAY;
    humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()[..10].into()
}

pub fn check_shell(user: &Passwd<'_>, steps: &mut Steps) {
    let shell =
        Path::new(OsStr::from_bytes(if user.shell.is_empty() { b"/bin/sh" } else { user.shell }));
    if !fs::metadata(shell).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0) {
        let fix = format!("install it, or {IN_DIRECTORY}");
        steps.fail("shell", format!("{} is missing or not executable", shown(shell)), fix);
    } else if shell.ends_with("nologin") || shell.ends_with("false") {
        steps.fail("shell", format!("{} refuses every login", shown(shell)), IN_DIRECTORY);
    } else {
        steps.ok("shell", shown(shell));
    }
}

fn check_home(user: &Passwd<'_>, steps: &mut Steps) {
    let home = Path::new(OsStr::from_bytes(user.home));
    let base = home.parent().filter(|_| !home.starts_with("/home"));
    let base = base.map(|base| format!(" --base {}", shell_word(base.as_os_str().as_bytes())));
    let homes =
        format!("run `nsscachectl homes{} {}`", base.unwrap_or_default(), shell_word(user.name));
    let path = shown(home);
    match fs::metadata(home).map(|folder| (folder.is_dir(), folder.uid())) {
        Ok((true, owner)) if owner == user.uid => {
            steps.ok("home", format!("{path} is owned by the user"))
        }
        Ok((true, 0)) => steps.fail("home", format!("{path} is owned by root"), homes),
        Ok((true, owner)) => {
            let fix = "chown it, if that was the user's old uid";
            steps.fail("home", format!("{path} is owned by uid {owner}"), fix);
        }
        Ok((false, _)) => steps.fail("home", format!("{path} is not a folder"), IN_DIRECTORY),
        Err(error) => {
            steps.warn("home", format!("{path}: {error}; a login starts in / instead"), homes)
        }
    }
}

/// Quotes text from the directory, since the operator may paste it into root's shell.
fn shell_word(text: &[u8]) -> String {
    let is_plain = text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-@".contains(byte));
    let shown = Escaped(text).to_string();
    if is_plain { shown } else { format!("'{}'", shown.replace('\'', r"'\''")) }
}
