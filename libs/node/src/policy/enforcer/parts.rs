//! Writing each part of a policy into its files, and taking all of them out again.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use nsscache_common::access::FOLDER;
use nsscache_generation::sudoers::without_refused;

use super::{Applied, Enforcer};
use crate::fs::changes::Changes;
use crate::fs::space::keep_reserve;
use crate::fs::{FileAccess, is_replaceable};
use crate::policy::capabilities::Capabilities;
use crate::policy::{bindings, control_plane, login};
use crate::state::policy::{AppliedPolicy, Kubernetes};
use crate::state::{
    APPLIED_ITEMS, APPLIED_POLICY, DENY_LIST, GRANTED, LOGIN_RULES, SESSIONS, lock,
};
use crate::system::{pam, sudoers};

/// It sorts before the drop-in of `enable`, and of two rules sudo takes the later.
pub const SUDOERS: &str = "/etc/sudoers.d/10-nsscache-policy";

impl Enforcer<'_> {
    /// Plans and makes one part's changes, all or none.
    pub(super) fn put(&self, done: &mut Applied, plan: impl FnOnce(&mut Changes) -> Result<()>) {
        let mut changes = Changes::default();
        match plan(&mut changes)
            .and_then(|()| if self.dry_run { Ok(()) } else { changes.apply(self.notes) })
        {
            Ok(()) => done.changes.extend(changes),
            Err(error) => done.faults.push(format!("{error:#}")),
        }
    }

    /// The state comes first, since a repair would otherwise undo what a crash has left.
    pub(super) fn enforce_logins(
        &self,
        state: &mut AppliedPolicy,
        node: &Capabilities,
        done: &mut Applied,
    ) {
        state.bindings = bindings::renewed(&login::rules_of(state), self.places());
        let (list, rules) = (login::deny_list(&state.denied), login::file_of(state, self.places()));
        let has_rules = list.is_some() || rules.is_some();
        self.put(done, |changes| self.plan_state(changes, state));
        self.put(done, |changes| DENY_LIST.at(self.folder).plan(changes, list));
        self.put(done, |changes| LOGIN_RULES.at(self.folder).plan(changes, rules));
        self.put(done, |changes| node.plan_pam(changes, has_rules));
        if !self.dry_run && !done.changes.is_empty() {
            keep_reserve(self.folder);
        }
    }

    /// The rules that each installed visudo takes. They only grant, so any can be left out.
    pub(super) fn writable_sudo(
        wanted: Option<String>,
        node: &Capabilities,
        done: &mut Applied,
    ) -> Option<String> {
        let (wanted, installed) = (wanted?, fs::read(SUDOERS).unwrap_or_default());
        if node.sudo.is_err() || installed == wanted.as_bytes() {
            return Some(wanted);
        }
        let (rules, refused) =
            without_refused(wanted.as_bytes(), &sudoers::check_draft, &installed);
        done.faults.extend(sudoers::describe(&refused));
        String::from_utf8(rules)
            .ok()
            .filter(|rules| rules.lines().any(|line| !line.starts_with('#')))
    }

    /// Our sudo rules stay even if the site's own are faulty, or those that were removed would come back.
    pub(super) fn enforce_sudo(
        &self,
        policy: &AppliedPolicy,
        node: &Capabilities,
        has_failed: bool,
        done: &mut Applied,
    ) {
        let wanted = policy.sudo.clone().map(Vec::from);
        self.put(done, |changes| match &node.sudo {
            Ok(()) => changes.write(SUDOERS.into(), wanted, FileAccess::of_root(0o440)),
            Err(why) => {
                let is_right = fs::read(SUDOERS).map_or(true, |found| Some(found) == wanted);
                ensure!(
                    self.folder != Path::new(FOLDER) || is_right,
                    "{SUDOERS} has other rules, and cannot be changed: {why}"
                );
                Ok(())
            }
        });
        self.put(done, |changes| node.plan_live_groups(changes, policy.sudo.is_some()));
        let is_unchecked = has_failed || done.changes.touches(SUDOERS);
        if is_unchecked && policy.sudo.is_some() && node.sudo.is_ok() && !self.dry_run {
            done.faults
                .extend(sudoers::check_installed(SUDOERS).err().map(|error| format!("{error:#}")));
        }
    }

    pub(super) fn enforce_api_server(
        &self,
        wanted: &Kubernetes,
        node: &Capabilities,
        is_by_hand: bool,
        done: &mut Applied,
    ) {
        if node.control_plane.is_err() {
            return;
        }
        // A denial waits neither for a turn nor for a fault in the manifest.
        let put_issuers =
            |done: &mut _| self.put(done, |it| control_plane::plan_issuers(it, wanted));
        let mut planned = control_plane::plan(wanted);
        let needs_turn =
            !self.dry_run && planned.as_ref().is_ok_and(control_plane::restarts_server);
        if needs_turn {
            put_issuers(done);
            planned =
                control_plane::take_turn(is_by_hand).and_then(|()| control_plane::plan(wanted));
        }
        let faults = done.faults.len();
        self.put(done, |changes| planned.map(|it| changes.extend(it)));
        if done.faults.len() > faults && !needs_turn {
            put_issuers(done);
        }
        done.faults.dedup();
    }

    /// Even with no policy, this state is what tells that PAM's lines belong there.
    pub(super) fn plan_state(&self, changes: &mut Changes, state: &AppliedPolicy) -> Result<()> {
        let is_blank = state.is_for_denials_alone()
            && state.login.is_none()
            && state.denied.is_empty()
            && state.feed_denials.is_none()
            && state.feed_leavers.is_empty();
        let json = (!is_blank).then(|| serde_json::to_vec(state)).transpose()?;
        APPLIED_POLICY.at(self.folder).plan(changes, json)
    }
}

/// Plans `disable`. The sudo rules go first, so that a failure leaves no more access than there was.
pub fn plan_removing(changes: &mut Changes) -> Result<()> {
    changes.remove(SUDOERS)?;
    sudoers::plan_live_groups(changes, false)?;
    pam::plan(changes, None)?;
    changes.extend(control_plane::plan(&Kubernetes::default())?);
    let folder = Path::new(FOLDER);
    let paths = [LOGIN_RULES, DENY_LIST, APPLIED_POLICY, APPLIED_ITEMS, GRANTED, SESSIONS]
        .map(|it| it.at(folder).path)
        .into_iter();
    for path in paths.chain([lock::POLICY, lock::SESSIONS].map(|it| folder.join(it))) {
        // In a pod the files are the sidecar's.
        if path.exists() && is_replaceable(&path) {
            changes.remove(path)?;
        }
    }
    Ok(())
}
