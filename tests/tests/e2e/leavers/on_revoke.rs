//! What a node does by itself.

use nix::sys::signal::Signal;
use rig::accounting::as_uid;
use rig::node::on_old_and_new_nodes;

use super::end::{has_stopped, start_forking};
use super::*;

/// Any verb that runs once will do.
#[track_caller]
fn look() {
    ctl(&["index"]).ok();
}

#[test]
#[ignore = "needs root"]
fn by_default_each_way_of_shutting_her_out_cuts_her_connections_and_leaves_her_work() {
    on_old_and_new_nodes(|| {
        let (host, syslog) = (Host::start(), Syslog::listen());
        let mut bob = host.shell("bob", "");
        host.shell("ann", "setsid sleep 801 &");
        let ways: [(&dyn Fn(), &str); 5] = [
            (&|| host.maps.lock([ANN]), "is disabled"),
            (&|| host.maps.edit("shadow", "/^ann:/s/::$/:2:/"), "has expired"),
            (&|| (host.maps.lock([ANN]), host.maps.edit("passwd", "/^ann:/d")).0, "has left"),
            (
                &|| assert!(ctl(&["deny", "ann"]).ok().contains("cut 2 SSH connections")),
                "`nsscachectl deny`",
            ),
            (
                &|| {
                    assert!(
                        apply("login = [{group = 'admins', allow = false}]")
                            .stdout
                            .contains("cut 2")
                    )
                },
                "deny group admins, in site.toml",
            ),
        ];
        for (shut_out, reason) in ways {
            let (mut shell, mut tunnel) =
                (host.shell("ann", ""), Connection::tunnel("ann", &host.key, 7000));
            shut_out();
            look();
            assert!(shell.wait_for_cut().contains(reason), "{}", shell.output());
            tunnel.wait_for_cut();
            let lines = syslog.lines();
            assert!(
                lines.iter().any(|it| it.contains("on_revoke by uid 0: ann (uid 20001): cut 2")
                    && it.contains(reason)),
                "{lines:?}"
            );
            Maps::write(&host.key.line());
            ctl(&["allow", "ann"]).ok();
        }
        assert!(bob.is_open() && sleepers() == "801");
    });
}

#[test]
#[ignore = "needs root"]
fn nothing_ends_for_maps_that_say_nothing_against_her() {
    on_node(|| {
        let host = Host::start();
        let (mut ann, maps) = (host.shell("ann", ""), &host.maps);
        assert_eq!(apply("on_revoke = 'end'").code, Some(0));
        let run = |script: &str| drop(sh(script).current_dir("/etc/nsscache").ok());
        let faults: [&dyn Fn(); 10] = [
            &|| maps.edit("passwd", "/^ann:/d"),
            &|| maps.edit("passwd", "s/^ann:/anne:/"),
            &|| maps.edit("shadow", "/^ann:/d"),
            &|| (maps.lock([ANN]), maps.edit("passwd", "s/^u3:x:20003/u3:x:20001/")).0,
            &|| (maps.lock([ANN]), run("rm passwd.cache")).0,
            &|| (maps.lock([ANN]), run(": >passwd.cache")).0,
            &|| (maps.lock([ANN]), run("chown bob shutout.cache")).0,
            &|| run("echo damaged >.nsscache-login"),
            &|| drop(apply("on_revoke = 'end'\nlogin = [{user = 'bob', allow = true}]")),
            &|| (drop(apply("on_revoke = 'keep'")), maps.lock([ANN])).0,
        ];
        for (number, fault) in faults.iter().enumerate() {
            fault();
            let ran = ctl(&["watch", "--once"]).run();
            assert!(ann.is_open() && !ran.stdout.contains("ended"), "{number}: {ran:?}");
            Maps::write(&host.key.line());
        }
        // Maps in another folder are not this machine's.
        apply("on_revoke = 'end'");
        run(
            "cp -r . /tmp/other; cd /tmp/other; echo ann:20001: >shutout.cache; nsscachectl index --dir .; nsscachectl deny ann --dir .",
        );
        assert!(ann.is_open());
        maps.lock([ANN]);
        look();
        ann.wait_for_cut();
    });
}

#[test]
#[ignore = "needs root"]
fn a_flood_ends_nothing_until_an_operator_agrees() {
    on_node(|| {
        let host = Host::start();
        let [mut ann, mut bob, mut last] = ["ann", "bob", "u39"].map(|it| host.shell(it, ""));
        let flood = || [ANN].into_iter().chain(20_003..20_020);
        host.maps.lock(flood());
        for verb in ["index", "status"] {
            let ran = ctl(&[verb]).run();
            assert!(
                ran.code == Some(1)
                    && ran.stderr.contains("are held: ann; `nsscachectl end --held`"),
                "{ran:?}"
            );
        }
        host.maps.lock(flood().chain([BOB]));
        ctl(&["index"]).run();
        bob.wait_for_cut();
        assert!(
            ctl(&["end", "--held", "--dry-run"]).ok().contains("would cut 1 SSH connection")
                && ann.is_open()
        );
        ctl(&["end", "--held"]).ok();
        ann.wait_for_cut();
        ctl(&["status"]).ok();

        host.maps.lock(ANN..20_040);
        assert!(ctl(&["index"]).run().code == Some(1) && last.is_open());
        assert_eq!(apply("max_revoked_percent = 100").code, Some(0));
        last.wait_for_cut();
    });
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_held_however_many_have_left_before() {
    on_node(|| {
        let host = Host::start();
        let leavers = String::from_iter((30_000..35_000).map(|it| format!("left{it}:{it}:\n")));
        host.maps.0.write("shutout", &leavers);
        sh("rm /etc/nsscache/.nsscache-sessions-1").ok();
        look();
        let [mut ann, mut bob] = ["ann", "bob"].map(|it| host.shell(it, ""));
        host.maps.0.write("shutout", format!("{leavers}bob:{BOB}:\n"));
        look();
        bob.wait_for_cut();
        host.maps.0.write(
            "shutout",
            leavers
                + &String::from_iter(Maps::names().map(|(name, uid)| format!("{name}:{uid}:\n"))),
        );
        assert!(ctl(&["index"]).run().stderr.contains("are held: ann") && ann.is_open());
    });
}

#[test]
#[ignore = "needs root"]
fn her_subordinate_uids_are_hers_and_a_neighbours_local_account_is_not() {
    on_node(|| {
        node::install();
        let maps = Maps::write("");
        apply("on_revoke = 'end'");
        let rootless = as_uid(ANN, "exec unshare --user sh -c 'sleep 0.5; exec perl -e \"\\$< = \\$> = 1; exec qw(sleep 801)\"'").in_background();
        let uid_map = format!("/proc/{}/uid_map", rootless.0.id());
        wait_until("she has a namespace", || fs::read(&uid_map).unwrap().is_empty());
        fs::write(&uid_map, format!("0 {ANN} 1\n1 100000 65536\n")).unwrap();
        let neighbour = "echo munge:x:20002:1::: >/tmp/passwd; mount --bind /tmp/passwd /etc/passwd; setpriv --reuid 20002 sleep 901";
        let _neighbour =
            sh("exec unshare --mount sh -ec \"$script\"").env("script", neighbour).in_background();
        sh("mkdir -m 1777 /run/lock; mkfifo /run/lock/a.pid /run/b.pid").ok();
        wait_for_sleepers("801 901");
        assert_eq!(sh("ps -o uid= -p $(pgrep -f '^sleep 801')").ok().trim(), "100000");
        maps.lock([ANN, BOB]);
        look();
        assert_eq!(sleepers(), "901");
    });
}

#[test]
#[ignore = "needs root"]
fn a_sidecar_that_was_cut_off_catches_up_and_goes_on_ending() {
    on_node(|| {
        node::tmpfs("/etc/nsscache", "mode=755");
        let host = Host::start();
        let publish = "cd /tmp; nsscachectl publish --dir source --feed /tmp/feed --sign-key key --policy policy";
        sh("cd /tmp; ssh-keygen -q -t ed25519 -N '' -f key; mkdir source policy; cp /etc/nsscache/*.cache source
            echo 'on_revoke = \"end\"' >policy/site.toml; cp /etc/nsswitch.conf /tmp").ok();
        sh(publish).ok();
        let (mut ann, mut bob) = (host.shell("ann", "setsid sleep 801 &"), host.shell("bob", ""));
        sh("nsscachectl deny ann --feed /tmp/feed --sign-key /tmp/key").ok();
        assert!(ann.is_open());

        // It has its own terminals and /run, no module, and only the capabilities that the patch gives.
        let patch =
            fs::read_to_string(format!("{}/deploy/pods/sessions.yaml", node::PROJECT)).unwrap();
        let added = patch
            .split_once("add: [")
            .unwrap()
            .1
            .split_once(']')
            .unwrap()
            .0
            .to_lowercase()
            .replace(", ", ",+");
        let sidecar = format!(
            "echo passwd: files >/tmp/plain; mount --bind /tmp/plain /etc/nsswitch.conf; mount -t tmpfs none /var/lib
            mount -t tmpfs -o ro none /etc/pam.d
            mount -t devpts -o newinstance none /dev/pts; mount -t tmpfs none /run
            exec setpriv --bounding-set -all,+{added} --inh-caps -all nsscachectl pull /tmp/feed --trust /tmp/key.pub --every 1s"
        );
        let sidecar =
            sh("exec unshare --mount sh -ec \"$sidecar\"").env("sidecar", sidecar).in_background();
        assert!(ann.wait_for_cut().contains("`nsscachectl deny` has shut this user out"));
        wait_for_sleepers("");

        sidecar.signal(Signal::SIGSTOP);
        let (mut late, ended) = (as_uid(ANN, "exec sleep 600").in_background(), start_forking());
        sidecar.signal(Signal::SIGCONT);
        wait_until("what came later has ended", || {
            late.0.try_wait().unwrap().is_some() && has_stopped(&ended)
        });
        assert!(bob.is_open());
    });
}

#[test]
#[ignore = "needs root"]
fn a_session_that_cannot_be_ended_is_a_failure() {
    on_node(|| {
        let host = Host::start();
        let mut ann = host.shell("ann", "");
        let ran = sh("setpriv --bounding-set -kill nsscachectl deny ann").run();
        assert!(ran.code == Some(1) && ran.stderr.contains("CAP_KILL") && ann.is_open(), "{ran:?}");
        assert!(ctl(&["status"]).run().stderr.contains("could not be ended"));
        sh("chown bob /etc/nsscache/shutout.cache").ok();
        assert!(ctl(&["deny", "ann"]).run().stderr.contains("no session is ended"));
        sh("chown root /etc/nsscache/shutout.cache").ok();
        let _watch = ctl(&["watch"]).in_background();
        ann.wait_for_cut();
        wait_until("all is well", || ctl(&["status"]).run().code == Some(0));
    });
}
