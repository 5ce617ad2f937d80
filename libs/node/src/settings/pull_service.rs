//! The settings of `nsscache-pull.service`, and turning it on and off.

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access, geteuid};
use nsscache_common::access::FOLDER;
use nsscache_common::{Map, Place, shown};

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::state::enabled::HEADING;
use crate::system::env_file::{self, Assignment};
use crate::system::programs::{self, command, output_of};

pub const SETTINGS: &str = "/etc/default/nsscache-pull";
pub const KEYS: &str = "/etc/nsscache-feed.pub";

const UNIT: &str = "nsscache-pull.service";

/// Each with its service and that service's settings.
const SYNC_UNITS: [(&str, &str, &str); 2] = [
    ("nsscache-follow.service", "nsscache-follow.service", "/etc/default/nsscache-follow"),
    ("nsscache-sync.timer", "nsscache-sync.service", "/etc/default/nsscache-sync"),
];

const PROXY_VARIABLES: &str =
    "https_proxy HTTPS_PROXY http_proxy all_proxy ALL_PROXY no_proxy NO_PROXY";
const S3_VARIABLES: &str = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_REGION \
    AWS_DEFAULT_REGION AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL_STS AWS_CA_BUNDLE \
    AWS_PROFILE AWS_DEFAULT_PROFILE AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN \
    AWS_ROLE_SESSION_NAME AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_CREDENTIALS_FULL_URI \
    AWS_CONTAINER_AUTHORIZATION_TOKEN AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE AWS_EC2_METADATA_DISABLED \
    AWS_EC2_METADATA_SERVICE_ENDPOINT";

/// The feed that a node is to follow.
pub struct Pull {
    pub sources: Vec<String>,
    /// The options of `pull`, apart from `--trust`.
    pub options: Vec<String>,
    /// The trusted keys, one on each line.
    pub keys: String,
}

/// The words of `OPTIONS`, as the service gets them now.
pub fn recorded_options() -> Result<Vec<String>> {
    options_in(SETTINGS)
}

fn options_in(path: &str) -> Result<Vec<String>> {
    let text = read_settings(path)?;
    let value = env_file::assignments(&text).into_iter().rfind(|it| it.name == b"OPTIONS");
    Ok(value.map(|it| env_file::words(&String::from_utf8_lossy(&it.value))).unwrap_or_default())
}

/// Anybody may make a dry run, and only root may read the file.
fn read_settings(path: &str) -> Result<Vec<u8>> {
    let is_readable = geteuid().is_root() || access(path, AccessFlags::R_OK).is_ok();
    Ok(if is_readable { read_if_present(Path::new(path))?.unwrap_or_default() } else { Vec::new() })
}

/// Lookups find a map in `/etc` first, so no change that is pulled would ever count.
fn refuse_hiding_maps() -> Result<()> {
    for map in Map::ALL {
        let [first, ours] =
            [Path::new("/etc"), Path::new(FOLDER)].map(|it| Place::text(it, map).to_path_buf());
        let is_linked = fs::read_link(&first).is_ok_and(|it| Path::new("/etc").join(it) == ours)
            || first.canonicalize().ok() == ours.canonicalize().ok();
        ensure!(
            !first.exists() || is_linked,
            "{} would hide the maps that are pulled; stop what writes it, and remove each map from /etc",
            shown(&first)
        );
    }
    Ok(())
}

/// Starting the pull stops these units, and then no node would get any change.
fn refuse_on_a_publisher() -> Result<()> {
    let Some(systemctl) = programs::find("systemctl") else { return Ok(()) };
    let ask = |words: &[&str]| output_of(command(&systemctl).args(words)).unwrap_or_default();
    for (unit, service, settings) in SYNC_UNITS {
        let is_on = ask(&["is-active", unit]).starts_with(b"activ")
            || ask(&["is-enabled", unit]).starts_with(b"enabled");
        let mut words = options_in(settings)?;
        words.extend(env_file::words(&String::from_utf8_lossy(&ask(&[
            "show",
            "-p",
            "ExecStart",
            "-p",
            "Environment",
            service,
        ]))));
        ensure!(
            !is_on || !words.iter().any(|it| it.contains("--feed") || it.contains("--publish")),
            "{unit} publishes from this machine, and the pull would stop it; run `enable` without --pull here"
        );
    }
    Ok(())
}

impl Pull {
    pub(super) fn plan(&self, changes: &mut Changes) -> Result<()> {
        refuse_on_a_publisher()?;
        refuse_hiding_maps()?;
        let is_special = |it: char| it.is_control() || "\"\\$`".contains(it);
        for word in self.sources.iter().chain(&self.options) {
            let is_one_word =
                !word.contains(|it: char| is_special(it) || it.is_whitespace() || it == '\'');
            ensure!(is_one_word, "systemd would not read {word:?} as it is written");
        }
        let options = format!("--trust {KEYS} {}", self.options.join(" "));
        let mut settings = vec![("SOURCES", self.sources.join(" ")), ("OPTIONS", options)];
        // The service has to reach the feed as the first pull does.
        let has_bucket = self.sources.iter().any(|source| source.starts_with("s3://"));
        let names =
            PROXY_VARIABLES.split(' ').chain(S3_VARIABLES.split(' ').filter(|_| has_bucket));
        settings.extend(names.filter_map(|name| Some((name, env::var(name).ok()?))));

        let mut text = HEADING.to_vec();
        for (name, value) in &settings {
            ensure!(!value.contains(is_special), "systemd would not read ${name} as it is written");
            text.extend(format!("{name}=\"{value}\"\n").bytes());
        }
        let old = read_settings(SETTINGS)?;
        let ours = ["SOURCES OPTIONS", PROXY_VARIABLES, S3_VARIABLES].join(" ");
        for Assignment { name, written, .. } in env_file::assignments(&old) {
            if written != HEADING && !ours.split(' ').any(|it| it.as_bytes() == name) {
                text.extend_from_slice(written);
            }
        }
        changes.write_as_root(KEYS, [HEADING, self.keys.as_bytes()].concat(), 0o644)?;
        changes.write_as_root(SETTINGS, text, 0o600)
    }
}

/// Restarts the service even if no setting has changed, since it may have been stopped.
pub fn start(notes: &dyn Notes) -> Result<()> {
    ensure!(
        programs::find("systemctl").is_some(),
        "there is no systemd; run `nsscachectl pull --every 2s` by other means"
    );
    // At the next boot, either would keep the pull from starting.
    for (unit, ..) in SYNC_UNITS {
        if output_of(command("systemctl").args(["is-enabled", unit]))
            .is_ok_and(|it| it.starts_with(b"enabled"))
        {
            output_of(command("systemctl").args(["disable", unit]))?;
            notes.tell(&format!("disabled {unit}"));
        }
    }
    output_of(command("systemctl").args(["enable", UNIT]))?;
    if is_systemd_running() {
        output_of(command("systemctl").args(["restart", UNIT]))?;
        notes.tell(&format!("started {UNIT}"));
    } else {
        notes.warn(&format!("systemd is not running, so {UNIT} starts only with the next boot"));
    }
    Ok(())
}

pub(super) fn stop() -> Result<()> {
    let now = is_systemd_running().then_some("--now");
    let Some(systemctl) = programs::find("systemctl") else { return Ok(()) };
    output_of(command(systemctl).arg("disable").args(now).arg(UNIT)).map(drop)
}

fn is_systemd_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}
