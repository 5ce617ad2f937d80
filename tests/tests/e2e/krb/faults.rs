//! A keeper, KDC, slurmd or program that is down.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use super::*;

#[test]
#[ignore = "needs root"]
fn jobs_run_and_keep_their_own_endings_whatever_is_down() {
    on_node(|| {
        let (mut realm, _slurm) = (Realm::start(BRISK), Slurm::start());
        kinit("jdoe", LASTING);
        let outage = |cause: &str, recover: &mut dyn FnMut()| {
            let (bad, said) = sbatch("jdoe", "", "exit 3");
            assert_one_line(&said, cause);
            let until_back = "echo started; until klist -s; do sleep 0.2; done";
            let (good, _) = sbatch("jdoe", "", until_back);
            assert_eq!(ending(&bad), "FAILED");
            assert_one_line(&output(&bad), "no Kerberos ticket yet");
            wait_until_started(&good);
            recover();
            as_user("jdoe", "nsscache-krb deposit").ok();
            output_once_completed(&good);
            wait_until_idle();
        };

        realm.keeper = None;
        outage("the keeper at ctl.cluster.test:7749: Connection refused", &mut || {
            realm.start_keeper()
        });
        realm.kdc = None;
        outage("Cannot contact any KDC", &mut || realm.start_kdc());
        // A server that is stopped takes connections, and never answers.
        for (server, cause) in
            [(&realm.keeper, "the keeper at"), (&realm.kdc, "the KDC gave no answer in 4 s")]
        {
            let server = server.as_ref().unwrap();
            server.signal(SIGSTOP);
            outage(cause, &mut || server.signal(SIGCONT));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_running_job_keeps_its_ticket_through_an_outage_and_gets_a_new_one_after_it() {
    on_node(|| {
        let (mut realm, _slurm) = (Realm::start(BRISK), Slurm::start());
        let syslog = crate::machine::Syslog::listen();
        kinit("jdoe", LASTING);
        let (job, _) = sbatch("jdoe", "-w n1", STAY);
        wait_until_started(&job);
        let content = || sh("cksum /run/n1/tmp/krb5cc_*").ok();

        realm.keeper = None;
        let mut lines = Vec::new();
        wait_until("the node has noticed", || {
            lines.extend(syslog.lines_of("nsscache-krb"));
            lines.concat().contains(&format!("job {job}: the keeper at"))
        });
        assert!(lines.iter().any(|line| line.starts_with("<85>deposit: uid 10001")), "{lines:?}");
        let old = content();
        assert!(has_ticket("n1", &job));
        realm.start_keeper();
        wait_until("it has a new ticket", || content() != old && has_ticket("n1", &job));
    });
}

#[test]
#[ignore = "needs root"]
fn a_broken_set_up_drains_no_node_and_a_required_ticket_fails_the_job_alone() {
    on_node(|| {
        let (mut realm, _slurm) = (Realm::start(""), Slurm::start());
        kinit("jdoe", LASTING);
        let still_runs = |cause: &str| {
            let (job, _) = sbatch("jdoe", "", "echo ran; exit 3");
            assert_eq!(ending(&job), "FAILED");
            assert!(
                output(&job).contains(cause) && output(&job).ends_with("ran\n"),
                "{}",
                output(&job)
            );
            wait_until_idle();
        };
        for (words, cause) in [
            ("program=/nowhere", "/nowhere: No such file"),
            ("program=/bin/false", "without an answer"),
            ("config=/nowhere", "/nowhere: No such file"),
            ("progam=/x", "is not program=/PATH"),
        ] {
            use_plugin(&format!("{PLUGIN} {words}"));
            still_runs(cause);
        }
        sh("mv /usr/local/bin/nsscache-krb /usr/local/sbin").ok();
        use_plugin(&format!("{PLUGIN} program=/usr/local/sbin/nsscache-krb"));
        configure("ticket_dir = '/nowhere'");
        still_runs("writing /nowhere/krb5cc_10001_");

        configure("require_ticket = true");
        let (job, _) = sbatch("jdoe", "--hold", "echo ran");
        realm.keeper = None;
        sh(&format!("scontrol release {job}")).ok();
        assert_eq!(ending(&job), "FAILED");
        assert!(output(&job).contains("Connection refused") && !output(&job).contains("ran\n"));
        wait_until_idle();
        wait_until_clean();
    });
}

#[test]
#[ignore = "needs root"]
fn the_file_goes_with_its_job_even_after_a_crash() {
    on_node(|| {
        let (_realm, mut slurm) = (Realm::start(BRISK), Slurm::start());
        kinit("jdoe", LASTING);
        let (staying, _) = sbatch("jdoe", "-w n1", "echo started; sleep 600");
        let (leaving, _) = sbatch("jdoe", "-w n1", STAY);
        let mut srun =
            as_user("jdoe", &format!("srun -w n1 -o step.out sh -c '{STAY}'")).in_background();
        [&staying, &leaving, "step"].into_iter().for_each(wait_until_started);
        assert_eq!(files_on("n1").len(), 3);

        slurm.slurmds[0] = None;
        release();
        srun.0.wait().unwrap();
        wait_until("a batch job needs no slurmd", || !has_ticket("n1", &leaving));
        // What a reboot would leave, and a file of sshd's.
        sh("cd /run/n1/tmp; touch krb5cc_10001_77_0123456789abcdef krb5cc_10001_Ab3dEf9h1J").ok();
        slurm.slurmds[0] = Some(start_slurmd("n1"));
        wait_until("the rest is swept", || files_on("n1").len() == 2);
        assert!(has_ticket("n1", &staying));
        sh("rm /run/n1/tmp/krb5cc_10001_Ab3dEf9h1J").ok();

        // Its slurmstepd and our helper die without a word.
        let kill = format!(
            "kill -9 $(grep -lasE 'slurmstep[d]: .{staying}[.]batch|--jo[b]={staying}.--uid' /proc/[0-9]*/cmdline | cut -d/ -f3)"
        );
        sh(&kill).ok();
        assert_eq!(files_on("n1").len(), 1);
        sh(&format!("scancel {staying}")).ok();
        wait_until_clean();
    });
}
