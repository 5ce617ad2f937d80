//! Files that change under a running process.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use rig::node::{self, on_node};
use rig::{METHODS, Method, Repl, Run, Site};

const PROMISED_DELAY: Duration = Duration::from_millis(1);

/// Runs `change` over and over while `work` runs.
pub fn while_changing(change: impl Fn(usize) + Sync, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !stopped.load(Ordering::Relaxed)).for_each(&change));
        let _stop = Stop(&stopped);
        work();
    });
}

/// Two texts, each several chunks long, in which no line stands at the same offset.
fn versions() -> [String; 2] {
    ["short", "rather longer"].map(|gecos| {
        (0..3_000).map(|n| format!("user{n}:x:{n}:{}:{gecos}:/h:/{gecos}\n", gecos.len())).collect()
    })
}

fn is_whole_line(answer: &str, n: usize) -> bool {
    answer == format!("user{n}|x|{n}|5|short|/h|/short")
        || answer == format!("user{n}|x|{n}|13|rather longer|/h|/rather longer")
}

#[test]
fn a_replaced_file_shows_after_a_millisecond() {
    for method in METHODS.repeat(5) {
        let site = Site::with(&[("passwd", "ann:x:1:1:::\n")]);
        let mut repl = site.repl_by(method);
        let new = Site::with(&[("passwd", "ann:x:2:1:::\n")]);
        assert_eq!(repl.ask("passwd name ann"), "ann|x|1|1|||");
        fs::rename(new.text("passwd"), site.text("passwd")).unwrap();
        sleep(PROMISED_DELAY);
        assert_eq!(repl.ask("passwd name ann"), "ann|x|2|1|||", "by {method:?}");
    }
}

#[test]
fn an_edit_in_place_shows_even_with_the_same_size_and_mtime() {
    for method in METHODS {
        let site = Site::with(&[("passwd", "ann:x:0:1:::\n")]);
        let mut repl = site.repl_by(method);
        let file = File::options().write(true).open(site.text("passwd")).unwrap();
        let mtime = file.metadata().unwrap().modified().unwrap();
        for uid in 0..9 {
            assert_eq!(repl.ask("passwd name ann"), format!("ann|x|{uid}|1|||"), "by {method:?}");
            file.write_all_at(&[b'1' + uid], 6).unwrap();
            file.set_modified(mtime).unwrap();
            sleep(PROMISED_DELAY);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_long_running_process_follows_a_kubelet() {
    on_node(|| {
        node::install();
        let volume = Site::empty();
        node::mount_read_only(&volume.folder, "/etc/nsscache");
        let mut repl = Repl::of_node();
        node::use_services("cache");
        for (uid, method) in
            (5000..).zip([Method::Memory, Method::Index, Method::Index, Method::Scan])
        {
            volume.project(&[
                ("passwd", format!("ann:x:{uid}:1:::\n")),
                ("group", format!("g:x:{uid}:ann\n")),
            ]);
            sleep(PROMISED_DELAY);
            assert_eq!(repl.ask("passwd name ann"), format!("ann|x|{uid}|1|||"));
            assert_eq!(repl.ask("group of ann"), uid.to_string());
            if method == Method::Index {
                rig::sh("nsscachectl index").ok();
            }
            repl.warm_up("passwd");
            assert_eq!(
                repl.mappings().contains("/var/cache/nsscache/passwd.cache.idx\n"),
                method == Method::Index
            );
        }
    });
}

#[test]
fn under_constant_replacement_a_user_is_always_there_and_whole() {
    let versions = versions();
    let rename = |site: &Site, round: usize| site.write("passwd", &versions[round % 2]);
    let swap = |site: &Site, round: usize| site.project(&[("passwd", &versions[round % 2])]);
    let rename_and_index = |site: &Site, round: usize| {
        rename(site, round);
        site.index();
    };
    for change in [&rename as &(dyn Fn(&Site, usize) + Sync), &swap, &rename_and_index] {
        let site = Site::empty();
        change(&site, 1);
        let mut repl = site.repl();
        let enumerations = versions.clone().map(|text| text.replace(':', "|").replace('\n', ";"));
        while_changing(
            |round| change(&site, round),
            || {
                for n in 0..3_000 {
                    let answer = repl.ask(format!("passwd name user{n}"));
                    assert!(is_whole_line(&answer, n), "user{n}: {answer}");
                    assert!(n % 100 > 0 || enumerations.contains(&repl.ask("passwd all")));
                }
            },
        );
    }
}

#[test]
fn a_text_rewritten_in_place_never_kills_or_misleads() {
    let versions = versions();
    let site = Site::with(&[("passwd", &versions[0])]);
    let mut repl = site.repl_by(Method::KeptIndex);
    let rewrite = |round: usize| {
        let mut file = File::create(site.text("passwd")).unwrap();
        // Whole lines, since a writer that stalls in mid-line leaves that line for anyone to read.
        for lines in versions[round % 2].split_inclusive('\n').collect::<Vec<_>>().chunks(100) {
            file.write_all(lines.concat().as_bytes()).unwrap();
        }
        sleep(Duration::from_micros(round as u64 % 8 * 200));
    };
    while_changing(rewrite, || {
        let mut found = 0;
        for n in 0..3_000 {
            let answer = repl.ask(format!("passwd id {n}"));
            assert!(is_whole_line(&answer, n) || answer == "none", "user{n}: {answer}");
            found += usize::from(answer != "none");
        }
        assert!(found > 0);
    });
}

#[test]
fn thousands_of_swaps_leave_mappings_and_memory_flat() {
    // Each folder keeps its own identity, and so its index, while the link moves between them.
    let versions = versions();
    let folders = [0, 1, 0].map(|version| Site::with(&[("passwd", &versions[version])]));
    folders[0].index();
    folders[1].index();
    let holder = Site::empty();
    let (link, draft) = (holder.folder.join("current"), holder.folder.join("next"));
    let mut repl = Repl::start(holder.caller("repl").arg("cache").env("NSSCACHE_DIR", &link));
    let swap_and_measure = |repl: &mut Repl, swaps: usize| {
        for round in 0..swaps {
            std::os::unix::fs::symlink(&folders[round % 3].folder, &draft).unwrap();
            fs::rename(&draft, &link).unwrap();
            sleep(PROMISED_DELAY);
            assert!(is_whole_line(&repl.ask("passwd name user2999"), 2999));
            repl.ask("passwd set");
        }
        (repl.mappings().lines().count(), repl.number("status", "VmSize:"))
    };
    let (mappings, kib) = swap_and_measure(&mut repl, 300);
    let (later_mappings, later_kib) = swap_and_measure(&mut repl, 5_001);
    // One image may be held at either moment.
    assert!(later_mappings <= mappings + 1, "{mappings} to {later_mappings} mappings");
    assert!(later_kib <= kib + 512, "{kib} to {later_kib} KiB");
}
