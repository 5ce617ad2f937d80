//! One run of `sync`: fetch everything, judge it, and only then write.

mod console;
mod departed;
mod files;
mod lock;
pub mod outcome;
mod secrets;

use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use nsscache_common::{Escaped, Map};
use nsscache_sync::config::Config;
use nsscache_sync::kubernetes::{Connection, Layout};
use nsscache_sync::maps::{self, Change, Loss, MAX_REMOVED_PERCENT, Past, Rendered, Texts};
use nsscache_sync::{Progress, fetch};

pub use lock::Locked;

use crate::output::say;
use console::Console;
use files::Target;
use secrets::Secrets;

/// Held while files and Secrets are written, so that a stop by signal can wait for the end of that.
pub static WRITING: Mutex<()> = Mutex::new(());

pub struct Request<'a> {
    pub config: &'a Path,
    pub maps: &'a [String],
    pub force_write: bool,
    pub dry_run: bool,
    pub verbose: bool,
    pub publish: Option<(Connection, Layout)>,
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

    // A cluster out of reach fails the run, but does not hold up this machine's own files.
    let secrets = request.publish.as_ref().map(|cluster| Secrets::read(cluster, &maps));
    let reached = secrets.as_ref().and_then(|secrets| secrets.as_ref().ok());
    let mut old = Texts::new();
    for target in targets {
        old.extend(target.read()?.map(|text| (target.map, text)));
    }
    // What the pods have comes first: the folder may be empty, or behind another publisher.
    let in_pods = |map| reached.and_then(|secrets| secrets.published.texts.get(&map));
    let known = |map| in_pods(map).or(old.get(&map)).map(Vec::as_slice);
    // Even a run that leaves passwd alone must know who has gone from it.
    let unsynced_passwd = if maps.contains(&Map::Passwd) {
        None
    } else {
        Target::new(&config.settings(Map::Passwd)).and_then(|target| target.read()).ok().flatten()
    };
    let departed_path = targets.first().context("no map to sync")?.folder.join(departed::FILE);
    let own_departed = departed::parse(&fs::read(&departed_path).unwrap_or_default());
    let passwd = unsynced_passwd.as_deref().or(known(Map::Passwd));
    let past = Past {
        passwd: passwd.or(reached.map(Secrets::contested)).unwrap_or_default(),
        group: known(Map::Group).unwrap_or_default(),
        departed: &own_departed | &reached.map(Secrets::departed).unwrap_or_default(),
    };
    let rendered = maps::render(directory, config, &maps, &past, &console)?;
    console.finish();

    let new = |map| &rendered.texts[&map];
    let change = |&map: &Map| Change::between(map, known(map).unwrap_or_default(), new(map));
    let changes: Vec<_> = maps.iter().map(change).collect();
    if request.dry_run {
        changes.iter().for_each(|change| print(change, true));
    }
    if !request.force_write {
        let unwritten = rendered.unwritten_passwd.iter();
        let unwritten = unwritten.map(|new| Change::between(Map::Passwd, past.passwd, new).loss());
        // `changes` has compared the rest with the pods' texts.
        let of_pods =
            Map::ALL.into_iter().filter(|&map| in_pods(map).is_none() || !maps.contains(&map));
        let of_pods = of_pods.filter_map(|map| reached?.published.loss(map, &rendered.texts));
        // The files can be ahead of the Secrets. What is published already has been let through.
        let of_files = old.iter().filter(|&(&map, own)| {
            in_pods(map).is_some_and(|text| text != own && text != new(map))
        });
        let of_files = of_files.map(|(&map, old)| Change::between(map, old, new(map)).loss());
        let losses =
            unwritten.chain(changes.iter().map(Change::loss)).chain(of_pods).chain(of_files);
        guard(config, losses, &hints, &rendered)?;
    }
    if request.dry_run {
        secrets.map_or(Ok(()), |secrets| secrets?.write(&rendered, true))?;
        say!("dry run: nothing was written");
        return Ok(());
    }

    let _writing = WRITING.lock();
    let departed = (rendered.departed != own_departed)
        .then(|| (departed_path, departed::join(&rendered.departed)));
    let changed = files::write(targets, (&old, &rendered.texts), departed, started)?;
    changes.iter().for_each(|change| print(change, request.verbose));
    // Publishing and indexing each take as much memory again.
    drop(changes);
    drop(old);
    let published = secrets.map_or(Ok(()), |secrets| secrets?.write(&rendered, false));
    drop(rendered);
    let announced = files::announce(targets, &changed);
    published.context("the files are written, but not published").and(announced)
}

fn guard(
    config: &Config,
    losses: impl Iterator<Item = Loss>,
    hints: &[(Map, String)],
    rendered: &Rendered,
) -> Result<()> {
    for loss in losses {
        let limit = config.settings(loss.map).number("max_removed_percent")?;
        let hint = hints.iter().find(|(map, _)| *map == loss.map).map(|(_, hint)| hint.as_str());
        loss.check(limit.unwrap_or(MAX_REMOVED_PERCENT), hint)?;
    }
    ensure!(
        !rendered.hides_members,
        "refused: the server tells no group's members, or not every group's, and the groups had some; --force-write allows that"
    );
    Ok(())
}

fn print(change: &Change<'_>, with_names: bool) {
    let Change { map, added, changed, removed, after, .. } = change;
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
