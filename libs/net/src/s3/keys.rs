//! Finding credentials in the order of AWS's own tools, and keeping them for as long as they last.

use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusty_s3::Credentials;

use super::profile::Profile;
use super::roles::{self, Keys};
use super::sts;
use crate::retry::Deadline;
use crate::variable;

/// Files and roles may change meanwhile.
const MAX_AGE: Duration = Duration::from_secs(900);
const MARGIN: Duration = Duration::from_secs(300);

/// A bucket that refuses each poll must not cause as many searches.
const MIN_AGE: Duration = Duration::from_secs(10);

const MAX_SOURCE_PROFILES: usize = 8;
const PROCESS_TIMEOUT: &str = "60";

/// The last search of this process, and its time.
static LAST: Mutex<Option<(Instant, Result<Keys, String>)>> = Mutex::new(None);

pub fn of_variables() -> Option<Credentials> {
    let [id, secret] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|it| variable(&[it]));
    Some(Keys::lasting(&id?, &secret?, variable(&["AWS_SESSION_TOKEN"]).as_deref()).credentials)
}

pub fn find(profile: &Profile, deadline: Option<&Deadline>) -> Result<Credentials> {
    find_in_time(MAX_AGE, profile, deadline)
}

/// For keys that have been refused.
pub fn find_anew(profile: &Profile, deadline: Option<&Deadline>) -> Result<Credentials> {
    find_in_time(MIN_AGE, profile, deadline)
}

/// A slow search must not hold up other mirrors. It goes on, and the next request has its result.
fn find_in_time(
    max_age: Duration,
    profile: &Profile,
    deadline: Option<&Deadline>,
) -> Result<Credentials> {
    let (name, (sender, found)) = (profile.name.clone(), mpsc::channel());
    thread::Builder::new().spawn(move || sender.send(last_or_new(max_age, &name)))?;
    let Some(Deadline { at, why }) = deadline else { return found.recv()? };
    let found = found.recv_timeout(at.saturating_duration_since(Instant::now()));
    found.map_err(|_| anyhow!("{why}: still looking for keys for S3"))?
}

fn last_or_new(max_age: Duration, profile: &str) -> Result<Credentials> {
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let is_fresh = |(at, found): &(Instant, Result<Keys, String>)| {
        at.elapsed() < MIN_AGE
            || (at.elapsed() < max_age && found.as_ref().is_ok_and(|it| it.last_for(MARGIN)))
    };
    let (at, found) = last.clone().filter(is_fresh).unwrap_or_else(|| {
        let old = last.take().and_then(|it| it.1.ok());
        // A role's keys outlast an outage of the service that renews them.
        let old = old.filter(|it| it.end.is_some() && it.last_for(Duration::ZERO));
        let found = Profile::named(profile).and_then(|it| search(&it));
        (Instant::now(), found.or_else(|error| old.ok_or(format!("{error:#}"))))
    });
    *last = Some((at, found.clone()));
    found.map(|it| it.credentials).map_err(|why| anyhow!(why))
}

fn search(profile: &Profile) -> Result<Keys> {
    if let Some(credentials) = of_variables() {
        return Ok(Keys { credentials, end: None });
    }
    let Profile { name, .. } = profile;
    ensure!(name == "default" || !profile.is_empty(), "AWS's files have no profile {name}");
    if let [Some(file), Some(role)] =
        ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"].map(|it| variable(&[it]))
    {
        return sts::for_web_identity(profile, &role, &file);
    }
    of_profile(profile, 0)?.map_or_else(of_machine, Ok)
}

fn of_machine() -> Result<Keys> {
    let none = "no keys for S3: set AWS_ACCESS_KEY_ID, a profile in ~/.aws or a web identity, or give this machine a role";
    roles::of_container()?.map_or_else(|| roles::of_instance().context(none), Ok)
}

fn of_profile(profile: &Profile, depth: usize) -> Result<Option<Keys>> {
    let own = profile.get("aws_access_key_id").zip(profile.get("aws_secret_access_key"));
    let own = own.map(|(id, secret)| Keys::lasting(id, secret, profile.get("aws_session_token")));
    let find = || match (profile.get("role_arn"), profile.get("credential_process")) {
        // The source of a role gives its own keys, even if it has a role too.
        (Some(role), _) if depth == 0 || own.is_none() => of_role(profile, role, depth).map(Some),
        (_, Some(command)) if own.is_none() => of_process(command).map(Some),
        _ if own.is_none() && profile.get("sso_account_id").is_some() => {
            bail!(
                "single sign-on is not read; use `credential_process = aws configure export-credentials` in another profile"
            )
        }
        _ => Ok(own),
    };
    find().with_context(|| format!("AWS's profile {}", profile.name))
}

fn of_role(profile: &Profile, role: &str, depth: usize) -> Result<Keys> {
    if let Some(file) = profile.get("web_identity_token_file") {
        return sts::for_web_identity(profile, role, file);
    }
    ensure!(depth < MAX_SOURCE_PROFILES, "its source profiles never end");
    let source = match (profile.get("source_profile"), profile.get("credential_source")) {
        (Some(name), _) => of_profile(&Profile::named(name)?, depth + 1)?,
        (_, Some("Ec2InstanceMetadata")) => Some(roles::of_instance()?),
        (_, Some("EcsContainer")) => roles::of_container()?,
        _ => None,
    };
    sts::for_role(
        profile,
        role,
        &source.context("its source_profile or credential_source gives no keys")?.credentials,
    )
}

fn of_process(command: &str) -> Result<Keys> {
    let mut process = Command::new("timeout");
    process
        .args(["--signal=KILL", PROCESS_TIMEOUT, "sh", "-c", command])
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    let output = process.output().context("credential_process")?;
    ensure!(output.status.success(), "credential_process has failed ({})", output.status);
    Keys::from_json(&output.stdout).context("credential_process")
}
