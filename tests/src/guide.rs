//! A guide of the manual as scripts, one for each heading, that a test runs on a node.
//!
//! A block of `sh` is run as it stands. Any other block is a file, whose first line is a comment
//! with its path. A test has to take every step, and to name each thing that it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::{Run, built, node, sh};

/// Where the steps run. It has the checkout's `deploy`.
pub const FOLDER: &str = "/root";

/// The guides' line that installs a node's packages. Only the tests of the packages build them.
pub const INSTALL_PACKAGES: &str =
    "sudo apt install ./target/deb/{libnss-cache-rs,nsscache-authkeys,nsscachectl}_*.deb";

pub struct Guide {
    name: &'static str,
    scripts: BTreeMap<String, String>,
    untaken: BTreeSet<String>,
}

impl Guide {
    /// Reads `docs/guide/<name>.md`, and lets root use sudo on this node.
    pub fn open(name: &'static str) -> Self {
        assert!(node::is_inside());
        sh("echo 'root ALL=(ALL) ALL' >>/etc/sudoers").ok();
        symlink(built::project().join("deploy"), format!("{FOLDER}/deploy")).unwrap();
        let page = built::project().join(format!("docs/guide/{name}.md"));
        let scripts = scripts_by_heading(&fs::read_to_string(page).unwrap());
        Self { name, untaken: scripts.keys().cloned().collect(), scripts }
    }

    /// Puts this node's own value in the place of an example.
    #[must_use]
    #[track_caller]
    pub fn replace(mut self, example: &str, own: &str) -> Self {
        let is_there = self.scripts.values().any(|script| script.contains(example));
        assert!(is_there, "{} no longer has {example:?}", self.name);
        for script in self.scripts.values_mut() {
            *script = script.replace(example, own);
        }
        self
    }

    /// Leaves out a whole line that cannot run on a node.
    #[must_use]
    #[track_caller]
    pub fn omit(self, line: &str) -> Self {
        self.replace(&format!("\n{line}\n"), "\n")
    }

    /// No systemd runs on a node, so this runs the unit's command where the guide starts the unit.
    /// Its output goes to `/run/<unit>.log`, and its process id to `/run/<unit>.pid`.
    #[must_use]
    #[track_caller]
    pub fn without_systemd(self, unit: &str) -> Self {
        let command = unit_command(unit);
        self.replace(
            &format!("\nsudo systemctl enable --now {unit}\n"),
            &format!("\n({command}) >/run/{unit}.log 2>&1 &\necho $! >/run/{unit}.pid\n"),
        )
    }

    /// The blocks below a heading, as one script.
    #[track_caller]
    pub fn script(&mut self, heading: &str) -> String {
        self.untaken.remove(heading);
        self.scripts.get(heading).expect("the guide has blocks below this heading").clone()
    }

    /// The command that runs those blocks, and stops at the first that fails.
    #[track_caller]
    pub fn step(&mut self, heading: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", &self.script(heading)]).current_dir(FOLDER);
        bash
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(self.untaken.is_empty(), "{} has untaken steps: {:?}", self.name, self.untaken);
        }
    }
}

/// The script that runs a shipped unit's command with its settings, as systemd would.
pub fn unit_command(unit: &str) -> String {
    let paths = ["deploy/systemd", "debian"]
        .map(|folder| built::project().join(format!("{folder}/{unit}.service")));
    let path = paths.iter().find(|path| path.exists()).expect("the unit is shipped");
    Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(path).ok();
    let text = fs::read_to_string(path).unwrap();
    let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
    let settings = match value("EnvironmentFile=") {
        Some(file) => match file.strip_prefix('-') {
            Some(optional) => format!("[ ! -e {optional} ] || . {optional}; "),
            None => format!(". {file}; "),
        },
        None => String::new(),
    };
    format!("set -a; {settings}exec {}", value("ExecStart=").unwrap())
}

/// Each script starts with a newline, so that every line of it has one on both sides.
fn scripts_by_heading(page: &str) -> BTreeMap<String, String> {
    let mut scripts = BTreeMap::new();
    let mut heading = "";
    let mut lines = page.lines();
    while let Some(line) = lines.next() {
        if let Some(title) = line.strip_prefix("## ") {
            heading = title;
        } else if let Some(language) = line.trim_start().strip_prefix("```") {
            let block = Vec::from_iter(lines.by_ref().take_while(|line| line.trim() != "```"));
            let script: &mut String = scripts.entry(heading.into()).or_insert("\n".into());
            script.push_str(&block_as_script(language, &block));
        }
    }
    scripts
}

fn block_as_script(language: &str, lines: &[&str]) -> String {
    let text = lines.join("\n");
    if language == "sh" {
        return format!("{text}\n");
    }
    let path = lines[0].strip_prefix("# ").expect("a file's block starts with its path");
    format!("mkdir -p $(dirname {path})\ncat >{path} <<'END'\n{text}\nEND\n")
}
