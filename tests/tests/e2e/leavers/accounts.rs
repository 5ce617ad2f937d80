//! `nsscachectl slurm`.

use rig::accounting::{Accounting, ENFORCED, sacctmgr, sbatch, state_of};
use rig::krb::wait_until;
use rig::node::on_old_and_new_slurm;

use super::*;

const RULES: &str = "[[slurm_account]]\ngroup = 'proj-*'\nparent = 'research'\n";
const GROUPS: &str = "lab:*:10000:\nproj-a:*:10001:ann,bob\nproj-b:*:10002:ann,u3\n";

fn start(settings: &str, dbd_settings: &str) -> (Maps, Accounting) {
    node::install();
    let maps = Maps::write("");
    maps.0.write("group", GROUPS);
    assert_eq!(apply(RULES).code, Some(0));
    (maps, Accounting::start(settings, dbd_settings))
}

#[track_caller]
fn run() -> String {
    ctl(&["slurm"]).ok()
}

/// Those of users, as `USER:ACCOUNT`.
fn associations() -> String {
    sh("sacctmgr -nP show assoc format=user,account | grep -v '^|\\|^root' | tr '|' : | sort -u | xargs").ok().trim().into()
}

/// All that an administrator could have set.
fn settings() -> String {
    sh("sacctmgr -nP show assoc woplimits format=user,account,partition,parentname,share,qos,maxjobs,grpjobs,maxsubmit,grpsubmit,maxwall | sort
        sacctmgr -nP show user withcoord format=user,defaultaccount,adminlevel,coordinators")
    .ok()
}

/// slurmdbd tells slurmctld a moment later.
#[track_caller]
fn assert_submits(uid: u32, flags: &str, expected: bool) {
    wait_until(&format!("sbatch {flags} by {uid} gives {expected}"), || {
        sbatch(uid, &format!("-H {flags}"))
            .inspect(|job| drop(sh(&format!("scancel {job}")).ok()))
            .is_some()
            == expected
    });
}

#[test]
#[ignore = "needs root"]
fn accounts_follow_the_groups_and_what_was_made_by_hand_stays() {
    on_old_and_new_slurm(|| {
        let (maps, _slurm) = start(ENFORCED, "");
        sacctmgr("add account proj-b,own fairshare=7");
        sacctmgr("add user u4,u3 account=proj-b");
        let before = settings();
        assert!(
            ctl(&["slurm", "--dry-run"]).ok().contains("would add ann, bob to proj-a")
                && settings() == before
        );
        run();
        assert_eq!(associations(), "ann:proj-a ann:proj-b bob:proj-a u3:proj-b u4:proj-b");
        assert!(
            ["|proj-a||research|", "|proj-b||root|7|", "ann|proj-a|None"]
                .iter()
                .all(|it| settings().contains(it)),
            "{}",
            settings()
        );
        assert_submits(ANN, "", true);
        let record = || sh("stat -c %i.%y /var/lib/nsscache/slurm-1.json").ok();
        let written = record();
        assert_eq!((&*run(), record()), ("Slurm is in step; nothing to change\n", written));

        // ann loses her default account, and bob one in which he has a share.
        sacctmgr("modify user where name=bob set fairshare=50 maxjobs=3");
        let whole = settings();
        maps.0.write("group", "lab:*:10000:\nproj-a:*:10001:u5\nproj-b:*:10002:ann\n");
        run();
        assert_eq!(associations(), "ann:proj-b bob:proj-a u3:proj-b u4:proj-b u5:proj-a");
        for (uid, flags, expected) in [
            (ANN, "-A proj-a", false),
            (ANN, "", true),
            (BOB, "", false),
            (20_003, "", true),
            (20_005, "", true),
        ] {
            assert_submits(uid, flags, expected);
        }
        maps.0.write("group", GROUPS);
        run();
        assert_eq!(settings(), whole);

        maps.edit("passwd", "s/^bob:/rob:/");
        maps.edit("shadow", "s/^bob:/rob:/");
        maps.edit("group", "s/bob/rob/");
        apply(&format!("{RULES}adopt = true").replace("research", "own"));
        run();
        assert_eq!(associations(), "ann:proj-a ann:proj-b rob:proj-a u3:proj-b");
        assert!(
            ["rob|proj-a|||50||3|", "|proj-a||own|", "|proj-b||root|"]
                .iter()
                .all(|it| settings().contains(it)),
            "{}",
            settings()
        );
        assert_submits(BOB, "", true);
    });
}

#[test]
#[ignore = "needs root"]
fn a_lock_stops_even_an_operator_and_an_unlock_puts_all_back() {
    on_old_and_new_slurm(|| {
        let (maps, _slurm) = start(ENFORCED, "");
        run();
        for change in [
            "add account own",
            "add user ann account=own partition=p maxjobs=4 maxwall=60",
            "add user ann account=own",
            "modify user where name=ann account=proj-a set fairshare=9 maxsubmit=20 grpjobs=0",
            "modify user where name=ann set adminlevel=operator",
            "modify user where name=ann set defaultaccount=proj-b",
            "add coordinator account=research names=ann",
        ] {
            sacctmgr(change);
        }
        assert_submits(ANN, "", true);
        let submit = |uid, flags| sbatch(uid, flags).unwrap();
        let [running, waiting, array, own_hold] =
            ["", "-b now+1hour", "-b now+1hour -a 1-9:2%2", "-H"].map(|it| submit(ANN, it));
        let (admins_hold, bobs) = (submit(ANN, "-b now+1hour"), submit(BOB, "-b now+1hour"));
        let (mixed, requeued) = (submit(ANN, "-b now+1hour -a 1-4"), submit(ANN, ""));
        wait_until("it runs", || state_of(&requeued).starts_with("RUNNING"));
        sh(&format!("scontrol hold {admins_hold} {mixed}_2; scontrol uhold {mixed}_3; scontrol requeuehold {requeued}")).ok();
        wait_until("it waits", || state_of(&requeued).starts_with("PENDING"));
        wait_until("her job runs", || state_of(&running).starts_with("RUNNING"));
        let (before, is_held) =
            (settings(), |job: &String| state_of(job) == "PENDING JobHeldAdmin");

        // A lock also takes her out of her groups.
        maps.lock([ANN]);
        maps.edit("group", "s/ann,//");
        run();
        for flags in ["", "-A own", "-A proj-a"] {
            assert_submits(ANN, flags, false);
        }
        let lifting = format!(
            "sacctmgr -i modify user where name=ann set maxsubmit=-1 grpsubmit=-1 || true; scontrol release {waiting} || true"
        );
        rig::accounting::as_uid(ANN, &lifting).ok();
        assert_submits(ANN, "", false);
        assert!([&waiting, &array, &own_hold].into_iter().all(is_held) && !is_held(&bobs));
        assert!(state_of(&running).starts_with("RUNNING") && run().contains("nothing to change"));

        sh("install -o bob /dev/null /etc/nsscache/.nsscache-denied-1").ok();
        Maps::write("").0.write("group", GROUPS);
        assert!(ctl(&["slurm"]).run().stderr.contains("no new jobs") && is_held(&waiting));
        sh("rm /etc/nsscache/.nsscache-denied-1").ok();
        run();
        assert_eq!(settings(), before);
        assert!(!is_held(&waiting) && !is_held(&array) && is_held(&admins_hold));
        assert_eq!(state_of(&own_hold), "PENDING JobHeldUser");
        let holds = sh(&format!("squeue -h -r -j {mixed} -o '%K %r' | grep Held | sort")).ok();
        assert_eq!(holds, "2 JobHeldAdmin\n3 JobHeldUser\n");
        rig::accounting::as_uid(ANN, &format!("scontrol release {requeued}; scancel {requeued}"))
            .ok();
        assert_submits(ANN, "", true);

        apply(&format!("on_revoke = 'keep'\n{RULES}"));
        maps.lock([ANN]);
        maps.edit("passwd", "/^ann:/d");
        // The policy is the controller's alone, so that Slurm and not the node ends the job.
        fs::write("/tmp/policy/site.toml", "on_revoke = 'end'").unwrap();
        ctl(&["slurm", "--policy", "/tmp/policy"]).env("SCANCEL_STATE", "PENDING").ok();
        wait_until("her job is cancelled", || state_of(&running).starts_with("CANCELLED"));
        assert!(is_held(&waiting));
    });
}

#[test]
#[ignore = "needs root"]
fn a_faulty_sync_is_held_and_a_lock_passes_it() {
    on_node(|| {
        let (maps, _slurm) = start(ENFORCED, "");
        apply("slurm_account = [{group = 'lab', account = 'all'}]");
        run();
        let before = settings();
        maps.0.write("group", "other:*:10009:\n");
        maps.lock([BOB]);
        let ran = ctl(&["slurm"]).run();
        assert!(ran.code == Some(1) && ran.stderr.contains("slurm --allow-removed 38"), "{ran:?}");
        assert!(ctl(&["status"]).run().stderr.contains("is held"));
        assert_submits(BOB, "", false);
        assert_submits(ANN, "", true);
        ctl(&["slurm", "--allow-removed", "38"]).ok();
        assert_submits(ANN, "", false);
        sh("rm /etc/nsscache/group.cache").ok();
        assert!(ctl(&["slurm"]).run().stderr.contains("nothing is changed"));
        Maps::write("");
        run();
        assert_eq!(settings(), before);
    });
}

#[test]
#[ignore = "needs root"]
fn a_name_reaches_no_other_users_records() {
    on_old_and_new_slurm(|| {
        let (maps, slurm) = start(ENFORCED, "");
        let odd = ["Ann", "Noor", "o'neil", "a\"b", "ánn", "a b", "a=b", "where"];
        let lines = odd
            .iter()
            .zip(30_000..)
            .map(|(name, uid)| format!("{name}:*:{uid}:10001::/:/bin/sh\n"));
        maps.0.write(
            "passwd",
            fs::read_to_string(maps.0.text("passwd")).unwrap() + &String::from_iter(lines),
        );
        maps.0.write("group", format!("{GROUPS}proj-A:*:10003:u4\nproj-Q:*:10004:u5\nproj-x y:*:10005:u6\nproj-'z:*:10006:u7\n"));
        let ran = ctl(&["slurm"]).run();
        assert!(ran.code == Some(0) && ran.stderr.lines().count() == 10, "{ran:?}");
        assert_eq!(
            associations(),
            "ann:proj-a ann:proj-b bob:proj-a u3:proj-b u5:proj-q where:proj-a"
        );
        let before = settings();
        maps.0.write(
            "shutout",
            String::from_iter(
                odd[..7].iter().zip(30_000..).map(|(name, uid)| format!("{name}:{uid}:\n")),
            ),
        );
        run();
        assert_eq!(settings(), before);

        drop(slurm);
        sh("rm /var/lib/nsscache/slurm-1.json").ok();
        let _slurm = Accounting::start(ENFORCED, "Parameters=PreserveCaseUser");
        maps.lock([]);
        run();
        assert!(associations().starts_with("Noor:proj-a ann:proj-a"), "{}", associations());
        assert_submits(30_001, "", true);
        maps.0.write("shutout", "Noor:30001:\n");
        run();
        assert_submits(30_001, "", false);
    });
}

#[test]
#[ignore = "needs root"]
fn where_slurm_ignores_our_limits_doctor_says_so_and_her_jobs_still_stop() {
    on_node(|| {
        let (maps, _slurm) = start("AccountingStorageEnforce=associations", "");
        sacctmgr("modify qos normal set maxsubmitjobsperuser=9 grpsubmitjobs=99");
        let report = ctl(&["doctor"]).run().stdout;
        assert!(
            report.contains("FAIL  slurm       AccountingStorageEnforce is associations and lacks")
                && report.contains("the QOS normal"),
            "{report}"
        );
        maps.lock([BOB]);
        sacctmgr("add account own");
        sacctmgr("add user bob account=own");
        assert!(ctl(&["slurm"]).run().stderr.contains("lacks `limits`"));
        std::thread::sleep(std::time::Duration::from_secs(3));
        let [slipped, waiting] = ["", "-b now+1hour"].map(|it| sbatch(BOB, it).unwrap());
        wait_until("his job runs", || state_of(&slipped).starts_with("RUNNING"));
        let _follower = ctl(&["slurm", "--follow"]).in_background();
        wait_until("both have stopped", || {
            state_of(&slipped).starts_with("CANCELLED")
                && state_of(&waiting).ends_with("JobHeldAdmin")
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_newcomer_whom_the_controller_knows_late_can_still_submit() {
    on_old_and_new_slurm(|| {
        let (maps, _slurm) = start(ENFORCED, "");
        // As in a pod of its own, whose maps have come first.
        sh("cp -a /etc/nsscache /tmp/early").ok();
        maps.edit("passwd", "/^ann:/d");
        let early = || {
            sh("unshare --mount sh -ec 'mount --bind /tmp/early /etc/nsscache; nsscachectl slurm'")
                .run()
        };
        assert!(early().stderr.contains("slurmctld does not know ann"));
        Maps::write("");
        assert_eq!(early().code, Some(0));
        assert_submits(ANN, "", true);
    });
}
