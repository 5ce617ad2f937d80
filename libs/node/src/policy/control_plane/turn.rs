//! Restarting one API server at a time. A policy reaches all of them within a second, so they share a Lease.

use std::io::{Seek, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

use crate::system::programs::{command, output_of};

/// kubeadm leaves it on each node of the control plane.
const KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "nsscache-api-server-restart";

/// Each API server that runs keeps its address in this.
const RUNNING: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

/// By then the kubelet has stopped the old server, and its address has gone from that list.
const RESTART_TIME: Duration = Duration::from_secs(120);

/// Gives the reason if it is not the turn of the server `own`, which is `HOST/ADDRESS` or a host alone.
/// Several can share an address.
pub fn take(own: &str) -> Result<Option<String>> {
    let (path, now) = (format!("{LEASES}/{NAME}"), SystemTime::now());
    let lease = match kubectl("get", &path, None) {
        Err(error) if error.to_string().contains("(NotFound)") => Value::Null,
        lease => lease?,
    };
    if let Some(why) = why_wait(&lease["spec"], own, now, &|| kubectl("get", RUNNING, None))? {
        return Ok(Some(why));
    }
    let ours = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": NAME, "resourceVersion": lease["metadata"]["resourceVersion"]},
        "spec": {"holderIdentity": own, "acquireTime": humantime::format_rfc3339_micros(now).to_string()},
    });
    match if lease.is_null() {
        kubectl("create", LEASES, Some(&ours))
    } else {
        kubectl("replace", &path, Some(&ours))
    } {
        Err(error)
            if ["(AlreadyExists)", "(Conflict)"]
                .iter()
                .any(|it| error.to_string().contains(it)) =>
        {
            Ok(Some("another API server has just taken it".into()))
        }
        taken => taken.map(|_| None),
    }
}

pub(super) fn why_wait(
    lease: &Value,
    own: &str,
    now: SystemTime,
    running: &dyn Fn() -> Result<Value>,
) -> Result<Option<String>> {
    let Some(holder) = lease["holderIdentity"].as_str().filter(|it| *it != own) else {
        return Ok(None);
    };
    let since = humantime::parse_rfc3339(lease["acquireTime"].as_str().unwrap_or_default())?;
    let age = now.duration_since(since).unwrap_or_default();
    if age < RESTART_TIME {
        return Ok(Some(format!("the API server {holder:?} is restarting")));
    }
    let Some((_, address)) = holder.split_once('/') else { return Ok(None) };
    let has_it = |it: &Value| {
        it["addresses"].as_array().is_some_and(|all| all.iter().any(|it| it == address))
    };
    // What has stopped that server would stop each of the others, so no time ends this wait.
    let is_back = running()?["endpoints"].as_array().is_some_and(|all| all.iter().any(has_it));
    Ok((!is_back).then(|| {
        format!("the API server {holder:?} has not come back; if it has gone for good, delete the Lease kube-system/{NAME}")
    }))
}

fn kubectl(verb: &str, path: &str, body: Option<&Value>) -> Result<Value> {
    let mut kubectl = command("kubectl");
    kubectl.args(["--kubeconfig", KUBECONFIG, "--request-timeout=3s", verb, "--raw", path]);
    if let Some(body) = body {
        let mut file = tempfile::tempfile()?;
        file.write_all(body.to_string().as_bytes()).and_then(|()| file.rewind())?;
        kubectl.arg("--filename=-").stdin(file);
    }
    Ok(serde_json::from_slice(&output_of(&mut kubectl)?)?)
}
