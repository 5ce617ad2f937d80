//! Handing kubectl a token.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use nsscache_sso_login::{Session, Settings};
use serde_json::{Value, json};

pub const API_VERSION: &str = "client.authentication.k8s.io/v1";

pub fn session(settings: &Settings) -> Session<'_> {
    Session { settings, login_command: "kubectl nsscache login" }
}

pub fn print(settings: &Settings) -> Result<()> {
    let asked = env::var("KUBERNETES_EXEC_INFO").ok().map(|json| serde_json::from_str(&json));
    let asked: Value = asked.transpose().context("$KUBERNETES_EXEC_INFO")?.unwrap_or_default();
    let may_log_in = asked["spec"]["interactive"].as_bool();
    let token = session(settings).token(may_log_in.unwrap_or_else(|| io::stdin().is_terminal()))?;
    let end = UNIX_EPOCH + Duration::from_secs(token.renew_at);
    let credential = json!({
        "apiVersion": asked["apiVersion"].as_str().unwrap_or(API_VERSION),
        "kind": "ExecCredential",
        "status": {
            "token": token.id_token,
            "expirationTimestamp": humantime::format_rfc3339_seconds(end).to_string(),
        },
    });
    Ok(writeln!(io::stdout(), "{credential}")?)
}
