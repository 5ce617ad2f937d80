use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nsscache_common::{Error, Map, MapFile, Text};
use nsscache_sync::kubernetes::{Publisher, State};
use nsscache_sync::maps::{MAX_REMOVED_PERCENT, Texts};

use crate::cache_dir::CacheDir;
use crate::output::{Warnings, shown};
use crate::publishing::{self, Cluster, parse_name};

/// Store the maps as Kubernetes Secrets, for the kubelets to bring to every pod
///
/// Each map becomes the key <map>.cache of the Secret PREFIX-<map>. Beyond a Secret's 1 MiB, use
/// --parts, and `watch --from` in the pods.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl publish --dir /etc/nsscache --prefix slurm-nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// What the names of the Secrets start with
    #[arg(long, value_parser = parse_name)]
    prefix: String,

    /// How much of a published map one run may remove
    #[arg(long, value_name = "PERCENT", default_value_t = MAX_REMOVED_PERCENT)]
    max_removed_percent: f64,

    /// Publish even an empty map, or one that has lost many entries
    #[arg(long)]
    force_write: bool,

    /// Have the server check each write, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args) -> Result<bool> {
    let texts = read_texts(&args.cache)?;
    let (connection, layout) = args.cluster.with_prefix(args.prefix);
    let publisher = Publisher::new(&connection, &layout, &Warnings)?;
    let published = publisher.read(&Vec::from_iter(texts.keys().copied()))?;
    if !args.force_write {
        let mut losses = Map::ALL.into_iter().filter_map(|map| published.loss(map, &texts));
        losses.try_for_each(|loss| loss.check(args.max_removed_percent, None))?;
    }
    publishing::publish(&publisher, &texts, &State::new(), published, args.dry_run).map(|()| true)
}

/// Only files that the module would use: in the pods, they are root's.
fn read_texts(cache: &CacheDir) -> Result<Texts> {
    let files = cache.present()?;
    let stamps = || files.iter().map(MapFile::stamp).collect::<Vec<_>>();
    let read = |file: &MapFile<'_>| {
        let text = MapFile::new(file.map, file.places).read(|text| {
            text.each_line(|_, _, _| {})?;
            text.steadily(|| exact_bytes(text))
        });
        Ok((file.map, text.with_context(|| shown(&file.path()))?))
    };
    let before = stamps();
    let texts = files.iter().map(read).collect::<Result<_>>()?;
    ensure!(stamps() == before, "the maps changed while they were read; run this after the sync");
    Ok(texts)
}

fn exact_bytes(text: &Text) -> nsscache_common::Result<Vec<u8>> {
    let read = || -> io::Result<_> {
        let (mut file, mut bytes) = (File::from(text.as_fd().try_clone_to_owned()?), Vec::new());
        file.rewind()?;
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|error| Error::System(error.try_into().unwrap_or(Errno::ENOMEM)))
}
