//! Guards, locks, crashes and loops.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Instant;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_WRLCK, flock};
use rig::node::{self, on_node};
use rig::wait_until;

use super::*;

fn directory(users: u32) -> Slapd {
    serve(&(many_users(users) + &lab(&[])))
}

#[test]
#[ignore = "needs root"]
fn a_mass_removal_is_held_and_status_says_so_at_once() {
    on_node(|| {
        let slapd = directory(100);
        let status = || ctl(&["status", "--max-age", "1h"]).run();
        sync();
        delete(&slapd, 0..20);
        sync();
        // The age of the last success counts, not that of a map which had no reason to change.
        sh("touch -d yesterday /etc/nsscache/*.cache").ok();
        assert_eq!(status().code, Some(0));
        assert!(json(&mut ctl(&["status", "--json"]))["maps"][0]["sync_age_seconds"].is_u64());

        delete(&slapd, 20..37);
        let refusal = assert_fails_unchanged("passwd would lose 17 of its 80 entries").stderr;
        assert!(refusal.contains("--allow-removed 17 lifts it"), "{refusal}");
        assert!(ctl(&["sync", "--dry-run"]).run().stdout.contains(" u36"));
        let trial = |allowed| ctl(&["sync", "--dry-run", "--allow-removed", allowed]).run().code;
        assert_eq!(["16", "17"].map(trial), [Some(1), Some(0)]);
        ctl(&["sync", "-m", "group", "--force-write"]).ok();
        assert!(status().code == Some(1) && status().stderr.contains("the last sync failed: held"));
        configure(&Slapd::config(&slapd.uri), "max_removed_percent = 25");
        sync();
        assert_eq!(status().code, Some(0));

        delete(&slapd, 37..88);
        ctl(&["-v", "-d", "-c", "/etc/nsscache.conf", "update", "--full", "--force-write"]).ok();
        assert_eq!(text("passwd").lines().count(), 12);
    });
}

#[test]
#[ignore = "needs root"]
fn a_run_keeps_nsscaches_lock_and_timestamps_and_rewrites_only_what_changed() {
    on_node(|| {
        let slapd = directory(3);
        sh("mv /etc/nsscache.conf /tmp/conf").ok();
        let run = |arguments: &[&str]| ctl(arguments).env("NSSCACHE_CONFIG", "/tmp/conf").run();
        assert_eq!(run(&["sync"]).code, Some(0));
        sh("cd /var/lib/nsscache; for map in passwd group shadow sshkey; do
                grep -xE '[0-9-]{10}T[0-9:]{8}Z' timestamp-$map-update; grep . timestamp-$map-modify
            done")
        .ok();
        let status = json(&mut ctl(&["status", "--json"]));
        let indexes: Vec<_> =
            status["maps"].as_array().unwrap().iter().map(|it| &it["index"]).collect();
        assert_eq!(indexes, ["current"; 7]);

        delete(&slapd, 0..1);
        slapd.modify(&(user("uid=new", "new", 30_000, "") + "dn: uid=u1,ou=users,dc=example,dc=local\nchangetype: modify\nadd: gecos\ngecos: G\n"));
        let before = files();
        assert!(run(&["sync", "--dry-run"]).stdout.starts_with(
            "passwd: 3 entries; 1 added, 1 changed, 1 removed\n  + new\n  ~ u1 gecos \"User\" -> \"G\"\n  - u0\n"
        ));
        let lock = File::options().write(true).open("/var/run/nsscache").unwrap();
        fcntl(
            &lock,
            FcntlArg::F_SETLK(&flock {
                l_type: F_WRLCK as _,
                l_whence: 0,
                l_start: 0,
                l_len: 0,
                l_pid: 0,
            }),
        )
        .unwrap();
        assert_eq!(run(&["update"]).code, Some(200));
        assert_eq!(files(), before);
        drop(lock);

        let inodes = || sh("stat -c %i /etc/nsscache/group.cache*").ok();
        let unchanged = inodes();
        sh("chmod 644 /etc/shadow /etc/nsscache/shadow.cache").ok();
        assert_eq!(run(&["sync"]).code, Some(0));
        assert_eq!(
            (inodes(), sh("stat -c %a /etc/nsscache/shadow.cache").ok()),
            (unchanged, "640\n".into())
        );
        let on_terminal =
            sh("TERM=xterm script -qec 'nsscachectl sync -c /tmp/conf' /dev/null").ok();
        assert!(on_terminal.contains(" entries in "), "{on_terminal:?}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_damages_nothing_and_a_kill_leaves_each_file_whole() {
    on_node(|| {
        let slapd = directory(3_000);
        node::tmpfs("/etc/nsscache", "size=4m,mode=755");
        let use_shell = |shell: usize| {
            configure(&Slapd::config(&slapd.uri), &format!("ldap_override_shell = /bin/{shell}"))
        };
        let start = Instant::now();
        let versions = [0, 1].map(|shell| {
            use_shell(shell);
            sync();
            text("passwd")
        });
        let whole_run = start.elapsed() / 2;

        use_shell(0);
        let leave_room = |room: &str| {
            sh("cat /dev/zero >/etc/nsscache/filler || truncate -s -$room /etc/nsscache/filler")
                .env("room", room)
                .ok();
        };
        // With nothing left to give up.
        sh("cd /etc/nsscache; rm *.idx .nsscache-reserve").ok();
        leave_room("0");
        assert_fails_unchanged("No space left");
        let status = ctl(&["status"]).run();
        assert!(status.code == Some(1) && status.stderr.contains("No space left"), "{status:?}");
        // Room for the text, but not for its index.
        leave_room("500K");
        assert!(sync().contains("No space left"));
        assert!(sh("getent -s cache passwd").ok() == versions[0]);
        fs::remove_file("/etc/nsscache/filler").unwrap();

        for step in 0..40 {
            use_shell(usize::from(text("passwd") == versions[0]));
            let running = ctl(&["sync"]).stdout(Stdio::null()).in_background();
            sleep(whole_run * step / 40);
            drop(running);
            assert!(versions.contains(&text("passwd")));
            assert!(sh("getent -s cache passwd").ok() == text("passwd"));
        }
        sync();
        assert!(!files().contains(".tmp-"));
    });
}

/// Each run swaps one user with keys for another, and dies at one rename later than the last.
#[test]
#[ignore = "needs root"]
fn wherever_a_run_is_killed_no_user_has_keys_without_a_passwd_line() {
    on_node(|| {
        let slapd = directory(1);
        let key = format!("sshPublicKey: {}\n", rig::ssh::KeyPair::new("key").line());
        slapd.modify(
            &(user("uid=ann", "ann", 30_000, &key) + &user("uid=bob", "bob", 30_001, &key)),
        );
        let leave_out = |name: &str| {
            let filter = format!("ldap_filter = (&(objectClass=posixAccount)(!(uid={name})))");
            configure(&Slapd::config(&slapd.uri), &filter);
        };
        let mut states = BTreeSet::new();
        for rename in 1.. {
            leave_out("bob");
            sync();
            leave_out("ann");
            let killed = killed_at_rename(rename, "nsscachectl sync");
            let names = |map| lines_by_name(&text(map)).into_keys().collect::<Vec<_>>().join(" ");
            states.insert([names("passwd"), names("sshkey")]);
            if !killed {
                break;
            }
        }
        let expected =
            [["ann u0", "ann u0"], ["ann u0", "u0"], ["bob u0", "bob u0"], ["bob u0", "u0"]];
        assert_eq!(Vec::from_iter(states), expected);
        assert!(!files().contains(".tmp-"));
    });
}

#[test]
#[ignore = "needs root"]
fn the_loop_outlives_failures_rereads_its_secret_and_flushes_nscd() {
    rig::built::downloaded("nscd");
    on_node(|| {
        let slapd = directory(2);
        configure(
            &Slapd::config(&slapd.uri),
            &format!("ldap_bind_dn = {}\nldap_bind_password_file = /tmp/secret", rig::slapd::ADMIN),
        );
        fs::write("/tmp/secret", "wrong").unwrap();
        let _nscd = crate::machine::start_nscd();
        let service = ctl(&["sync", "--every", "50ms"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .in_background();
        wait_until("status tells of the failure", || {
            ctl(&["status"]).run().stderr.contains("invalid credentials")
        });
        fs::write("/tmp/secret", rig::slapd::PASSWORD).unwrap();
        wait_until("the user resolves", || sh("id u0").run().code == Some(0));
        delete(&slapd, 0..1);
        wait_until("nscd has forgotten her", || sh("id u0").run().code == Some(1));
        crate::watch::assert_stops_cleanly(service);
    });
}

#[test]
#[ignore = "needs root"]
fn keys_never_arrive_before_their_users_passwd_line() {
    on_node(|| {
        let slapd = directory(1);
        sync();
        let key = rig::ssh::KeyPair::new("mallory").line();
        slapd.modify(&user("uid=daemon", "daemon", 30_000, &format!("sshPublicKey: {key}\n")));
        for (arguments, has_keys) in [(&["sync", "-m", "sshkey"][..], false), (&["sync"], true)] {
            ctl(arguments).ok();
            assert_eq!(text("sshkey").contains(&key), has_keys);
            assert_eq!(sh("nsscache-authkeys daemon").ok(), "");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_listener_on_nscds_socket_needs_no_nscd_program() {
    on_node(|| {
        let _slapd = directory(1);
        sh("mkdir /run/nscd; rm -f /usr/sbin/nscd").ok();
        let listener = std::os::unix::net::UnixListener::bind("/run/nscd/socket").unwrap();
        assert_eq!(sync(), "");
        listener.set_nonblocking(true).unwrap();
        let requests = listener.incoming().map_while(Result::ok).map(std::io::read_to_string);
        assert!(requests.flatten().any(|request| request.ends_with("passwd\0")));
    });
}
