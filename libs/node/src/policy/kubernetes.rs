//! What a policy comes to for `kubectl`: its issuers, and whom it shuts out.

use std::collections::BTreeSet;

use anyhow::{Error, Result};
use nsscache_common::Places;
use nsscache_common::access;
use nsscache_generation::policy::{ApiServer, Entry, Issuer, Labels, Merged, Policy, Subject};
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::render;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Kubernetes {
    pub issuers: Vec<Issuer>,
    pub api_server: Option<ApiServer>,
    pub denied_users: BTreeSet<String>,
    pub denied_groups: BTreeSet<String>,
    pub denied_netgroups: BTreeSet<String>,
    /// For the hosts in a netgroup.
    pub node_names: Vec<String>,
    pub max_age_seconds: Option<u64>,
    pub max_age_exempt: BTreeSet<String>,
}

/// The same, and which policy it is of.
#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    pub name: String,
    pub kubernetes: Kubernetes,
    /// Why a later policy is not in force.
    pub failure: Option<String>,
}

impl Kubernetes {
    pub(super) fn of(merged: &Merged<'_>, labels: &Labels) -> Result<Self> {
        let node_names = render::node_names(labels)?.map(String::from).collect();
        let mut all = Self { node_names, ..Self::default() };
        for (entry, _) in merged.entries() {
            match entry {
                Entry::Issuer(issuer) => all.issuers.push(issuer.clone()),
                Entry::ApiServer(server) => all.api_server = Some(server.clone()),
                Entry::MaxAge(age) => all.max_age_seconds = Some(age.as_secs()),
                Entry::MaxAgeExempt(groups) => all.max_age_exempt.clone_from(groups),
                Entry::Login { subject, allow: false } => {
                    _ = match subject {
                        Subject::User(name) => all.denied_users.insert(name.clone()),
                        Subject::Group(name) => all.denied_groups.insert(name.clone()),
                        Subject::Netgroup(name) => all.denied_netgroups.insert(name.clone()),
                    }
                }
                // These say who has a shell on one node. In a cluster, its bindings say that.
                Entry::Login { allow: true, .. } | Entry::HostAttribute | Entry::Sudo(..) => {}
            }
        }
        Ok(all)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.issuers.is_empty() && self.api_server.is_none()
    }
}

impl Rules {
    pub fn of(policy: &Policy, labels: &Labels) -> Result<Self> {
        let kubernetes = Kubernetes::of(&policy.merged(labels)?, labels)?;
        Ok(Self { name: policy.name(), kubernetes, failure: None })
    }

    /// Those that `policy apply` or `pull --apply-policy` has put in force for these maps, if any.
    pub fn applied(places: Places<'_>) -> Result<Option<Self>> {
        let folder = access::folder_of_rules(places);
        // Whoever could write it could name any issuer.
        access::read_file(folder, super::RECORD).map_err(Error::msg)?;
        let record = Record::read(folder)?.filter(|record| !record.is_for_denials_alone());
        Ok(record.map(|Record { name, kubernetes, failure, .. }| Self {
            name,
            kubernetes,
            failure,
        }))
    }
}
