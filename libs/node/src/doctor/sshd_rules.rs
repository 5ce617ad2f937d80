//! sshd's effective settings, and whom they let in.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use nix::unistd::geteuid;
use nsscache_common::shown;
use wildcard::WildcardBuilder;

use super::account::Account;
use super::steps::{AS_ROOT, Steps};
use crate::system::sshd::{self, Effective};
use crate::system::sshd_config;
use crate::system::sshd_process::Sshd;

const STEP: &str = "sshd";

pub fn read_settings(user: Option<&OsStr>, steps: &mut Steps) -> Option<Effective> {
    if !sshd::is_installed() {
        steps.ok(STEP, "not installed");
        return None;
    } else if !geteuid().is_root() {
        steps.warn(STEP, "its settings are not checked", AS_ROOT);
        return None;
    }
    let running = Sshd::find();
    let settings = Effective::read(&running, user)
        .inspect_err(|error| steps.fail(STEP, format!("{error:#}"), "correct sshd's settings"))
        .ok()?;
    check_key_logins(&settings, steps);
    check_daemon(&running, &settings, steps);
    Some(settings)
}

fn check_key_logins(settings: &Effective, steps: &mut Steps) {
    if settings.get("pubkeyauthentication") == "no" {
        let fix = "set `PubkeyAuthentication yes`, and reload sshd";
        steps.fail(STEP, "PubkeyAuthentication is off", fix);
    }
    let methods = settings.get("authenticationmethods");
    if !methods.fields_with(|c| c == ' ').any(|list| matches!(list, b"any" | b"publickey")) {
        let detail = format!("a key alone does not meet AuthenticationMethods {methods}");
        let fix = "add `publickey` to it as a list of its own";
        steps.fail_if(!methods.contains_str("publickey"), STEP, detail, fix);
    }
    for file in ["/etc/nologin", "/run/nologin"].into_iter().filter(|it| Path::new(it).exists()) {
        let fix = "remove it, or wait until the boot has ended";
        steps.fail(STEP, format!("{file} keeps out everyone but root"), fix);
    }
}

fn check_daemon(running: &Sshd, settings: &Effective, steps: &mut Steps) {
    let Some(pid) = running.pid else {
        let fix = "start sshd, unless a socket unit does";
        return steps.warn(
            STEP,
            "no running sshd was found, so its command line is not checked",
            fix,
        );
    };
    // sshd writes its pid file anew on each reload.
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let (loaded, all) = (modified(settings.pid_file()), sshd_config::settings(running, &[]));
    let mut files = all.iter().flatten().filter_map(|setting| setting.file.as_deref());
    if let Some(newer) = files.find(|file| loaded.is_some() && modified(file) > loaded) {
        let detail = format!("{} has changed since sshd read it", shown(newer));
        return steps.warn(STEP, detail, "reload sshd");
    }
    steps.ok(STEP, format!("running as pid {pid}, with its present settings"));
}

/// A pattern with a host part depends on the client, so it is taken to allow and not to deny.
pub fn check_access(settings: &Effective, account: &Account, steps: &mut Steps) {
    let user = [account.name.clone()];
    for (setting, names, allows) in [
        ("DenyUsers", &user[..], false),
        ("AllowUsers", &user[..], true),
        ("DenyGroups", &account.groups, false),
        ("AllowGroups", &account.groups, true),
    ] {
        let keyword = setting.to_ascii_lowercase();
        let patterns: Vec<_> = settings.all(&keyword).collect();
        let is_named = patterns.iter().any(|pattern| {
            let without_host =
                pattern.rsplit_once_str("@").filter(|_| allows && setting.ends_with("Users"));
            names.iter().any(|name| fits(without_host.map_or(pattern, |(user, _)| user), name))
        });
        if !patterns.is_empty() && is_named != allows {
            let fix = format!("change {setting}, and reload sshd");
            steps.fail(STEP, format!("{setting} keeps the user out"), fix);
        }
    }
}

/// sshd's patterns know `*` and `?` only.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    WildcardBuilder::new(pattern).without_escape().build().is_ok_and(|it| it.is_match(name))
}
