//! The rules that `nsscache-kube` goes by: those in force on this node, or those of a folder of items.

use anyhow::Result;
use nsscache_common::{Places, access};
use nsscache_generation::policy::{Labels, Policy};

use super::{bindings, login, render};
use crate::fs::exists_and_is_trusted;
use crate::state::APPLIED_POLICY;
use crate::state::policy::{AppliedPolicy, Bindings, Kubernetes};

#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    /// The name of the policy that they come from.
    pub name: String,
    pub kubernetes: Kubernetes,
    /// The login rules, as their file has them.
    pub login: Option<String>,
    /// Why a later policy is not in force.
    pub failure: Option<String>,
}

impl Rules {
    /// `last` has what the denials were bound to, and is brought up to date.
    pub fn of(
        policy: &Policy,
        labels: &Labels,
        places: Places<'_>,
        last: &mut Bindings,
    ) -> Result<Self> {
        let (merged, of_node) =
            (policy.merged(labels)?, applied(places).ok().flatten().unwrap_or_default());
        let bindings = of_node.bindings.into_iter().chain(std::mem::take(last)).collect();
        let mut own = AppliedPolicy {
            login: render::login(&merged, labels)?,
            denied: of_node.denied,
            bindings,
            ..AppliedPolicy::none()
        };
        own.bindings = bindings::renewed(&login::rules_of(&own), places);
        let login = login::to_text(&login::rules_of(&own));
        *last = own.bindings;
        Ok(Self {
            name: policy.name(),
            kubernetes: render::kubernetes(&merged),
            login,
            failure: None,
        })
    }

    /// The rules that `policy apply` or `pull --apply-policy` has put in force for these maps.
    pub fn applied(places: Places<'_>) -> Result<Option<Self>> {
        Ok(applied(places)?.filter(|it| !it.is_for_denials_alone()).map(|policy| {
            let login = login::to_text(&login::rules_of(&policy));
            Self {
                name: policy.name,
                kubernetes: policy.kubernetes,
                login,
                failure: policy.failure,
            }
        }))
    }
}

fn applied(places: Places<'_>) -> Result<Option<AppliedPolicy>> {
    let folder = access::folder_of_rules(places);
    // Whoever could write the file could name any issuer.
    exists_and_is_trusted(&APPLIED_POLICY.at(folder).path)?;
    AppliedPolicy::read(folder)
}
