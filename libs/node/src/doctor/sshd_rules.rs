//! sshd's effective settings, and whom they let in.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use crate::system::sshd::Effective;
use crate::system::sshd_config;
use bstr::ByteSlice;
use nix::unistd::geteuid;
use nsscache_common::shown;
use wildcard::WildcardBuilder;

use super::account::Account;
use super::{AS_ROOT, Steps, Verdict};

pub fn read_settings(user: Option<&OsStr>, steps: &mut Steps) -> Option<Effective> {
    if !geteuid().is_root() {
        steps.warn("sshd", "its settings are not checked", AS_ROOT);
        return None;
    }
    let settings = Effective::read(user)
        .inspect_err(|error| steps.fail("sshd", format!("{error:#}"), "correct sshd's settings"))
        .ok()?;
    if settings.get("pubkeyauthentication") == "no" {
        steps.fail(
            "sshd",
            "PubkeyAuthentication is off",
            "set `PubkeyAuthentication yes`, and reload sshd",
        );
    }
    let methods = settings.get("authenticationmethods");
    if !methods.fields_with(|c| c == ' ').any(|list| matches!(list, b"any" | b"publickey")) {
        let verdict = if methods.contains_str("publickey") { Verdict::Warn } else { Verdict::Fail };
        steps.fault(
            verdict,
            "sshd",
            format!("a key alone does not meet AuthenticationMethods {methods}"),
            "add `publickey` to it as a list of its own",
        );
    }
    for notice in
        ["/etc/nologin", "/run/nologin"].into_iter().filter(|path| Path::new(path).exists())
    {
        steps.fail(
            "sshd",
            format!("{notice} keeps out everyone but root"),
            "remove it, or wait until the boot has ended",
        );
    }
    // sshd writes its pid file anew on each reload.
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let loaded = modified(settings.pid_file());
    let mut files =
        sshd_config::settings(&[]).unwrap_or_default().into_iter().map(|setting| setting.file);
    match (settings.listener(), files.find(|file| modified(file) > loaded)) {
        (None, _) => steps.warn(
            "sshd",
            "no running sshd was found by its pid file",
            "start sshd, unless a socket unit does",
        ),
        (Some(_), Some(file)) => steps.warn(
            "sshd",
            format!("{} has changed since sshd read it", shown(&file)),
            "reload sshd",
        ),
        (Some(pid), None) => {
            steps.ok("sshd", format!("running as pid {pid}, with its present settings"))
        }
    }
    Some(settings)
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
            steps.fail(
                "sshd",
                format!("{setting} keeps the user out"),
                format!("change {setting}, and reload sshd"),
            );
        }
    }
}

/// sshd's patterns know `*` and `?` only.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    WildcardBuilder::new(pattern)
        .without_escape()
        .build()
        .is_ok_and(|pattern| pattern.is_match(name))
}
