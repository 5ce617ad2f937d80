//! Taking back what `enable` did.

use std::path::Path;

use anyhow::Result;

use super::record::{RECORD, Record};
use super::{pull_service, sshd_hook};
use crate::Notes;
use crate::fs::changes::{Changes, remove_if_empty};
use crate::install::derived::{subids, sudo};
use crate::system::nsswitch::{self, Line};
use crate::system::{authselect, sudoers};

/// Gives what was changed, or in a dry run would be. On failure nothing is.
pub fn disable(dry_run: bool, notes: &dyn Notes) -> Result<Changes> {
    let record = Record::read(notes)?;
    // First, or its next poll would put a policy back.
    if !dry_run
        && Path::new(pull_service::SETTINGS).exists()
        && record.owns(pull_service::SETTINGS)?
    {
        pull_service::stop().unwrap_or_else(|error| {
            notes.complain(&format!("the pull was not stopped: {error:#}"))
        });
    }
    let mut changes = Changes::default();
    for drop_in in [sudoers::DROP_IN, sudo::DROP_IN] {
        if record.owns(drop_in)? {
            changes.own(drop_in, None, 0)?;
        }
    }
    subids::plan_removing(&mut changes)?;
    crate::policy::plan_removing(&mut changes)?;
    sshd_hook::plan_removing(&mut changes, &record)?;
    pull_service::plan_removing(&mut changes, &record)?;
    let settings = record.nsswitch_without_us()?;
    if authselect::owns(nsswitch::PATH) {
        notes.tell(&format!(
            "authselect owns {}: if its profile has `{}`, take that out and run `authselect apply-changes`",
            nsswitch::PATH,
            nsswitch::SERVICE
        ));
    } else {
        if settings.as_deref().and_then(|text| Line::find(text, "passwd")?.position()).is_some() {
            notes.tell(&format!(
                "`{}` stays in {}: there is no record that enable put it there",
                nsswitch::SERVICE,
                nsswitch::PATH
            ));
        }
        changes.edit(nsswitch::PATH, settings)?;
    }
    changes.own(RECORD, None, 0)?;
    if !dry_run {
        // A fault elsewhere in the settings must not keep ours in place, so nothing can veto this.
        // sshd is reloaded only if its settings pass.
        changes.apply(notes, || Ok(()))?;
        remove_if_empty(&record.created_folders);
    }
    Ok(changes)
}
