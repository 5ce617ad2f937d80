//! Taking back what `enable` did.

use std::path::Path;

use anyhow::Result;

use super::{pull_service, sshd_hook};
use crate::Notes;
use crate::fs::changes::{Changes, remove_if_empty};
use crate::install::derived::{subids, sudo};
use crate::state::StateFile;
use crate::state::enabled::Enabled;
use crate::system::nsswitch::{Line, PATH, SERVICE};
use crate::system::{authselect, pam_passwords, pam_sss, sudoers};

/// Returns what was changed, or in a dry run would be. On failure nothing is.
pub fn disable(dry_run: bool, notes: &dyn Notes) -> Result<Changes> {
    let enabled = Enabled::read(notes)?;
    // The pull stops first, or its next poll would put a policy back.
    if !dry_run
        && Path::new(pull_service::SETTINGS).exists()
        && enabled.owns(pull_service::SETTINGS)?
        && let Err(error) = pull_service::stop()
    {
        notes.complain(&format!("the pull was not stopped: {error:#}"));
    }
    let mut changes = Changes::default();
    enabled.plan_removing(&mut changes, &[sudoers::DROP_IN, sudo::DROP_IN])?;
    subids::plan_removing(&mut changes)?;
    crate::policy::plan_removing(&mut changes)?;
    pam_passwords::plan(&mut changes, None)?;
    pam_sss::plan(&mut changes, false)?;
    sshd_hook::plan_removing(&mut changes, &enabled)?;
    enabled.plan_removing(&mut changes, &[pull_service::SETTINGS, pull_service::KEYS])?;
    plan_nsswitch(&mut changes, &enabled, notes)?;
    changes.remove(StateFile::enabled().path)?;
    if !dry_run {
        // A fault elsewhere in the settings must not keep ours in place, so nothing can veto this.
        // sshd is reloaded only if its settings pass.
        changes.apply(notes)?;
        remove_if_empty(&enabled.created_folders);
    }
    Ok(changes)
}

fn plan_nsswitch(changes: &mut Changes, enabled: &Enabled, notes: &dyn Notes) -> Result<()> {
    let settings = enabled.nsswitch_without_us()?;
    if authselect::owns(PATH) {
        notes.tell(&format!(
            "authselect owns {PATH}: if its profile has `{SERVICE}`, take that out and run `authselect apply-changes`"
        ));
        return Ok(());
    }
    if settings.as_deref().and_then(|text| Line::find(text, "passwd")?.position()).is_some() {
        notes.tell(&format!(
            "`{SERVICE}` stays in {PATH}: there is no record that enable put it there"
        ));
    }
    changes.edit(PATH, settings)
}
