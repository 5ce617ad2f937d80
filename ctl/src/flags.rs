//! The options that several verbs share.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, RangedU64ValueParser, TypedValueParser};
use nsscache_common::{DIR_VARIABLE, Map, Places, access, shown};
use nsscache_delivery::feed::{Address, Credentials, Feed, SigningKey};
use nsscache_delivery::kubernetes::{Connection, Layout, Secrets, check_name};
use nsscache_generation::parts::MAX_PARTS;
use nsscache_node::fs::space;
use nsscache_node::install::indexer::Indexer;
use nsscache_node::maps::folders::Cache;
use nsscache_node::policy::parse_label;
use nsscache_node::state::publisher::PublisherFiles;

use crate::report::output::warning;

pub const DEFAULT_CONFIG: &str = "/etc/nsscache.conf";

/// The options that nsscache takes before its verb. They work on either side of it.
#[derive(Default, clap::Args)]
pub struct Common {
    /// For sync, verify and status: the configuration [default: $NSSCACHE_CONFIG, or /etc/nsscache.conf]
    #[arg(short = 'c', long, value_name = "FILE", visible_alias = "config")]
    pub config_file: Option<PathBuf>,

    /// For sync: also say what changes in each entry
    #[arg(short, long, action = clap::ArgAction::Count, visible_short_alias = 'd', visible_alias = "debug")]
    pub verbose: u8,
}

impl Common {
    pub fn or(&self, other: &Self) -> Self {
        Self {
            config_file: self.config_file.clone().or(other.config_file.clone()),
            verbose: self.verbose.max(other.verbose),
        }
    }

    pub fn config_path(&self) -> PathBuf {
        let by_variable = || env::var_os("NSSCACHE_CONFIG").map(PathBuf::from);
        self.config_file.clone().or_else(by_variable).unwrap_or(DEFAULT_CONFIG.into())
    }
}

pub fn variable_folder() -> Option<PathBuf> {
    env::var_os(OsStr::from_bytes(DIR_VARIABLE.to_bytes())).map(PathBuf::from)
}

pub fn folder_or_default(flag: &Option<PathBuf>) -> PathBuf {
    flag.clone().or_else(variable_folder).unwrap_or(access::FOLDER.into())
}

#[derive(clap::Args)]
pub struct CacheDir {
    /// The folder of the <map>.cache files [default: $NSSCACHE_DIR, or /etc and then /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,

    #[arg(skip = variable_folder())]
    variable: Option<PathBuf>,
}

impl CacheDir {
    pub fn cache(&self) -> Cache<'_> {
        let by_variable = Places::from_variable(self.variable.as_ref().map(|dir| dir.as_os_str()));
        Cache(self.dir.as_deref().map_or(by_variable, Places::Folder))
    }
}

#[derive(clap::Args)]
pub struct IndexFlags {
    /// The folder for the indexes [default: beside each map, or /var/cache/nsscache if /etc or
    /// /etc/nsscache is read-only]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl IndexFlags {
    pub fn indexer(&self) -> Indexer {
        Indexer { out: self.out.clone(), dry_run: self.dry_run, finds_skipped: true }
    }
}

/// The verb needs an argument with the id `prefix`.
#[derive(Clone, Default, clap::Args)]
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
    /// It tells these Secrets from any others.
    pub fn name_of(&self, prefix: &str) -> String {
        [self.server.as_deref(), self.namespace.as_deref(), Some(prefix)]
            .map(Option::unwrap_or_default)
            .join(" ")
    }

    pub fn secrets<'a>(
        &self,
        prefix: &str,
        maps: Vec<Map>,
        warn: &'a (dyn Fn(&str) + Sync),
    ) -> Secrets<'a> {
        let Self { parts, server, namespace, token_file, ca_file } = self.clone();
        let connection = Connection { server, namespace, token_file, ca_file };
        Secrets::new(connection, Layout { prefix: prefix.into(), parts }, maps, warn)
    }
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Feed")]
pub struct FeedTarget {
    /// Publish to this folder, or to s3://BUCKET/PREFIX
    #[arg(long, value_name = "PLACE", requires = "sign_key", value_parser = address_parser())]
    feed: Option<Address>,

    /// The private key, from `ssh-keygen -t ed25519 -N ''`
    #[arg(long, value_name = "FILE", requires = "feed")]
    sign_key: Option<PathBuf>,

    /// Publish password hashes as they are, and not as *
    #[arg(long, requires = "feed")]
    with_hashes: bool,

    /// Also publish the policy items in this folder, even if the maps cannot be
    #[arg(long, value_name = "DIR", requires = "feed")]
    pub policy: Option<PathBuf>,

    /// Tell the nodes that this runs so often, so that their `status` fails once news is overdue
    /// [default: as --follow or --every has it]
    #[arg(long, value_name = "DURATION", requires = "feed", value_parser = parse_period)]
    pub renews_every: Option<Duration>,
}

impl FeedTarget {
    pub fn at(feed: Option<Address>, sign_key: Option<PathBuf>) -> Self {
        Self { feed, sign_key, ..Self::default() }
    }

    pub fn open(&self) -> Result<Option<Feed<'static>>> {
        let Some((address, key)) = self.feed.clone().zip(self.sign_key.as_ref()) else {
            return Ok(None);
        };
        let mut feed = Feed::new(address, SigningKey::read(key, &warning)?, &warning)?;
        feed.with_hashes = self.with_hashes;
        Ok(Some(feed))
    }

    pub fn is_named(&self) -> bool {
        self.feed.is_some()
    }

    /// What the publisher keeps of this feed, in the folder of its maps.
    pub fn files(&self, folder: &Path) -> Option<PublisherFiles> {
        let destination = match self.feed.clone()? {
            Address::Folder(feed) => {
                shown(&PathBuf::from_iter(path::absolute(&feed).unwrap_or(feed).components()))
            }
            address @ (Address::Web(_) | Address::Bucket { .. }) => address.to_string(),
        };
        Some(PublisherFiles { folder: folder.into(), destination })
    }

    pub fn keep_reserve(&self) {
        if let Some(Address::Folder(folder)) = &self.feed {
            space::keep_reserve(folder);
        }
    }

    /// The flag as the audit trail shows it.
    pub fn flag(&self) -> String {
        self.feed.as_ref().map(|address| format!(" --feed {address}")).unwrap_or_default()
    }
}

/// The verb needs an argument with the id `sources`.
#[derive(Clone, clap::Args)]
pub struct FeedAccess {
    /// The public keys that may sign the feed, one a line; may be repeated
    #[arg(long, value_name = "FILE", requires = "sources")]
    pub trust: Vec<PathBuf>,

    /// The certificates to trust for HTTPS [default: the system's]
    #[arg(long, value_name = "FILE", requires = "sources")]
    ca_file: Option<PathBuf>,

    /// A bearer token for the web server, read anew for each request
    #[arg(long, value_name = "FILE", requires = "sources")]
    token_file: Option<PathBuf>,

    /// A client certificate for the web server
    #[arg(long, value_name = "FILE", requires = "sources")]
    cert_file: Option<PathBuf>,

    /// Its key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,

    /// Put all of the feed's policy in force, not only its denials, and repair drift at each poll
    #[arg(long, requires = "sources")]
    pub apply_policy: bool,

    /// A label of this node, for the policy; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, requires = "sources")]
    pub label: Vec<(String, String)>,
}

impl FeedAccess {
    /// Takes from `recorded` what is left out here, apart from the keys.
    pub fn or(self, recorded: Self) -> Self {
        let (cert_file, key_file) = match self.cert_file {
            Some(_) => (self.cert_file, self.key_file),
            None => (recorded.cert_file, recorded.key_file),
        };
        Self {
            trust: self.trust,
            ca_file: self.ca_file.or(recorded.ca_file),
            token_file: self.token_file.or(recorded.token_file),
            cert_file,
            key_file,
            apply_policy: self.apply_policy || recorded.apply_policy,
            label: if self.label.is_empty() { recorded.label } else { self.label },
        }
    }

    pub fn credentials(&self) -> Credentials {
        let with_key = |certificate: PathBuf| {
            (certificate.clone(), self.key_file.clone().unwrap_or(certificate))
        };
        Credentials {
            ca_file: self.ca_file.clone(),
            token_file: self.token_file.clone(),
            identity: self.cert_file.clone().map(with_key),
        }
    }

    /// Each of its files with its flag.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let flags = ["--ca-file", "--token-file", "--cert-file", "--key-file"];
        let files = [&self.ca_file, &self.token_file, &self.cert_file, &self.key_file];
        flags.into_iter().zip(files).filter_map(|(flag, file)| Some((flag, file.as_ref()?)))
    }
}

#[derive(clap::Args)]
pub struct PolicyFolder {
    /// The folder of the maps, which gets the login rules [default: $NSSCACHE_DIR, or /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
}

pub fn address_parser() -> impl TypedValueParser<Value = Address> {
    OsStringValueParser::new().try_map(|text| Address::parse(&text))
}

pub fn parse_name(name: &str) -> Result<String> {
    check_name(name).map(|()| name.into())
}

/// A duration as an operator types it. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

pub fn parse_period(text: &str) -> Result<Duration> {
    let period = parse_duration(text)?;
    let is_in_range = !period.is_zero() && period.as_secs() <= u32::MAX.into();
    ensure!(is_in_range, "it has to be above 0, and below a century");
    Ok(period)
}

/// This command as it can be typed again to look at a hold or lift it: once, and with no such option.
pub fn command_line() -> String {
    let (mut words, mut kept) = (env::args_os().skip(1), vec!["nsscachectl".to_owned()]);
    while let Some(word) = words.next() {
        let word = word.to_string_lossy();
        match word.split('=').next().unwrap_or_default() {
            "--follow" | "--dry-run" | "--force" | "--force-write" | "--force-lock" => {}
            "--every" | "--sleep" | "-s" | "--allow-removed" => {
                _ = (!word.contains('=')).then(|| words.next())
            }
            _ if word.chars().all(|it| it.is_ascii_alphanumeric() || "/=:._-".contains(it)) => {
                kept.push(word.into())
            }
            _ => kept
                .push(format!("'{}'", word.replace('\'', "'\\''").replace(char::is_control, "?"))),
        }
    }
    kept.join(" ")
}
