use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use nsscache_common::shown;
use nsscache_delivery::feed::{Address, Pulled, Puller, Trusted};
use nsscache_generation::WriteLock;
use nsscache_node::install::pull::PullFolder;
use nsscache_node::policy::{Applied, FeedPolicy, node_labels};

use crate::flags::{FeedAccess, address_parser, folder_or_default, parse_period};
use crate::report::output::{say, warn_unless_root};
use crate::report::repeats::RepeatFilter;
use crate::report::{audit, edits};
use crate::service::{self, Pause, Shutdown, return_freed_texts};

/// Install the newest generation of a signed feed: all of it, or nothing
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl pull https://feed.example.org/feed --trust feed.key.pub --every 2s"
)]
pub struct Args {
    /// An http(s) URL, a folder or s3://BUCKET/PREFIX; several are mirrors of one feed
    #[arg(id = "sources", required = true, requires = "trust", value_name = "SOURCE", value_parser = address_parser())]
    sources: Vec<Address>,

    #[command(flatten)]
    access: FeedAccess,

    /// The folder for the maps and their indexes [default: $NSSCACHE_DIR, or /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    /// Ask again after about this long, such as 2s, until SIGTERM; a failure does not end it
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    every: Option<Duration>,

    /// Accept another feed than this node has had, or an older serial, this once
    #[arg(long, conflicts_with = "every")]
    start_over: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let (folder, repeats) = (folder_or_default(&args.dir), RepeatFilter::default());
    warn_unless_root();
    return_freed_texts();
    let shutdown = Shutdown::on_signal_if(args.every.is_some())?;
    let warn = |message: &str| repeats.warn(message);
    let mut node = Node::new(&args.sources, &args.access, &folder, &shutdown.write_lock, &warn);
    if let Some(period) = args.every {
        return service::run(|| {
            repeats.report_round(node.pull(false).err().as_ref(), "feed");
            Ok(Pause::RestOf(period))
        });
    }
    let pulled = node.pull(args.start_over)?;
    if pulled.changed.is_empty() {
        say!("{}: serial {} up to date", shown(&folder), pulled.serial);
    }
    Ok(true)
}

/// Connects the feed with this node's folder, whose libraries may not use each other.
pub struct Node<'a> {
    sources: &'a [Address],
    access: &'a FeedAccess,
    folder: &'a Path,
    warn: &'a (dyn Fn(&str) + Sync),
    files: PullFolder<'a>,
    policy: FeedPolicy<'a>,
    /// It is kept while all goes well, so that its connections are used again.
    puller: Option<Puller<'a>>,
}

impl<'a> Node<'a> {
    pub fn new(
        sources: &'a [Address],
        access: &'a FeedAccess,
        folder: &'a Path,
        write_lock: &'a WriteLock,
        warn: &'a (dyn Fn(&str) + Sync),
    ) -> Self {
        let files = PullFolder::new(folder, write_lock, warn);
        let policy = FeedPolicy::new(folder, warn);
        Self { sources, access, folder, warn, files, policy, puller: None }
    }

    /// The policy and the derived files are repaired even while the feed is out of reach.
    pub fn pull(&mut self, starts_over: bool) -> Result<Pulled> {
        let _lock = self.files.lock()?;
        let pulled = self.install_and_record(starts_over);
        let enforced = self.enforce_policy(pulled.as_ref().ok());
        let derived = self.files.derive();
        pulled.and_then(|pulled| enforced.and(derived).map(|()| pulled))
    }

    pub fn pull_without_policy(&mut self) -> Result<()> {
        let _lock = self.files.lock()?;
        self.install_and_record(false)?;
        self.files.derive()
    }

    fn install_and_record(&mut self, starts_over: bool) -> Result<Pulled> {
        // The pull's own error matters more than a failure to record it.
        self.install(starts_over).inspect_err(|error| _ = self.files.record_failure(error))
    }

    /// The keys are read each time, so that a rotation needs no restart.
    fn install(&mut self, starts_over: bool) -> Result<Pulled> {
        let trusted = Trusted::read(&self.access.trust)?;
        let new = || Puller::new(self.sources, &self.access.credentials(), self.warn);
        let mut puller = self.puller.take().map_or_else(new, Ok)?;
        puller.wants_policy = self.access.apply_policy;
        let pulled = puller.pull(&trusted, &mut self.files, starts_over)?;
        self.puller = Some(puller);
        report_installed(self.folder, &pulled);
        self.files.finish(&pulled.maps, pulled.read_at).map(|()| pulled)
    }

    fn enforce_policy(&mut self, pulled: Option<&Pulled>) -> Result<()> {
        if !self.access.apply_policy {
            return Ok(());
        }
        let report = |Applied { changes, is_repair }| {
            let verb = if is_repair { "policy repair" } else { "policy apply" };
            let _ = edits::report(verb, false, Ok(changes));
        };
        let bundle = pulled.map(|pulled| (pulled.serial, &pulled.policy));
        self.policy.enforce(bundle, &|| node_labels(&self.access.label), report)
    }
}

fn report_installed(folder: &Path, Pulled { serial, changed, fetched_bytes, .. }: &Pulled) {
    if !changed.is_empty() {
        let (folder, maps) = (shown(folder), Vec::from_iter(changed.iter().map(|map| map.name())));
        let news = format!("{folder}: serial {serial} installed, from {fetched_bytes} bytes");
        audit::announce("pull", format!("{news}: {}", maps.join(", ")));
    }
}
