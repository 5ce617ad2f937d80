//! The settings of `nsscache-pull.service`, and turning it on and off.

use std::env;
use std::path::Path;

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::state::enabled::HEADING;
use crate::system::programs::{self, command, output_of};

pub const SETTINGS: &str = "/etc/default/nsscache-pull";
pub const KEYS: &str = "/etc/nsscache-feed.pub";

const UNIT: &str = "nsscache-pull.service";

const PROXY_VARIABLES: &str =
    "https_proxy HTTPS_PROXY http_proxy all_proxy ALL_PROXY no_proxy NO_PROXY";
const S3_VARIABLES: &str = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_REGION \
    AWS_DEFAULT_REGION AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_CA_BUNDLE";

/// The feed that a node is to follow.
pub struct Pull {
    pub sources: Vec<String>,
    /// The options of `pull`, apart from `--trust`.
    pub options: Vec<String>,
    /// The trusted keys, one on each line.
    pub keys: String,
}

impl Pull {
    pub(super) fn plan(&self, changes: &mut Changes) -> Result<()> {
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
        let old = read_if_present(Path::new(SETTINGS))?.unwrap_or_default();
        let is_replaced =
            |line: &[u8]| settings.iter().any(|(name, _)| line.starts_with_str(format!("{name}=")));
        let others =
            old.lines_with_terminator().filter(|line| *line != HEADING && !is_replaced(line));
        text.extend(others.flatten());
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
