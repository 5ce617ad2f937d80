//! The file of tenants, and the RoleBinding that each of its entries stands for.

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
    pub namespace: String,
    pub group: String,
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
}

impl Tenant {
    /// Its name follows from all that it says, since a binding's role cannot be changed.
    pub fn binding(&self, prefix: &str) -> Value {
        let (group, kind) = (format!("{prefix}{}", self.group), format!("{:?}", self.kind));
        let hash = digest(&SHA256, json!([group, kind, self.role]).to_string().as_bytes());
        let plain =
            |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
        let hint: String = format!("{}-{}", self.group, self.role).chars().map(plain).collect();
        let name = format!("nsscache-{hint:.40}-{}", HEXLOWER.encode(&hash.as_ref()[..5]));
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "RoleBinding",
            "metadata": {"namespace": self.namespace, "name": name, "labels": {LABEL.0: LABEL.1}},
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": self.role},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": group}],
        })
    }

    fn check(&self) -> Result<()> {
        let Self { namespace, group, role, .. } = self;
        ensure!(is_a_namespace(namespace), "{namespace:?} is no namespace's name");
        for name in [group, role] {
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
