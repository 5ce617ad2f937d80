//! `nsscachectl fleet`, on the log of a large fleet.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use rig::{Run, sh};

use crate::sampling::timed;

/// `Work::label` repeats it.
const REPORTS: u32 = 10;

/// Every hundredth node is behind.
pub fn time_report(nodes: u32) -> f64 {
    let folder = format!("/run/fleet-{nodes}");
    let mut fleet = sh("exec nsscachectl fleet --feed feed --log log --prometheus");
    let (nanos, ran) = timed(|| fleet.current_dir(&folder).run());
    assert!(
        ran.stdout.contains(&format!("_problems{{problem=\"behind\"}} {}\n", nodes / 100)),
        "{ran:?}"
    );
    nanos
}

pub fn prepare(nodes: u32) {
    let folder = format!("/run/fleet-{nodes}");
    let manifest = sh(&format!(
        "mkdir -p {folder}/maps; cd {folder}; ssh-keygen -q -t ed25519 -N '' -f key
        echo a:x:20000:20000::/: >maps/passwd.cache; echo a:*:20000: >maps/group.cache
        nsscachectl publish --dir maps --feed feed --sign-key key >/dev/null; cat feed/manifest"
    ))
    .ok();
    let feed = &manifest.split_once("\"feed\"").unwrap().1.split('"').nth(1).unwrap()[..12];
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mut log = BufWriter::new(File::create(format!("{folder}/log")).unwrap());
    for (report, node) in (0..REPORTS).flat_map(|report| (0..nodes).map(move |it| (report, it))) {
        let serial = u8::from(report == REPORTS - 1 && node % 100 > 0);
        writeln!(log, "{now}.{report:03} 304 10.0.0.1 1 node{node} 0.3.0 {feed} {serial} ok -")
            .unwrap();
    }
    log.flush().unwrap();
}
