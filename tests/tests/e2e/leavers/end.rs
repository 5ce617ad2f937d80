//! `nsscachectl end`.

use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rig::accounting::as_uid;

use super::*;

const CONTAINER: &str = "exec unshare --pid --fork --kill-child setpriv --reuid 20001 sleep 901";

#[test]
#[ignore = "needs root"]
fn it_ends_all_of_hers_once_she_has_left_and_nothing_else() {
    on_node(|| {
        let (host, syslog) = (Host::start(), Syslog::listen());
        let mut ann = host.shell(
            "ann",
            "setsid sleep 801 & setsid sh -c 'trap \"\" TERM HUP; sleep 802' &
            nohup sudo sleep 803 >/dev/null 2>&1 </dev/null &
            sudo sh -c 'nohup sleep 804 >/dev/null 2>&1 &' </dev/null >/dev/null 2>&1
            setsid unshare --user --pid --fork sleep 805 &
            sudo setsid -f sleep 902 </dev/null >/dev/null 2>&1
            sudo /usr/sbin/sshd -p 2222 -oPidFile=none </dev/null >/dev/null 2>&1",
        );
        let (mut bob, mut tunnel) =
            (host.shell("bob", "sleep 903 &"), Connection::tunnel("ann", &host.key, 7000));
        let _others = [CONTAINER, "exec sleep 904"].map(|it| sh(it).in_background());
        sh("mkdir -p /var/lib/systemd/linger; cd /var/lib/systemd/linger; touch ann bob").ok();
        let all = "801 802 803 804 805 901 902 903 904";
        wait_for_sleepers(all);
        host.maps.edit("passwd", "/^ann:/d");
        host.maps.lock([ANN]);

        let planned = ctl(&["end", "ann", "--dry-run"]).ok();
        assert!(
            planned.starts_with("ann (uid 20001): would end ") && planned.contains("would remove"),
            "{planned}"
        );
        assert!(
            sleepers() == all
                && ann.is_open()
                && syslog.lines().iter().all(|it| !it.contains("end ann"))
        );

        let said = ctl(&["end", "ann"]).ok();
        assert_eq!(sleepers(), "901 902 903 904", "{said}");
        for words in [
            "since this user is disabled",
            "(sleep): a container uses",
            "(sshd): it is a daemon",
            "(sleep): she started it through sudo",
        ] {
            assert!(said.contains(words), "{said}");
        }
        assert!(ann.wait_for_cut().contains("this session is being ended: this user is disabled"));
        tunnel.wait_for_cut();
        assert!(bob.is_open() && !bob.output().contains("ended"));
        assert!(Sshd::login_at(2222, "bob", &host.key, "true").is_some());
        assert_eq!(sh("ls /var/lib/systemd/linger").ok(), "bob\n");
        let audited = Vec::from_iter(
            syslog.lines().into_iter().filter(|it| it.contains("end ann by uid 0: ")),
        );
        assert_eq!(audited.len(), said.lines().count(), "{audited:?}");
        assert!(ctl(&["end", "20001"]).ok().ends_with("nothing to end\n"));
    });
}

/// Starts a process of hers that keeps forking, and gives how many of them have ended.
pub fn start_forking() -> Arc<AtomicUsize> {
    let mut perl = as_uid(ANN, "exec perl -e '$SIG{TERM} = \"IGNORE\"; fork and exit while 1'");
    #[allow(clippy::zombie_processes, reason = "the thread waits for its whole group")]
    let group = perl.process_group(0).spawn().unwrap().id();
    let (ended, counted) = {
        let it = Arc::new(AtomicUsize::new(0));
        (it.clone(), it)
    };
    // This is process 1, so they all come to it.
    thread::spawn(move || {
        while waitpid(Pid::from_raw(-group.cast_signed()), None).is_ok() {
            counted.fetch_add(1, Relaxed);
        }
    });
    wait_until("it forks", || ended.load(Relaxed) > 100);
    ended
}

pub fn has_stopped(ended: &AtomicUsize) -> bool {
    thread::sleep(Duration::from_millis(200));
    let before = ended.load(Relaxed);
    thread::sleep(Duration::from_millis(500));
    ended.load(Relaxed) == before
}

#[test]
#[ignore = "needs root"]
fn it_ends_a_process_that_keeps_forking_also_beside_a_container_of_her_number() {
    on_node(|| {
        node::install();
        Maps::write("").lock([ANN]);
        let mut others = vec![
            as_uid(BOB, "exec sleep 902").in_background(),
            sh("exec sleep 903").in_background(),
        ];
        for spared in ["902 903", "901 902 903"] {
            wait_for_sleepers(spared);
            let ended = start_forking();
            assert!(!has_stopped(&ended));
            ctl(&["end", "ann"]).ok();
            assert!(has_stopped(&ended) && sleepers() == spared);
            others.push(sh(CONTAINER).in_background());
        }
    });
}

#[test]
#[ignore = "needs root"]
fn it_refuses_a_uid_that_is_not_hers_alone_and_spares_its_own_caller() {
    on_node(|| {
        let host = Host::start();
        sh("useradd -M -u 1500 local").ok();
        host.maps.edit(
            "passwd",
            "s/^u3:x:20003/u3:x:20002/; s/^u4:x:20004/u4:x:1500/; s/^u5:x:20005/u5:x:0/",
        );
        let _running = [(BOB, 901), (1500, 902), (65_534, 903), (30_000, 904)]
            .map(|(uid, it)| as_uid(uid, &format!("exec sleep {it}")).in_background());
        wait_for_sleepers("901 902 903 904");
        for (users, cause) in [
            (
                &["root", "0", "local", "1500", "u4", "u5", "nobody", "65534", "4294967295"][..],
                "we never end",
            ),
            (&["bob", "u3"], "has uid 20002 too"),
            (&["typo", ""], "without a name: 30000"),
        ] {
            for user in users {
                let ran = ctl(&["end", user]).run();
                assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{user}: {ran:?}");
            }
        }
        let mut ann = host.shell("ann", "setsid sleep 801 & sleep 0.3; sudo nsscachectl end ann");
        assert!(
            ann.output().contains("can come back")
                && ann.output().contains("this command runs below it")
        );
        assert!(ann.is_open());
        ctl(&["end", "30000"]).ok();
        assert_eq!(sleepers(), "901 902 903");
    });
}
