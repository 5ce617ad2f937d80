//! What a user sees when all is well.

use super::*;

#[test]
#[ignore = "needs root"]
fn a_job_pends_and_runs_longer_than_its_ticket_lives_and_still_authenticates() {
    on_node(|| {
        // With the default settings, only the ticket's own times can drive the renewals.
        let (_realm, _slurm, _service) = (Realm::start(""), Slurm::start(), start_service());
        kinit("jdoe", "-f -l 12s -r 10m");
        let script = format!(
            "cp ${{KRB5CCNAME#FILE:}} first
             srun -N2 sh -ec 'sleep 16; {AUTHENTICATE}'
             {AUTHENTICATE}"
        );
        let (job, said) = sbatch("jdoe", "-N2 --hold", &script);
        assert_eq!(said, "");
        wait_until("her own ticket is of no use", || {
            as_user("jdoe", "klist -s").run().code != Some(0)
        });
        sh(&format!("sleep 3; scontrol release {job}")).ok();

        assert_eq!(output_once_completed(&job), "");
        assert_eq!(accepted_by_service(), 3);
        assert_ne!(
            as_user("jdoe", &format!("KRB5CCNAME=first {AUTHENTICATE}")).run().code,
            Some(0)
        );
        assert_eq!((audit("deposit").len(), audit("refusal")), (1, vec![]));
        assert!(audit("renewal: uid 10001, jdoe@TEST: valid until").len() >= 3);
        for node in NODES {
            let to = format!("for job {job} to host/{node}.cluster.test@TEST");
            assert!(audit("hand-out").iter().filter(|line| line.contains(&to)).count() >= 2);
        }
        wait_until_clean();
    });
}

#[test]
#[ignore = "needs root"]
fn every_kind_of_job_gets_a_file_of_its_own() {
    on_node(|| {
        let (_realm, _slurm) = (Realm::start(""), Slurm::start());
        run_every_kind_of_job();
    });
}

fn run_every_kind_of_job() {
    kinit("jdoe", LASTING);
    let show = "#!/bin/sh -e\n/usr/bin/klist -s\n\
                    echo $(/usr/bin/stat -c '%U %a %n' ${KRB5CCNAME#FILE:}) $SLURM_JOB_ID\n";
    fs::write("/usr/bin/show", show).unwrap();
    sh("chmod 755 /usr/bin/show").ok();
    let files = |text: &str| -> Vec<String> {
        let file = |line: &str| {
            let (file, job) = line.strip_prefix("jdoe 600 ").expect(text).split_once(' ').unwrap();
            assert!(file.starts_with(&format!("/tmp/krb5cc_10001_{job}_")), "{text}");
            file.to_owned()
        };
        text.lines().map(file).collect()
    };
    let run = |line: &str| files(&as_user("jdoe", line).ok());

    let both = run("KRB5CCNAME=$HOME/.ticket srun -N2 show");
    assert!(both.len() == 2 && both[0] != both[1]);
    assert_eq!(run("srun --export=NONE /usr/bin/show").len(), 1);
    let handed = audit("hand-out").len();
    let steps = run("salloc -w n1 sh -ec 'srun show; srun show'");
    assert!(steps.len() == 2 && steps[0] == steps[1]);
    assert_eq!((audit("hand-out").len(), audit("deposit").len()), (handed + 1, 3));

    sbatch("jdoe", "--wait --array=1-6 --export=NONE -o array.%a", "/usr/bin/show");
    let mut tasks = run("cat array.*");
    tasks.dedup();
    assert_eq!((tasks.len(), audit("deposit").len()), (6, 4));

    let once_more =
        "show; [ \"$SLURM_RESTART_COUNT\" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }";
    let (job, _) = sbatch("jdoe", "--requeue --open-mode=append -e /dev/null", once_more);
    wait_until("it has run twice", || output(&job).lines().count() == 2);
    let runs = files(&output_once_completed(&job));
    assert_ne!(runs[0], runs[1]);

    // A job that submits another hands in its own short ticket, which must not win.
    let held = as_user("jdoe", "nsscache-krb status").ok();
    let inner = as_user("jdoe", "srun sbatch --wait -o inner --wrap show").run();
    assert_eq!((inner.code, &*inner.stderr, run("cat inner").len()), (Some(0), "", 1));
    assert_eq!(as_user("jdoe", "nsscache-krb status").ok(), held);

    // Opening a FIFO waits for its reader.
    as_user("jdoe", "mkfifo fifo").ok();
    let (job, _) = sbatch("jdoe", "-w n2 -o fifo", "show");
    wait_until("the ticket is there before the output is open", || has_ticket("n2", &job));
    assert_eq!(run("cat fifo").len(), 1);
    wait_until_clean();
    wait_until_idle();
}

#[test]
#[ignore = "needs root"]
fn she_is_told_in_one_line_when_her_ticket_will_not_do() {
    on_node(|| {
        let (_realm, _slurm) = (Realm::start(""), Slurm::start());
        submit_with_tickets_that_will_not_do();
    });
}

fn submit_with_tickets_that_will_not_do() {
    let runs_without = |cause: &str| {
        let ran = as_user("jdoe", "srun -Q sh -c 'klist -s || echo none'").run();
        assert_eq!((ran.code, &*ran.stdout), (Some(0), "none\n"), "{ran:?}");
        assert_one_line(&sbatch("jdoe", "--hold", "true").1, cause);
    };
    runs_without("no ticket goes with this job: you have no Kerberos ticket");
    kinit("jdoe", "-F");
    runs_without("cannot be forwarded; run kinit -f");
    kinit("jdoe", "-f ann");
    runs_without("the ticket is ann's");
    kinit("jdoe", "-f -l 1s");
    wait_until("it expires", || as_user("jdoe", "klist -s").run().code != Some(0));
    runs_without("has expired");

    configure("require_ticket = true");
    for line in ["sbatch --wrap true", "srun true", "salloc true"] {
        let ran = as_user("jdoe", line).run();
        assert!(ran.code != Some(0) && ran.stderr.contains("jobs here need a ticket"), "{ran:?}");
    }
    assert_eq!(sh("squeue -h -t pending").ok().lines().count(), 4);
    sh("srun true").ok();

    kinit("jdoe", LASTING);
    let said = |flags: &str| sbatch("jdoe", &format!("--hold {flags}"), "true").1;
    wait_until("the keeper knows the partitions", || !said("-p long").is_empty());
    for flags in ["-t 25:00:00", "-t UNLIMITED", "-t 2:00:00 --begin=now+23hours", "-p long"] {
        assert_one_line(&said(flags), "may outlast your ticket's renew limit");
    }
    for flags in ["", "-t 23:00:00", "-p long -t 5"] {
        assert_eq!(said(flags), "", "{flags}");
    }
    for line in [
        "printf '#!/bin/sh\\n#SBATCH --time=3-0\\n' | sbatch --hold",
        "srun -t 3-0 true",
        "SALLOC_TIMELIMIT=3-0 salloc true",
    ] {
        assert!(as_user("jdoe", line).run().stderr.contains("may outlast"), "{line}");
    }
}

#[test]
#[ignore = "needs root"]
fn deposit_status_and_forget_reach_a_running_job_and_the_ticket_goes_after_the_last() {
    on_node(|| {
        let (_realm, _slurm) = (Realm::start(BRISK), Slurm::start());
        let tool = |verb: &str| as_user("jdoe", &format!("nsscache-krb {verb}")).run();
        kinit("jdoe", "-f -l 10s -r 14s");
        let (job, _) = sbatch("jdoe", "-w n1", STAY);
        wait_until_started(&job);
        wait_until("the renew limit ends it", || !has_ticket("n1", &job) && stored().is_empty());
        assert_one_line(&audit("destruction").join("\n"), "has expired");

        kinit("jdoe", LASTING);
        let none = tool("status");
        assert_eq!((none.code, &*none.stdout), (Some(1), "no ticket is held\n"));
        assert_one_line(&tool("deposit").stdout, "deposited: jdoe@TEST, valid until");
        wait_until("the job has the newer ticket", || has_ticket("n1", &job));
        let held = tool("status").stdout;
        assert_one_line(&held, "renewable until");
        kinit("jdoe", "-f -l 1h -r 2h");
        assert_one_line(&tool("deposit").stdout, "kept the earlier one");
        assert_eq!(tool("status").stdout, held);

        assert_eq!((tool("forget").stdout, stored()), ("forgotten\n".into(), "".into()));
        wait_until("the job has lost it", || !has_ticket("n1", &job));

        tool("deposit");
        release();
        wait_until("it goes after her last job", || stored().is_empty());
        assert_eq!(audit("destruction: uid 10001: no job is left").len(), 1);
    });
}

/// The KDC gives each renewal the life of the ticket before it.
#[test]
#[ignore = "needs root"]
fn a_ticket_that_is_handed_in_late_regains_its_whole_life() {
    on_node(|| {
        let _realm = Realm::start("");
        kinit("jdoe", "-f -l 20s -r 1h");
        let script = "end() { date -u +%s -d \"$1\"; }
            own=$(end \"$(klist | awk '/krbtgt/ { print $3, $4 }')\"); sleep 4
            held=$(end $(nsscache-krb deposit | sed 's/.*valid until \\([^,]*\\).*/\\1/'))
            test $held -ge $((own + 3))";
        as_user("jdoe", script).env("TZ", "UTC").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn the_newest_slurm_runs_the_plugin_that_was_built_for_it() {
    rig::newest_slurm::fetch();
    rig::newest_slurm::build_plugin();
    on_node(|| {
        let _realm = Realm::start("");
        rig::newest_slurm::install();
        rig::newest_slurm::install_plugin();
        let _slurm = Slurm::start();
        run_every_kind_of_job();
        as_user("jdoe", "nsscache-krb forget; kdestroy").ok();
        submit_with_tickets_that_will_not_do();
    });
}

/// Slurm's own plugin for cgroup v2 refuses a machine that also has v1, so slurmd is put where that would put a step.
#[test]
#[ignore = "needs root"]
fn the_program_that_attends_a_step_leaves_its_cgroup() {
    on_node(|| {
        let own = sh("mkdir /run/cgroup; mount -t cgroup2 none /run/cgroup; echo /run/cgroup$(sed -n s/^0:://p /proc/self/cgroup)").ok();
        let (_realm, mut slurm) = (Realm::start(""), Slurm::start());
        let scope = sh(&format!("mktemp -d {}/nsscache-test-XXXXXX", own.trim())).ok();
        let in_scope = |script: &str| sh(&format!("cd {}; {script}", scope.trim())).ok();
        let slurmd = slurm.slurmds[0].as_ref().unwrap().0.id();
        in_scope(&format!(
            "mkdir -p system job_1/step_0/slurm; echo {slurmd} >job_1/step_0/slurm/cgroup.procs"
        ));
        kinit("jdoe", LASTING);
        let (job, _) = sbatch("jdoe", "-w n1", &format!("klist -s; {STAY}"));
        wait_until_started(&job);
        let found = ["job_1/step_0/slurm", "system"].map(|it| {
            in_scope(&format!(
                "for it in $(cat {it}/cgroup.procs); do cat /proc/$it/comm || :; done"
            ))
        });
        release();
        output_once_completed(&job);
        wait_until_clean();
        slurm.slurmds[0] = None;
        wait_until("the cgroups are gone", || {
            sh(&format!("find {} -depth -type d -exec rmdir {{}} +", scope.trim())).run().code
                == Some(0)
        });
        assert!(
            found[0].contains("slurmstepd")
                && !found[0].contains("nsscache-krb")
                && found[1] == "nsscache-krb\n",
            "{found:?}"
        );
    });
}
