//! The file of tenants, and the binding that each of its entries stands for.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::HEXLOWER;
use nsscache_common::limited::read_text;
use nsscache_common::shown;
use nsscache_generation::policy::check_prefix;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

pub const LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "nsscache-kube");

const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Tenants {
    pub prefix: Option<String>,
    /// Each with its file and line.
    pub all: Vec<(String, Tenant)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    prefix: Option<Spanned<String>>,
    tenant: Option<Vec<Spanned<Tenant>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub namespace: Option<String>,
    /// It has to be said, so that a line that is lost gives nobody the whole cluster.
    #[serde(default)]
    cluster_wide: bool,
    #[serde(default)]
    create_namespace: bool,
    pub group: Option<String>,
    /// `NAME` in the tenant's namespace, or `NAMESPACE/NAME`.
    service_account: Option<String>,
    role: String,
    #[serde(default)]
    kind: Kind,
}

#[derive(Debug, Default, Deserialize)]
enum Kind {
    #[default]
    ClusterRole,
    Role,
}

impl Tenants {
    pub fn read(path: &Path) -> Result<Self> {
        let file = shown(path);
        let text = &read_text(path).context(file.clone())?;
        let breaks = Vec::from_iter(text.match_indices('\n').map(|(at, _)| at));
        let place = |offset| format!("{file}:{}", breaks.partition_point(|&at| at < offset) + 1);
        let written: Written = toml::from_str(text).map_err(|error| {
            anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        if let Some(prefix) = &written.prefix {
            check_prefix(prefix.get_ref()).with_context(|| place(prefix.span().start))?;
        }
        // A file that has lost its content must not remove every binding.
        let listed = written.tenant.with_context(|| {
            format!("{file} has no [[tenant]]; to remove them all, write `tenant = []`")
        })?;
        let checked = |tenant: Spanned<Tenant>| {
            let place = place(tenant.span().start);
            tenant.get_ref().check().context(place.clone()).map(|()| (place, tenant.into_inner()))
        };
        let all = listed.into_iter().map(checked).collect::<Result<_>>()?;
        Ok(Self { prefix: written.prefix.map(Spanned::into_inner), all })
    }

    /// Those that are to be created. Deleting one would delete all that is in it, so they lack our label,
    /// and Argo CD and Flux are told to leave them too.
    pub fn namespaces(&self) -> Vec<Value> {
        let names =
            self.all.iter().filter(|it| it.1.create_namespace).flat_map(|it| &it.1.namespace);
        let annotations = json!({
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        });
        let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": annotations}});
        BTreeSet::from_iter(names).into_iter().map(namespace).collect()
    }
}

impl Tenant {
    /// Its name follows from all that it says, since a binding's role cannot be changed.
    pub fn binding(&self, prefix: &str) -> Value {
        let (short, whole, subject) = match self.account() {
            Some((namespace, name)) => {
                let whole = format!("system:serviceaccount:{namespace}:{name}");
                (
                    name,
                    whole,
                    json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
                )
            }
            None => {
                let name = self.group.as_deref().unwrap_or_default();
                let whole = format!("{prefix}{name}");
                (name, whole.clone(), json!({"apiGroup": RBAC, "kind": "Group", "name": whole}))
            }
        };
        let kind = format!("{:?}", self.kind);
        let hash = digest(&SHA256, json!([whole, kind, self.role]).to_string().as_bytes());
        let plain =
            |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
        let hint: String = format!("{short}-{}", self.role).chars().map(plain).collect();
        let name = format!("nsscache-{hint:.40}-{}", HEXLOWER.encode(&hash.as_ref()[..5]));
        let mut metadata = json!({"name": name, "labels": {LABEL.0: LABEL.1}});
        if let Some(namespace) = &self.namespace {
            metadata["namespace"] = json!(namespace);
        }
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": if self.cluster_wide { "ClusterRoleBinding" } else { "RoleBinding" },
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": self.role},
            "subjects": [subject],
        })
    }

    fn account(&self) -> Option<(&str, &str)> {
        let name = self.service_account.as_ref()?;
        Some(name.split_once('/').unwrap_or((self.namespace.as_deref().unwrap_or_default(), name)))
    }

    fn check(&self) -> Result<()> {
        let Self { namespace, cluster_wide, group, role, .. } = self;
        ensure!(
            namespace.is_some() != *cluster_wide,
            "give either `namespace` or `cluster_wide = true`"
        );
        ensure!(
            group.is_some() != self.service_account.is_some(),
            "give either `group` or `service_account`"
        );
        ensure!(
            !cluster_wide || (matches!(self.kind, Kind::ClusterRole) && !self.create_namespace),
            "`cluster_wide` takes a ClusterRole, and has no namespace to create"
        );
        if let Some(namespace) = namespace {
            ensure!(is_a_namespace(namespace), "{namespace:?} is no namespace's name");
        }
        if let Some((namespace, name)) = self.account() {
            let is_an_account = is_a_namespace(namespace) && name.split('.').all(is_a_namespace);
            ensure!(
                is_an_account,
                "`service_account` is a name in the tenant's namespace, or NAMESPACE/NAME"
            );
        }
        for name in group.iter().chain([role]) {
            let is_plain = name.trim() == name && !name.contains(char::is_control);
            ensure!(!name.is_empty() && is_plain, "{name:?} is no name");
        }
        Ok(())
    }
}

pub fn is_a_namespace(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.trim_matches('-') == name
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
