//! Changing only who is denied, whatever policy is in force.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use nsscache_common::access::names::is_alike;
use nsscache_common::access::rules::Kind;
use nsscache_common::access::{Facts, Files, Local};
use nsscache_common::record::{Host, Record};
use nsscache_common::{Escaped, Map, has_control};
use nsscache_generation::policy::{Labels, Merged};

use super::{Applied, Enforcer};
use crate::policy::capabilities::Capabilities;
use crate::policy::{bindings, control_plane, login};
use crate::state::APPLIED_POLICY;
use crate::state::enabled::Bytes;
use crate::state::policy::AppliedPolicy;

impl Enforcer<'_> {
    /// Puts only these denials in force, beside whatever else is, and mends the login rules. With
    /// `None` the feed's last denials stay, as they do if some of its items have `faults`.
    pub fn honour_denials(
        &self,
        denials: Option<(&Merged<'_>, &Labels)>,
        faults: Vec<String>,
    ) -> Result<Applied> {
        let mut done = Applied { faults, ..Applied::default() };
        if denials.is_none_or(|it| it.0.winners.is_empty())
            && !APPLIED_POLICY.at(self.folder).path.exists()
        {
            return Ok(done);
        }
        let _lock = self.lock()?;
        let state = &mut self.state();
        let old = state.feed_denials.clone();
        // This node no longer waits for the whole policy.
        if denials.is_some() && done.faults.is_empty() && state.login == login::pending() {
            (state.login, state.failure) = (None, None);
        }
        if let Some((merged, labels)) = denials {
            if state.name.is_empty() {
                state.labels = labels.clone();
            }
            let has_faults = !done.faults.is_empty();
            let new = self.feasible_login(merged, labels, old.as_deref(), &mut done)?;
            let both = || {
                login::to_text(&login::narrowed(
                    login::parsed(new.as_deref()),
                    &login::parsed(old.as_deref()),
                ))
            };
            state.feed_denials = if has_faults { both() } else { new.clone() };
            if !has_faults {
                state.feed_leavers = merged.leavers();
            }
        }
        (done.is_repair, state.denied) = (state.feed_denials == old, self.denied(state, &mut done));
        let node = Capabilities::of(self.folder);
        if !done.is_repair {
            self.note_gaps(state, &node);
        }
        self.enforce_logins(state, &node, &mut done);
        Ok(done)
    }

    /// Shuts `user` out, or takes that back.
    pub fn set_denied(&self, user: &[u8], is_denied: bool) -> Result<Applied> {
        let shown = Escaped(user);
        ensure!(
            !user.is_empty() && user.trim_ascii() == user && !has_control(user),
            "\"{shown}\" is no user's name"
        );
        ensure!(
            !is_denied || !Local::read().unwrap_or_default().has_user(user),
            "{shown} is a local account, which no rule of ours shuts out"
        );
        let (_lock, mut done) = (self.lock()?, Applied::default());
        let (mut state, node) = (self.state(), Capabilities::of(self.folder));
        let mut names: BTreeSet<_> = login::denied(self.folder, Some(&state))?;
        match is_denied {
            true => drop(names.insert(user.into())),
            false => {
                let hers = self.denials_of(user, &state);
                names.retain(|name| !hers.iter().any(|it| is_alike(it, name)));
            }
        }
        state.denied = names.into_iter().map(Bytes).collect();
        self.note_gaps(&mut state, &node);
        self.enforce_logins(&mut state, &node, &mut done);
        if node.control_plane.is_ok() {
            let list = login::deny_list(&state.denied);
            self.put(&mut done, |it| {
                control_plane::plan_denials(it, &state.kubernetes, list.as_deref())
            });
        }
        Ok(done)
    }

    /// Binds the denials to what the maps have now.
    pub fn rebind(&self) -> Result<()> {
        let is_due = |it: &AppliedPolicy| {
            bindings::renewed(&login::rules_of(it), self.places()) != it.bindings
        };
        if !AppliedPolicy::read(self.folder).ok().flatten().is_some_and(|it| is_due(&it)) {
            return Ok(());
        }
        let (_lock, mut done) = (self.lock()?, Applied::default());
        let mut state = self.state();
        state.denied = self.denied(&state, &mut done);
        self.enforce_logins(&mut state, &Capabilities::of(self.folder), &mut done);
        done.result()
    }

    /// Each name under which `deny` may have shut her out.
    fn denials_of(&self, user: &[u8], state: &AppliedPolicy) -> Vec<Vec<u8>> {
        let files = Files::new(self.places());
        let uid = files.account(user).ok().flatten().map(|it| it.uid);
        let line = files.line(Map::Names, user).unwrap_or_default();
        let by_uid = login::rules_of(state)
            .into_iter()
            .filter(|it| it.kind == Kind::DenyUser && it.ids().any(|id| Some(id) == uid));
        let others = Host::parse(&line).into_iter().flat_map(|it| it.hosts);
        others.chain(by_uid.map(|it| it.value.as_bytes())).chain([user]).map(Vec::from).collect()
    }

    fn note_gaps(&self, state: &mut AppliedPolicy, node: &Capabilities) {
        let gaps = node.gaps(!state.denied.is_empty() || state.feed_denials.is_some(), false);
        gaps.iter().for_each(|gap| self.notes.warn(gap));
        if state.name.is_empty() {
            (state.has_pam, state.gaps) = (node.pam.is_ok(), gaps);
        }
    }
}
