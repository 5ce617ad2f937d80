//! `serve-nscd` and `export`, for static musl and glibc programs in a root of their own.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rig::node::{self, on_node};
use rig::{Background, Run, Site, sh, wait_until};

use crate::machine::ctl;

const SOCKET: &str = "/tmp/root/var/run/nscd/socket";
const ANN: &str = "ann:20001:Ann A:/home/ann:/bin/sh lab=10000/0 big=10001/5001\n";

fn set_up() -> Site {
    node::install();
    sh("useradd -M -u 1500 -g 100 -d /own -s /bin/sh local").ok();
    let (site, crowd) =
        (Site::on_node("/etc/nsscache"), (0..5000).map(|n| format!("u{n},")).collect::<String>());
    site.write(
        "passwd",
        "ann:x:20001:10000:Ann A:/home/ann:/bin/sh\nlocal:x:20002:10000::/:/bin/sh\n",
    );
    site.write("group", format!("lab:*:10000:\nbig:*:10001:{crowd}ann\n"));
    let script = "mkdir -p /tmp/root/etc; cd /tmp/root; touch etc/passwd etc/group
        musl-gcc -static -o musl $source; gcc -static -o glibc $source 2>/dev/null";
    sh(script).env("source", format!("{}/tests/callers/accounts.c", node::PROJECT)).ok();
    site
}

/// Empty if there is no such user.
#[track_caller]
fn asked(user: &str) -> String {
    let [musl, glibc] =
        ["musl", "glibc"].map(|program| sh(&format!("chroot /tmp/root /{program} {user}")).run());
    assert!(matches!(musl.code, Some(0 | 2)), "{musl:?}");
    assert_eq!((musl.code, &musl.stdout), (glibc.code, &glibc.stdout));
    musl.stdout
}

fn serve() -> Background {
    let server = ctl(&["serve-nscd", "--socket", SOCKET]).in_background();
    wait_until("it listens", || UnixStream::connect(SOCKET).is_ok());
    server
}

fn send(kind: u32, length: u32, key: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect(SOCKET).unwrap();
    stream.write_all(&[&[2, kind, length].map(u32::to_ne_bytes).concat(), key].concat()).unwrap();
    stream
}

#[test]
#[ignore = "needs root"]
fn static_programs_get_the_machines_own_answers_and_none_is_kept() {
    on_node(|| {
        let site = set_up();
        assert_eq!(asked("ann"), "");
        let server = serve();
        assert_eq!(asked("ann"), ANN);
        assert_eq!(asked("local"), "local:1500::/own:/bin/sh users=100/0\n");
        assert_eq!(asked("bob"), "");
        site.write("passwd", "bob:x:20003:10000::/:/bin/sh\n");
        assert_eq!([asked("ann"), asked("bob")], ["", "bob:20003::/:/bin/sh lab=10000/0\n"]);

        assert!(
            ctl(&["serve-nscd", "--socket", SOCKET])
                .run()
                .stderr
                .contains("another program listens")
        );
        drop(server);
        let _server = serve();
        node::use_services("files");
        wait_until("it has taken up the new order", || {
            sh("chroot /tmp/root /musl bob").run().code == Some(2)
        });
    });
}

#[test]
#[ignore = "needs root"]
fn at_nscds_own_socket_it_never_asks_itself_and_fails_no_sync() {
    on_node(|| {
        set_up();
        let _server = ctl(&["serve-nscd", "--socket", "/var/run/nscd/socket"]).in_background();
        wait_until("it listens", || UnixStream::connect("/var/run/nscd/socket").is_ok());
        assert_eq!(sh("/tmp/root/musl ann").ok(), ANN);
        assert_eq!(sh("id -Gn ann; getent hosts localhost | wc -l").ok(), "lab big\n1\n");
        ctl(&["watch", "--once"]).ok();
    });
}

#[test]
#[ignore = "needs root"]
fn clients_that_are_slow_or_send_nonsense_hold_up_no_other() {
    on_node(|| {
        set_up();
        let _server = serve();
        let silent = (0..600).map(|_| UnixStream::connect(SOCKET).unwrap());
        let half_said = (0..50).map(|_| send(0, 100, b"an"));
        let deaf = (0..50).map(|_| send(2, 4, b"big\0"));
        let _held: Vec<_> = silent.chain(half_said).chain(deaf).collect();
        // A shared map, a shutdown, a key that is too long, and one with no end.
        for mut refused in
            [send(11, 7, b"passwd\0"), send(8, 0, b""), send(0, u32::MAX, b""), send(0, 3, b"ann")]
        {
            assert_eq!(refused.read(&mut [0; 64]).unwrap_or_default(), 0);
        }
        assert_eq!(asked("ann"), ANN);
    });
}

#[test]
#[ignore = "needs root"]
fn a_later_service_that_hangs_holds_up_nobody_whom_the_files_have() {
    on_node(|| {
        set_up();
        sh("gcc -shared -fPIC -o /usr/lib/libnss_hanging.so.2 $source; sed -i '/^passwd/s/$/ hanging/' /etc/nsswitch.conf")
            .env("source", format!("{}/tests/callers/hanging_module.c", node::PROJECT))
            .ok();
        let _server = serve();
        let _held = Vec::from_iter((0..40).map(|_| send(0, 5, b"gone\0")));
        wait_until("the lookups hang", || fs::read("/tmp/begun").is_ok_and(|it| it.len() >= 4));
        assert_eq!(sh("timeout 30 chroot /tmp/root /musl ann").ok(), ANN);
        assert!(sh("timeout 30 chroot /tmp/root /musl local").ok().starts_with("local:1500"));
    });
}

#[test]
#[ignore = "needs root"]
fn an_export_has_local_entries_first_and_never_replaces_them() {
    on_node(|| {
        let site = set_up();
        let ran = ctl(&["export", "--out", "/tmp/root/etc"]).run();
        assert!(
            ran.code == Some(0) && ran.stderr.contains("an earlier local has another id"),
            "{ran:?}"
        );
        assert_eq!([asked("ann"), asked("local")], [ANN, "local:1500::/own:/bin/sh users=100/0\n"]);
        let exported = || fs::read_to_string("/tmp/root/etc/passwd").unwrap();
        let whole = fs::read_to_string("/etc/passwd").unwrap()
            + "ann:x:20001:10000:Ann A:/home/ann:/bin/sh\n";
        assert_eq!(exported(), whole);

        assert!(ctl(&["export", "--out", "/etc"]).run().stderr.contains("holds local accounts"));
        site.write("passwd", "<html>\n");
        assert_eq!(ctl(&["export", "--out", "/tmp/root/etc"]).run().code, Some(1));
        assert_eq!(exported(), whole);
    });
}
