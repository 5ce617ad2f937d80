//! Writing a policy and the deny list into the settings of this node.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::access::{self, FOLDER, Facts, Files, denied_names, is_local};
use nsscache_common::{Escaped, Map, Places, has_control};
use nsscache_generation::policy::{Entry, Labels, Merged, Policy, Subject};

use super::capabilities::Capabilities;
use super::items::warn_of_unknown_names;
use super::{control_plane, render};
use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::{FileAccess, is_replaceable};
use crate::maps::folders::Cache;
use crate::state::policy::{AppliedPolicy, Kubernetes};
use crate::state::{APPLIED_POLICY, DENY_LIST, LOGIN_RULES, lock};
use crate::system::{pam, sudoers};

/// It sorts before the drop-in of `enable`, and of two rules sudo takes the later.
pub const SUDOERS: &str = "/etc/sudoers.d/10-nsscache-policy";

pub struct Enforcer<'a> {
    folder: &'a Path,
    dry_run: bool,
    notes: &'a dyn Notes,
}

pub struct Applied {
    pub changes: Changes,
    /// Whether the same policy was in force already, so that the changes undo drift.
    pub is_repair: bool,
}

impl<'a> Enforcer<'a> {
    /// `maps` is the folder of the maps.
    pub fn new(maps: &'a Path, dry_run: bool, notes: &'a dyn Notes) -> Self {
        Self { folder: access::folder_of_rules(Places::Folder(maps)), dry_run, notes }
    }

    /// On failure nothing is changed.
    pub fn apply(&self, policy: &Policy, labels: &Labels) -> Result<Applied> {
        let merged = policy.merged(labels)?;
        self.check_requirements(&merged)?;
        let (login, sudo) = (render::login(&merged, labels)?, render::sudo(&merged)?);
        let kubernetes = render::kubernetes(&merged, labels)?;
        let _lock = self.lock()?;
        let (old, node) = (AppliedPolicy::read(self.folder), Capabilities::of(self.folder));
        let mut gaps = node.gaps(login.is_some(), sudo.is_some());
        gaps.extend(control_plane::gap(&kubernetes, &node.control_plane));
        let new = AppliedPolicy {
            name: policy.name(),
            items: merged.items.iter().map(|&item| item.into()).collect(),
            labels: labels.clone(),
            login,
            sudo,
            kubernetes,
            has_pam: node.pam.is_ok(),
            has_sudo: node.sudo.is_ok(),
            gaps,
            ..AppliedPolicy::none()
        };
        let changes = self.enforce(&new, &node)?;
        if !changes.is_empty() || self.dry_run {
            warn_of_unknown_names(merged.winners.iter().copied(), self.places(), self.notes);
        }
        if merged.items.is_empty() {
            self.notes.warn("no item selects this node, so everyone may log in; check its labels");
        }
        new.gaps.iter().for_each(|gap| self.notes.warn(gap));
        let is_repair =
            matches!(old, Ok(Some(old)) if old.name == new.name && old.labels == *labels);
        Ok(Applied { changes, is_repair })
    }

    /// Puts the last good policy back where it has drifted, and notes for `status` why no later one
    /// is in force, if there is a reason.
    pub fn keep_last(&self, failure: Option<String>) -> Result<Changes> {
        let _lock = self.lock()?;
        let last = match AppliedPolicy::read(self.folder)? {
            None if failure.is_none() => return Ok(Changes::default()),
            last => AppliedPolicy { failure, ..last.unwrap_or_else(AppliedPolicy::none) },
        };
        // Each part is repaired by itself, so that a fault in sudo's settings holds up no other.
        let node = Capabilities::of(self.folder);
        let mut changes = self.plan_login(&last, &node)?;
        changes.apply(self.notes)?;
        let of_sudo = self.write_sudo(&last, &node, || Ok(()));
        let of_cluster = plan_control_plane(&last, &node)?;
        of_cluster.apply(self.notes)?;
        changes.extend(of_sudo?);
        changes.extend(of_cluster);
        Ok(changes)
    }

    /// Shuts `user` out, or takes that back.
    pub fn set_denied(&self, user: &[u8], is_denied: bool) -> Result<Changes> {
        let _lock = self.lock()?;
        let list = edited_deny_list(self.folder, user, is_denied)?;
        let has_rules = list.is_some() || LOGIN_RULES.at(self.folder).path.exists();
        let (node, applied) = (Capabilities::of(self.folder), AppliedPolicy::read(self.folder));
        let gaps = node.gaps(list.is_some(), false);
        let mut changes = Changes::default();
        // Even with no policy, this state is what tells that PAM's lines belong there.
        if applied.as_ref().is_ok_and(|it| it.as_ref().is_none_or(|it| it.is_for_denials_alone())) {
            let (has_pam, gaps) = (node.pam.is_ok(), gaps.clone());
            let state = AppliedPolicy { has_pam, gaps, ..AppliedPolicy::none() };
            self.plan_state(&mut changes, list.is_some().then_some(&state))?;
        }
        if let (Ok(Some(applied)), Ok(())) = (applied, &node.control_plane) {
            control_plane::plan_denials(&mut changes, &applied.kubernetes, list.as_deref())?;
        }
        DENY_LIST.at(self.folder).plan(&mut changes, list)?;
        node.plan_pam(&mut changes, has_rules)?;
        if !self.dry_run {
            changes.apply(self.notes)?;
        }
        gaps.iter().filter(|_| is_denied).for_each(|gap| self.notes.warn(gap));
        Ok(changes)
    }

    /// sudo's check comes first, so that login rules are never in force only to be taken back.
    fn enforce(&self, policy: &AppliedPolicy, node: &Capabilities) -> Result<Changes> {
        let mut changes = self.plan_login(policy, node)?;
        changes.extend(plan_control_plane(policy, node)?);
        let of_sudo = self.write_sudo(policy, node, || changes.apply(self.notes))?;
        changes.extend(of_sudo);
        Ok(changes)
    }

    fn plan_login(&self, policy: &AppliedPolicy, node: &Capabilities) -> Result<Changes> {
        let (mut changes, rules) = (Changes::default(), policy.login.clone().map(Vec::from));
        let has_rules = rules.is_some() || DENY_LIST.at(self.folder).path.exists();
        LOGIN_RULES.at(self.folder).plan(&mut changes, rules)?;
        node.plan_pam(&mut changes, has_rules)?;
        self.plan_state(&mut changes, Some(policy)).map(|()| changes)
    }

    /// Takes the rules back unless sudo accepts them, and `then` succeeds.
    fn write_sudo(
        &self,
        policy: &AppliedPolicy,
        node: &Capabilities,
        then: impl FnOnce() -> Result<()>,
    ) -> Result<Changes> {
        let (mut changes, wanted) = (Changes::default(), policy.sudo.clone().map(Vec::from));
        match &node.sudo {
            Ok(()) => changes.write(SUDOERS.into(), wanted, FileAccess::of_root(0o440))?,
            Err(why) => ensure!(
                self.folder != Path::new(FOLDER)
                    || fs::read(SUDOERS).map_or(true, |found| Some(found) == wanted),
                "{SUDOERS} has other rules, and cannot be changed: {why}"
            ),
        }
        let rules = changes.new_content(SUDOERS);
        rules.map(sudoers::check_draft).transpose().context("nothing was changed")?;
        if !self.dry_run {
            changes.apply_and_verify(self.notes, || {
                rules.map_or(Ok(()), |_| sudoers::check_installed(SUDOERS)).and_then(|()| then())
            })?;
        }
        Ok(changes)
    }

    fn plan_state(&self, changes: &mut Changes, policy: Option<&AppliedPolicy>) -> Result<()> {
        let json = policy.map(serde_json::to_vec).transpose()?;
        APPLIED_POLICY.at(self.folder).plan(changes, json)
    }

    /// Refuses a setting that would shut every directory user out, for lack of what it reads.
    fn check_requirements(&self, merged: &Merged<'_>) -> Result<()> {
        let (places, cache) = (self.places(), Cache(self.places()));
        for given in &merged.winners {
            let place = given.place();
            match given.entry {
                Some(Entry::MaxAge(_)) => ensure!(
                    access::read_at(places).is_some(),
                    "{place}: max_age is refused, since no sync or pull here tells how old the maps are"
                ),
                Some(Entry::HostAttribute) => ensure!(
                    cache.has(Map::Host),
                    "{place}: host_attribute is refused, since there is no host map; add `host` to the sync's maps"
                ),
                Some(Entry::Login { subject: Subject::Group(_), allow: false }) => ensure!(
                    cache.has(Map::Group),
                    "{place}: a rule that denies a group is refused, since there is no group map"
                ),
                Some(Entry::Login { subject: Subject::Netgroup(name), allow: false }) => ensure!(
                    Files::new(places).can_know_netgroup(name),
                    "{place}: a rule that denies a netgroup is refused, since there is no netgroup map"
                ),
                Some(Entry::MaxAgeExempt(_) | Entry::Login { .. } | Entry::Sudo(..)) => {}
                Some(Entry::Issuer(_) | Entry::ApiServer(_)) | None => {}
            }
        }
        Ok(())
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

fn plan_control_plane(policy: &AppliedPolicy, node: &Capabilities) -> Result<Changes> {
    match node.control_plane {
        Ok(()) => control_plane::plan(&policy.kubernetes),
        Err(_) => Ok(Changes::default()),
    }
}

/// Plans `disable`. The sudo rules go first, so that a failure leaves no more access than there was.
pub fn plan_removing(changes: &mut Changes) -> Result<()> {
    changes.remove(SUDOERS)?;
    pam::plan(changes, None)?;
    changes.extend(control_plane::plan(&Kubernetes::default())?);
    let folder = Path::new(FOLDER);
    let paths = [LOGIN_RULES, DENY_LIST, APPLIED_POLICY].map(|it| it.at(folder).path).into_iter();
    for path in paths.chain([folder.join(lock::POLICY)]) {
        // In a pod the files are the sidecar's.
        if path.exists() && is_replaceable(&path) {
            changes.remove(path)?;
        }
    }
    Ok(())
}

/// Returns the list with or without `user`, or `None` if it is then empty.
fn edited_deny_list(folder: &Path, user: &[u8], is_denied: bool) -> Result<Option<Vec<u8>>> {
    let shown = Escaped(user);
    ensure!(
        !user.is_empty() && user.trim_ascii() == user && !has_control(user),
        "\"{shown}\" is no user's name"
    );
    ensure!(
        !is_denied || !is_local(user),
        "{shown} is a local account, which no rule of ours shuts out"
    );
    let list = DENY_LIST.at(folder).read()?.unwrap_or_default();
    let mut names = BTreeSet::from_iter(denied_names(&list));
    _ = if is_denied { names.insert(user) } else { names.remove(user) };
    Ok((!names.is_empty()).then(|| bstr::concat(names.into_iter().flat_map(|name| [name, b"\n"]))))
}
