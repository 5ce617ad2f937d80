//! A real SCIM server on a node: PyPI's `scim2-server`.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::{Background, Run, built, sh, wait_until};

pub const URL: &str = "http://127.0.0.1:8080/v2";
pub const TOKEN: &str = "t0ken";

/// A node has no network, so a test asks for this before it goes there.
pub fn packages() -> PathBuf {
    built::python_package("scim2-server==0.8.3")
}

pub struct ScimServer {
    _process: Background,
}

impl ScimServer {
    pub fn start() -> Self {
        let mut server = Command::new("/usr/bin/python3");
        server.arg(packages().join("bin/scim2-server")).args(["--bearer-token", TOKEN]);
        server.env("PYTHONPATH", packages()).stdout(Stdio::null()).stderr(Stdio::null());
        let process = server.in_background();
        wait_until("scim2-server listens", || TcpStream::connect("127.0.0.1:8080").is_ok());
        Self { _process: process }
    }

    /// `kind` is `User` or `Group`. Gives the new resource's id.
    pub fn create(&self, kind: &str, mut resource: Value) -> String {
        resource["schemas"] = json!([format!("urn:ietf:params:scim:schemas:core:2.0:{kind}")]);
        let created = self.call("POST", &format!("{kind}s"), &resource.to_string());
        serde_json::from_str::<Value>(&created).unwrap()["id"].as_str().unwrap().into()
    }

    pub fn delete(&self, kind: &str, id: &str) {
        self.call("DELETE", &format!("{kind}s/{id}"), "");
    }

    /// `path` may have a query.
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.call("GET", path, "")).unwrap()
    }

    fn call(&self, method: &str, path: &str, body: &str) -> String {
        let script = format!(
            "curl -sS --fail-with-body -X {method} -H 'Authorization: Bearer {TOKEN}' \\
                  -H 'Content-Type: application/scim+json' -d \"$body\" \"{URL}/{path}\""
        );
        sh(&script).env("body", body).ok()
    }
}
