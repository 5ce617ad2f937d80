//! The module inside a demanding host. `callers/guest.c` has the scenarios.

use std::env;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rig::node::on_node;
use rig::{METHODS, Method, Run, Site, built, sh, wait_until};

use crate::changes::while_changing;
use crate::faulty_file::{Fault, FaultyFile};

const QUESTIONS: [&str; 16] = [
    "passwd name user39",
    "passwd id 1007",
    "passwd name absent",
    "passwd all",
    "group name group39",
    "group id 2003",
    "group of user1",
    "group all",
    "shadow name user20",
    "shadow all",
    "gshadow name group7",
    "gshadow name absent",
    "gshadow all",
    "netgroup net0 all",
    "netgroup net1 of user0",
    "netgroup net1 of absent",
];

fn maps() -> [(&'static str, String); 5] {
    let text = |line: &dyn Fn(u32) -> String| (0..40).map(line).collect();
    let members = |n: u32| (0..n % 9).map(|m| format!("user{m}")).collect::<Vec<_>>().join(",");
    [
        ("passwd", text(&|n| format!("user{n}:x:{}:1:User {n}:/home/user{n}:/bin/sh\n", 1000 + n))),
        ("group", text(&|n| format!("group{n}:x:{}:{}\n", 2000 + n, members(n)))),
        ("shadow", text(&|n| format!("user{n}:hash{n}:{n}::::::\n"))),
        ("gshadow", text(&|n| format!("group{n}:!:user{n}:{}\n", members(n)))),
        ("netgroup", text(&|n| format!("net{n} (node{n},user{n},) (-,ann,lab) net{}\n", n / 2))),
    ]
}

/// The scenario, with the answers that a plain single-threaded process gets.
fn host(site: &Site, caller: &str, scenario: &str) -> Command {
    // For a run under valgrind; see docs/development/testing.md.
    let mut host = match env::var("RIG_GUEST_WRAPPER") {
        Ok(wrapper) if caller == "guest" => {
            let mut command = site.command("env");
            command.args(wrapper.split(' ')).arg(built::rig_folder().join(caller));
            command
        }
        _ => site.caller(caller),
    };
    host.arg(scenario).env("LD_LIBRARY_PATH", built::shipped_module_folder());
    let mut repl = site.repl();
    for question in QUESTIONS {
        let answer = repl.ask(question);
        assert_eq!(answer == "none", question.ends_with("absent"), "{question}");
        host.args([question, &answer]);
    }
    host
}

#[track_caller]
fn assert_passes_silently(host: &mut Command) {
    let ran = host.run();
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(0), "", ""));
}

fn assert_passes_with_and_without_indexes(caller: &str, scenario: &str) {
    let site = Site::with(&maps());
    site.wait_until_stable();
    assert_passes_silently(&mut host(&site, caller, scenario));
    site.index();
    assert_passes_silently(&mut host(&site, caller, scenario));
}

/// The texts keep their content, and stay long enough for images to be built and indexes mapped.
fn assert_passes_while_refreshing(scenario: &str) {
    let site = Site::with(&maps());
    let mut host = host(&site, "guest", scenario);
    let refresh = |round| {
        maps().iter().for_each(|(map, text)| site.write(map, text));
        sleep(Duration::from_millis(30));
        if round % 2 == 1 {
            site.index();
        }
    };
    while_changing(refresh, || assert_passes_silently(&mut host));
}

#[test]
fn thirty_two_threads_get_the_single_threaded_answers() {
    assert_passes_with_and_without_indexes("guest", "threads");
    assert_passes_while_refreshing("threads");
}

#[test]
fn children_forked_among_busy_threads_can_look_up_at_once() {
    assert_passes_while_refreshing("forks");
}

#[test]
fn lookups_work_in_exit_handlers_and_thread_destructors() {
    assert_passes_with_and_without_indexes("guest", "exits");
}

#[test]
fn lookups_work_on_the_smallest_stack() {
    assert_passes_with_and_without_indexes("guest", "small-stack");
    // Sorting takes more stack for a long text in no order.
    let (site, mut rng) = (Site::empty(), fastrand::Rng::with_seed(1));
    for (map, text) in maps() {
        let id = |_| rng.u32(10_000..);
        let line = |id| match map {
            "passwd" => format!("n{id}:x:{id}:1:::\n"),
            "group" => format!("n{id}:x:{id}:n{id}\n"),
            _ => String::new(),
        };
        site.write(map, text + &(0..30_000).map(id).map(line).collect::<String>());
    }
    site.wait_until_stable();
    let mut host = site.caller("guest");
    host.env("LD_LIBRARY_PATH", built::shipped_module_folder());
    host.args(["small-stack", "passwd name absent", "none", "group of absent", "none"]);
    assert_passes_silently(&mut host);
    site.index();
    assert_passes_silently(&mut host);
    // An index that came with a copy of the text is checked before it is used.
    sh("for map in *.cache; do cp $map copy; mv copy $map; done").current_dir(&site.folder).ok();
    site.wait_until_stable();
    assert_passes_silently(&mut host);
}

#[test]
fn a_listing_ends_with_errno_untouched() {
    assert_passes_with_and_without_indexes("guest", "listings");
}

#[test]
fn only_a_busy_process_holds_a_file() {
    let site = Site::with(&maps());
    site.wait_until_stable();
    site.index();
    let holds_a_file = |repl: &rig::Repl| repl.mappings().contains(site.folder.to_str().unwrap());
    for question in QUESTIONS {
        let mut repl = site.repl();
        (0..50).for_each(|_| drop(repl.ask(question)));
        assert!(!holds_a_file(&repl), "{question}");
    }
    let mut busy = site.repl();
    wait_until("it maps the index", || busy.ask("passwd id 1") == "none" && holds_a_file(&busy));
}

#[test]
fn a_cancelled_thread_finishes_its_lookup() {
    assert_passes_with_and_without_indexes("guest", "cancelled");
}

#[test]
fn every_buffer_gives_erange_or_the_whole_entry() {
    assert_passes_with_and_without_indexes("guest", "buffers");
}

#[test]
fn a_failed_allocation_is_an_error_or_a_scan() {
    assert_passes_with_and_without_indexes("starved-guest", "starved");
}

#[test]
fn no_descriptor_thread_or_signal_handler_stays_behind() {
    let site = Site::with(&maps());
    for method in METHODS {
        let mut untouched = site.repl();
        untouched.ask("buffer 0");
        let footprint = |repl: &rig::Repl| {
            (
                repl.descriptors(),
                repl.number("status", "Threads:"),
                repl.number("status", "SigCgt:"),
            )
        };
        let mut repl = site.repl_by(method);
        for question in QUESTIONS.into_iter().chain(["passwd next", "group next", "shadow next"]) {
            repl.ask(question);
            assert_eq!(footprint(&repl), footprint(&untouched), "{question}, by {method:?}");
        }
        repl.ask("close-all");
        assert!(repl.ask("passwd next").starts_with("user1|"));
        assert!(repl.ask("shadow next").starts_with("user1|"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_thread_stuck_in_a_read_holds_up_no_other() {
    on_node(|| {
        for stuck in ["passwd name user1", "passwd next"] {
            let site = Site::with(&maps());
            let mut repl = site.repl_by(Method::Memory);
            let file = FaultyFile::at(&site.text("passwd"), Fault::NoReply);
            site.wait_until_stable();
            repl.ask(format!("aside {stuck}"));
            wait_until("the other thread is stuck", || file.has_stuck_reader());
            site.write("passwd", "ann:x:1:1:::\n");
            repl.warm_up("passwd");
            assert_eq!(repl.ask("passwd name ann"), "ann|x|1|1|||");
        }
    });
}

#[test]
fn of_many_threads_only_one_builds_the_image() {
    let text: String =
        (0..100_000).map(|n| format!("user{n}:x:{n}:1:User {n}:/home/user{n}:/bin/sh\n")).collect();
    let site = Site::with(&[("passwd", &text)]);
    site.wait_until_stable();
    let mut repl = site.repl();
    // The threads' own buffers and stacks are small beside the text.
    for _ in 0..300 {
        repl.ask("aside passwd name absent");
    }
    wait_until("the threads end", || repl.number("status", "Threads:") == 1);
    let peak_bytes = repl.number("status", "VmHWM:") as usize * 1024;
    assert!(peak_bytes < 8 * text.len(), "{peak_bytes} bytes");
}
