//! A KDC, the ticket keeper, slurmctld and two Slurm nodes, all on one throwaway node.
//!
//! Each slurmd has its own host name, keytab, `/tmp` and records. The rest is shared.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::{Background, Ran, Run, Site, built, node, sh};

pub const NODES: [&str; 2] = ["n1", "n2"];
pub const PLUGIN: &str = "required /usr/local/lib/nsscache/libnsscache_spank.so";
pub const KEEPER: &str = "127.0.0.1:7749";

pub const PASSWD: &str =
    "jdoe:x:10001:10000::/home/jdoe:/bin/sh\nann:x:10002:10000::/home/ann:/bin/sh\n";
pub const SHADOW: &str = "jdoe:*:::::::\nann:*:::::::\n";

/// With the usual skew of five minutes, a ticket that has expired would go on working.
const KRB5_CONF: &str = "[libdefaults]
default_realm = TEST
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = \"\"
rdns = false
clockskew = 2
default_ccache_name = FILE:/home/%{username}/.ticket
[realms]
TEST = {
kdc = 127.0.0.1
database_name = /run/kdc/db
key_stash_file = /run/kdc/stash
max_life = 5000d
max_renewable_life = 30d
}
";

const SLURM_CONF: &str = "ClusterName=t
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdLogFile=/run/slurm/%n.log
SlurmctldLogFile=/run/slurm/slurmctld.log
PlugStackConfig=/etc/slurm/plugstack.conf
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
AuthInfo=cred_expire=5
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=n1 NodeAddr=127.0.0.1 Port=17001 CPUs=4
NodeName=n2 NodeAddr=127.0.0.1 Port=17002 CPUs=4
PartitionName=p Nodes=ALL Default=YES State=UP
PartitionName=long Nodes=ALL DefaultTime=2-0 State=UP
";

/// Asking Slurm without a pause would starve the jobs, whose tickets live for seconds.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    crate::wait_until(what, || {
        let is_so = holds();
        if !is_so {
            sleep(Duration::from_millis(100));
        }
        is_so
    });
}

/// The KDC and the keeper, with the users jdoe and ann.
pub struct Realm {
    pub kdc: Option<Background>,
    pub keeper: Option<Background>,
    pub maps: Site,
}

impl Realm {
    pub fn start(settings: &str) -> Self {
        node::install();
        built::make_with_programs("install-krb").ok();
        let maps = Site::on_node("/etc");
        maps.write("passwd", PASSWD);
        maps.write("shadow", SHADOW);
        maps.write("group", "lab:*:10000:\n");
        fs::write("/etc/krb5.conf", KRB5_CONF).unwrap();
        // With only 127.0.0.1, getaddrinfo takes the machine for one without IPv4.
        sh("ip addr replace 127.0.0.2/8 dev lo; echo '127.0.0.1 ctl.cluster.test n1 n2 machine-n1 machine-n2' >>/etc/hosts
            for user in jdoe ann; do install -d -o $user -g lab /home/$user; done
            rm -rf /etc/krb5kdc/kdc.conf /etc/krb5.keytab /etc/slurm /var/lib/nsscache-krb
            mkdir /run/kdc /etc/slurm; kdb5_util create -s -P master
            for user in jdoe ann stranger jdoe/admin; do kadmin.local addprinc -pw pw $user; done")
        .ok();
        add_key("nsscache/ctl.cluster.test", "/etc/krb5.keytab");
        configure(settings);
        let mut realm = Self { kdc: None, keeper: None, maps };
        realm.start_kdc();
        realm.start_keeper();
        realm
    }

    pub fn start_kdc(&mut self) {
        self.kdc = Some(sh("exec krb5kdc -n 2>/dev/null").in_background());
        wait_until("the KDC listens", || TcpStream::connect("127.0.0.1:88").is_ok());
    }

    /// Kills the one that runs.
    pub fn start_keeper(&mut self) {
        self.keeper = None;
        // A failure to bind starts with the same words.
        let starts = || audit("listening").iter().filter(|line| line.contains(" as ")).count();
        let before = starts();
        self.keeper = Some(sh("exec nsscache-krb keeper 2>>/run/audit").in_background());
        wait_until("the keeper listens", || starts() > before);
    }
}

impl Drop for Realm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let ended = self.keeper.as_mut().map(|keeper| keeper.0.try_wait());
            let log = fs::read_to_string("/run/audit").unwrap_or_default();
            eprintln!("the keeper's end: {ended:?}\n{log}");
        }
    }
}

pub fn configure(settings: &str) {
    let text = format!("keeper = \"ctl.cluster.test:7749\"\n{settings}\n");
    fs::write("/etc/nsscache-krb.new", text).unwrap();
    fs::rename("/etc/nsscache-krb.new", "/etc/nsscache-krb.toml").unwrap();
}

pub fn add_key(principal: &str, keytab: &str) {
    sh(&format!(
        "kadmin.local addprinc -randkey {principal}; kadmin.local ktadd -k {keytab} {principal}"
    ))
    .ok();
}

/// The keeper's lines that start like this, after their time.
pub fn audit(start: &str) -> Vec<String> {
    let text = fs::read_to_string("/run/audit").unwrap_or_default();
    let lines = text.lines().filter_map(|line| Some(line.split_once(' ')?.1));
    lines.filter(|line| line.starts_with(start)).map(String::from).collect()
}

/// In her home, on the machine where she submits.
pub fn as_user(user: &str, script: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--reuid", user, "--regid", "lab", "--clear-groups", "sh", "-ec", script]);
    command.current_dir(format!("/home/{user}")).env("HOME", format!("/home/{user}"));
    command
}

pub fn kinit(user: &str, flags: &str) {
    as_user(user, &format!("kdestroy -q; echo pw | kinit {flags}")).ok();
}

pub struct Slurm {
    pub slurmds: [Option<Background>; 2],
    _others: [Background; 2],
}

impl Slurm {
    pub fn start() -> Self {
        node::tmpfs("/sys/fs/cgroup", "mode=755");
        fs::write("/etc/slurm/slurm.conf", SLURM_CONF).unwrap();
        use_plugin(PLUGIN);
        sh("mkdir -p /run/slurm/state /run/munge /run/nsscache-krb
            case $(slurmctld -V) in *22.05*) plugin=cgroup/v1 ;; *) plugin=disabled ;; esac
            echo CgroupPlugin=$plugin >/etc/slurm/cgroup.conf
            mungekey --create --keyfile /run/munge/key")
        .ok();
        for name in NODES {
            sh("mkdir -p /run/slurm/$1 /run/$1/records; mkdir -m 1777 /run/$1/tmp")
                .args(["sh", name])
                .ok();
            add_key(&format!("host/{name}.cluster.test"), &format!("/run/{name}/keytab"));
        }
        let munged = quietly(sh("exec munged --foreground --force --key-file=/run/munge/key"));
        wait_until("munged answers", || sh("munge -n").run().code == Some(0));
        let slurmctld = quietly(sh("exec slurmctld -D"));
        wait_until("slurmctld listens", || TcpStream::connect("127.0.0.1:6817").is_ok());
        let slurmds = NODES.map(|name| Some(start_slurmd(name)));
        wait_until_idle();
        Self { slurmds, _others: [munged, slurmctld] }
    }
}

pub fn use_plugin(line: &str) {
    fs::write("/etc/slurm/plugstack.conf", format!("{line}\n")).unwrap();
}

pub fn start_slurmd(name: &str) -> Background {
    quietly(on(name, &format!("exec slurmd -D -N {name}")))
}

/// As root on one of the Slurm nodes.
pub fn on(name: &str, script: &str) -> Command {
    let script = format!(
        "hostname machine-{name}; mount --bind /run/{name}/tmp /tmp
         mount --bind /run/{name}/records /run/nsscache-krb
         mount --bind /run/{name}/keytab /etc/krb5.keytab; {script}"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "--uts", "sh", "-ec", &script]);
    command
}

/// No job runs, and no node is drained.
pub fn wait_until_idle() {
    wait_until("both nodes are idle", || sh("sinfo -h -p p -o '%T %D'").run().stdout == "idle 2\n");
}

/// Gives the job's id and what sbatch has said. The script's output goes to `ID.out` in her home.
pub fn sbatch(user: &str, flags: &str, script: &str) -> (String, String) {
    let line = format!("sbatch --parsable -o %j.out {flags} --wrap \"set -e; $script\"");
    let Ran { code, stdout, stderr } = as_user(user, &line).env("script", script).run();
    assert_eq!(code, Some(0), "{stderr}");
    (stdout.trim().into(), stderr)
}

fn quietly(mut command: Command) -> Background {
    command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).in_background()
}
