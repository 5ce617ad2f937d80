//! Finding the keys to print.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use nsscache_common::access::{Door, Files, Refusal, User, decide};
use nsscache_common::record::claimed_name;
use nsscache_common::{
    DIR_VARIABLE, Escaped, Map, MapFile, Method, Places, UserKeys, skipped_lines,
};

use crate::options::Options;

pub struct Found {
    /// The lines to print.
    pub keys: Vec<u8>,
    pub method: Method,
    /// Why some keys are left out.
    pub warning: Option<String>,
}

pub fn gather(options: &Options) -> Result<Found, String> {
    let variable = dir_variable();
    let usual_places = Places::from_variable(variable.as_deref());
    let places = options.cache_file.as_deref().map_or(usual_places, Places::File);
    let file = MapFile::new(Map::Sshkey, places);
    let listed = UserKeys::gather(places, &options.user).map_err(|error| file.describe(error))?;

    let mut keys = Vec::new();
    for key in listed.keys.iter().filter(|key| options.filter.keeps(key)) {
        keys.extend_from_slice(key);
        keys.push(b'\n');
    }
    let mut warning = listed.faults.first().map(|_| name_bad_line(&file, &options.user));

    if !keys.is_empty()
        && let Some(refusal) = key_refusal(options, usual_places)?
    {
        (keys, warning) = (Vec::new(), Some(refusal));
    }
    Ok(Found { keys, method: listed.method, warning })
}

/// The maps and rules beside `--cache-file` count as well as the usual ones.
fn key_refusal(options: &Options, places: Places<'_>) -> Result<Option<String>, String> {
    let Options { user, cache_file, allow_local, .. } = options;
    let other_passwd = cache_file.as_ref().map(|path| path.with_file_name("passwd.cache"));
    let mut files = Files::new(places);
    files.other_passwd = other_passwd.as_deref();
    // Without its check for a clash, a key counts as any other login does.
    let door = if allow_local.contains(user) { Door::Login } else { Door::Key };
    match (refusal(user, door, &files)?, cache_file.as_deref().and_then(Path::parent)) {
        (None, Some(folder)) => refusal(user, Door::Login, &Files::new(Places::Folder(folder))),
        (refusal, _) => Ok(refusal),
    }
}

pub fn refusal(user: &[u8], door: Door, files: &Files<'_>) -> Result<Option<String>, String> {
    match decide(User::named(user), door, SystemTime::now(), files) {
        Ok(_) => Ok(None),
        Err(Refusal::ClashUnknown(error)) => Err(error),
        Err(Refusal::Clash(clash)) => Ok(Some(clash.to_string())),
        Err(refusal) => Ok(Some(format!("refused: {refusal}"))),
    }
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
