//! From `sshkey.cache` through the key command to sshd.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use bstr::BString;
use nsscache_common::access::access_map::is_a_rule;
use nsscache_common::access::{Door, Facts, Files, Refusal, User, authority, decide};
use nsscache_common::key_line::KeyLine;
use nsscache_common::record::{Host, Record, lines};
use nsscache_common::{Escaped, Map, Places, UserKeys, check_ownership, shown};
use nsscache_generation::keys::fingerprint;

use super::account::Account;
use super::steps::{ENABLE, Steps};
use crate::settings::sshd_hook::{ELSE, is_our_command};
use crate::system::programs::{self, output_of};
use crate::system::sshd::{Effective, KEY_COMMAND, KEY_COMMAND_USER};
use crate::system::sshd_config;

const COMMAND_STEP: &str = "key command";
const ADD_KEY: &str = "add the public key in the directory, and sync";

#[derive(Clone)]
pub struct OfferedKey {
    key_type: Vec<u8>,
    blob: Vec<u8>,
    fingerprint: String,
}

impl OfferedKey {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let line = lines(text).next().unwrap_or_default().trim_ascii();
        let fingerprint =
            fingerprint(line).map_err(|fault| anyhow!("not an OpenSSH public key: {fault}"))?;
        let key = KeyLine::parse(line).context("not an OpenSSH public key")?;
        Ok(Self { key_type: key.key_type.into(), blob: key.blob.into(), fingerprint })
    }

    fn is_on(&self, line: &[u8]) -> bool {
        KeyLine::parse(line).is_some_and(|key| key.blob == self.blob && !key.is_cert_authority())
    }
}

/// Returns a listed key to try the command with: `offered`, or else the first.
pub fn check_listing(
    user: &OsStr,
    offered: Option<&OfferedKey>,
    steps: &mut Steps,
) -> Option<OfferedKey> {
    let files = Files::new(Places::Standard);
    let trusted = authority::lines(&authority::keys(&files), user.as_bytes(), &files);
    trusted.iter().for_each(|line| describe_key(line, steps));
    // A map that cannot be read has failed a step of its own.
    let UserKeys { keys, faults, .. } = UserKeys::gather(Places::Standard, user.as_bytes()).ok()?;
    for cause in faults {
        let detail = format!("one of the user's lines gives no keys: {cause}");
        steps.fail("keys", detail, "see `nsscachectl check`");
    }
    let refusal = decide(User::named(user.as_bytes()), Door::Key, SystemTime::now(), &files).err();
    // The maps leave out the keys of such a user, and an earlier step has failed for her.
    if keys.is_empty() && matches!(refusal, Some(Refusal::ShutOut | Refusal::DeniedByHand)) {
        return None;
    }
    if trusted.is_empty() && keys.iter().all(|line| fingerprint(line).is_err()) {
        let line = files.line(Map::Access, user.as_bytes()).unwrap_or_default();
        let has_password = Host::parse(&line).is_ok_and(|mut it| !it.hosts.all(is_a_rule));
        steps.fail_if(
            !has_password,
            "keys",
            "the user has no keys in sshkey.cache that sshd can use",
            ADD_KEY,
        );
    }
    keys.iter().for_each(|line| describe_key(line, steps));
    let Some(offered) = offered else {
        return keys.iter().find_map(|it| OfferedKey::parse(it).ok().filter(|key| key.is_on(it)));
    };
    let is_listed = keys.iter().any(|line| offered.is_on(line));
    if is_listed {
        steps.ok("key", format!("{} is listed", offered.fingerprint));
    } else {
        steps.fail("key", format!("{} is not listed", offered.fingerprint), ADD_KEY);
    }
    is_listed.then(|| offered.clone())
}

fn describe_key(line: &[u8], steps: &mut Steps) {
    let (fingerprint, key) = match (fingerprint(line), KeyLine::parse(line)) {
        (Ok(fingerprint), Some(key)) => (fingerprint, key),
        (broken, _) => {
            let detail = format!("a key is broken: {}", broken.err().unwrap_or_default());
            return steps.warn("keys", detail, ADD_KEY);
        }
    };
    let [comment, key_type, options] = [key.comment, key.key_type, key.options].map(Escaped);
    let with = if key.options.is_empty() { "" } else { ", with " };
    steps.ok("keys", format!("{fingerprint} {comment} ({key_type}){with}{options}"));
}

/// sshd would take that authority's certificates without asking the key command.
fn check_trusted_authorities(settings: &Effective, steps: &mut Steps) {
    let (files, path) = (
        Files::new(Places::Standard),
        Path::new(OsStr::from_bytes(settings.get("trustedusercakeys"))),
    );
    let trusted = fs::read_to_string(path).unwrap_or_default();
    let is_listed = |key: &&str| trusted.lines().any(|line| line.trim_start().starts_with(key));
    if authority::keys(&files).iter().any(is_listed) {
        let detail =
            format!("TrustedUserCAKeys has the policy's ssh_authority, in {}", shown(path));
        steps.fail(COMMAND_STEP, detail, "take it out, since that trusts it for root too");
    }
}

pub fn check_command(
    settings: &Effective,
    account: Option<&Account>,
    listed: Option<&OfferedKey>,
    steps: &mut Steps,
) {
    check_trusted_authorities(settings, steps);
    let words = sshd_config::words(settings.get(KEY_COMMAND));
    if words == ["none"] {
        return steps.fail(COMMAND_STEP, "sshd has no AuthorizedKeysCommand", ENABLE);
    } else if !is_our_command(&words) {
        let command = Escaped(settings.get(KEY_COMMAND));
        let detail = format!("sshd runs another AuthorizedKeysCommand: {command}");
        let fix = "run `nsscachectl enable`, or change the Match block that sets it";
        return steps.fail(COMMAND_STEP, detail, fix);
    }
    // The site's own command may ask a server, so it is not tried.
    let (words, other) =
        words.split_at(words.iter().position(|it| it == ELSE).unwrap_or(words.len()));
    for program in words.first().into_iter().chain(other.get(1)) {
        let program = Path::new(OsStr::from_bytes(program));
        if let Err(error) = check_ownership(program) {
            let detail = format!("sshd refuses to run {}: {error}", shown(program));
            let fix = "install it so that root owns it and every folder above it, and nobody else may write them";
            return steps.fail(COMMAND_STEP, detail, fix);
        }
    }
    let tokens = Tokens { account, key: account.and(listed) };
    try_command(settings, words, &tokens, steps);
}

/// Runs the key command as sshd would.
fn try_command(settings: &Effective, words: &[BString], tokens: &Tokens<'_>, steps: &mut Steps) {
    let runner = tokens.expand(settings.get(KEY_COMMAND_USER));
    let (user, line) = (Escaped(runner.as_bytes()), Escaped(settings.get(KEY_COMMAND)));
    let Ok(gid) = output_of(programs::command("id").args(["-g", "--"]).arg(&runner)) else {
        let detail = format!("its AuthorizedKeysCommandUser, {user}, does not exist");
        return steps.fail(COMMAND_STEP, detail, "run `nsscachectl enable --command-user USER`");
    };
    let arguments = if words.len() == 1 { &["%u".into()][..] } else { &words[1..] };
    let mut command = programs::command("setpriv");
    command.args(["--init-groups", "--regid", String::from_utf8_lossy(&gid).trim(), "--reuid"]);
    command.args([&runner, OsStr::from_bytes(&words[0])]);
    match (output_of(command.args(arguments.iter().map(|word| tokens.expand(word)))), tokens.key) {
        (Err(error), _) => {
            let fix = format!(
                "let {user} run it and read sshkey.cache and passwd.cache, or choose another --command-user"
            );
            steps.fail(COMMAND_STEP, format!("it fails as {user}: {error:#}"), fix);
        }
        (Ok(printed), Some(key)) if !lines(&printed).any(|line| key.is_on(line.trim_ascii())) => {
            let fix = "check its conditions, and for a local account of the same name";
            steps.fail(COMMAND_STEP, format!("{line} does not print the key"), fix);
        }
        (Ok(_), _) => steps.ok(COMMAND_STEP, format!("{line} works as {user}")),
    }
}

/// What sshd puts for `%u` and its like. Without a user, one is made up, which still makes the
/// command read the cache.
struct Tokens<'a> {
    account: Option<&'a Account>,
    key: Option<&'a OfferedKey>,
}

impl Tokens<'_> {
    fn expand(&self, word: &[u8]) -> OsString {
        let (mut expanded, mut bytes) = (Vec::new(), word.iter().copied());
        while let Some(byte) = bytes.next() {
            match (byte == b'%').then(|| bytes.next()).flatten() {
                Some(token) => expanded.extend(self.value(token).unwrap_or_default()),
                None => expanded.push(byte),
            }
        }
        OsString::from_vec(expanded)
    }

    fn value(&self, token: u8) -> Option<Vec<u8>> {
        Some(match token {
            b'%' => "%".into(),
            b'u' => self.account.map_or("nobody".into(), |account| account.name.clone()),
            b'U' => self.account.map_or(65_534, |account| account.uid).to_string().into(),
            b'h' => self.account?.home.clone(),
            b't' => self.key?.key_type.clone(),
            b'k' => self.key?.blob.clone(),
            b'f' => self.key?.fingerprint.clone().into(),
            _ => return None,
        })
    }
}
