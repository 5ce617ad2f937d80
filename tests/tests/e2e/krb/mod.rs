//! Tickets that follow a job, through a real KDC, slurmctld and two slurmds.

mod afs;
mod faults;
mod jobs;
mod safety;
mod setup;

use std::fs;

use rig::krb::*;
use rig::node::on_node;
use rig::{Background, Run, sh};

const BRISK: &str = "check_interval = '2s'\nrenew_margin = '10m'";

/// For a test in which the ticket's own times play no part.
const LASTING: &str = "-f -l 1h -r 1d";

/// A script that stays until `release` is called.
const STAY: &str = "echo started; until [ -e /run/released ]; do sleep 0.2; done";

/// A script that authenticates to `start_service`.
const AUTHENTICATE: &str = "gss-client -port 4444 127.0.0.1 lab@service.test hello >/dev/null";

fn release() {
    fs::write("/run/released", "").unwrap();
}

/// MIT's own sample of a GSSAPI server.
fn start_service() -> Background {
    add_key("lab/service.test", "/run/service.keytab");
    let line = "exec stdbuf -oL gss-server -port 4444 -keytab /run/service.keytab lab@service.test";
    let server = sh(&format!("{line} >/run/service.log 2>&1")).in_background();
    wait_until("the service listens", || sh("ss -Hltn sport 4444").ok().contains("4444"));
    server
}

fn accepted_by_service() -> usize {
    fs::read_to_string("/run/service.log").unwrap().matches("connection: \"jdoe@TEST\"").count()
}

fn output(job: &str) -> String {
    sh(&format!("cat /home/*/{job}.out")).run().stdout
}

fn wait_until_started(job: &str) {
    wait_until("the job starts", || output(job).contains("started\n"));
}

/// Its last state.
fn ending(job: &str) -> String {
    let state = || sh(&format!("squeue -h -t all -o %T -j {job}")).ok().trim().to_owned();
    wait_until("the job ends", || !["PENDING", "RUNNING", "COMPLETING"].contains(&&*state()));
    state()
}

#[track_caller]
fn output_once_completed(job: &str) -> String {
    assert_eq!(ending(job), "COMPLETED", "{}\n{:#?}", output(job), audit(""));
    output(job)
}

fn files_on(node: &str) -> Vec<String> {
    sh(&format!("find /run/{node}/tmp -mindepth 1"))
        .run()
        .stdout
        .lines()
        .map(String::from)
        .collect()
}

fn has_ticket(node: &str, job: &str) -> bool {
    sh(&format!("klist -s -c /run/{node}/tmp/krb5cc_*_{job}_*")).run().code == Some(0)
}

fn stored() -> String {
    sh("ls -A /var/lib/nsscache-krb").ok()
}

fn wait_until_clean() {
    wait_until("no file, record or helper is left", || {
        let left = "find /run/n?/tmp /run/n?/records -mindepth 1; grep -la 'hoo[k].step' /proc/[0-9]*/cmdline";
        sh(left).run().stdout.is_empty()
    });
}

#[track_caller]
fn assert_one_line(text: &str, words: &str) {
    assert!(text.lines().count() == 1 && text.contains(words), "no {words:?} alone in {text:?}");
}
