//! Following a ticket's path from this machine, and naming the fix where it breaks.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use nsscache_common::clock::now;
use nsscache_common::{count, shown};
use nsscache_krb_wire::{Reply, Request};
use nsscache_node::doctor::{Steps, Verdict};
use nsscache_node::system::timeout::output_within;

use crate::client::{Client, unexpected_reply, with_client};
use crate::config::Config;
use crate::log::one_line;
use crate::slurm;
use nsscache_kerberos::{Cache, Keytab, Ticket};

/// Kerberos usually allows five minutes, but renewals are timed by our own clock.
const MAX_SKEW_SECONDS: u64 = 60;

const SET_CLOCKS: &str = "run chrony or another NTP client here, on the keeper and on the KDC";

/// Returns the report, and whether no step has failed.
pub fn run(path: &Path) -> (String, bool) {
    let mut steps = Steps::default();
    match Config::read(path) {
        Ok(config) => {
            steps.ok("settings", one_line(&shown(path)));
            follow_ticket(&mut steps, &config);
            check_node(&mut steps, &config);
        }
        Err(error) => {
            let fix = "it needs at least `keeper = \"HOST:PORT\"`; see nsscache-krb(1)";
            add(&mut steps, "settings", Err(error), fix);
        }
    }
    let fix = "put `required /PATH/libnsscache_spank.so` in plugstack.conf, built for this release \
               of Slurm, with `program=PATH` if nsscache-krb is not in /usr/bin or /usr/local/bin";
    add(&mut steps, "plugin", plugin(), fix);
    let lines: String = steps.0.iter().map(|step| format!("{step}\n")).collect();
    let problems = steps.0.iter().filter(|step| step.verdict == Verdict::Fail).count();
    (lines + &count(problems, "problem"), problems == 0)
}

/// Adds a step with this outcome, and says whether it went well.
fn add(steps: &mut Steps, step: &'static str, outcome: Result<String>, fix: &str) -> bool {
    match &outcome {
        Ok(detail) => steps.ok(step, one_line(detail)),
        Err(error) => steps.fail(step, one_line(&format!("{error:#}")), fix),
    }
    outcome.is_ok()
}

/// Root authenticates as the machine, and anyone else with her own ticket.
fn identity(client: &Client) -> Result<(Cache<'_>, Ticket)> {
    if !geteuid().is_root() {
        return client.user();
    }
    let keytab = Keytab::read(&client.kerberos, &client.config.keytab)?;
    let keeper = client.config.keeper_principal(&client.kerberos)?;
    if client.node_principals(&keytab, None).is_ok() {
        client.node(None)
    } else {
        keytab.log_in(&keeper)
    }
}

fn follow_ticket(steps: &mut Steps, config: &Config) {
    if check_identity(steps, config) && check_kdc(steps, config).is_some() {
        check_keeper(steps, config);
    }
}

fn check_identity(steps: &mut Steps, config: &Config) -> bool {
    if geteuid().is_root() {
        let (keytab, keeper) = (shown(&config.keytab), &config.keeper.host);
        let fix = format!(
            "in kadmin, `ktadd -k {keytab} host/NAME` for a node, or nsscache/{keeper} for the \
             keeper; where jobs are only submitted, run doctor as a user"
        );
        return add(steps, "keytab", with_client(config, keys), &fix);
    }
    let ticket = with_client(config, |client| {
        let (_, ticket) = client.user()?;
        ensure!(ticket.is_forwardable, "your ticket cannot be forwarded");
        Ok(format!("{}; only root can check the keytab", ticket.client))
    });
    add(steps, "ticket", ticket, "run kinit -f")
}

fn check_kdc(steps: &mut Steps, config: &Config) -> Option<()> {
    let issued = with_client(config, |client| {
        let (_, ticket) = identity(client)?;
        let new = if geteuid().is_root() { ticket } else { ticket.forwarded(&client.kerberos)? };
        Ok((new.client.to_string(), new.starts.abs_diff(now())))
    });
    let fix = "start the KDC, or correct `kdc` in krb5.conf";
    let (name, skew) = issued.map_err(|error| add_failure(steps, "KDC", error, fix)).ok()?;
    steps.ok("KDC", one_line(&format!("it issues tickets to {name}")));
    check_clock(steps, skew, "the KDC's");
    Some(())
}

fn keys(client: &Client) -> Result<String> {
    let keytab = Keytab::read(&client.kerberos, &client.config.keytab)?;
    let keeper = client.config.keeper_principal(&client.kerberos)?;
    let of_keeper = keytab.keys.iter().any(|key| key.principal == keeper).then_some(keeper);
    let names = match (client.node_principals(&keytab, None).map(|mut it| it.remove(0)), of_keeper)
    {
        (Ok(host), Some(keeper)) => format!("{host} and {keeper}"),
        (Ok(one), None) | (Err(_), Some(one)) => one.to_string(),
        (Err(error), None) => return Err(error),
    };
    Ok(format!("{} has {names}", shown(&client.config.keytab)))
}

/// A cause that Kerberos names has its own step and fix, which replace the given ones.
fn add_failure(steps: &mut Steps, step: &'static str, error: anyhow::Error, fix: &str) {
    let cause = format!("{error:#}").to_lowercase();
    let new_key = "give it a new key with `ktadd` in kadmin";
    let new_principal = "in kadmin, `addprinc -randkey` it, and `ktadd` it";
    let known = [
        ("clock skew", "clock", SET_CLOCKS),
        ("not yet valid", "clock", SET_CLOCKS),
        ("not found in kerberos database", "KDC", new_principal),
        ("preauthentication failed", "keytab", new_key),
        ("password incorrect", "keytab", new_key),
        ("integrity check failed", "keytab", new_key),
        ("no suitable keys", "keytab", new_key),
        ("authentication failed:", "keeper", "give the keeper a new key with `ktadd` in kadmin"),
    ];
    let found = known.into_iter().find(|(words, ..)| cause.contains(words));
    let (_, step, fix) = found.unwrap_or(("", step, fix));
    add(steps, step, Err(error), fix);
}

fn check_clock(steps: &mut Steps, skew: u64, whose: &str) {
    match format!("{skew} s from {whose}") {
        detail if skew <= MAX_SKEW_SECONDS => steps.ok("clock", detail),
        detail => steps.fail("clock", detail, SET_CLOCKS),
    }
}

fn check_keeper(steps: &mut Steps, config: &Config) {
    let pong = with_client(config, |client| {
        let reply = client.ask(&identity(client)?.0, &Request::Ping)?;
        let Reply::Pong { time, problem, nodes } = reply else {
            return Err(unexpected_reply(&reply));
        };
        Ok((time.abs_diff(now()), problem, nodes))
    });
    let fix = "on its machine, `systemctl enable --now nsscache-krb-keeper`, and open its port";
    let (skew, problem, nodes) = match pong {
        Ok(pong) => pong,
        Err(error) => return add_failure(steps, "keeper", error, fix),
    };
    let outcome = problem.map_or(Ok(format!("{} answers", config.keeper)), |it| bail!(it));
    let fix = "on the keeper's machine, `sinfo` and `nsscachectl doctor USER` have to work";
    let can_serve = add(steps, "keeper", outcome, fix);
    check_clock(steps, skew, "the keeper's");
    if !nodes.is_empty() {
        steps.ok("node", one_line(&format!("Slurm knows this machine as {}", nodes.join(" and "))));
    } else if can_serve && geteuid().is_root() {
        let fix =
            "if jobs run here, put the domain of its host/NAME in `node_domains` on the keeper";
        steps.warn("node", "the keeper takes this machine for none of Slurm's", fix);
    }
}

fn check_node(steps: &mut Steps, config: &Config) {
    let (folder, draft) = (shown(&config.ticket_dir), tempfile::tempfile_in(&config.ticket_dir));
    let outcome = draft.map(|_| folder.clone()).context(folder);
    add(steps, "ticket_dir", outcome, "create it on a local disk, with mode 1777");
    if config.afs {
        let outcome = config.aklog().map(|path| shown(&path));
        add(steps, "aklog", outcome, "install openafs-krb5, or add its folder to aklog_dirs");
    }
}

/// Slurm itself is asked, since only it knows which files it reads and which plugins it takes.
fn plugin() -> Result<String> {
    let mut sbatch = Command::new("sbatch");
    sbatch.arg("--version").env("NSSCACHE_SPANK_PROBE", "1");
    let output = output_within(slurm::SHORT_TIMEOUT, &mut sbatch)?;
    let program = output.lines().find_map(|line| line.strip_prefix("nsscache-spank runs "));
    let program = program.context("Slurm does not load it")?;
    let version = output_within(slurm::SHORT_TIMEOUT, Command::new(program).arg("--version"))?;
    Ok(format!("Slurm loads it, and it runs {program}, which is {}", version.trim()))
}
