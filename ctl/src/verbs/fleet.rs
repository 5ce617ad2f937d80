use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, Seek, SeekFrom, stdin};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nsscache_common::clock::now;
use nsscache_common::shown;
use nsscache_delivery::feed::{Address, Fleet, NodeState, Problem, present_manifest};

use crate::flags::{address_parser, parse_duration};
use crate::report::fleet;
use crate::report::output::{problem, report, report_to_file, warning};

const LOG: &str = "/var/log/nginx/nsscache-fleet.log";
const PAUSE: Duration = Duration::from_millis(250);

/// List the nodes that are behind, failing, silent or on another policy, from the web server's log
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl fleet --feed /srv/feed --expect nodes.txt --wait")]
pub struct Args {
    /// The folder that the nodes should have caught up with
    #[arg(long, value_name = "PLACE", default_value = "/srv/feed", value_parser = address_parser())]
    feed: Address,

    /// A log as our example for nginx writes it; may be repeated. FILE.1 is read too, and - is standard input
    #[arg(long, value_name = "FILE", default_value = LOG)]
    log: Vec<PathBuf>,

    /// The names of the nodes that have to report, with blanks or newlines between them
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,

    /// A node that has not reported for this long is silent
    #[arg(long, value_name = "DURATION", default_value = "35m", value_parser = parse_duration)]
    silent_after: Duration,

    /// Wait at most so long until every node has the present serial, and succeed if they do
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m", value_parser = parse_duration)]
    wait: Option<Duration>,

    /// Report every node, as JSON
    #[arg(long)]
    json: bool,

    /// Report in the format of the node exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    /// Write the report to this file, by a rename
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<bool> {
    let (present, start) = (present_manifest(&args.feed, &warning)?, Instant::now());
    let (mut nodes, mut offsets) = (Fleet::default(), HashMap::new());
    if let Some(path) = &args.expect {
        let text = fs::read_to_string(path).with_context(|| shown(path))?;
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
        lines.flat_map(str::split_whitespace).for_each(|name| nodes.expect(name));
    }
    loop {
        for log in &args.log {
            let rotated =
                PathBuf::from([log.as_os_str(), ".1".as_ref()].join(std::ffi::OsStr::new("")));
            for path in [&rotated].into_iter().filter(|it| it.exists()).chain([log]) {
                read_on(path, &mut offsets, &mut nodes).with_context(|| shown(path))?;
            }
        }
        let latest = present_manifest(&args.feed, &warning)?.serial;
        let states =
            nodes.states(&present, latest, now().saturating_sub(args.silent_after.as_secs()));
        let lacks_news = |it: &NodeState<'_>| {
            it.report.is_none() || it.problems.iter().any(|&it| it != Problem::Silent)
        };
        let has_arrived = !states.is_empty() && !states.iter().any(lacks_news);
        if !has_arrived && args.wait.is_some_and(|limit| start.elapsed() < limit) {
            sleep(PAUSE);
            continue;
        }
        let is_well =
            has_arrived && (args.wait.is_some() || states.iter().all(|it| it.problems.is_empty()));
        let text = match args {
            Args { json: true, .. } => fleet::json(present.serial, &states, is_well)?,
            Args { prometheus: true, .. } => fleet::metrics(present.serial, &states),
            _ => fleet::table(present.serial, &states),
        };
        if states.is_empty() {
            problem("no node has reported; does the web server log as our example does?");
        }
        args.output.as_ref().map_or_else(|| report(&text), |path| report_to_file(path, &text))?;
        return Ok(is_well);
    }
}

/// `offsets` says how far each file has been read, by its device and inode, which outlast a rotation.
fn read_on(path: &Path, offsets: &mut HashMap<(u64, u64), u64>, nodes: &mut Fleet) -> Result<()> {
    if path == Path::new("-") {
        return nodes.read_log(&mut stdin().lock()).map(drop);
    }
    let mut file = File::open(path)?;
    let found = file.metadata()?;
    let offset = offsets.entry((found.dev(), found.ino())).or_default();
    *offset = file.seek(SeekFrom::Start(if *offset > found.len() { 0 } else { *offset }))?;
    *offset += nodes.read_log(&mut BufReader::new(file))?;
    Ok(())
}
