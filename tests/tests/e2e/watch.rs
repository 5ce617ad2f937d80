//! `nsscachectl watch`.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rig::node::{self, on_node};
use rig::{Background, Run, Site, built, sh, wait_until};

use crate::machine::{json, start_nscd};

fn wait_for_current_indexes(site: &Site) {
    wait_until("every index is current", || {
        let report = json(site.ctl().args(["status", "--json"]));
        report["maps"].as_array().unwrap().iter().all(|map| map["index"] == "current")
    });
}

pub fn assert_stops_cleanly(mut watcher: Background) {
    kill(Pid::from_raw(watcher.0.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(watcher.0.wait().unwrap().code(), Some(0));
}

#[test]
fn indexes_follow_their_maps_however_they_change() {
    let (site, logs) = (Site::empty(), Site::empty());
    let errors = logs.folder.join("errors");
    let watcher = site
        .ctl()
        .arg("watch")
        .stdout(Stdio::null())
        .stderr(File::create(&errors).unwrap())
        .in_background();
    let changes: [&dyn Fn(); 7] = [
        &|| site.write("passwd", "ann:x:1:1:::\n"),
        &|| site.write("passwd", "ann:x:2:1:::\n"),
        &|| fs::write(site.text("passwd"), "ann:x:3:1:::\n").unwrap(),
        &|| fs::remove_file(site.index_of("passwd")).unwrap(),
        &|| site.project(&[("group", "g:x:1:\n")]),
        &|| site.project(&[("group", "g:x:2:\n")]),
        &|| {
            site.write("shadow", b"\xff\xfea\0");
            wait_until("the bad map is named", || {
                fs::read_to_string(&errors).unwrap().contains("UTF-16")
            });
            site.write("shadow", "ann:*:::::::\n");
        },
    ];
    for change in changes {
        change();
        wait_for_current_indexes(&site);
    }
    fs::remove_file(site.text("shadow")).unwrap();
    wait_until("the index has gone with its map", || !site.index_of("shadow").exists());
    assert_stops_cleanly(watcher);
}

#[test]
fn a_dry_run_looks_once_and_writes_nothing() {
    let site = Site::with(&[("passwd", "ann:x:1:1:::\n")]);
    assert!(
        site.ctl()
            .args(["watch", "--dry-run"])
            .ok()
            .ends_with("passwd.cache.idx: would be built\n")
    );
    assert!(!site.index_of("passwd").exists());
}

/// The unit's command, with the unit's capabilities and umask, and with only its cache writable.
fn as_in_the_unit() -> Command {
    let unit =
        fs::read_to_string(built::project().join("deploy/systemd/nsscache-watch.service")).unwrap();
    let setting = |name: &str| {
        unit.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
    };
    let capabilities =
        setting("CapabilityBoundingSet").to_lowercase().replace("cap_", "+").replace(' ', ",");
    let (cache, umask, start) = (setting("CacheDirectory"), setting("UMask"), setting("ExecStart"));
    let script = format!(
        "mkdir -p /var/cache/{cache}; mount --bind /var/cache/{cache} /var/cache/{cache}
         for folder in /etc /usr /var /run /tmp; do mount -o remount,bind,ro $folder; done
         umask {umask}; exec setpriv --no-new-privs --bounding-set -all,{capabilities} {start}"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "sh", "-ec", &script]).stdout(Stdio::null());
    command
}

#[test]
#[ignore = "needs root"]
fn within_the_units_limits_it_indexes_a_volume_and_flushes_nscd() {
    built::downloaded("nscd");
    on_node(|| {
        node::install();
        let (etc, volume) = (Site::on_node("/etc"), Site::empty());
        etc.write("shadow", "ann:*:::::::\n");
        sh("chown 7:42 /etc/shadow.cache; chmod 640 /etc/shadow.cache").ok();
        node::mount_read_only(&volume.folder, "/etc/nsscache");
        let publish = |uid: u32| volume.project(&[("passwd", format!("ann:x:{uid}:1:::\n"))]);
        let uid = || sh("id -u ann").ok();

        let _nscd = start_nscd();
        publish(5001);
        assert_eq!(uid(), "5001\n");
        publish(5002);
        etc.wait_until_stable();
        assert_eq!(uid(), "5001\n", "nscd keeps the old answer by itself");

        let watcher = as_in_the_unit().in_background();
        wait_until("nscd is flushed at the start", || uid() == "5002\n");
        publish(5003);
        wait_until("nscd is flushed after a change", || uid() == "5003\n");
        let indexes = || sh("stat -c '%u:%g %a' /var/cache/nsscache/*.idx").run().stdout;
        wait_until("both indexes are there", || indexes() == "0:0 444\n7:42 440\n");
        assert_stops_cleanly(watcher);
    });
}
