//! Following a ticket's path from this machine, and naming the fix where it breaks.

use std::fmt::{Display, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use nsscache_common::{count, shown};
use nsscache_krb_wire::{Reply, Request};

use crate::client::{Client, unexpected_reply, with_client};
use crate::config::Config;
use crate::kerberos::{Cache, Keytab, Ticket};
use crate::log::one_line;
use crate::slurm;
use crate::time::now;
use crate::timeout::output_within;

/// Kerberos usually bears five minutes, but renewals are timed by our own clock.
const MAX_SKEW_SECONDS: u64 = 60;

const SET_CLOCKS: &str = "run chrony or another NTP client here, on the keeper and on the KDC";

#[derive(Default)]
pub struct Report {
    pub text: String,
    pub problems: usize,
}

impl Report {
    fn line(&mut self, verdict: &str, step: &str, detail: impl Display, fix: Option<&str>) {
        let fix = fix.map(|fix| format!("{:18}fix: {fix}\n", "")).unwrap_or_default();
        let detail = one_line(&format!("{detail:#}"));
        let _ = write!(self.text, "{verdict:4}  {step:11} {detail}\n{fix}");
    }

    /// Says whether it went well.
    fn step(&mut self, step: &str, outcome: Result<String>, fix: &str) -> bool {
        match &outcome {
            Ok(detail) => self.line("ok", step, detail, None),
            Err(error) => self.line("FAIL", step, error, Some(fix)),
        }
        self.problems += usize::from(outcome.is_err());
        outcome.is_ok()
    }
}

pub fn examine(path: &Path) -> Report {
    let mut report = Report::default();
    match Config::read(path) {
        Ok(config) => {
            report.step("settings", Ok(shown(path)), "");
            follow_ticket(&mut report, &config);
            check_node(&mut report, &config);
        }
        Err(error) => {
            report.step(
                "settings",
                Err(error),
                "it needs at least `keeper = \"HOST:PORT\"`; see nsscache-krb(1)",
            );
        }
    }
    let fix = "put `required /PATH/libnsscache_spank.so` in plugstack.conf, built for this release \
               of Slurm, with `program=PATH` if nsscache-krb is not in /usr/bin or /usr/local/bin";
    report.step("plugin", plugin(), fix);
    report.text += &format!("{}\n", count(report.problems, "problem"));
    report
}

/// Root speaks as the machine, and anyone else as herself.
fn identity(client: &Client) -> Result<(Cache<'_>, Ticket)> {
    if !geteuid().is_root() {
        return client.user();
    }
    let keytab = Keytab::read(&client.kerberos, &client.config.keytab)?;
    let keeper = client.config.keeper_principal(&client.kerberos)?;
    client.log_in(&keytab, &client.host_principal(&keytab, None).unwrap_or(keeper))
}

fn follow_ticket(report: &mut Report, config: &Config) {
    let has_identity = if geteuid().is_root() {
        let fix = format!(
            "in kadmin, `ktadd -k {} host/NAME` for a node, or nsscache/{} for the keeper; \
             where jobs are only submitted, run doctor as a user",
            shown(&config.keytab),
            config.keeper.host
        );
        report.step("keytab", with_client(config, keys), &fix)
    } else {
        let ticket = with_client(config, |client| {
            let (_, ticket) = client.user()?;
            ensure!(ticket.is_forwardable, "your ticket cannot be forwarded");
            Ok(format!("{}; only root can check the keytab", ticket.client))
        });
        report.step("ticket", ticket, "run kinit -f")
    };
    if !has_identity {
        return;
    }
    let issued = with_client(config, |client| {
        let (_, ticket) = identity(client)?;
        let new = if geteuid().is_root() { ticket } else { ticket.forwarded(&client.kerberos)? };
        Ok((new.client.to_string(), new.starts.abs_diff(now())))
    });
    let (name, skew) = match issued {
        Ok(issued) => issued,
        Err(error) => {
            let (step, fix) =
                blame(&error).unwrap_or(("KDC", "start the KDC, or correct `kdc` in krb5.conf"));
            report.step(step, Err(error), fix);
            return;
        }
    };
    report.step("KDC", Ok(format!("it issues tickets to {name}")), "");
    report.step("clock", clock(skew, "the KDC's"), SET_CLOCKS);
    ping(report, config);
}

fn keys(client: &Client) -> Result<String> {
    let keytab = Keytab::read(&client.kerberos, &client.config.keytab)?;
    let keeper = client.config.keeper_principal(&client.kerberos)?;
    let of_keeper = keytab.keys.iter().any(|key| key.principal == keeper).then_some(keeper);
    let names = match (client.host_principal(&keytab, None), of_keeper) {
        (Ok(host), Some(keeper)) => format!("{host} and {keeper}"),
        (Ok(one), None) | (Err(_), Some(one)) => one.to_string(),
        (Err(error), None) => return Err(error),
    };
    Ok(format!("{} has {names}", shown(&client.config.keytab)))
}

/// The step and the fix for those causes that Kerberos names.
fn blame(error: &anyhow::Error) -> Option<(&'static str, &'static str)> {
    let (cause, new_key) =
        (format!("{error:#}").to_lowercase(), "give it a new key with `ktadd` in kadmin");
    let known = [
        ("clock skew", "clock", SET_CLOCKS),
        ("not yet valid", "clock", SET_CLOCKS),
        (
            "not found in kerberos database",
            "KDC",
            "in kadmin, `addprinc -randkey` it, and `ktadd` it",
        ),
        ("preauthentication failed", "keytab", new_key),
        ("password incorrect", "keytab", new_key),
        ("integrity check failed", "keytab", new_key),
        ("no suitable keys", "keytab", new_key),
        ("authentication failed:", "keeper", "give the keeper a new key with `ktadd` in kadmin"),
    ];
    known.into_iter().find(|(words, ..)| cause.contains(words)).map(|(_, step, fix)| (step, fix))
}

fn clock(skew: u64, whose: &str) -> Result<String> {
    ensure!(skew <= MAX_SKEW_SECONDS, "{skew} s from {whose}");
    Ok(format!("{skew} s from {whose}"))
}

fn ping(report: &mut Report, config: &Config) {
    let pong = with_client(config, |client| {
        let reply = client.ask(&identity(client)?.0, &Request::Ping)?;
        let Reply::Pong { time, problem, nodes } = reply else {
            return Err(unexpected_reply(&reply));
        };
        Ok((time.abs_diff(now()), problem, nodes))
    });
    let (skew, problem, nodes) = match pong {
        Ok(pong) => pong,
        Err(error) => {
            let start =
                "on its machine, `systemctl enable --now nsscache-krb-keeper`, and open its port";
            let (step, fix) = blame(&error).unwrap_or(("keeper", start));
            report.step(step, Err(error), fix);
            return;
        }
    };
    let outcome = problem.map_or(Ok(format!("{} answers", config.keeper)), |it| bail!(it));
    let fix = "on the keeper's machine, `sinfo` and `nsscachectl doctor USER` have to work";
    let is_well = report.step("keeper", outcome, fix);
    report.step("clock", clock(skew, "the keeper's"), SET_CLOCKS);
    if !nodes.is_empty() {
        report.step("node", Ok(format!("Slurm knows this machine as {}", nodes.join(" and "))), "");
    } else if is_well && geteuid().is_root() {
        let fix =
            "if jobs run here, put the domain of its host/NAME in `node_domains` on the keeper";
        report.line("warn", "node", "the keeper takes this machine for none of Slurm's", Some(fix));
    }
}

fn check_node(report: &mut Report, config: &Config) {
    let (folder, draft) = (shown(&config.ticket_dir), tempfile::tempfile_in(&config.ticket_dir));
    let outcome = draft.map(|_| folder.clone()).context(folder);
    report.step("ticket_dir", outcome, "create it on a local disk, with mode 1777");
    if config.afs {
        let outcome = config.aklog().map(|path| shown(&path));
        report.step("aklog", outcome, "install openafs-krb5, or add its folder to aklog_dirs");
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
