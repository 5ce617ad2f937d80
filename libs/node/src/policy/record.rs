//! The policy that is in force here, and whether this node still is as it says.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::access::rules::{self, Kind};
use nsscache_common::access::{self, DENIED, RULES};
use nsscache_common::{Escaped, Places, shown};
use nsscache_generation::policy::Labels;
use serde::{Deserialize, Serialize};

use super::control_plane;
use super::kubernetes::Kubernetes;
use super::reach::Reach;
use super::{SUDOERS, denied};
use crate::fs::read_if_present;
use crate::system::pam;

pub const RECORD: &str = ".nsscache-policy";
const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Empty if none has been applied.
    pub name: String,
    /// Those that select this node.
    items: Vec<String>,
    pub labels: Labels,
    pub login: Option<String>,
    pub sudo: Option<String>,
    #[serde(default, skip_serializing_if = "Kubernetes::is_empty")]
    pub kubernetes: Kubernetes,
    /// Whether these were within reach.
    has_pam: bool,
    has_sudo: bool,
    pub gaps: Vec<String>,
    /// Why a later policy is not in force.
    pub failure: Option<String>,
}

/// For `status` and `doctor`.
#[derive(Serialize)]
pub struct PolicyStatus {
    pub name: String,
    pub items: Vec<String>,
    pub labels: Labels,
    pub max_age_seconds: Option<u64>,
    pub denied: Vec<String>,
    /// The files that are not as the policy has them.
    pub drift: Vec<String>,
    /// The ways in that it does not cover.
    pub gaps: Vec<String>,
    pub failure: Option<String>,
}

impl Record {
    pub fn none() -> Self {
        Self { version: VERSION, ..Self::default() }
    }

    pub fn new(
        name: String,
        items: Vec<String>,
        labels: Labels,
        (login, sudo, kubernetes): (Option<String>, Option<String>, Kubernetes),
        reach: &Reach,
    ) -> Self {
        let gaps = reach
            .gaps(login.is_some(), sudo.is_some())
            .chain(control_plane::gaps(&kubernetes, reach))
            .collect();
        let (has_pam, has_sudo) = (reach.pam.is_ok(), reach.sudo.is_ok());
        Self {
            name,
            items,
            labels,
            login,
            sudo,
            kubernetes,
            has_pam,
            has_sudo,
            gaps,
            ..Self::none()
        }
    }

    pub fn for_denials(reach: &Reach) -> Self {
        Self { has_pam: reach.pam.is_ok(), gaps: reach.gaps(true, false).collect(), ..Self::none() }
    }

    pub fn is_for_denials_alone(&self) -> bool {
        self.name.is_empty() && self.failure.is_none()
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(RECORD);
        let parse = |json: Vec<u8>| {
            let record: Self =
                serde_json::from_slice(&json).context("it is damaged; apply the policy again")?;
            ensure!(record.version == VERSION, "it is from a later release");
            Ok(record)
        };
        read_if_present(&path)?.map(parse).transpose().with_context(|| shown(&path))
    }

    fn drift(&self, folder: &Path, has_denied: bool) -> Vec<String> {
        let bytes = |text: &Option<String>| text.clone().map(String::into_bytes);
        let has_rules = self.login.is_some() || has_denied;
        let sudo_differs = match fs::read(SUDOERS) {
            // A probe need not run as root.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => false,
            found => found.ok() != bytes(&self.sudo),
        };
        let files = [
            (
                shown(&folder.join(RULES)),
                access::read_file(folder, RULES) != Ok(bytes(&self.login)),
            ),
            (pam::SSHD.into(), self.has_pam && has_rules && !pam::is_hooked()),
            (SUDOERS.into(), self.has_sudo && sudo_differs),
        ];
        let drifted = files.into_iter().filter_map(|(path, differs)| differs.then_some(path));
        drifted.chain(control_plane::drift(&self.kubernetes, folder)).collect()
    }
}

impl PolicyStatus {
    /// `None` on a node that has no policy, and has denied nobody.
    pub fn of(places: Places<'_>) -> Result<Option<Self>> {
        let folder = access::folder_of_rules(places);
        let list =
            access::read_file(folder, DENIED).map_err(anyhow::Error::msg)?.unwrap_or_default();
        let denied: Vec<_> =
            denied::names(&list).into_iter().map(|it| Escaped(it).to_string()).collect();
        let Some(record) =
            Record::read(folder)?.or_else(|| (!denied.is_empty()).then(Record::none))
        else {
            return Ok(None);
        };
        let drift = record.drift(folder, !denied.is_empty());
        let rules = record
            .login
            .as_ref()
            .and_then(|text| rules::parse(text.as_bytes()))
            .unwrap_or_default();
        let max_age_seconds = rules
            .iter()
            .find(|rule| rule.kind == Kind::MaxAge)
            .and_then(|it| it.value.parse().ok());
        let Record { name, items, labels, gaps, failure, .. } = record;
        Ok(Some(Self { name, items, labels, max_age_seconds, denied, drift, gaps, failure }))
    }

    /// What is wrong, and what soon will be.
    pub fn findings(&self, places: Places<'_>) -> (Vec<String>, Vec<String>) {
        let drifted = self.drift.iter().map(|path| format!("{path} has drifted from the policy"));
        let failed =
            self.failure.iter().map(|why| format!("the latest policy is not in force: {why}"));
        let (mut problems, mut warnings): (Vec<_>, _) =
            (drifted.chain(failed).collect(), self.gaps.clone());
        if let Some(limit) = self.max_age_seconds {
            let shown =
                |seconds| humantime::format_duration(std::time::Duration::from_secs(seconds));
            let read_at =
                access::read_at(places).filter(|&it| !nsscache_generation::is_in_the_future(it));
            match read_at.map(|time| nsscache_generation::now().saturating_sub(time)).filter(|&age| age <= limit) {
                None => problems.push(format!("the maps are past the policy's max_age of {}, so directory users cannot log in", shown(limit))),
                Some(age) if age >= limit.div_ceil(2) => warnings.push(format!("the maps reach the policy's max_age in {}; directory users then cannot log in", shown(limit - age))),
                Some(_) => {}
            }
        }
        (problems, warnings)
    }
}
