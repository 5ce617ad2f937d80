//! Finding the keys to print.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nsscache_common::record::{Record, Sshkey, claimed_name, lines};
use nsscache_common::{
    DIR_VARIABLE, Error, Escaped, Map, MapFile, Places, Store, Via, key_list, skipped_lines,
};

use crate::local_account;
use crate::options::Options;

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// The lines to print.
    pub keys: Vec<u8>,
    /// `index`, `scan`, or `none` if the cache was not read.
    pub via: String,
    /// What went wrong, on one line, or nothing.
    pub problem: String,
    /// Whether the problem is more than a warning.
    pub failed: bool,
}

impl Report {
    pub fn failed(problem: String) -> Self {
        Self { keys: Vec::new(), via: "none".into(), problem, failed: true }
    }
}

pub fn gather(options: &Options) -> Report {
    try_gather(options).unwrap_or_else(Report::failed)
}

pub fn describe(file: &MapFile<'_>, error: Error) -> String {
    format!("{}: {error}", Escaped::path(&file.path()))
}

fn try_gather(options: &Options) -> Result<Report, String> {
    let variable = dir_variable();
    let usual_places = Places::from_variable(variable.as_deref());
    let places = options.cache_file.as_deref().map_or(usual_places, Places::File);
    let file = MapFile::new(Map::Sshkey, places);
    let (found, via) = Store::new(Map::Sshkey)
        .all_named(places, &options.user)
        .map_err(|error| describe(&file, error))?;

    let (mut keys, mut has_bad_list) = (Vec::new(), false);
    for line in lines(&found) {
        match Sshkey::parse(line).and_then(|record| key_list::parse(record.value)) {
            Ok(listed) => {
                for key in listed.iter().filter(|key| options.filter.keeps(key)) {
                    keys.extend_from_slice(key);
                    keys.push(b'\n');
                }
            }
            Err(_) => has_bad_list = true,
        }
    }
    let mut problem =
        if has_bad_list { name_bad_line(&file, &options.user) } else { String::new() };

    if !keys.is_empty() && !options.allow_local.contains(&options.user) {
        let beside_keys =
            options.cache_file.as_ref().map(|path| path.with_file_name("passwd.cache"));
        let directories = [Some(usual_places), beside_keys.as_deref().map(Places::File)];
        if let Some(clash) = local_account::clash(&options.user, directories.into_iter().flatten())?
        {
            (keys, problem) = (Vec::new(), clash);
        }
    }
    let via = if via == Via::Scan { "scan" } else { "index" };
    Ok(Report { keys, via: via.into(), problem, failed: false })
}

/// Reads the text again: line numbers are not worth counting on every run.
fn name_bad_line(file: &MapFile<'_>, user: &[u8]) -> String {
    let skipped = file.read(|text| skipped_lines(text, |line| claimed_name(line) == user));
    let path = file.path();
    match skipped.as_deref() {
        Ok([first, ..]) => format!("{}:{}: {}", Escaped::path(&path), first.line, first.cause),
        _ => format!("{}: a key list is malformed or cut short", Escaped::path(&path)),
    }
}

/// As `secure_getenv` does, in case a site has made this program set-uid or given it capabilities.
#[allow(unsafe_code)]
fn dir_variable() -> Option<OsString> {
    // SAFETY: the call has no preconditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    env::var_os(OsStr::from_bytes(DIR_VARIABLE.to_bytes())).filter(|_| !is_privileged)
}
