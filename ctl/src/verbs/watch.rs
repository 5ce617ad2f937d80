use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::Map;
use nsscache_node::install::parts::Parts;
use nsscache_node::install::watcher::Watcher;
use nsscache_node::upkeep::Upkeep;

use crate::flags::{CacheDir, IndexFlags};
use crate::report::output::{Printer, warn_unless_root};
use crate::report::repeats::RepeatFilter;
use crate::service::{self, Pause, Shutdown};
use crate::sessions;

const POLL_PAUSE: Duration = Duration::from_millis(200);

/// Keep the indexes current as the maps are replaced, and flush nscd if it runs
///
/// With --from, it also installs the maps from the parts of `publish --parts`, each generation
/// once all of it has arrived. Runs until SIGTERM or SIGINT.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl watch --dir /etc/nsscache --out /var/cache/nsscache\n  \
                  nsscachectl watch --from /run/nsscache-parts --dir /etc/nsscache --once"
)]
pub struct Args {
    /// The folder into which the parts are projected; DIR then gets their maps and mode 0755
    #[arg(long, value_name = "PARTS", requires = "dir")]
    from: Option<PathBuf>,

    #[command(flatten)]
    cache: CacheDir,

    /// Look once and end, as --dry-run does; fail if the parts make no whole generation
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    indexes: IndexFlags,
}

pub fn run(args: &Args) -> Result<bool> {
    let folder = args.cache.cache().file(Map::Passwd).path().with_file_name("");
    let (mut upkeep, repeats) =
        ((!args.indexes.dry_run).then(|| Upkeep::new(&folder)), RepeatFilter::default());
    upkeep.iter().for_each(|it| it.before(&Printer));
    let mut poll = |watcher: &mut Watcher<'_>| {
        let is_well = watcher.poll(&Printer);
        let kept_up = upkeep.iter_mut().try_for_each(|it| it.after(&Printer));
        kept_up.iter().for_each(|()| repeats.next_round());
        kept_up.inspect_err(|error| repeats.warn(&format!("{error:#}"))).is_ok() && is_well
    };
    if args.once || args.indexes.dry_run {
        service::block_stop_signals()?;
        let is_well = Ok(poll(&mut args.watcher()));
        return if args.indexes.dry_run { is_well } else { sessions::after(is_well, &folder) };
    }
    let shutdown = Shutdown::on_signal()?;
    let (mut watcher, maps) = (args.watcher(), folder.clone());
    sessions::keep_sweeping(move || Some(maps.clone()));
    service::run(|| {
        let _writing = shutdown.write_lock.hold();
        poll(&mut watcher);
        Ok(Pause::Exactly(POLL_PAUSE))
    })
}

impl Args {
    fn watcher(&self) -> Watcher<'_> {
        let parts = self.from.as_deref().zip(self.cache.dir.as_deref()).map(|(from, folder)| {
            warn_unless_root();
            Parts { from, folder, dry_run: self.indexes.dry_run }
        });
        Watcher::new(self.cache.cache(), parts, self.indexes.indexer())
    }
}
