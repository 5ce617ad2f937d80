//! The audit trail of `nsscachectl`.

use std::fs;
use std::io::Read;
use std::os::unix::net::{UnixDatagram, UnixListener};

use rig::node::{self, on_node};
use rig::slapd::{Slapd, TREE};
use rig::{Run, sh};

use crate::machine::{Syslog, ctl, reset_login_settings};
use crate::sync::{configure, group, many_users, user};

#[test]
#[ignore = "needs root"]
fn each_sync_enable_and_disable_logs_one_line_of_what_changed() {
    on_node(|| {
        node::install();
        reset_login_settings();
        let slapd = Slapd::start(
            &[TREE, &many_users(2_000), &group("lab", 10_000, "")].concat(),
            "sizelimit unlimited",
        );
        configure(&Slapd::config(&slapd.uri), "");
        let syslog = Syslog::listen();
        let logged = |arguments: &[&str]| {
            ctl(arguments).run();
            syslog.lines().join("\n")
        };
        assert_eq!(logged(&["sync", "--dry-run"]) + &logged(&["enable", "--dry-run"]), "");
        let first = logged(&["sync"]);
        assert!(first.len() < 8_000 && first.contains(" and more; group: 1 entries;"), "{first}");
        assert_eq!(logged(&["sync"]), "<86>sync by uid 0: nothing changed");

        slapd.modify(&user("uid=new", "new", 30_000, ""));
        assert_eq!(
            logged(&["sync", "-m", "passwd"]).split_once("; identity: 2002 entries").unwrap().0,
            "<85>sync by uid 0: passwd: 2001 entries; 1 added, 0 changed, 0 removed: + new; \
             shadow: 2001 entries; 1 added, 0 changed, 0 removed: + new"
        );
        let failed = logged(&["sync", "-c", "/no\nsuch"]);
        assert!(failed.starts_with("<83>sync by uid 0: failed: /no\\nsuch: No such"), "{failed}");

        let enabled = logged(&["enable", "--sudo-group", "lab"]);
        let rule = "\"%lab ALL=(ALL:ALL) NOPASSWD: ALL\"";
        assert!(
            enabled.starts_with("<85>enable by uid 0: ") && !enabled.contains('\n'),
            "{enabled}"
        );
        assert!(enabled.contains(&format!("created /etc/sudoers.d/nsscache +{rule}")), "{enabled}");
        let disabled = logged(&["disable"]);
        assert!(
            disabled.contains(&format!("removed /etc/sudoers.d/nsscache -{rule}")),
            "{disabled}"
        );
        assert_eq!(logged(&["disable"]), "<86>disable by uid 0: nothing changed");
    });
}

#[test]
#[ignore = "needs root"]
fn a_stream_gets_the_line_too_and_a_stuck_daemon_holds_nothing_up() {
    on_node(|| {
        node::install();
        let disable = || sh("timeout 60 nsscachectl disable").ok();
        let never_read = UnixDatagram::bind("/dev/log").unwrap();
        let filler = UnixDatagram::unbound().unwrap();
        filler.set_nonblocking(true).unwrap();
        while filler.send_to(b"x", "/dev/log").is_ok() {}
        disable();
        drop(never_read);

        fs::remove_file("/dev/log").unwrap();
        let stream = UnixListener::bind("/dev/log").unwrap();
        disable();
        let mut line = String::new();
        stream.accept().unwrap().0.read_to_string(&mut line).unwrap();
        assert!(line.ends_with("]: disable by uid 0: nothing changed\0"), "{line}");
        // With no room in its queue, the second of these could not connect.
        nix::sys::socket::listen(&stream, nix::sys::socket::Backlog::new(0).unwrap()).unwrap();
        disable();
        disable();
    });
}
