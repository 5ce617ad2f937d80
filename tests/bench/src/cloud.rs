//! A site with only a cloud directory: the rig's mock of Entra ID, a feed, a node, and SSH by single sign-on.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::graph::{self, Tenant};
use rig::kube::{POLICY, write_policy};
use rig::nginx::{self, Nginx};
use rig::oidc::Provider;
use rig::ssh::Sshd;
use rig::sso::{self, Authority, HOME, SSH, on_laptop, sign_in};
use rig::{Run, node, sh, wait_until};
use serde_json::json;

use crate::contestant::Contestant::{Floor, Ours};
use crate::data::Directory;
use crate::report::print_rows;
use crate::sampling::{afresh_usage, timed};
use crate::work::Work::{AuthorityLine, EntraDelay, EntraMemory, EntraRequests, RenewalAdded};

const USERS: u32 = 100_000;
const ROUNDS: u32 = 7;

/// The default of `entra_delta_seconds`.
const INTERVAL: Duration = Duration::from_secs(5);

/// Graph's own, for a delta query.
const PAGE_SIZE: usize = 200;

pub fn run() {
    eprintln!("measuring Entra ID and SSH by single sign-on");
    node::install();
    node::tmpfs("/srv", "mode=755");
    let (tenant, issuer, _nginx) =
        (Tenant::start(), Provider::start(9001, &["rsa"]), Nginx::start());
    let ids = fill(&tenant);
    fs::write("/tmp/conf", graph::config().replace("= /etc/nsscache\n", "= /tmp/maps\n")).unwrap();
    let mut samples = vec![(EntraMemory, Ours, afresh_usage("nsscachectl sync -c /tmp/conf").1)];
    samples.push((EntraRequests, Ours, tenant.state().requests.len() as f64));
    let lines = |map: &str| {
        fs::read_to_string(format!("/tmp/maps/{map}.cache")).unwrap().lines().count() as u32
    };
    assert!(lines("passwd") == USERS && lines("group") >= USERS + USERS / 5);

    write_policy(&(issuer.entry("") + &sso::new_signing_key()));
    sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key").ok();
    let start = |words: String| {
        sh(&format!("exec nsscachectl {words}")).stdout(Stdio::null()).in_background()
    };
    let _sync = start(format!(
        "sync -c /tmp/conf --follow --feed /srv/feed --sign-key /tmp/key --policy {POLICY}"
    ));
    let pull = format!(
        "pull {} --ca-file {} --trust /tmp/key.pub --apply-policy",
        nginx::HTTPS,
        nginx::CA_FILE
    );
    wait_until("there is a feed", || {
        sh(&format!("sleep 1; nsscachectl {pull}")).run().code == Some(0)
    });
    let _pull = start(pull + " --every 1s");
    Sshd::configure("Include /etc/ssh/sshd_config.d/*.conf\n");
    sh("nsscachectl enable").ok();
    let (_sshd, _authority) = (Sshd::start(), Authority::start(&issuer));
    sso::set_up(&issuer);

    let admits = || on_laptop(&format!("{SSH} 127.0.0.1 true")).run().code == Some(0);
    for round in 0..ROUNDS {
        let user = format!("user{round}");
        sign_in("nsscache-ssh logout; nsscache-ssh login", &user);
        assert!(admits());
        // The last round's generation is through by then.
        sleep(INTERVAL * 2);
        let polls =
            || tenant.state().requests.iter().filter(|it| it.contains("/users/delta")).count();
        let before = polls();
        wait_until("it asks for changes", || polls() > before);
        // The worst case: the lock has just missed a round. The node's poll falls anywhere.
        let start = Instant::now();
        tenant.change(&ids[round as usize], json!({"accountEnabled": false}));
        wait_until("the node withholds her authority", || {
            sh(&format!("nsscache-authkeys {user}")).ok().is_empty()
        });
        samples.push((EntraDelay, Ours, (start.elapsed() - INTERVAL).as_nanos() as f64));
        assert!(!admits());
    }

    // `ssh -G` reads the settings, runs the check, and connects nowhere.
    let config = format!("{HOME}/.ssh/config");
    let time = |host| {
        let (nanos, settings) =
            timed(|| Command::new("ssh").args(["-G", "-F", &config, host]).env("HOME", HOME).ok());
        assert_eq!(settings.contains("key-cert.pub"), host != "other");
        nanos
    };
    sleep(INTERVAL * 2);
    samples.extend((0..200).map(|_| (RenewalAdded, Ours, time("127.0.0.1") - time("other"))));
    for number in (1000..USERS).step_by(100) {
        for (contestant, program) in
            [(Ours, "/usr/local/bin/nsscache-authkeys"), (Floor, "/bin/true")]
        {
            let (nanos, output) = timed(|| Command::new(program).arg(format!("user{number}")).ok());
            assert_eq!(output.starts_with("cert-authority"), contestant == Ours);
            samples.push((AuthorityLine, contestant, nanos));
        }
    }
    print_rows(USERS, samples);
}

/// The benchmark's usual users and groups. Gives the users' ids.
fn fill(tenant: &Tenant) -> Vec<String> {
    let (directory, ids) = (
        Directory::new(USERS),
        (0..USERS).map(|it| tenant.add_user(&format!("user{it}@example.org"))),
    );
    let ids = Vec::from_iter(ids);
    for number in 0..directory.groups() + 2 {
        let line = directory.line_of_group_text(number);
        let [name, _, _, members] = line.split(':').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let id = |name: &str| {
            &*ids[name.trim_start_matches(char::is_alphabetic).parse::<usize>().unwrap()]
        };
        tenant.add_group(name, &Vec::from_iter(members.split_terminator(',').map(id)));
    }
    tenant.state().page_size = PAGE_SIZE;
    ids
}
