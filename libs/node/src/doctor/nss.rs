//! From glibc to our module: `nsswitch.conf`, the library and nscd.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use nsscache_common::{Escaped, Map, shown};

use super::maps;
use super::steps::{ENABLE, Steps};
use crate::system::nsswitch::{self, INITGROUPS, Line, NETGROUP, SERVICE};
use crate::system::{nscd, programs};

const MODULE: &str = "libnss_cache.so.2";

pub fn check(steps: &mut Steps) {
    match nsswitch::read() {
        Ok(settings) => check_lines(&settings, steps),
        Err(error) => steps.fail("nsswitch", format!("{error:#}"), "make it readable by everyone"),
    }
    check_public("nsswitch", Path::new(nsswitch::PATH), steps);
    check_module(steps);
    if nscd::is_running() {
        let detail = "nscd is running: it answers first, with answers up to an hour old";
        steps.warn("nscd", detail, "stop nscd, or keep `nsscachectl watch` running to flush it");
    } else {
        steps.ok("nscd", "not running");
    }
}

fn check_module(steps: &mut Steps) {
    let install = "install the package libnss-cache-rs, or run `make install`";
    let path = load_module().inspect(|path| check_public("module", path, steps));
    match path.and_then(|path| Ok((fs::read(&path)?, shown(&path)))) {
        // Google's module has no entry point for initgroups.
        Ok((library, path)) if !library.contains_str("_nss_cache_initgroups_dyn") => {
            let fix = format!("remove it, and {install}");
            steps.fail("module", format!("{path} loads, but is not ours"), fix);
        }
        Ok((_, path)) => steps.ok("module", format!("{path} loads and is ours")),
        Err(error) => steps.fail("module", format!("{MODULE} does not load: {error:#}"), install),
    }
}

/// Root can read it whatever its mode, and so would notice nothing.
fn check_public(step: &'static str, path: &Path, steps: &mut Steps) {
    if fs::metadata(path).is_ok_and(|file| file.mode() & 0o004 == 0) {
        let path = shown(path);
        let detail = format!("{path} is not world-readable, so only root sees the cache");
        steps.fail(step, detail, format!("chmod 644 {path}"));
    }
}

/// glibc uses the line of the fallback for a database that has none.
pub fn check_lines(settings: &[u8], steps: &mut Steps) {
    for (database, fallback) in [
        ("passwd", None),
        ("group", None),
        ("shadow", Some("passwd")),
        ("gshadow", Some("group")),
        (NETGROUP, None),
        (INITGROUPS, None),
    ] {
        let line = Line::find(settings, database).or_else(|| Line::find(settings, fallback?));
        let is_unused = [Map::Gshadow, Map::Netgroup]
            .into_iter()
            .any(|map| database == map.name() && maps::file(map).stamp().is_err());
        if is_unused || (database == INITGROUPS && line.is_none()) {
            continue;
        }
        let effect = match database {
            "passwd" => "the cache's users do not exist",
            "shadow" => "pam_unix refuses the cache's users, even with a good key",
            "gshadow" => "the gshadow map is not used",
            NETGROUP => "the cache's netgroups do not exist",
            _ => "users lack the cache's groups",
        };
        if let Some(warning) = line.as_ref().and_then(Line::earlier_directory_warning) {
            steps.warn("nsswitch", warning, "remove it, or move it behind");
        }
        match line.as_ref().map_or(Some("has no line".into()), fault) {
            Some(fault) => {
                let detail = format!("`{database}:` {fault}, so {effect}");
                steps.fail_if(database != "gshadow", "nsswitch", detail, ENABLE);
            }
            None if line.is_some_and(|line| line.position() < line.local_position()) => {
                let detail = format!(
                    "`{database}:` has `{SERVICE}` before `files`, so the directory can override local accounts"
                );
                steps.warn("nsswitch", detail, ENABLE);
            }
            None => steps.ok("nsswitch", format!("{database} uses `{SERVICE}`")),
        }
    }
}

fn fault(line: &Line<'_>) -> Option<String> {
    if line.position().is_none() {
        Some(format!("lacks `{SERVICE}`"))
    } else if !line.has_newline() {
        Some("is the last line and has no newline, and glibc ignores it".into())
    } else if let Some(blocker) = line.blocker() {
        Some(format!("stops when `{}` finds nothing", Escaped(blocker.name)))
    } else {
        let hider = line.service_hiding_groups().filter(|hider| !hider.is_ours())?;
        Some(format!("stops once `{}` knows one group, which hides the rest", Escaped(hider.name)))
    }
}

/// Has the loader find and link the module in a new process, as it would for sshd, and list it
/// without running anything.
pub fn load_module() -> Result<PathBuf> {
    let variables = [
        ("LD_PRELOAD", MODULE),
        ("LD_TRACE_LOADED_OBJECTS", "1"),
        ("LD_BIND_NOW", "1"),
        ("LD_WARN", "1"),
    ];
    let output = programs::command(env::current_exe()?).envs(variables).output()?;
    if !output.stderr.is_empty() || !output.status.success() {
        bail!("{}", Escaped(output.stderr.trim_ascii()));
    }
    let listed = output.stdout.split(|&byte| byte == b'\n').find_map(|line| {
        let path = line.trim_ascii().strip_prefix(format!("{MODULE} => ").as_bytes())?;
        path.get(..path.rfind(" (")?)
    });
    Ok(OsStr::from_bytes(listed.context("the loader does not list it")?).into())
}
