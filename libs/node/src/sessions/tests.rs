use super::choice::{Choice, Chooser};
use super::process::{Container, Process, Processes};

const HER: u32 = 5001;
const BOB: u32 = 5002;

/// Each line is a process: pid, parent, session, uid, name, and words for what else holds.
fn processes(table: &str) -> Processes {
    let process = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        let (number, has) = (|at: usize| words[at].parse().unwrap(), |it| words[5..].contains(&it));
        let (pid, uid): (i32, u32) = (number(0), words[3].parse().unwrap());
        let process = Process {
            pid,
            start: pid.unsigned_abs().into(),
            parent: number(1),
            session: number(2),
            uid,
            saved_uid: if has("setuid") { HER } else { uid },
            name: words[4].into(),
            login_uid: has("her").then_some(HER).or(has("bob").then_some(BOB)),
            slice: has("scope").then_some(HER),
            container: has("cgroup")
                .then_some(Container::Cgroup)
                .or((has("contained") || has("userns") || has("bobs"))
                    .then_some(Container::Namespace)),
            owner: has("userns").then_some(HER).or(has("bobs").then_some(BOB)),
            first_mount: Some(u32::from(has("neighbour"))),
            ..Process::default()
        };
        (pid, process)
    };
    format!("1 0 1 0 init\n{}", table.trim()).lines().map(process).collect()
}

fn choose(table: &str, earlier: &Choice) -> Choice {
    let is_daemon =
        |it: &Process| (it.name != b"hidden").then(|| it.name == b"munged" || it.name == b"slurmd");
    Chooser::new(HER, &processes(table), 99).everything(&is_daemon, earlier)
}

/// The pids that are taken, and then those that are left, with why.
fn words(choice: &Choice) -> String {
    let left = choice.left.iter().map(|(it, why)| format!("{}:{why:?}", it.pid));
    Vec::from_iter(choice.taken.iter().map(|it| it.pid.to_string()).chain(left)).join(" ")
}

fn everything(table: &str) -> Choice {
    choose(table, &Choice::default())
}

const LOGIN: &str = "10 1 10 0 sshd
    11 10 11 0 sshd her
    12 11 11 5001 sshd her
    13 12 13 5001 bash her";

#[test]
fn a_connection_is_what_sshd_has_forked_for_her() {
    let table = format!(
        "{LOGIN}
        20 10 20 0 sshd-session
        21 20 20 5001 sshd-session
        22 10 22 5001 tmux her
        23 13 13 5001 sshd her
        30 10 30 0 sshd bob
        31 30 30 5002 sshd bob
        40 1 40 0 cron
        41 40 40 5001 cron
        50 1 50 0 sshd contained
        51 50 50 5001 sshd contained her"
    );
    assert_eq!(words(&Chooser::new(HER, &processes(&table), 99).connections()), "12 21");
}

#[test]
fn what_she_runs_through_sudo_is_hers_and_a_daemon_is_not() {
    let choice = everything(&format!(
        "{LOGIN}
        14 13 13 5001 sudo her
        15 14 15 0 vi her
        16 1 13 0 orphan her
        17 1 15 5002 orphan
        18 13 13 5001 sudo her
        19 18 19 0 slurmd her
        20 19 20 5002 job her
        21 19 21 5001 job her
        22 20 20 5002 apptainer her bobs
        30 1 30 0 munged her scope
        31 30 30 0 worker her scope
        32 1 32 0 sleep her scope
        33 1 33 0 sleep her
        34 1 34 0 hidden her scope
        35 1 35 5002 job her scope
        40 1 40 0 sleep
        41 1 41 5002 sleep bob"
    ));
    let left =
        "19:Daemon 20:Daemon 22:Daemon 30:Daemon 31:Daemon 33:Detached 34:Detached 35:Detached";
    assert_eq!(words(&choice), format!("12 13 14 15 16 17 18 21 32 {left}"));
    assert!(choice.has_all_of_her_uid);
}

#[test]
fn a_container_is_hers_only_if_she_has_made_it() {
    let choice = everything(
        "10 1 10 0 shim
        11 10 11 5001 app contained
        12 0 12 5001 exporter neighbour
        13 1 13 5001 worker neighbour
        14 10 14 0 sshd contained
        15 14 15 5001 sh contained her
        16 14 16 5001 sandbox userns
        17 1 17 5001 app cgroup userns
        20 1 20 5001 apptainer
        21 20 21 5001 sh contained
        22 1 22 100000 sh userns
        23 1 23 5001 sh userns
        24 1 24 5001 sh contained her
        25 1 25 5001 conmon cgroup scope
        30 0 30 0 sshd
        31 30 31 5001 sh",
    );
    let left = [11, 12, 13, 15, 16, 17].map(|it| format!("{it}:Container")).join(" ");
    assert_eq!(words(&choice), format!("20 21 22 23 24 25 31 {left}"));
    assert!(!choice.has_all_of_her_uid);
}

#[test]
fn no_signal_goes_to_all_of_her_uid_if_that_would_reach_us_or_another() {
    let own = everything(&format!("{LOGIN}\n99 13 13 0 nsscachectl her\n100 1 100 5001 sleep"));
    assert_eq!(words(&own), "100 12:Ours 13:Ours 99:Ours");
    assert!(!own.has_all_of_her_uid);
    assert!(!everything("10 1 10 5002 her-program setuid").has_all_of_her_uid);
}

#[test]
fn an_orphan_stays_hers_and_the_door_may_tidy_up() {
    let first = everything(&format!("{LOGIN}\n14 13 14 0 vi\n15 14 14 0 child"));
    let later = "11 1 11 0 login her scope\n15 1 14 0 child\n16 1 14 0 new\n17 1 17 0 other";
    assert_eq!(words(&choose(later, &first)), "15 16");
}
