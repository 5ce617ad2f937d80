use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::shown;
use nsscache_delivery::feed::{Address, Pulled, Puller, Reporter, Trusted};
use nsscache_generation::{Receiver as _, WriteLock};
use nsscache_node::Warnings;
use nsscache_node::install::pull::PullFolder;
use nsscache_node::policy::node_labels;
use nsscache_node::policy::{Applied, FeedPolicy};
use nsscache_node::state::serial::Serial;
use nsscache_node::upkeep::Upkeep;

use crate::flags::{FeedAccess, address_parser, folder_or_default, parse_period};
use crate::report::output::{say, warn_unless_root};
use crate::report::repeats::RepeatFilter;
use crate::report::{audit, edits};
use crate::service::{self, Pause, Shutdown, return_freed_texts};
use crate::sessions;

/// Of a pull that something else repeats, as cron does.
const ASSUMED_PERIOD: Duration = Duration::from_secs(300);

/// A pull that takes less is not worth a second connection.
const MIN_LOOKOUT_PERIOD: Duration = Duration::from_secs(1);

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
    pub access: FeedAccess,

    /// The folder for the maps and their indexes [default: $NSSCACHE_DIR, or /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    /// Ask again after about this long, such as 2s, until SIGTERM; a failure does not end it
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    pub every: Option<Duration>,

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
        node.period = period;
        let maps = folder.clone();
        sessions::keep_sweeping(move || Some(maps.clone()));
        return service::run(|| {
            repeats.report_round(node.pull(false).err().as_ref(), "feed");
            Ok(Pause::RestOf(period))
        });
    }
    let pulled = sessions::after(node.pull(args.start_over), &folder)?;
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
    upkeep: Upkeep<'a>,
    /// It is kept while all goes well, so that its connections are used again.
    puller: Option<Puller<'a>>,
    /// The policy of a generation whose maps could not be installed.
    stranded_policy: Option<(u64, String)>,
    reporter: Option<Reporter>,
    /// The time until the next pull.
    period: Duration,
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
        Self {
            sources,
            access,
            folder,
            warn,
            files,
            policy,
            upkeep: Upkeep::new(folder),
            puller: None,
            stranded_policy: None,
            reporter: None,
            period: ASSUMED_PERIOD,
        }
    }

    pub fn pull(&mut self, starts_over: bool) -> Result<Pulled> {
        let (_lock, (over, is_over)) = (self.files.lock()?, mpsc::channel());
        let &mut Self { sources, access, folder, period, .. } = self;
        // A first pull replaces the list of revocations whatever its serial, and so would undo a later one.
        let is_first = starts_over || !self.files.saved_state().is_ok_and(|it| it.is_some());
        thread::scope(|scope| {
            if !is_first {
                scope.spawn(move || look_out(sources, access, folder, (period, is_over)));
            }
            let _over: Sender<()> = over;
            self.update(starts_over)
        })
    }

    /// The policy and the derived files are repaired even while the feed is out of reach. They come
    /// before the indexes, which only make lookups faster.
    fn update(&mut self, starts_over: bool) -> Result<Pulled> {
        let pulled = self.install_and_record(starts_over);
        let enforced = self.enforce_policy(pulled.as_ref().ok());
        let derived = self.files.derive().and(self.upkeep.after(&Warnings(self.warn)));
        let pulled = pulled.and_then(|pulled| self.index(&pulled).map(|()| pulled))?;
        // An applied policy has its own record of faults.
        if let (Err(error), false) = (&enforced, self.access.apply_policy) {
            let _ = self.files.record_failure(error);
        }
        enforced.and(derived).map(|()| pulled)
    }

    pub fn pull_without_policy(&mut self) -> Result<()> {
        let _lock = self.files.lock()?;
        let pulled = self.install_and_record(false)?;
        // The pull that follows fails for it, once the node is set up to get the fix.
        let _ = self.files.derive().and(self.upkeep.after(&Warnings(self.warn)));
        self.index(&pulled)
    }

    fn install_and_record(&mut self, starts_over: bool) -> Result<Pulled> {
        self.upkeep.before(&Warnings(self.warn));
        let pulled = self.install(starts_over).and_then(|pulled| {
            let due_within = pulled.renews_every.map(|it| it.saturating_add(self.period.as_secs()));
            self.files.finish(&pulled.maps, pulled.read_at, due_within).map(|()| pulled)
        });
        // The pull's own error matters more than a failure to record it.
        pulled.inspect_err(|error| _ = self.files.record_failure(error))
    }

    fn index(&self, pulled: &Pulled) -> Result<()> {
        self.files.index(&pulled.maps).inspect_err(|error| _ = self.files.record_failure(error))
    }

    /// The keys are read each time, so that a rotation needs no restart.
    fn install(&mut self, starts_over: bool) -> Result<Pulled> {
        let trusted = Trusted::read(&self.access.trust)?;
        let new = || Puller::new(self.sources, &self.access.credentials(), self.warn);
        let mut puller = self.puller.take().map_or_else(new, Ok)?;
        puller.reporter = Some(self.reporter());
        let pulled = puller.pull(&trusted, &mut self.files, starts_over);
        self.reporter = puller.reporter.take();
        audit::record_taken_off("pull", &self.files.take_lost());
        self.stranded_policy = puller.stranded_policy.take();
        let pulled = pulled?;
        self.puller = Some(puller);
        report_installed(self.folder, &pulled);
        // Only reports go by it, and a full disk must fail no pull for that.
        let _ = Serial { serial: pulled.serial, rolled_back_to: pulled.rolled_back_to }
            .record(self.folder);
        Ok(pulled)
    }

    fn reporter(&mut self) -> Reporter {
        let mut reporter = self.reporter.take().unwrap_or_default();
        if reporter.name.is_empty() {
            reporter.name = node_labels(&self.access.label)
                .ok()
                .and_then(|mut it| it.remove("host"))
                .unwrap_or("unknown".into());
        }
        let (is_failing, policy) = self.files.health();
        (reporter.is_failing, reporter.policy) =
            (is_failing, policy.filter(|_| self.access.apply_policy));
        reporter
    }

    fn enforce_policy(&mut self, pulled: Option<&Pulled>) -> Result<()> {
        let report = |Applied { changes, is_repair, .. }| {
            let verb = if is_repair { "policy repair" } else { "policy apply" };
            let _ = edits::report(verb, false, Ok(changes));
        };
        let stranded =
            self.stranded_policy.take().map(|(serial, bundle)| (serial, Ok(Some(bundle))));
        let bundle =
            pulled.map(|it| (it.serial, &it.policy)).or(stranded.as_ref().map(|it| (it.0, &it.1)));
        match self.access.apply_policy {
            true => self.policy.enforce(bundle, &self.access.label, report),
            false => self.policy.honour_denials(bundle, &self.access.label, report),
        }
    }
}

/// A large generation takes several periods to install, and revocations must not wait for that.
fn look_out(
    sources: &[Address],
    access: &FeedAccess,
    folder: &Path,
    (period, is_over): (Duration, Receiver<()>),
) {
    let is_due =
        || is_over.recv_timeout(period.max(MIN_LOOKOUT_PERIOD)) == Err(RecvTimeoutError::Timeout);
    if !is_due() {
        return;
    }
    let (write_lock, puller) =
        (WriteLock::default(), Puller::new(sources, &access.credentials(), &|_| {}));
    let (Ok(mut puller), Ok(trusted)) = (puller, Trusted::read(&access.trust)) else { return };
    let mut files = PullFolder::new(folder, &write_lock, &|_| {});
    loop {
        puller.pull_revocations(&trusted, &mut files);
        audit::record_taken_off("pull", &files.take_lost());
        if !is_due() {
            return;
        }
    }
}

fn report_installed(folder: &Path, Pulled { serial, changed, fetched_bytes, .. }: &Pulled) {
    if !changed.is_empty() {
        let (folder, maps) = (shown(folder), Vec::from_iter(changed.iter().map(|map| map.name())));
        let news = format!("{folder}: serial {serial} installed, from {fetched_bytes} bytes");
        audit::announce("pull", format!("{news}: {}", maps.join(", ")));
    }
}
