//! The options that say which Secrets to write, and the writing that `publish` and `sync` share.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use nsscache_sync::kubernetes::parts::MAX_PARTS;
use nsscache_sync::kubernetes::{Connection, Layout, Published, Publisher, State, check_name};
use nsscache_sync::maps::Texts;

use crate::output::say;

/// Its user has an argument with the id `prefix`.
#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Cluster {
    /// Compress the maps, and split them over the Secrets PREFIX-part-0 to PREFIX-part-<N-1>
    #[arg(long, value_name = "N", requires = "prefix",
          value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_PARTS as u64))]
    parts: Option<usize>,

    /// The API server [default: the pod's]
    #[arg(long, value_name = "URL", requires = "prefix")]
    server: Option<String>,

    /// The namespace of the Secrets [default: the pod's]
    #[arg(long, value_name = "NAME", requires = "prefix", value_parser = parse_name)]
    namespace: Option<String>,

    /// The bearer token, read anew for each request [default: the service account's]
    #[arg(long, value_name = "FILE", requires = "prefix")]
    token_file: Option<PathBuf>,

    /// The certificates to trust [default: the service account's, or else the system's]
    #[arg(long, value_name = "FILE", requires = "prefix")]
    ca_file: Option<PathBuf>,
}

impl Cluster {
    pub fn with_prefix(self, prefix: String) -> (Connection, Layout) {
        let Self { parts, server, namespace, token_file, ca_file } = self;
        (Connection { server, namespace, token_file, ca_file }, Layout { prefix, parts })
    }
}

pub fn parse_name(name: &str) -> Result<String> {
    check_name(name).map(|()| name.into())
}

pub fn publish(
    publisher: &Publisher<'_>,
    texts: &Texts,
    state: &State,
    published: Published,
    dry_run: bool,
) -> Result<()> {
    for stored in publisher.publish(texts, state, published, dry_run)? {
        let action = match (stored.is_changed, dry_run) {
            (false, _) => "unchanged",
            (true, false) => "written",
            (true, true) => "would be written",
        };
        say!("Secret {}: {} bytes, {action}", stored.secret, stored.bytes);
    }
    Ok(())
}
