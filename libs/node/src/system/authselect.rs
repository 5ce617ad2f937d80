//! RHEL's authselect, which writes `nsswitch.conf` and the shared PAM stacks anew from a profile.

use std::fs;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use bstr::ByteSlice;

use super::nsswitch::{self, Line};

const FOLDER: &str = "/etc/authselect";
const OUR_PROFILE: &str = "nsscache";

/// It puts a link into its own folder in place of each file that it manages.
pub fn owns(path: &str) -> bool {
    fs::canonicalize(path).is_ok_and(|target| target.parent() == Some(Path::new(FOLDER)))
}

/// For a PAM stack that is authselect's, and should become `wanted`.
pub fn pam_refusal(current: &[u8], wanted: &[u8]) -> Error {
    let lines =
        (1..).zip(wanted.lines()).filter(|(_, line)| !current.lines().any(|old| old == *line));
    let lines =
        String::from_iter(lines.map(|(number, line)| format!("\n  {number}: {}", line.as_bstr())));
    anyhow!(
        "authselect owns it, and would undo an edit. Make a custom profile give these lines, and run this again:{lines}"
    )
}

/// Fails, with the commands that turn `current` into `wanted`, if the file is authselect's.
pub fn refuse_nsswitch_edit(current: &[u8], wanted: &[u8]) -> Result<()> {
    if !owns(nsswitch::PATH) {
        return Ok(());
    }
    let refusal = format!("authselect owns {}, and would undo an edit", nsswitch::PATH);
    // The profile, and then its features.
    let selection = fs::read_to_string(format!("{FOLDER}/authselect.conf")).unwrap_or_default();
    let mut words =
        selection.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let Some(profile) = words.next() else {
        bail!("{refusal}, but has no profile; choose one with `authselect select`");
    };
    let (custom, before, after) = match profile.strip_prefix("custom/") {
        Some(name) => (name, None, "authselect apply-changes".to_owned()),
        None => (
            OUR_PROFILE,
            Some(format!(
                "authselect create-profile {OUR_PROFILE} --base-on {profile} --symlink-meta --symlink-pam"
            )),
            words.fold(format!("authselect select custom/{OUR_PROFILE}"), |all, it| all + " " + it),
        ),
    };
    let template = format!("{FOLDER}/custom/{custom}/nsswitch.conf");
    let new_lines = wanted.lines().filter(|line| !current.lines().any(|old| old == *line));
    let edits = new_lines.filter_map(Line::parse).filter_map(|line| {
        let (database, services) = (line.database.as_bstr(), line.services_as_written()?.as_bstr());
        Some(format!("sed -i -e '$a {database}: {services}' -e '/^{database}:/d' {template}"))
    });
    let commands: Vec<_> = before.into_iter().chain(edits).chain([after]).collect();
    bail!("{refusal}. Run these, and then this command again:\n  {}", commands.join("\n  "))
}
