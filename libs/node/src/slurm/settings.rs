//! Those of Slurm's settings that decide whether our limits count.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::system::slurm;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Settings {
    pub cluster: String,
    enforce: String,
    storage: String,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let text = slurm::run(TIMEOUT, "scontrol", &["show", "config"])?;
        let value = |key| {
            value_in(&text, key)
                .map(String::from)
                .with_context(|| format!("scontrol shows no {key}"))
        };
        Ok(Self {
            cluster: value("ClusterName")?,
            enforce: value("AccountingStorageEnforce")?,
            storage: value("AccountingStorageType")?,
        })
    }

    /// Why no limit of ours refuses anybody.
    pub fn fault(&self) -> Option<String> {
        if !self.storage.ends_with("slurmdbd") {
            return Some(format!(
                "AccountingStorageType is {}, so Slurm has no accounts",
                self.storage
            ));
        }
        (!self.enforce.split(',').any(|it| it == "limits")).then(|| {
            format!(
                "AccountingStorageEnforce is {} and lacks `limits`, so Slurm takes the jobs of users who are shut out",
                self.enforce
            )
        })
    }

    /// Each QOS that overrides both of a pair of our limits, and what it so lets her do.
    pub fn overriding_qos() -> Result<Vec<String>> {
        let format = "format=MaxSubmitJobsPerUser,GrpSubmitJobs,MaxJobsPerUser,GrpJobs,Name";
        let rows = slurm::run(TIMEOUT, "sacctmgr", &["-nP", "show", "qos", format])?;
        let describe = |row: &str| {
            let fields = Vec::from_iter(row.splitn(5, '|'));
            let has_both = |at: usize| fields.get(at..at + 2).is_some_and(|it| !it.contains(&""));
            let what = match (has_both(0), has_both(2)) {
                (true, true) => "submit and start jobs",
                (true, false) => "submit jobs",
                (false, true) => "start jobs",
                (false, false) => return None,
            };
            Some(format!(
                "the limits of the QOS {} override ours, so a user who is shut out can {what}",
                fields.get(4)?
            ))
        };
        Ok(rows.lines().filter_map(describe).collect())
    }

    /// The accounts whose every user is a coordinator. Releases before 24.05 have no such flag.
    pub fn self_governed_accounts() -> Vec<String> {
        let rows =
            slurm::run(TIMEOUT, "sacctmgr", &["-nP", "show", "account", "format=Flags,Account"])
                .unwrap_or_default();
        let rows = rows.lines().filter_map(|row| row.split_once('|'));
        rows.filter(|it| it.0.split(',').any(|it| it == "UsersAreCoords"))
            .map(|it| it.1.into())
            .collect()
    }

    /// Otherwise slurmdbd puts each user's name in lower case.
    pub(super) fn preserves_case() -> Result<bool> {
        let text = slurm::run(TIMEOUT, "sacctmgr", &["show", "config"])?;
        Ok(value_in(&text, "Parameters")
            .is_some_and(|it| it.to_lowercase().contains("preservecaseuser")))
    }
}

fn value_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once('='))
        .find(|it| it.0.trim() == key)
        .map(|it| it.1.trim())
}
