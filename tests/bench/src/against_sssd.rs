//! A node of Active Directory that has just started, with SSSD and with us.

use std::fs;

use rig::domain::{self, Domain, Sssd as Daemon};
use rig::{Run, node, sh};

use crate::contestant::Contestant::{Ours, Sssd};
use crate::report::print_rows;
use crate::sampling::timed;
use crate::work::Work::{ColdId, ColdOwners, StartRequests};

const USERS: u32 = 2_000;
const NODES: u32 = 50;
const ROUNDS: u32 = 3;

pub fn run() {
    eprintln!("measuring a cold start beside SSSD");
    node::install();
    let mut domain = Domain::start(&domain::generated(USERS));
    drop(Daemon::start(""));
    sh("cd /tmp; nsscachectl import-sssd --out /tmp/imported; nsscachectl sync -c imported/nsscache.conf
        ssh-keygen -q -t ed25519 -N '' -f key; mkdir owned
        grep -i user /etc/passwd.cache | while IFS=: read -r _ _ uid gid _; do : >owned/$uid; chown $uid:$gid owned/$uid; done")
    .ok();
    let id = |number: u32| {
        let shown = sh("exec id \"$name\"")
            .env("name", domain::generated_name(number * 37 % USERS).to_lowercase())
            .ok();
        assert!(shown.contains("(team "), "{shown}");
    };
    let list = || {
        let listing = sh("exec ls -l /tmp/owned").ok();
        let owners = listing.lines().filter_map(|line| line.split_whitespace().nth(2));
        assert_eq!(owners.filter(|it| it.parse::<u32>().is_err()).count(), USERS as usize);
    };

    let mut samples = Vec::new();
    for round in 1..=ROUNDS {
        for (contestant, services) in [(Sssd, "files sss"), (Ours, "files cache")] {
            use_services(services);
            let restart = || (contestant == Sssd).then(|| Daemon::start(""));
            let daemon = restart();
            samples.push((ColdId, contestant, timed(|| id(round * 13)).0));
            drop(daemon);
            let _daemon = restart();
            samples.push((ColdOwners, contestant, timed(list).0));
        }
    }

    // At this level Samba logs each search.
    domain.restart("--debuglevel=5");
    let searches = || {
        String::from_utf8_lossy(&fs::read(domain::LOG).unwrap()).matches("LDAP Query: ").count()
            as f64
    };
    let start = searches();
    sh("cd /tmp; nsscachectl sync -c imported/nsscache.conf --feed /tmp/feed --sign-key key").ok();
    for number in 0..NODES {
        sh("rm -rf /etc/nsscache /etc/passwd.cache* /etc/group.cache*; nsscachectl pull /tmp/feed --trust /tmp/key.pub").ok();
        id(number);
    }
    let ours = searches() - start;
    use_services("files sss");
    for number in 0..NODES {
        let _daemon = Daemon::start("");
        id(number);
    }
    assert!(ours > 0.0);
    samples.extend([(StartRequests, Ours, ours), (StartRequests, Sssd, searches() - start - ours)]);
    print_rows(USERS, samples);
}

fn use_services(services: &str) {
    fs::write(
        "/etc/nsswitch.conf",
        format!("passwd: {services}\ngroup: {services}\nhosts: files dns\n"),
    )
    .unwrap();
}
