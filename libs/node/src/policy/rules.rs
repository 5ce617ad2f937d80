//! The rules that `nsscache-kube` goes by.

use anyhow::Result;
use nsscache_common::{Places, access};
use nsscache_generation::policy::{Labels, Policy};

use super::render;
use crate::fs::exists_and_is_trusted;
use crate::state::StateFile;
use crate::state::policy::{AppliedPolicy, Kubernetes};

#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    /// The name of the policy that they come from.
    pub name: String,
    pub kubernetes: Kubernetes,
    /// Why a later policy is not in force.
    pub failure: Option<String>,
}

impl Rules {
    pub fn of(policy: &Policy, labels: &Labels) -> Result<Self> {
        let kubernetes = render::kubernetes(&policy.merged(labels)?, labels)?;
        Ok(Self { name: policy.name(), kubernetes, failure: None })
    }

    /// The rules that `policy apply` or `pull --apply-policy` has put in force for these maps.
    pub fn applied(places: Places<'_>) -> Result<Option<Self>> {
        let folder = access::folder_of_rules(places);
        // Whoever could write the file could name any issuer.
        exists_and_is_trusted(&StateFile::applied_policy(folder).path)?;
        let applied = AppliedPolicy::read(folder)?.filter(|it| !it.is_for_denials_alone());
        Ok(applied.map(|it| Self { name: it.name, kubernetes: it.kubernetes, failure: it.failure }))
    }
}
