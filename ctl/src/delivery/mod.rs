//! One run of `sync`: fetch everything, judge it, and only then write.

mod console;
mod files;
mod lock;
pub mod outcome;

use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use nsscache_common::{Escaped, Map};
use nsscache_sync::config::Config;
use nsscache_sync::maps::{self, Change, Names, Past};
use nsscache_sync::{Progress, fetch};

pub use lock::Locked;

use crate::output::say;
use console::Console;
use files::Target;

/// Held while files are written, so that a stop by signal can wait for the end of that.
pub static WRITING: Mutex<()> = Mutex::new(());

pub struct Request<'a> {
    pub config: &'a Path,
    pub maps: &'a [String],
    pub force_write: bool,
    pub dry_run: bool,
    pub verbose: bool,
}

pub fn run(request: &Request<'_>) -> Result<()> {
    let config = Config::read(request.config)?;
    let console = Console::new();
    config.warnings.iter().for_each(|warning| console.warn(warning));
    let maps = config.maps(request.maps)?;
    let targets =
        maps.iter().map(|&map| Target::new(&config.settings(map))).collect::<Result<Vec<_>>>()?;
    if request.dry_run {
        return sync(request, &config, &targets, console);
    }
    let (_lock, synced) = match lock::take(config.settings(Map::Passwd).get("lockfile")) {
        Ok(lock) => (Some(lock), sync(request, &config, &targets, console)),
        // The run that has the lock records its own outcome.
        Err(error) if error.is::<Locked>() => return Err(error),
        Err(error) => (None, Err(error)),
    };
    let recorded = outcome::record(&targets, request.maps.is_empty(), &synced);
    synced.and(recorded)
}

fn sync(
    request: &Request<'_>,
    config: &Config,
    targets: &[Target],
    console: Console,
) -> Result<()> {
    let started = SystemTime::now();
    let maps: Vec<_> = targets.iter().map(|target| target.map).collect();
    let mut directory = fetch(config, &maps, &console)?;
    let hints = std::mem::take(&mut directory.hints);

    let old = targets.iter().map(Target::read).collect::<Result<Vec<_>>>()?;
    let old_of = |map| maps.iter().position(|&own| own == map).and_then(|at| old[at].as_deref());
    let departed_path = targets.first().context("no map to sync")?.folder.join(DEPARTED);
    // Even a run that leaves passwd alone must know who has gone from it.
    let unsynced_passwd = if maps.contains(&Map::Passwd) {
        None
    } else {
        Target::new(&config.settings(Map::Passwd)).and_then(|target| target.read()).ok().flatten()
    };
    let past = Past {
        passwd: old_of(Map::Passwd).or(unsynced_passwd.as_deref()).unwrap_or_default(),
        group: old_of(Map::Group).unwrap_or_default(),
        departed: read_names(&departed_path),
    };
    let rendered = maps::render(directory, config, &maps, &past, &console)?;
    console.finish();

    let changes: Vec<_> = rendered
        .texts
        .iter()
        .map(|(map, new)| (*map, Change::between(*map, old_of(*map).unwrap_or_default(), new)))
        .collect();
    if request.dry_run {
        changes.iter().for_each(|(map, change)| print(*map, change, true));
    }
    if !request.force_write {
        let unwritten = rendered
            .unwritten_passwd
            .as_ref()
            .map(|new| (Map::Passwd, Change::between(Map::Passwd, past.passwd, new)));
        for (map, change) in unwritten.iter().chain(&changes) {
            change.check(
                &config.settings(*map),
                hints.iter().find(|(hinted, _)| hinted == map).map(|(_, hint)| hint.as_str()),
            )?;
        }
        ensure!(
            !rendered.hides_members,
            "refused: the server tells no group's members, or not every group's, and the groups had some; --force-write allows that"
        );
    }
    if request.dry_run {
        say!("dry run: nothing was written");
        return Ok(());
    }

    let _writing = WRITING.lock();
    let departed = (rendered.departed != past.departed)
        .then(|| (departed_path, join_names(&rendered.departed)));
    let texts = targets
        .iter()
        .zip(&old)
        .zip(&rendered.texts)
        .map(|((target, old), (_, new))| (target, old.as_deref(), new.as_slice()));
    let changed = files::write(texts, departed, started)?;
    changes.iter().for_each(|(map, change)| print(*map, change, request.verbose));
    // Indexing takes as much memory again.
    drop(changes);
    drop((rendered, old));
    files::announce(targets, &changed)
}

/// Beside the maps: the deleted users whom the directory's groups still list, one a line.
const DEPARTED: &str = ".nsscache-departed";

fn read_names(path: &Path) -> Names {
    let text = fs::read(path).unwrap_or_default();
    text.split(|&byte| byte == b'\n').filter(|name| !name.is_empty()).map(Vec::from).collect()
}

fn join_names(names: &Names) -> Vec<u8> {
    names.iter().flat_map(|name| name.iter().copied().chain([b'\n'])).collect()
}

fn print(map: Map, change: &Change<'_>, with_names: bool) {
    let Change { added, changed, removed, after, .. } = change;
    say!(
        "{}: {after} entries; {} added, {} changed, {} removed",
        map.name(),
        added.len(),
        changed.len(),
        removed.len()
    );
    for (sign, names) in
        [('+', added), ('~', changed), ('-', removed)].into_iter().filter(|_| with_names)
    {
        names.iter().for_each(|name| say!("  {sign} {}", Escaped(name)));
    }
}
