//! The flags that name an issuer and a client.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use url::Url;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Flow {
    /// The device flow where there is no browser, and else the code flow
    Auto,
    /// Open a browser, which comes back to a port of this machine
    Code,
    /// Show an address and a code, for a browser anywhere
    Device,
}

#[derive(clap::Args)]
pub struct Settings {
    /// The issuer, just as the policy has it
    #[arg(long, value_name = "URL")]
    pub issuer: String,

    /// The client's id at the issuer, which is one of the policy's audiences
    #[arg(long, value_name = "ID", default_value = "kubectl")]
    pub client_id: String,

    /// For an issuer that gives even a public client a secret
    #[arg(long, value_name = "FILE")]
    pub client_secret_file: Option<PathBuf>,

    /// The issuer's CA [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub issuer_ca: Option<PathBuf>,

    /// May be repeated [default: email, profile and offline_access, if the issuer has them]
    #[arg(long)]
    pub scope: Vec<String>,

    #[arg(long, value_enum, default_value = "auto")]
    pub flow: Flow,

    /// For an issuer that wants http://127.0.0.1:PORT/callback registered whole [default: any]
    #[arg(long)]
    pub port: Option<u16>,

    /// The client's registered address, if that is another, such as http://localhost/callback; without a port, any
    #[arg(long, value_name = "URL", conflicts_with = "port", value_parser = loopback)]
    pub redirect_url: Option<Url>,
}

impl Settings {
    /// The flags that give these settings again.
    pub fn to_flags(&self) -> Result<Vec<String>> {
        let Self {
            issuer,
            client_id,
            client_secret_file,
            issuer_ca,
            scope,
            flow,
            port,
            redirect_url,
        } = self;
        let mut words = vec![format!("--issuer={issuer}"), format!("--client-id={client_id}")];
        for (flag, file) in
            [("--client-secret-file", client_secret_file), ("--issuer-ca", issuer_ca)]
        {
            words.extend(
                file.as_deref().map(whole).transpose()?.map(|file| format!("{flag}={file}")),
            );
        }
        words.extend(scope.iter().map(|scope| format!("--scope={scope}")));
        words.extend(flow.to_possible_value().map(|flow| format!("--flow={}", flow.get_name())));
        words.extend(port.map(|port| format!("--port={port}")));
        words.extend(redirect_url.iter().map(|url| format!("--redirect-url={url}")));
        Ok(words)
    }
}

fn loopback(address: &str) -> Result<Url> {
    let is_ours = |url: &Url| {
        url.scheme() == "http"
            && matches!(url.host_str(), Some("localhost" | "127.0.0.1"))
            && url.query().is_none()
    };
    Url::parse(address)
        .ok()
        .filter(is_ours)
        .context("it has to be http://localhost or http://127.0.0.1, with any port and path")
}

pub fn secure(address: &str) -> Result<Url> {
    let url = Url::parse(address).ok().filter(|url| url.scheme() == "https");
    url.with_context(|| format!("{address:?} is no https:// URL"))
}

/// For a file that settings name, since they are used from any folder.
pub fn whole(file: &Path) -> Result<String> {
    ensure!(file.is_file(), "there is no file {}", file.display());
    let path = path::absolute(file)?.into_os_string().into_string().ok();
    path.with_context(|| format!("settings cannot name {}: it is not UTF-8", file.display()))
}
