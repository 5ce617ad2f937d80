//! Finding the keys to print.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;
use std::{env, fs};

use nsscache_common::access::{
    Door, Facts, Files, Refusal, User, authority, decide, is_standard_folder,
};
use nsscache_common::record::{claimed_name, lines};
use nsscache_common::{
    DIR_VARIABLE, Error, Escaped, Map, MapFile, Method, Places, UserKeys, skipped_lines,
};

use crate::options::{Options, Pam};
use crate::other;

pub struct Found {
    /// The lines to print.
    pub keys: Vec<u8>,
    /// Where they are from, for the log.
    pub via: &'static str,
    /// Why some keys are left out.
    pub warning: Option<String>,
}

pub fn gather(options: &Options) -> Result<Found, String> {
    let variable = dir_variable();
    let usual_places = Places::from_variable(variable.as_deref());
    if let Some((program, arguments)) = options.other.split_first() {
        let found = |keys, warning| Found { keys, via: "other", warning };
        match other::is_for(&options.user, options.uid, usual_places) {
            Ok(true) => return Ok(found(other::keys(program.as_ref(), arguments)?, None)),
            Ok(false) => {}
            Err(refusal) => return Ok(found(Vec::new(), Some(refusal))),
        }
    }
    let places = options.cache_file.as_deref().map_or(usual_places, Places::File);
    let file = MapFile::new(Map::Sshkey, places);
    let other_passwd = options.cache_file.as_ref().map(|path| path.with_file_name("passwd.cache"));
    let mut files = Files::new(usual_places);
    files.other_passwd = other_passwd.as_deref();
    let authorities = authority::keys(&files);
    let mut listed = match UserKeys::gather(places, &options.user) {
        // A site that has only certificates needs no such map.
        Err(Error::Missing) if !authorities.is_empty() => {
            UserKeys { keys: Vec::new(), faults: Vec::new(), method: Method::Scan }
        }
        listed => listed.map_err(|error| file.describe(error))?,
    };
    listed.keys.extend(authority::lines(&authorities, &options.user, &files));

    let mut keys = Vec::new();
    for key in listed.keys.iter().filter(|key| options.filter.keeps(key)) {
        keys.extend_from_slice(key);
        keys.push(b'\n');
    }
    let mut warning = listed.faults.first().map(|_| name_bad_line(&file, &options.user));

    if !keys.is_empty()
        && let Some(refusal) = key_refusal(options, usual_places, &files)?
    {
        (keys, warning) = (Vec::new(), Some(refusal));
    }
    Ok(Found { keys, via: if listed.method == Method::Scan { "scan" } else { "index" }, warning })
}

/// The maps and rules beside `--cache-file` count as well as the usual ones.
fn key_refusal(
    options: &Options,
    places: Places<'_>,
    files: &Files<'_>,
) -> Result<Option<String>, String> {
    let Options { user, cache_file, allow_local, .. } = options;
    let user = User::named(user).shared_if(allow_local.contains(user));
    let is_another = |it: &&Path| !matches!(places, Places::Standard) || !is_standard_folder(it);
    let folder = cache_file.as_deref().and_then(Path::parent).filter(is_another);
    match (refusal(user, Door::Key, files)?, folder) {
        (None, Some(folder)) => {
            refusal(user.shared_if(true), Door::Key, &Files::new(Places::Folder(folder)))
        }
        (refusal, _) => Ok(refusal),
    }
}

/// With `targetpw`, and with su, PAM's user is not the one who asks.
pub fn pam_refusal(Pam { user, caller, service, host }: &Pam) -> Option<String> {
    let files = Files::new(Places::Standard);
    let is_switching = Door::SWITCHING_SERVICES.iter().any(|it| it.as_bytes() == service);
    let caller = caller.as_ref().filter(|_| is_switching);
    if let Some(refusal) = is_switching.then(|| refusal_by_uid(*host, caller, &files)).flatten() {
        return Some(refusal);
    }
    if caller.is_some_and(|it| it == b"root") {
        return None;
    }
    // A rule for a service is about its target.
    let ask = |name: &[u8]| {
        let asking = User::named(name).asking_for((name == user).then_some(service));
        refusal(asking, Door::of_service(service), &files).unwrap_or_else(Some)
    };
    let of_caller = |name: &Vec<u8>| Some(format!("{} asks, and is {}", Escaped(name), ask(name)?));
    ask(user).or_else(|| caller.filter(|it| *it != user).and_then(of_caller))
}

/// su and sudo name their caller by her uid. A leaver's has no name, and an entry may have taken a local one.
fn refusal_by_uid(host: u32, caller: Option<&Vec<u8>>, files: &Files<'_>) -> Option<String> {
    let status = fs::read(format!("/proc/{host}/status")).ok()?;
    let uids = lines(&status).find_map(|line| line.strip_prefix(b"Uid:"))?;
    let uid = str::from_utf8(uids).ok()?.split_whitespace().next()?.parse().ok()?;
    let local = files.local().ok().filter(|it| !it.has_uid(uid))?;
    let why = match caller.filter(|it| !it.is_empty()) {
        Some(name) => local.has_user(name).then_some("has the name of a local account"),
        None => other::is_shut_out(uid, Places::Standard).then_some("has left"),
    };
    Some(format!("refused: uid {uid} asks, and {}", why?))
}

fn refusal(user: User<'_>, door: Door, files: &Files<'_>) -> Result<Option<String>, String> {
    match decide(user, door, SystemTime::now(), files) {
        Ok(_) => Ok(None),
        Err(Refusal::ClashUnknown(error)) => Err(error),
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
