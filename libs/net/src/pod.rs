//! What Kubernetes tells a pod about its own cluster.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::tls::Trust;

/// One of the files of the pod's service account.
pub fn file(name: &str) -> PathBuf {
    Path::new("/var/run/secrets/kubernetes.io/serviceaccount").join(name)
}

pub fn api_server() -> Option<String> {
    let host = env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Some(format!("https://{host}:{}", env::var("KUBERNETES_SERVICE_PORT").ok()?))
}

/// Trusts the CA in `ca_file`, or else the pod's, or else the system's.
pub fn trust(ca_file: Option<&Path>) -> Result<Trust> {
    Trust::of_file(ca_file.or(Some(&*file("ca.crt")).filter(|ca| ca.exists())))
}
