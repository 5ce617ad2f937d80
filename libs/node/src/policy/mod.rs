//! Putting a policy in force on this node, keeping it so, and shutting single users out.

mod control_plane;
mod denied;
mod items;
mod kubernetes;
mod reach;
mod record;
mod render;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nsscache_common::access::{self, DENIED, FOLDER, RULES};
use nsscache_common::{Error, Map, MapFile, Places, shown};
use nsscache_generation::policy::{Entry, Labels, Merged, Policy, Subject};

use crate::Notes;
use crate::fs::FileAccess;
use crate::fs::changes::Changes;
use crate::fs::create_folder;
use crate::state::lock;
use crate::system::{pam, sudoers};
pub use items::{read_items, warn_of_unknown_names};

pub use kubernetes::{Kubernetes, Rules};
use reach::Reach;
pub use record::PolicyStatus;
use record::{RECORD, Record};

const LOCK: &str = ".nsscache-policy-lock";

/// It sorts before the drop-in of `enable`, and of two rules sudo takes the later.
const SUDOERS: &str = "/etc/sudoers.d/10-nsscache-policy";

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
    /// `maps` is their folder.
    pub fn new(maps: &'a Path, dry_run: bool, notes: &'a dyn Notes) -> Self {
        Self {
            folder: if access::is_standard_folder(maps) { Path::new(FOLDER) } else { maps },
            dry_run,
            notes,
        }
    }

    /// On failure nothing is changed.
    pub fn apply(&self, policy: &Policy, labels: &Labels) -> Result<Applied> {
        let merged = policy.merged(labels)?;
        self.check_needs(&merged)?;
        let (login, sudo) = (render::login(&merged, labels)?, render::sudo(&merged)?);
        let _lock = self.lock()?;
        let (old, reach) = (Record::read(self.folder).ok().flatten(), Reach::of(self.folder));
        let items = merged.items.iter().map(|&item| item.into()).collect();
        let record = Record::new(
            policy.name(),
            items,
            labels.clone(),
            (login, sudo, Kubernetes::of(&merged, labels)?),
            &reach,
        );
        let changes = self.enforce(&record, &reach)?;
        let is_repair =
            old.is_some_and(|old| old.name == record.name && old.labels == record.labels);
        if !changes.is_empty() || self.dry_run {
            warn_of_unknown_names(merged.winners.iter().copied(), self.places(), self.notes);
        }
        if merged.items.is_empty() {
            self.warn("no item selects this node, so everyone may log in; check its labels");
        }
        record.gaps.iter().for_each(|gap| self.warn(gap));
        Ok(Applied { changes, is_repair })
    }

    /// Puts the last good policy back where it has drifted, and notes for `status` why no later one
    /// is in force, if there is a reason.
    pub fn keep_last(&self, failure: Option<String>) -> Result<Changes> {
        let _lock = self.lock()?;
        let record =
            Record::read(self.folder)?.or_else(|| failure.as_ref().map(|_| Record::none()));
        let Some(mut record) = record else { return Ok(Changes::default()) };
        record.failure = failure;
        // One after the other, so that a fault in sudo's settings keeps no login rule from its repair.
        let reach = Reach::of(self.folder);
        let mut changes = self.plan_login(&record, &reach)?;
        changes.apply(self.notes, || Ok(()))?;
        let of_sudo = self.write_sudo(&record, &reach, || Ok(()));
        let of_cluster = self.plan_control_plane(&record, &reach)?;
        of_cluster.apply(self.notes, || Ok(()))?;
        changes.extend(of_sudo?);
        changes.extend(of_cluster);
        Ok(changes)
    }

    /// Shuts `user` out, or takes that back.
    pub fn set_denied(&self, user: &[u8], is_denied: bool) -> Result<Changes> {
        let _lock = self.lock()?;
        let (list, reach) = (denied::edited(self.folder, user, is_denied)?, Reach::of(self.folder));
        let has_rules = list.is_some() || self.file(RULES).exists();
        let mut changes = Changes::default();
        // With no policy, a record is still what tells that PAM's lines belong there.
        if Record::read(self.folder)
            .is_ok_and(|record| record.is_none_or(|it| it.is_for_denials_alone()))
        {
            let record = list.as_ref().map(|_| Record::for_denials(&reach));
            self.plan_record(&mut changes, record.as_ref())?;
        }
        if let (Ok(Some(record)), Ok(())) = (Record::read(self.folder), &reach.control_plane) {
            control_plane::plan_denials(&mut changes, &record.kubernetes, list.as_deref())?;
        }
        changes.own_as(self.file(DENIED), list, FileAccess::of_caller(0o644))?;
        reach.plan_pam(&mut changes, has_rules)?;
        if !self.dry_run {
            changes.apply(self.notes, || Ok(()))?;
        }
        reach.gaps(is_denied, false).for_each(|gap| self.warn(&gap));
        Ok(changes)
    }

    /// sudo's verdict comes first, so that login rules which it would undo are never in force.
    fn enforce(&self, record: &Record, reach: &Reach) -> Result<Changes> {
        let mut changes = self.plan_login(record, reach)?;
        changes.extend(self.plan_control_plane(record, reach)?);
        let of_sudo = self.write_sudo(record, reach, || changes.apply(self.notes, || Ok(())))?;
        changes.extend(of_sudo);
        Ok(changes)
    }

    fn plan_login(&self, record: &Record, reach: &Reach) -> Result<Changes> {
        let mut changes = Changes::default();
        changes.own_as(
            self.file(RULES),
            record.login.clone().map(String::into_bytes),
            FileAccess::of_caller(0o644),
        )?;
        reach.plan_pam(&mut changes, record.login.is_some() || self.file(DENIED).exists())?;
        self.plan_record(&mut changes, Some(record)).map(|()| changes)
    }

    fn plan_control_plane(&self, record: &Record, reach: &Reach) -> Result<Changes> {
        match reach.control_plane {
            Ok(()) => control_plane::plan(&record.kubernetes),
            Err(_) => Ok(Changes::default()),
        }
    }

    /// It takes the rules back unless they pass, and `then` succeeds.
    fn write_sudo(
        &self,
        record: &Record,
        reach: &Reach,
        then: impl FnOnce() -> Result<()>,
    ) -> Result<Changes> {
        let (mut changes, wanted) =
            (Changes::default(), record.sudo.clone().map(String::into_bytes));
        match &reach.sudo {
            Ok(()) => changes.own(SUDOERS, wanted, 0o440)?,
            Err(why) => ensure!(
                self.folder != Path::new(FOLDER)
                    || fs::read(SUDOERS).map_or(true, |found| Some(found) == wanted),
                "{SUDOERS} has other rules, and cannot be changed: {why}"
            ),
        }
        let rules = changes.new_content(SUDOERS);
        rules.map(sudoers::check_draft).transpose().context("nothing was changed")?;
        if !self.dry_run {
            changes.apply(self.notes, || {
                rules.map_or(Ok(()), |_| sudoers::check_installed(SUDOERS)).and_then(|()| then())
            })?;
        }
        Ok(changes)
    }

    fn plan_record(&self, changes: &mut Changes, record: Option<&Record>) -> Result<()> {
        changes.own_as(
            self.file(RECORD),
            record.map(serde_json::to_vec).transpose()?,
            FileAccess::of_caller(0o644),
        )
    }

    /// Without these, a setting would shut every directory user out.
    fn check_needs(&self, merged: &Merged<'_>) -> Result<()> {
        for given in &merged.winners {
            let place = given.place();
            match given.entry {
                Some(Entry::MaxAge(_)) => ensure!(
                    access::read_at(self.places()).is_some(),
                    "{place}: max_age is refused, since no sync or pull here tells how old the maps are"
                ),
                Some(Entry::HostAttribute) => ensure!(
                    MapFile::new(Map::Host, self.places()).stamp() != Err(Error::Missing),
                    "{place}: host_attribute is refused, since there is no host map; add `host` to the sync's maps"
                ),
                Some(Entry::Login { subject: Subject::Group(_), allow: false }) => ensure!(
                    MapFile::new(Map::Group, self.places()).stamp() != Err(Error::Missing),
                    "{place}: a rule that denies a group is refused, since there is no group map"
                ),
                Some(Entry::Login { subject: Subject::Netgroup(name), allow: false }) => ensure!(
                    access::can_know_netgroup(self.places(), name),
                    "{place}: a rule that denies a netgroup is refused, since there is no netgroup map"
                ),
                Some(
                    Entry::MaxAgeExempt(_)
                    | Entry::Login { .. }
                    | Entry::Sudo(..)
                    | Entry::Issuer(_)
                    | Entry::ApiServer(_),
                )
                | None => {}
            }
        }
        Ok(())
    }

    pub fn places(&self) -> Places<'_> {
        if access::is_standard_folder(self.folder) {
            Places::Standard
        } else {
            Places::Folder(self.folder)
        }
    }

    fn lock(&self) -> Result<Option<File>> {
        let lock = || {
            create_folder(self.folder).with_context(|| shown(self.folder))?;
            lock::wait_for(&self.file(LOCK))
        };
        (!self.dry_run).then(lock).transpose()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn warn(&self, message: &str) {
        self.notes.complain(&format!("warning: {message}"));
    }
}

/// For `disable`. The sudo rules go first, so that a failure leaves no more access than there was.
pub(crate) fn plan_removing(changes: &mut Changes) -> Result<()> {
    changes.own(SUDOERS, None, 0)?;
    pam::plan(changes, None)?;
    changes.extend(control_plane::plan(&Kubernetes::default())?);
    for path in [RULES, DENIED, RECORD, LOCK].map(|name| Path::new(FOLDER).join(name)) {
        // In a pod they are the sidecar's.
        if path.exists() && reach::is_writable(&path) {
            changes.own(path, None, 0)?;
        }
    }
    Ok(())
}
