//! Reaching a cluster through kubectl, which knows every way in which its administrator logs in.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::list;

#[derive(clap::Args)]
pub struct Kubectl {
    /// Passed on to kubectl, which has to be on the PATH
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Passed on to kubectl
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Kubectl {
    /// `scope` is the flag that names the namespaces.
    pub fn list(&self, kinds: &str, scope: &str) -> Result<Vec<Value>> {
        let json = self.run(&["get", kinds, scope, "--output=json"], None)?;
        Ok(list(&serde_json::from_str::<Value>(&json)?["items"]).to_vec())
    }

    /// It goes on past an object that is refused.
    pub fn for_each(&self, words: &[&str], objects: &[&Value]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let all = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.run(&[words, &["--filename=-"]].concat(), Some(&all)).map(drop)
    }

    pub fn run(&self, words: &[&str], input: Option<&Value>) -> Result<String> {
        let mut command = Command::new("kubectl");
        if let Some(file) = &self.kubeconfig {
            command.arg("--kubeconfig").arg(file);
        }
        command.args(self.context.iter().map(|name| format!("--context={name}")));
        command.args(words);
        // Without input, a credential plugin may need the terminal.
        command.stdin(input.map_or_else(Stdio::inherit, |_| Stdio::piped()));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.context("starting kubectl, which has to be on the PATH")?;
        let output = thread::scope(|scope| {
            if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
                // If it does not read all, its own error says why.
                scope.spawn(move || stdin.write_all(input.to_string().as_bytes()));
            }
            child.wait_with_output()
        })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "kubectl {}: {}", words[0], complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }
}
