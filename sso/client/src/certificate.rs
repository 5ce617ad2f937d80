//! Her key, and getting it certified. Only its public half is ever sent.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_net::http::{self, Method, Request};
use nsscache_net::tls::Trust;
use nsscache_sso_login::{Session, now, secure, tell, write_private};
use ring::rand::{self, SystemRandom};
use serde::Deserialize;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{Certificate, LineEnding, PrivateKey, PublicKey};
use url::Url;

use crate::profile::{CERTIFICATE, KEY, PUBLIC_KEY, Profile, Record, USER};
use crate::ssh_config;

/// ssh waits meanwhile.
const TIMEOUT: Duration = Duration::from_secs(15);

/// A certificate is renewed this long before its end, or in its last quarter if that is shorter.
const MARGIN_SECONDS: u64 = 15 * 60;

const NO_LOGIN: &str = "NSSCACHE_SSH_NO_LOGIN";

const MAX_REASON_BYTES: usize = 500;

#[derive(Deserialize)]
struct Answer {
    user: String,
    certificate: String,
    seconds: u32,
}

/// It succeeds as long as there is a valid certificate, since ssh would otherwise not offer that.
pub fn renew(profile: &Profile) -> Result<()> {
    let (record, folder) = (profile.read()?, profile.folder()?);
    let has_files = || is_certified(&folder) == Some(true);
    let is_good = |record: &Record| now() < record.renew_at && has_files();
    if is_good(&record) {
        return Ok(());
    }
    let is_valid = now() < record.ends_at && has_files();
    if is_valid && with_session(profile, &record, |it| Ok(it.has_open_login())).unwrap_or(false) {
        return Ok(());
    }
    // ssh gives us neither its standard input nor its output, nor tells us of `BatchMode`.
    let may_log_in = !is_valid && io::stderr().is_terminal() && env::var_os(NO_LOGIN).is_none();
    let renewed = token(profile, &record, may_log_in).and_then(|token| {
        let (lock, record) = (profile.lock()?, profile.read()?);
        if is_good(&record) { Ok(()) } else { fetch(profile, record, &token, &lock).map(drop) }
    });
    match renewed {
        Err(error) if is_valid => {
            tell(&format!(
                "nsscache-ssh: the certificate ends soon, and is not renewed: {error:#}"
            ));
            Ok(())
        }
        renewed => renewed,
    }
}

pub fn log_in(profile: &Profile) -> Result<()> {
    let token = token(profile, &profile.read()?, true)?;
    let lock = profile.lock()?;
    let Answer { user, seconds, .. } = fetch(profile, profile.read()?, &token, &lock)?;
    let life = humantime::format_duration(Duration::from_secs(seconds.into()));
    tell(&format!("You have a certificate as {user}, for {life}."));
    Ok(())
}

pub fn log_out(profile: &Profile) -> Result<()> {
    let record = profile.read()?;
    with_session(profile, &record, |it| it.log_out())?;
    let (lock, path) = (profile.lock()?, profile.folder()?.join(CERTIFICATE));
    profile.write(record.with_times(0, 0), &lock)?;
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| path.display().to_string()),
    }
}

/// Fails unless the authority answers.
pub fn check_server(record: &Record) -> Result<()> {
    ask(record, &Request::get(&endpoint(record, "healthz")?, &[])).map(drop)
}

fn with_session<T>(
    profile: &Profile,
    record: &Record,
    work: impl FnOnce(Session<'_>) -> Result<T>,
) -> Result<T> {
    work(Session { settings: &record.settings()?, login_command: &profile.command("login") })
}

fn token(profile: &Profile, record: &Record, may_log_in: bool) -> Result<String> {
    with_session(profile, record, |it| Ok(it.token(may_log_in)?.id_token))
}

/// Whether the certificate is for the key that is there now.
fn is_certified(folder: &Path) -> Option<bool> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let certificate = Certificate::from_openssh(&read(CERTIFICATE)?).ok()?;
    Some(
        certificate.public_key()
            == PrivateKey::from_openssh(read(KEY)?).ok()?.public_key().key_data(),
    )
}

fn fetch(profile: &Profile, record: Record, token: &str, lock: &File) -> Result<Answer> {
    let (folder, start) = (profile.folder()?, now());
    let (key, url) = (own_key(&folder)?, endpoint(&record, "sign")?);
    let (line, token) = (key.to_openssh()?, &|| Ok(Some(token.into())));
    let request = Request {
        method: Method::POST,
        body: Some(line.as_bytes()),
        token,
        ..Request::get(&url, &[])
    };
    let answer: Answer = serde_json::from_slice(&ask(&record, &request)?)
        .with_context(|| format!("the reply of {url}"))?;
    let certificate = Certificate::from_openssh(&answer.certificate)
        .ok()
        .filter(|it| it.public_key() == key.key_data());
    let certificate =
        certificate.with_context(|| format!("{url} gave no certificate for this key"))?;
    write_private(&folder.join(CERTIFICATE), (certificate.to_openssh()? + "\n").as_bytes())?;
    write_private(&folder.join(USER), ssh_config::user_line(&answer.user).as_bytes())?;
    let life = u64::from(answer.seconds);
    profile.write(
        record.with_times(start + life - MARGIN_SECONDS.min(life / 4), start + life),
        lock,
    )?;
    Ok(answer)
}

/// A key that she has put there herself stays, and may have a passphrase or be on a security key.
fn own_key(folder: &Path) -> Result<PublicKey> {
    let path = folder.join(KEY);
    let key = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let seed =
                rand::generate(&SystemRandom::new()).ok().context("no random bytes")?.expose();
            let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
            write_private(&path, key.to_openssh(LineEnding::LF)?.as_bytes())?;
            key
        }
        read => PrivateKey::from_openssh(read.with_context(|| path.display().to_string())?)
            .with_context(|| {
                format!("{} is damaged; delete it to get a new key", path.display())
            })?,
    };
    let public = PublicKey::from(key.public_key().key_data().clone());
    write_private(&folder.join(PUBLIC_KEY), (public.to_openssh()? + "\n").as_bytes())?;
    Ok(public)
}

fn endpoint(record: &Record, name: &str) -> Result<Url> {
    secure(&format!("{}/{name}", record.server.trim_end_matches('/')))
}

fn ask(record: &Record, request: &Request<'_>) -> Result<Vec<u8>> {
    let trust = (Trust::of_file(record.server_ca.as_deref())?, "--server-ca");
    let (head, body) = http::ask_issuer(request, trust, TIMEOUT)?.into_parts();
    let reason = String::from_utf8_lossy(&body[..body.len().min(MAX_REASON_BYTES)]);
    ensure!(head.status == 200, "{} answers {}: {}", request.url, head.status, reason.trim());
    Ok(body)
}
