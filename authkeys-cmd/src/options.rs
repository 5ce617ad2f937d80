//! The command line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use lexopt::{Arg, Parser};
use nsscache_common::Escaped;
use regex_lite::Regex;

use crate::filter::Filter;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

const VERSION: &str = concat!("nsscache-authkeys ", env!("CARGO_PKG_VERSION"), "\n");

const HELP: &str = "\
Print one user's SSH keys from sshkey.cache, for sshd's AuthorizedKeysCommand.

Usage: nsscache-authkeys [OPTIONS] [--] USER

Options:
      --username USER          The user, instead of the argument
      --cache-file FILE        Read FILE, not /etc/sshkey.cache or /etc/nsscache/sshkey.cache
      --timeout SECONDS        Give up after this long [default: 2]
      --allow-local NAME       Print NAME's keys even if a local account has that user's
                               name or uid; may be repeated
      --else COMMAND...        Last of all: ask COMMAND for an account that the directory lacks
      --uid UID                The user's uid (%U), by which --else knows her under any name
      --pam                    For pam_exec: print nothing, and exit 1 unless $PAM_USER may
                               use $PAM_SERVICE
  -h, --help                   Print this help
  -V, --version                Print the version

Conditions:
      --key-type TYPE          Only keys of this type (sshd's %t)
      --key-fingerprint FP     Only the key with this SHA256 or MD5 fingerprint (%f); or --key-fp
      --key-blob BASE64        Only this key (%k)
      --key-comment-re REGEX   Only keys whose comment matches
      --key-options-re REGEX   Only keys whose options match
      --strict                 Drop a line on which no condition could be checked

Exit status: 0 also if there are no keys; 1 for a timeout or an unusable cache; 2 for usage.

Example, in sshd_config:
  AuthorizedKeysCommand /usr/local/bin/nsscache-authkeys -- %u
  AuthorizedKeysCommandUser nobody
";

/// The flags of nsscache's script, which takes any prefix that fits only one of them.
const SCRIPT_FLAGS: [&str; 9] = [
    "username",
    "cache-file",
    "key-type",
    "key-fingerprint",
    "key-fp",
    "key-blob",
    "key-comment-re",
    "key-options-re",
    "strict",
];

pub enum Request {
    Keys(Box<Options>),
    /// Whether this user may log in.
    Pam(Pam),
    Show(&'static str),
}

/// What pam_exec tells.
pub struct Pam {
    pub user: Vec<u8>,
    pub caller: Option<Vec<u8>>,
    pub service: Vec<u8>,
    /// The process that runs PAM.
    pub host: u32,
}

pub struct Options {
    pub user: Vec<u8>,
    pub cache_file: Option<PathBuf>,
    pub timeout: Duration,
    pub allow_local: Vec<Vec<u8>>,
    pub filter: Filter,
    pub uid: Option<u32>,
    /// The site's own key command, with its arguments.
    pub other: Vec<OsString>,
}

pub fn parse(mut parser: Parser) -> Result<Request, String> {
    let (mut users, mut allow_local) = (Vec::new(), Vec::new());
    let (mut cache_file, mut timeout, mut filter) = (None, DEFAULT_TIMEOUT, Filter::default());
    let (mut uid, mut other) = (None, Vec::new());
    let describe = |error: lexopt::Error| Escaped(error.to_string().as_bytes()).to_string();
    while let Some(argument) = parser.next().map_err(describe)? {
        let flag = match argument {
            Arg::Value(user) => {
                users.push(user.into_vec());
                continue;
            }
            Arg::Short('h') => "help".to_owned(),
            Arg::Short('V') => "version".to_owned(),
            Arg::Long(flag) => complete(flag).to_owned(),
            Arg::Short(_) => return Err(describe(argument.unexpected())),
        };
        let mut value = || parser.value().map(OsString::into_vec).map_err(describe);
        match flag.as_str() {
            "username" => users.push(value()?),
            "cache-file" => cache_file = Some(OsString::from_vec(value()?).into()),
            "timeout" => timeout = seconds(&value()?)?,
            "allow-local" => allow_local.push(value()?),
            "uid" => uid = Some(number(&value()?)?),
            "else" => {
                other.push(OsString::from_vec(value()?));
                other.extend(parser.raw_args().map_err(describe)?);
            }
            "key-type" => filter.key_type = Some(value()?),
            "key-fingerprint" | "key-fp" => filter.fingerprint = Some(value()?),
            "key-blob" => filter.blob = Some(value()?),
            "key-comment-re" => filter.comment = Some(regex(&flag, &value()?)?),
            "key-options-re" => filter.options = Some(regex(&flag, &value()?)?),
            "strict" => filter.strict = true,
            "pam" => {
                let [user, caller, service] = ["PAM_USER", "PAM_RUSER", "PAM_SERVICE"]
                    .map(|it| std::env::var_os(it).map(OsString::into_vec));
                let (user, service) =
                    (user.ok_or("--pam needs PAM_USER")?, service.unwrap_or_default());
                return Ok(Request::Pam(Pam {
                    user,
                    caller,
                    service,
                    host: std::os::unix::process::parent_id(),
                }));
            }
            "help" => return Ok(Request::Show(HELP)),
            "version" => return Ok(Request::Show(VERSION)),
            _ => return Err(describe(Arg::Long(&flag).unexpected())),
        }
    }
    let Ok([user]) = <[_; 1]>::try_from(users) else {
        return Err("give one user, as the argument or with --username".into());
    };
    if cache_file.is_some() && !other.is_empty() {
        return Err("--else goes by the usual maps, and cannot be used with --cache-file".into());
    }
    if filter.strict && !filter.has_condition() {
        return Err("--strict needs a condition, such as --key-blob".into());
    }
    Ok(Request::Keys(Box::new(Options {
        user,
        cache_file,
        timeout,
        allow_local,
        filter,
        uid,
        other,
    })))
}

fn complete(flag: &str) -> &str {
    let mut fitting = SCRIPT_FLAGS.into_iter().filter(|full| full.starts_with(flag));
    match (fitting.next(), fitting.next()) {
        (Some(full), None) => full,
        _ => flag,
    }
}

fn seconds(value: &[u8]) -> Result<Duration, String> {
    let seconds = str::from_utf8(value).ok().and_then(|text| text.parse::<f64>().ok());
    let span = seconds.filter(|&seconds| seconds > 0.0).map(Duration::try_from_secs_f64);
    span.and_then(Result::ok)
        .ok_or_else(|| format!("--timeout takes seconds above 0, not \"{}\"", Escaped(value)))
}

fn number(value: &[u8]) -> Result<u32, String> {
    let uid = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
    uid.ok_or_else(|| format!("--uid takes a number, not \"{}\"", Escaped(value)))
}

fn regex(flag: &str, pattern: &[u8]) -> Result<Regex, String> {
    Regex::new(&String::from_utf8_lossy(pattern))
        .map_err(|error| format!("--{flag} \"{}\": {error}", Escaped(pattern)))
}
