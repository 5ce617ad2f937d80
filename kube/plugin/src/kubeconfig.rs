//! Our entry in the kubeconfig. kubectl itself reads and writes it, with its own rules for merging.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use nsscache_sso_login::{Settings, secure, tell, whole};
use serde_json::Value;

use crate::credential::{API_VERSION, session};

const PROGRAM: &str = "kubectl-nsscache";

/// Write a cluster, a user and a context into the kubeconfig, and switch to it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kubectl nsscache setup --server https://k8s.example.org:6443 \
                        --issuer https://sso.example.org")]
pub struct Setup {
    /// The API server, or the proxy in front of it
    #[arg(long, value_name = "URL")]
    server: String,

    /// Its CA, which is copied in [default: the system's]
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,

    /// That of all three entries
    #[arg(long, default_value = "nsscache")]
    name: String,

    /// The context's namespace
    #[arg(short, long)]
    namespace: Option<String>,

    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    file: Kubeconfig,
}

#[derive(clap::Args)]
pub struct Chosen {
    /// [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    #[command(flatten)]
    file: Kubeconfig,
}

#[derive(clap::Args)]
struct Kubeconfig {
    /// [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Setup {
    pub fn run(&self) -> Result<()> {
        let Self { name, file, .. } = self;
        ensure!(!name.is_empty() && !name.starts_with('-'), "{name:?} is no name for a context");
        secure(&self.server)?;
        session(&self.settings).check()?;
        self.check_name_is_free()?;

        let mut cluster = vec![format!("--server={}", self.server)];
        if let Some(ca) = &self.certificate_authority {
            let ca = format!("--certificate-authority={}", whole(ca)?);
            cluster.extend([ca, "--embed-certs".into()]);
        }
        let mut user = vec![
            format!("--exec-command={PROGRAM}"),
            format!("--exec-api-version={API_VERSION}"),
            "--exec-interactive-mode=IfAvailable".into(),
        ];
        // kubectl reads this flag as a row of CSV.
        let quoted = |word: String| format!("--exec-arg=\"{}\"", word.replace('"', "\"\""));
        user.extend(["token".into()].into_iter().chain(self.settings.to_flags()?).map(quoted));
        let mut context = vec![format!("--cluster={name}"), format!("--user={name}")];
        context.extend(self.namespace.iter().map(|it| format!("--namespace={it}")));
        // The user comes first, since it is by her that a second try knows the name for ours.
        for (verb, flags) in [
            ("set-credentials", user),
            ("set-cluster", cluster),
            ("set-context", context),
            ("use-context", Vec::new()),
        ] {
            file.run(&[&[verb.into(), name.clone()], &*flags].concat())?;
        }
        tell(&format!("The context {name} is the current one. `kubectl auth whoami` logs you in."));
        Ok(())
    }

    /// Another entry of that name could hold the only copy of a key.
    fn check_name_is_free(&self) -> Result<()> {
        let config = self.file.view(&[])?;
        let named = |kind: &str| {
            config[kind].as_array().into_iter().flatten().find(|it| it["name"] == *self.name)
        };
        ensure!(
            named("users").is_some_and(is_ours)
                || ["users", "clusters", "contexts"].into_iter().all(|it| named(it).is_none()),
            "the kubeconfig has another entry named {}; choose a different --name",
            self.name
        );
        Ok(())
    }
}

/// The command line that `setup` writes for kubectl to run.
#[derive(Parser)]
enum ExecArguments {
    Token(Settings),
}

impl Chosen {
    pub fn settings(&self) -> Result<Settings> {
        let context = self.context.iter().map(|name| format!("--context={name}"));
        let config = self.file.view(&Vec::from_iter(context.chain(["--minify".into()])))?;
        let user = &config["users"][0];
        let words = user["user"]["exec"]["args"].as_array().into_iter().flatten();
        let words = [PROGRAM].into_iter().chain(words.filter_map(Value::as_str));
        match ExecArguments::try_parse_from(words) {
            Ok(ExecArguments::Token(settings)) if is_ours(user) => Ok(settings),
            _ => bail!("this context does not log in through us; run `kubectl nsscache setup`"),
        }
    }
}

impl Kubeconfig {
    fn view(&self, flags: &[String]) -> Result<Value> {
        let json = self.run(&[&["view".into(), "--output=json".into()], flags].concat())?;
        Ok(serde_json::from_slice(&json)?)
    }

    fn run(&self, words: &[String]) -> Result<Vec<u8>> {
        let mut command = Command::new("kubectl");
        command.arg("config").args(words);
        if let Some(file) = &self.kubeconfig {
            command.env("KUBECONFIG", file);
        }
        let output = command.output().context("starting kubectl, which has to be on the PATH")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "kubectl config {}: {}", words[0], complaint.trim());
        Ok(output.stdout)
    }
}

fn is_ours(user: &Value) -> bool {
    user["user"]["exec"]["command"]
        .as_str()
        .is_some_and(|command| command.trim_end_matches(".exe").ends_with(PROGRAM))
}
