//! The settings of `nsscache-pull.service`, and turning it on and off.

use std::path::Path;

use anyhow::{Result, ensure};

use super::changes::Changes;
use super::record::{HEADING, Record};
use crate::Notes;
use crate::system::programs::{self, command, output_of};

pub const SETTINGS: &str = "/etc/default/nsscache-pull";
pub const KEYS: &str = "/etc/nsscache-feed.pub";

const UNIT: &str = "nsscache-pull.service";

/// The feed that a node is to follow.
pub struct Pull {
    pub sources: Vec<String>,
    /// For `pull`, but for `--trust`.
    pub options: Vec<String>,
    /// One a line.
    pub keys: String,
}

impl Pull {
    pub(super) fn plan(&self, changes: &mut Changes) -> Result<()> {
        for word in self.sources.iter().chain(&self.options) {
            let is_special =
                |it: char| it.is_whitespace() || it.is_control() || "\"'\\$`".contains(it);
            ensure!(!word.contains(is_special), "systemd would not read {word:?} as it is written");
        }
        let (sources, options) = (self.sources.join(" "), self.options.join(" "));
        let settings = format!("SOURCES=\"{sources}\"\nOPTIONS=\"--trust {KEYS} {options}\"\n");
        changes.own(KEYS, Some([HEADING, self.keys.as_bytes()].concat()), 0o644)?;
        // The site may add the keys of a bucket.
        changes.own(SETTINGS, Some([HEADING, settings.as_bytes()].concat()), 0o600)
    }
}

pub(super) fn plan_removing(changes: &mut Changes, record: &Record) -> Result<()> {
    for path in [SETTINGS, KEYS] {
        if record.owns(path)? {
            changes.own(path, None, 0)?;
        }
    }
    Ok(())
}

/// Also where nothing has changed, since the service may have been stopped.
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
        notes.complain(&format!(
            "warning: systemd is not running, so {UNIT} starts only with the next boot"
        ));
    }
    Ok(())
}

pub(super) fn stop() -> Result<()> {
    let now = is_systemd_running().then_some("--now");
    match programs::find("systemctl") {
        Some(systemctl) => {
            output_of(command(systemctl).arg("disable").args(now).arg(UNIT)).map(drop)
        }
        None => Ok(()),
    }
}

fn is_systemd_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}
