//! Writing a policy and the deny list into the settings of this node.

mod denials;
pub(super) mod parts;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::Places;
use nsscache_common::access::rules::BY_HAND;
use nsscache_common::access::{self, FOLDER, Refusal};
use nsscache_generation::policy::{Labels, LastItems, Leavers, Merged, Policy};

use super::capabilities::Capabilities;
use super::items::node_labels;
use super::meaning::{identities_for, is_in_passwd, warn_of_unknown_names};
use super::{bindings, control_plane, login, render};
use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::read_trusted;
use crate::state::enabled::Bytes;
use crate::state::policy::{AppliedPolicy, Kubernetes};
use crate::state::{APPLIED_ITEMS, LOGIN_RULES, lock};
use crate::system::host_name;

const LOST_RECORD: &str = "its record is damaged or lost; apply the policy again";

pub struct Enforcer<'a> {
    folder: &'a Path,
    dry_run: bool,
    notes: &'a dyn Notes,
}

/// Each part is put in force by itself, so that a fault in one holds up no other.
#[derive(Default)]
pub struct Applied {
    pub changes: Changes,
    /// Whether the same policy was in force already, so that the changes undo drift.
    pub is_repair: bool,
    /// Why some part is not in force.
    pub faults: Vec<String>,
}

impl Applied {
    pub fn failure(&self) -> Option<String> {
        (!self.faults.is_empty()).then(|| self.faults.join("; "))
    }

    pub fn result(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |failure| Err(anyhow!(failure)))
    }
}

impl<'a> Enforcer<'a> {
    /// `maps` is the folder of the maps.
    pub fn new(maps: &'a Path, dry_run: bool, notes: &'a dyn Notes) -> Self {
        Self { folder: access::folder_of_rules(Places::Folder(maps)), dry_run, notes }
    }

    /// The items that are in force, which can stand in for faulty ones.
    pub fn last_items(&self) -> LastItems {
        let bundle = read_trusted(&APPLIED_ITEMS.at(self.folder).path).ok().flatten();
        let names = || AppliedPolicy::read(self.folder).ok().flatten().unwrap_or_default().items;
        bundle.and_then(|it| LastItems::of_bundle(&it)).unwrap_or_else(|| LastItems::named(names()))
    }

    /// `faults` are those of its items, for `status`. The feed's denials stay, unless this is its policy.
    pub fn apply(
        &self,
        policy: &Policy,
        labels: &Labels,
        faults: Vec<String>,
        is_the_feeds: bool,
    ) -> Result<Applied> {
        let (merged, conflict) = policy.merged_despite_conflicts(labels);
        let _lock = self.lock()?;
        let (old, node) = (self.state(), Capabilities::of(self.folder));
        let is_repair = old.name == policy.name() && old.labels == *labels;
        let mut done = Applied { is_repair, faults, ..Applied::default() };
        // An issuer that two items disagree on must not vanish from the API server.
        let mut kubernetes = render::kubernetes(&merged);
        self.refuse_as_builtin(&mut kubernetes, &mut done);
        let kubernetes = match conflict {
            Some(_) => Kubernetes {
                issuers: old.kubernetes.issuers.clone(),
                api_server: old.kubernetes.api_server.clone(),
                ..kubernetes
            },
            None => kubernetes,
        };
        done.faults.extend(conflict.map(|conflict| format!("{conflict:#}")));
        let before = if is_the_feeds && old.name.is_empty() {
            old.login.clone().or_else(login::pending)
        } else {
            old.login.clone()
        };
        let login = self.feasible_login(&merged, labels, before.as_deref(), &mut done)?;
        let sudo = Self::writable_sudo(render::sudo(&merged)?, &node, &mut done);
        let mut gaps = node.gaps(login.is_some(), sudo.is_some());
        gaps.extend(control_plane::gap(&kubernetes, &node.control_plane));
        let mut new = AppliedPolicy {
            name: policy.name(),
            items: merged.items.iter().map(|&item| item.into()).collect(),
            labels: labels.clone(),
            login,
            sudo,
            kubernetes,
            has_pam: node.pam.is_ok(),
            has_sudo: node.sudo.is_ok(),
            gaps,
            failure: done.failure(),
            feed_denials: old.feed_denials.clone().filter(|_| !is_the_feeds),
            denied: self.denied(&old, &mut done),
            bindings: old.bindings.clone(),
            grantees: render::grantees(&merged),
            leavers: merged.leavers(),
            feed_leavers: if is_the_feeds { Leavers::default() } else { old.feed_leavers.clone() },
            ..AppliedPolicy::none()
        };
        self.enforce_logins(&mut new, &node, &mut done);
        self.enforce_sudo(&new, &node, old.failure.is_some(), &mut done);
        self.enforce_api_server(&new.kubernetes, &node, !is_the_feeds, &mut done);
        // A dry run need not be root's.
        if !self.dry_run {
            self.put(&mut done, |it| {
                APPLIED_ITEMS.at(self.folder).plan(it, Some(policy.bundle.clone()))
            });
        }
        if new.failure != done.failure() && !self.dry_run {
            new.failure = done.failure();
            self.put(&mut done, |changes| self.plan_state(changes, &new));
        }
        if !done.changes.is_empty() || self.dry_run {
            warn_of_unknown_names(merged.winners.iter().copied(), self.places(), self.notes);
        }
        if merged.items.is_empty() {
            self.notes.warn("no item selects this node, so everyone may log in; check its labels");
        }
        new.gaps.iter().for_each(|gap| self.notes.warn(gap));
        Ok(done)
    }

    /// Puts the last policy back where it has drifted, and notes for `status` why no later one is in
    /// force, if there is a reason. Where that was the first, nobody comes in until the feed has a
    /// sound one, or `has_none`.
    pub fn keep_last(&self, failure: Option<String>, has_none: bool) -> Result<Applied> {
        let (_lock, mut done) = (self.lock()?, Applied { is_repair: true, ..Applied::default() });
        let last = match self.recorded()? {
            None if failure.is_none() => return Ok(done),
            last => last.unwrap_or_else(AppliedPolicy::none),
        };
        let (denied, node) = (self.denied(&last, &mut done), Capabilities::of(self.folder));
        let mut last = AppliedPolicy { failure, denied, ..last };
        if last.name.is_empty() && last.failure.is_some() {
            last.login = last.login.or_else(login::pending);
        } else if last.login == login::pending() && has_none {
            last.login = None;
        }
        self.enforce_logins(&mut last, &node, &mut done);
        self.enforce_sudo(&last, &node, false, &mut done);
        self.enforce_api_server(&last.kubernetes, &node, false, &mut done);
        Ok(done)
    }

    /// What the policy in force says of leavers, if there is any. It fails while that cannot be told.
    pub fn leavers(&self) -> Result<Option<Leavers>> {
        let Some(state) = self.recorded().context("the policy")? else { return Ok(None) };
        ensure!(state.failure.as_deref() != Some(LOST_RECORD), "the policy: {LOST_RECORD}");
        ensure!(state.login != login::pending(), "{}", Refusal::PendingPolicy);
        let is_any = !state.name.is_empty() || !state.feed_leavers.is_empty();
        Ok(is_any.then(|| state.leavers.or(state.feed_leavers)))
    }

    /// A resolver that is down must not change what selects this node.
    pub fn labels(&self, given: &[(String, String)]) -> Result<Labels> {
        let (mut labels, mut last) = (node_labels(given)?, self.state().labels);
        let is_fuller = |it: &String| {
            host_name::is_full_form_of(it, &labels["host"]) && given.iter().all(|it| it.0 != "host")
        };
        let full = last.remove("host").filter(is_fuller);
        labels.extend(full.map(|it| ("host".into(), it)));
        Ok(labels)
    }

    /// Such an issuer is left to the webhook or the proxy.
    fn refuse_as_builtin(&self, kubernetes: &mut Kubernetes, done: &mut Applied) {
        let asks_the_map =
            kubernetes.issuers.iter().filter(|it| it.builtin && it.match_by.is_none());
        let identities = identities_for(asks_the_map, self.places());
        for issuer in &mut kubernetes.issuers {
            done.faults.extend(
                identities
                    .fault_as_builtin(issuer, &is_in_passwd(self.places()))
                    .inspect(|_| issuer.builtin = false),
            );
        }
    }

    /// Fails for a record that is damaged, or lost while its rules are in force.
    fn recorded(&self) -> Result<Option<AppliedPolicy>> {
        let state = AppliedPolicy::read(self.folder)?;
        ensure!(state.is_some() || !LOGIN_RULES.at(self.folder).path.exists(), LOST_RECORD);
        Ok(state)
    }

    /// A fault there must not hold a denial up, nor lose us the login rules that are in force.
    fn state(&self) -> AppliedPolicy {
        if let Ok(state) = self.recorded() {
            return state.unwrap_or_else(AppliedPolicy::none);
        }
        let text = LOGIN_RULES.at(self.folder).read().ok().flatten();
        let text = text.and_then(|it| String::from_utf8(it).ok());
        let (by_hand, rules): (Vec<_>, Vec<_>) =
            login::parsed(text.as_deref()).into_iter().partition(|rule| rule.item == BY_HAND);
        AppliedPolicy {
            login: login::to_text(&rules),
            failure: (!rules.is_empty()).then(|| LOST_RECORD.into()),
            denied: by_hand.iter().map(|rule| Bytes(rule.value.into())).collect(),
            bindings: bindings::renewed(&by_hand, self.places()),
            ..AppliedPolicy::none()
        }
    }

    fn denied(&self, state: &AppliedPolicy, done: &mut Applied) -> Vec<Bytes> {
        let names = login::denied(self.folder, Some(state))
            .map_err(|it| done.faults.push(format!("{it:#}")));
        names.map_or(state.denied.clone(), |names| names.into_iter().map(Bytes).collect())
    }

    fn feasible_login(
        &self,
        merged: &Merged<'_>,
        labels: &Labels,
        old: Option<&str>,
        done: &mut Applied,
    ) -> Result<Option<String>> {
        let wanted = render::login(merged, labels)?;
        let (rules, unmet) =
            login::feasible(login::parsed(wanted.as_deref()), &login::parsed(old), self.places());
        done.faults
            .extend(unmet.map(|(rule, why)| format!("{}: {why}", render::place_of(merged, &rule))));
        Ok(login::to_text(&rules))
    }

    pub fn places(&self) -> Places<'_> {
        if self.folder == Path::new(FOLDER) {
            Places::Standard
        } else {
            Places::Folder(self.folder)
        }
    }

    fn lock(&self) -> Result<Option<File>> {
        (!self.dry_run).then(|| lock::wait_for(self.folder, lock::POLICY)).transpose()
    }
}
