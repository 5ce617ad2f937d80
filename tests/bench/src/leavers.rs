//! From a change in a real slapd to a cut connection and to Slurm, and what `nsscachectl slurm` costs.
//!
//! The node pulls each second from nginx. Slurm is this machine's, with slurmdbd and MariaDB.

use std::fs;
use std::ops::Range;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::accounting::{Accounting, ENFORCED, sacctmgr, sbatch};
use rig::nginx::{self, Nginx};
use rig::slapd::{SUFFIX, SYNCPROV, Slapd, TREE};
use rig::ssh::{Connection, KeyPair, Sshd};
use rig::{Background, Run, node, sh, wait_until};

use crate::contestant::Contestant::{Floor, Ours};
use crate::feed::phase;
use crate::report::print_rows;
use crate::sampling::timed;
use crate::work::Work::{SbatchAccepts, SbatchRefuses, SessionCut, SlurmFirstRun, SlurmQuietRun};

const USERS: u32 = 10_000;
const ACCOUNTS: u32 = 500;
const FIRST_UID: u32 = 100_000;
const ROUNDS: u32 = 5;

pub fn run() {
    eprintln!("measuring leavers and Slurm's accounts");
    node::install();
    node::tmpfs("/srv", "mode=755");
    let key = KeyPair::new("all");
    let (slapd, nginx) = (
        Slapd::start(&directory(&key), &format!("sizelimit unlimited\n{SYNCPROV}")),
        Nginx::start(),
    );
    let _services = start_feed(&slapd);
    Sshd::configure("Include /etc/ssh/sshd_config.d/*.conf\n");
    sh("nsscachectl enable").ok();
    let _sshd = Sshd::start();

    // Each starts from an empty database.
    let slurm = Accounting::start(ENFORCED, "");
    fs::write("/tmp/load.cfg", load_file()).unwrap();
    let mut samples = vec![(SlurmFirstRun, Floor, timed(|| sacctmgr("load file=/tmp/load.cfg")).0)];
    let associations = || sacctmgr("show assoc format=user,account").lines().count();
    let expected = associations();
    drop(slurm);
    let _slurm = Accounting::start(ENFORCED, "");
    samples.push((SlurmFirstRun, Ours, timed(|| sh("nsscachectl slurm").ok()).0));
    assert!(associations() == expected && expected > USERS as usize);

    let follower = sh("exec nsscachectl slurm --follow").stdout(Stdio::null()).in_background();
    for round in 0..ROUNDS {
        let start_at_phase = |change: String| {
            // The follower's looks after the last change have thinned out by then.
            sleep(Duration::from_secs(8));
            nginx.wait_for_a_request();
            sleep(phase(round, ROUNDS));
            let start = Instant::now();
            slapd.modify(&change);
            move || start.elapsed().as_nanos() as f64
        };
        let mut connection = Connection::shell(&name(round), &key, "");
        assert!(can_submit(round) && !can_submit(USERS + round));
        let elapsed = start_at_phase(format!(
            "dn: uid={},ou=users,{SUFFIX}\nchangetype: modify\nadd: description\ndescription: true\n",
            name(round)
        ));
        connection.wait_for_cut();
        samples.push((SessionCut, Ours, elapsed()));
        wait_until("sbatch refuses her", || !can_submit(round));
        samples.push((SbatchRefuses, Ours, elapsed()));
        let elapsed = start_at_phase(format!(
            "dn: cn=proj-0,ou=groups,{SUFFIX}\nchangetype: modify\nadd: memberUid\nmemberUid: {}\n",
            name(USERS + round)
        ));
        wait_until("sbatch accepts the newcomer", || can_submit(USERS + round));
        samples.push((SbatchAccepts, Ours, elapsed()));
    }
    drop(follower);

    sh("nsscachectl slurm").ok();
    let writes =
        || sacctmgr("show transactions") + &sh("stat -c %y /var/lib/nsscache/slurm-1.json").ok();
    let before = writes();
    for _ in 0..ROUNDS {
        samples.push((SlurmQuietRun, Floor, timed(|| sh("sacctmgr show assoc").ok()).0));
        samples.push((SlurmQuietRun, Ours, timed(|| sh("nsscachectl slurm").ok()).0));
    }
    assert!(writes() == before, "a run with nothing to do has written");
    print_rows(USERS, samples);
}

fn name(user: u32) -> String {
    format!("user{user}")
}

fn members(account: u32) -> Range<u32> {
    account * USERS / ACCOUNTS..(account + 1) * USERS / ACCOUNTS
}

fn can_submit(user: u32) -> bool {
    sleep(Duration::from_millis(50));
    sbatch(FIRST_UID + user, "-H").is_some()
}

/// Each user is in one group, but for a newcomer for each round.
fn directory(key: &KeyPair) -> String {
    let key = key.line();
    let users = (0..USERS + ROUNDS).map(|user| {
        let (name, uid) = (name(user), FIRST_UID + user);
        format!(
            "dn: uid={name},ou=users,{SUFFIX}\nobjectClass: account\nobjectClass: posixAccount\nobjectClass: ldapPublicKey\n\
             uid: {name}\ncn: {name}\nuidNumber: {uid}\ngidNumber: 10000\nhomeDirectory: /tmp\nloginShell: /bin/sh\nsshPublicKey: {key}\n\n"
        )
    });
    let groups = (0..ACCOUNTS).map(|account| {
        let members = String::from_iter(members(account).map(|it| format!("memberUid: {}\n", name(it))));
        format!("dn: cn=proj-{account},ou=groups,{SUFFIX}\nobjectClass: posixGroup\ncn: proj-{account}\ngidNumber: {}\n{members}\n", 20_000 + account)
    });
    [TREE.into()].into_iter().chain(users).chain(groups).collect()
}

fn load_file() -> String {
    let accounts = (0..ACCOUNTS).map(|it| format!("Account - 'proj-{it}'\n"));
    let users = (0..ACCOUNTS).map(|account| {
        let users = members(account)
            .map(|it| format!("User - '{}':DefaultAccount='proj-{account}'\n", name(it)));
        format!("Parent - 'proj-{account}'\n{}", String::from_iter(users))
    });
    let head = "Cluster - 't'\nParent - 'root'\nAccount - 'research'\nParent - 'research'\n";
    [head.into()].into_iter().chain(accounts).chain(users).collect()
}

fn start_feed(slapd: &Slapd) -> [Background; 2] {
    let config = Slapd::config(&slapd.uri).replace("/etc/nsscache", "/tmp/maps")
        + "ldap_attr_nsaccountlock = description\n";
    fs::write("/tmp/conf", config).unwrap();
    sh("cd /tmp; ssh-keygen -q -t ed25519 -N '' -f key; mkdir policy
        echo \"slurm_account = [{group = 'proj-*', parent = 'research'}]\" >policy/site.toml")
    .ok();
    let start = |words: &str, sign: &str| {
        let service =
            sh(&format!("cd /tmp; exec nsscachectl {words}")).stdout(Stdio::null()).in_background();
        wait_until(sign, || fs::exists(sign).unwrap());
        service
    };
    let pull = format!(
        "pull {} --ca-file {} --trust key.pub --apply-policy --every 1s",
        nginx::HTTPS,
        nginx::CA_FILE
    );
    [
        start(
            "sync --follow -c conf --feed /srv/feed --sign-key key --policy policy",
            "/tmp/maps/.nsscache-sync",
        ),
        start(&pull, "/etc/nsscache/sshkey.cache.idx"),
    ]
}
