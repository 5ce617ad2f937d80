//! Writing a policy and the deny list into the settings of this node.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use nsscache_common::access::names::is_alike;
use nsscache_common::access::rules::{BY_HAND, Kind};
use nsscache_common::access::{self, FOLDER, Facts, Files, Local};
use nsscache_common::record::{Host, Record};
use nsscache_common::{Escaped, Map, Places, has_control};
use nsscache_generation::policy::{Labels, LastItems, Merged, Policy};
use nsscache_generation::sudoers::without_refused;

use super::capabilities::Capabilities;
use super::items::node_labels;
use super::meaning::{identities_for, is_in_passwd, warn_of_unknown_names};
use super::{bindings, control_plane, login, render};
use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::space::keep_reserve;
use crate::fs::{FileAccess, is_replaceable, read_trusted};
use crate::state::enabled::Bytes;
use crate::state::policy::{AppliedPolicy, Kubernetes};
use crate::state::{APPLIED_ITEMS, APPLIED_POLICY, DENY_LIST, GRANTED, LOGIN_RULES, lock};
use crate::system::{host_name, pam, sudoers};

const LOST_RECORD: &str = "its record is damaged or lost; apply the policy again";

/// It sorts before the drop-in of `enable`, and of two rules sudo takes the later.
pub const SUDOERS: &str = "/etc/sudoers.d/10-nsscache-policy";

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
        let sudo = writable_sudo(render::sudo(&merged)?, &node, &mut done);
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

    fn note_gaps(&self, state: &mut AppliedPolicy, node: &Capabilities) {
        let gaps = node.gaps(!state.denied.is_empty() || state.feed_denials.is_some(), false);
        gaps.iter().for_each(|gap| self.notes.warn(gap));
        if state.name.is_empty() {
            (state.has_pam, state.gaps) = (node.pam.is_ok(), gaps);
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

    /// Plans and makes one part's changes, all or none.
    fn put(&self, done: &mut Applied, plan: impl FnOnce(&mut Changes) -> Result<()>) {
        let mut changes = Changes::default();
        match plan(&mut changes)
            .and_then(|()| if self.dry_run { Ok(()) } else { changes.apply(self.notes) })
        {
            Ok(()) => done.changes.extend(changes),
            Err(error) => done.faults.push(format!("{error:#}")),
        }
    }

    /// The state comes first, since a repair would otherwise undo what a crash has left.
    fn enforce_logins(&self, state: &mut AppliedPolicy, node: &Capabilities, done: &mut Applied) {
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

    /// Our sudo rules stay even if the site's own are faulty, or those that were removed would come back.
    fn enforce_sudo(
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

    fn enforce_api_server(
        &self,
        wanted: &Kubernetes,
        node: &Capabilities,
        is_by_hand: bool,
        done: &mut Applied,
    ) {
        if node.control_plane.is_err() {
            return;
        }
        let faults = done.faults.len();
        self.put(done, |changes| {
            changes.extend(control_plane::plan(wanted)?);
            if self.dry_run { Ok(()) } else { control_plane::take_turn(changes, is_by_hand) }
        });
        if done.faults.len() > faults {
            self.put(done, |changes| control_plane::plan_issuers(changes, wanted));
            done.faults.dedup();
        }
    }

    /// Even with no policy, this state is what tells that PAM's lines belong there.
    fn plan_state(&self, changes: &mut Changes, state: &AppliedPolicy) -> Result<()> {
        let is_blank = state.is_for_denials_alone()
            && state.login.is_none()
            && state.denied.is_empty()
            && state.feed_denials.is_none();
        let json = (!is_blank).then(|| serde_json::to_vec(state)).transpose()?;
        APPLIED_POLICY.at(self.folder).plan(changes, json)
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

/// The rules that each installed visudo takes. They only grant, so any can be left out.
fn writable_sudo(
    wanted: Option<String>,
    node: &Capabilities,
    done: &mut Applied,
) -> Option<String> {
    let (wanted, installed) = (wanted?, fs::read(SUDOERS).unwrap_or_default());
    if node.sudo.is_err() || installed == wanted.as_bytes() {
        return Some(wanted);
    }
    let (rules, refused) = without_refused(wanted.as_bytes(), &sudoers::check_draft, &installed);
    done.faults.extend(sudoers::describe(&refused));
    String::from_utf8(rules).ok().filter(|rules| rules.lines().any(|line| !line.starts_with('#')))
}

/// Plans `disable`. The sudo rules go first, so that a failure leaves no more access than there was.
pub fn plan_removing(changes: &mut Changes) -> Result<()> {
    changes.remove(SUDOERS)?;
    sudoers::plan_live_groups(changes, false)?;
    pam::plan(changes, None)?;
    changes.extend(control_plane::plan(&Kubernetes::default())?);
    let folder = Path::new(FOLDER);
    let paths = [LOGIN_RULES, DENY_LIST, APPLIED_POLICY, APPLIED_ITEMS, GRANTED]
        .map(|it| it.at(folder).path)
        .into_iter();
    for path in paths.chain([folder.join(lock::POLICY)]) {
        // In a pod the files are the sidecar's.
        if path.exists() && is_replaceable(&path) {
            changes.remove(path)?;
        }
    }
    Ok(())
}
