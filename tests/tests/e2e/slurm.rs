//! A job of a user who exists only in the cache, through real munge, slurmctld and slurmd.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rig::node::{self, on_node};
use rig::{Run, sh, wait_until};

use crate::machine::fill_etc;

const SLURM_CONF: &str = "\
ClusterName=t
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile=/run/slurm/slurmctld.log
SlurmdLogFile=/run/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
Prolog=/etc/slurm/prolog
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=500
PartitionName=p Nodes=ALL Default=YES State=UP AllowGroups=gpu
";

#[test]
#[ignore = "needs root"]
fn a_job_runs_as_the_caches_user_with_her_groups_and_home() {
    on_node(|| {
        node::install();
        fill_etc("")
            .write("group", "slurm-users:*:10000:\ngpu:*:10005:jdoe\nlab:*:10006:ann,jdoe\n");
        node::tmpfs("/sys/fs/cgroup", "mode=755");
        // With only 127.0.0.1, getaddrinfo takes the machine for one without IPv4.
        sh("ip addr add 127.0.0.2/8 dev lo
            mkdir -p /etc/slurm /run/slurm/state /run/slurm/spool /run/munge
            echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
            printf '#!/bin/sh\n/usr/local/bin/nsscachectl homes || true\n' >/etc/slurm/prolog; chmod 755 /etc/slurm/prolog
            mungekey --create --keyfile /run/munge/key")
        .ok();
        fs::write("/etc/slurm/slurm.conf", SLURM_CONF).unwrap();
        let start = |words: &[&str]| {
            Command::new(words[0])
                .args(&words[1..])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .in_background()
        };
        let _munged = start(&["munged", "--foreground", "--force", "--key-file=/run/munge/key"]);
        wait_until("munged answers", || sh("munge -n").run().code == Some(0));
        let _daemons = [start(&["slurmctld", "-D"]), start(&["slurmd", "-D"])];
        wait_until("the node is idle", || sh("sinfo -h -o %T").run().stdout == "idle\n");

        assert_eq!(sh("su - jdoe -c 'srun --mem=100 whoami'").ok(), "jdoe\n");
        assert_eq!(sh("su - jdoe -c 'srun --mem=100 id -Gn'").ok(), "slurm-users gpu lab\n");
        assert!(Path::new("/home/jdoe/.profile").exists() && !Path::new("/home/ann").exists());
        let outsider = sh("su - ann -c 'srun --mem=100 --immediate whoami'").run();
        assert!(outsider.stderr.contains("group not permitted"), "{outsider:?}");
    });
}
