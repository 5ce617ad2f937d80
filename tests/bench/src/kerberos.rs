//! What the Kerberos plugin costs a job, with a real KDC and two Slurm nodes.

use std::fs;
use std::path::Path;

use rig::krb::{self, PASSWD, PLUGIN, Realm, SHADOW, Slurm, as_user, audit};
use rig::{Run, sh};

use crate::contestant::Contestant::{Floor, Ours};
use crate::data::Directory;
use crate::report::print_rows;
use crate::sampling::timed;
use crate::work::Work::{ArrayDeposits, Srun, SrunAdded};

const USERS: u32 = 100_000;
const TASKS: usize = 1_000;

pub fn run(rounds: usize) {
    eprintln!("measuring the Kerberos plugin");
    let realm = Realm::start("");
    Directory::new(USERS).write(Path::new("/etc"));
    for (map, ours) in [("passwd", PASSWD), ("shadow", SHADOW), ("group", "lab:*:10000:\n")] {
        realm.maps.write(map, fs::read_to_string(realm.maps.text(map)).unwrap() + ours);
    }
    sh("nsscachectl index").ok();
    let _slurm = Slurm::start();
    krb::kinit("jdoe", "-f -l 10h -r 7d");

    let mut samples = Vec::new();
    for _ in 0..rounds * 3 {
        let (without, with) = (srun("", 0), srun(PLUGIN, 1));
        samples.extend([
            (Srun, Floor, without),
            (Srun, Ours, with),
            (SrunAdded, Ours, with - without),
        ]);
    }
    samples.push((ArrayDeposits, Ours, array()));
    print_rows(USERS, samples);
}

/// srun and slurmstepd both read `plugstack.conf` anew.
fn srun(plugstack: &str, tickets: usize) -> f64 {
    krb::use_plugin(plugstack);
    krb::wait_until_idle();
    let tally = || ["deposit", "hand-out"].map(|kind| audit(kind).len());
    let (before, mut srun) = (tally(), as_user("jdoe", "exec srun true"));
    let (nanos, ran) = timed(|| srun.run());
    assert_eq!((ran.code, &*ran.stderr, tally()), (Some(0), "", before.map(|it| it + tickets)));
    nanos
}

/// Every task runs, and finds a ticket.
fn array() -> f64 {
    let before = audit("deposit").len();
    krb::sbatch("jdoe", &format!("--wait --array=1-{TASKS} -o /dev/null"), "klist -s; echo >>good");
    assert_eq!(fs::read("/home/jdoe/good").unwrap().len(), TASKS);
    (audit("deposit").len() - before) as f64
}
