//! Slurm with its accounting on a node: munge, MariaDB, slurmdbd, slurmctld and one slurmd.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use crate::krb::wait_until;
use crate::{Background, Run, node, sh};

const SLURM_CONF: &str = "ClusterName=t
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=p Nodes=ALL Default=YES State=UP
";

const DBD_CONF: &str = "DbdHost=localhost
SlurmUser=root
PidFile=/run/slurm/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
";

const DATABASE: &str = "--no-defaults --user=root --datadir=/run/slurm/db --tmpdir=/run/slurm --innodb-log-file-size=16M";

pub const ENFORCED: &str = "AccountingStorageEnforce=associations,limits";

pub struct Accounting {
    /// In the order in which they are to end.
    _daemons: Vec<Background>,
}

impl Accounting {
    /// Takes further lines for `slurm.conf` and for `slurmdbd.conf`. It replaces any earlier one's data.
    pub fn start(settings: &str, dbd_settings: &str) -> Self {
        node::tmpfs("/sys/fs/cgroup", "mode=755");
        // With only 127.0.0.1, getaddrinfo takes the machine for one without IPv4.
        sh(&format!(
            "ip addr replace 127.0.0.2/8 dev lo; rm -rf /etc/slurm /run/slurm /run/munge
            mkdir -p /etc/slurm /run/slurm/state /run/slurm/spool /run/munge
            case $(slurmctld -V) in *22.05*) plugin=cgroup/v1 ;; *) plugin=disabled ;; esac
            echo CgroupPlugin=$plugin >/etc/slurm/cgroup.conf
            install -m 600 /dev/null /etc/slurm/slurmdbd.conf
            mungekey --create --keyfile /run/munge/key; mariadb-install-db {DATABASE} --skip-test-db"
        ))
        .ok();
        fs::write("/etc/slurm/slurm.conf", format!("{SLURM_CONF}{settings}\n")).unwrap();
        fs::write("/etc/slurm/slurmdbd.conf", format!("{DBD_CONF}{dbd_settings}\n")).unwrap();
        let mut daemons = Vec::new();
        let mut start = |line: &str, is_ready: &dyn Fn() -> bool| {
            let name = line.split(' ').next().unwrap();
            daemons
                .insert(0, sh(&format!("exec {line} >/run/slurm/{name}.log 2>&1")).in_background());
            wait_until(line, is_ready);
        };
        let (succeeds, listens) = (
            |it| sh(it).run().code == Some(0),
            |port| TcpStream::connect(("127.0.0.1", port)).is_ok(),
        );
        start("munged --foreground --force --key-file=/run/munge/key", &|| succeeds("munge -n"));
        let database = format!(
            "mariadbd {DATABASE} --skip-grant-tables --bind-address=127.0.0.1 --socket=/run/slurm/db.sock"
        );
        start(&database, &|| listens(3306));
        start("slurmdbd -D", &|| listens(6819) && succeeds("sacctmgr show cluster"));
        sacctmgr("add cluster t");
        start("slurmctld -D", &|| listens(6817));
        start("slurmd -D", &|| sh("sinfo -h -o %T").run().stdout == "idle\n");
        Self { _daemons: daemons }
    }
}

impl Drop for Accounting {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", sh("slurmctld -V; tail -n 8 /run/slurm/slurm*.log").run().stdout);
        }
    }
}

#[track_caller]
pub fn sacctmgr(words: &str) -> String {
    sh(&format!("sacctmgr -inP {words}")).ok()
}

/// By uid, since she may no longer resolve.
pub fn as_uid(uid: u32, script: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args([
        "--reuid",
        &uid.to_string(),
        "--regid",
        "10000",
        "--clear-groups",
        "sh",
        "-ec",
        script,
    ]);
    command.current_dir("/tmp");
    command
}

/// The job's id, or `None` if Slurm refuses it.
pub fn sbatch(uid: u32, flags: &str) -> Option<String> {
    let ran =
        as_uid(uid, &format!("sbatch --parsable -o /dev/null {flags} --wrap 'sleep 600'")).run();
    assert!(ran.code == Some(0) || ran.stderr.contains("submission failed"), "{ran:?}");
    (ran.code == Some(0)).then(|| ran.stdout.trim().into())
}

/// Such as `PENDING JobHeldAdmin`.
pub fn state_of(job: &str) -> String {
    sh(&format!("squeue -h -t all -o '%T %r' -j {job} | sort -u")).ok().trim().into()
}
