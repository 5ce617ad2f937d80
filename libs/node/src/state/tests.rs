use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use nsscache_common::Map;

use super::file::{APPLIED_POLICY, RUN_MARKER};
use super::outcome::{self, Recorder, Success};
use super::policy::AppliedPolicy;
use super::running::{ABANDONED, Running, Unfinished, has_last_run_failed, unfinished};

const HOUR: Duration = Duration::from_secs(3600);
const SUCCESS: Success =
    Success { read_at: 7, skipped: BTreeMap::new(), due_within: None, failure: None };

fn recorder<'a>(folder: &'a Path, maps: &[Map]) -> Recorder<'a> {
    let maps = maps.iter().map(|&map| (map, folder)).collect();
    Recorder { config: Path::new("/etc/ours.conf"), maps, is_of_all_maps: true }
}

fn failure(folder: &Path) -> Option<String> {
    outcome::read(folder).unwrap().remove("passwd").unwrap().failure
}

#[test]
fn a_failure_keeps_the_last_success_and_a_success_forgets_dropped_maps() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    recorder(folder, &[Map::Passwd, Map::Group]).record(Ok(&SUCCESS)).unwrap();
    recorder(folder, &[Map::Passwd]).record(Err(&anyhow!("down"))).unwrap();
    let outcomes = outcome::read(folder).unwrap();
    assert_eq!((outcomes.len(), outcomes["passwd"].last_success), (2, Some(7)));
    assert!(failure(folder) == Some("down".into()) && has_last_run_failed(folder));
    recorder(folder, &[Map::Passwd]).record(Ok(&SUCCESS)).unwrap();
    assert!(outcome::read(folder).unwrap().len() == 1 && !has_last_run_failed(folder));
}

#[test]
fn an_unreadable_configuration_fails_only_the_folder_that_it_syncs() {
    let folder = tempfile::tempdir().unwrap();
    recorder(folder.path(), &[Map::Passwd]).record(Ok(&SUCCESS)).unwrap();
    for (config, has_failed) in [("/etc/other.conf", false), ("/etc/ours.conf", true)] {
        outcome::record_unread_config(folder.path(), config.as_ref(), true, "bad");
        assert_eq!(failure(folder.path()).is_some(), has_failed);
    }
}

#[test]
fn a_run_that_records_no_outcome_counts_as_failed_until_one_succeeds() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let run = Running::start(folder, HOUR).unwrap();
    assert!(!has_last_run_failed(folder));
    run.end(false);
    // A program that another test is starting can share the lock for a moment.
    std::fs::File::open(RUN_MARKER.at(folder).path).unwrap().lock_shared().unwrap();
    assert!(unfinished(folder) == Some(Unfinished::Abandoned));

    let next = Running::start(folder, Duration::ZERO).unwrap();
    assert_eq!(failure(folder).as_deref(), Some(ABANDONED));
    assert!(unfinished(folder) == Some(Unfinished::Overdue));
    recorder(folder, &[Map::Passwd]).record(Ok(&SUCCESS)).unwrap();
    next.end(true);
    assert!(!has_last_run_failed(folder));
}

#[test]
fn a_policy_of_a_later_release_or_a_damaged_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let later = serde_json::to_vec(&AppliedPolicy { version: 2, ..AppliedPolicy::none() }).unwrap();
    for (json, cause) in [(&later[..], "from a later release"), (&later[1..], "is damaged")] {
        APPLIED_POLICY.at(folder.path()).write(json).unwrap();
        assert!(AppliedPolicy::read(folder.path()).is_err_and(|it| it.to_string().contains(cause)));
    }
}

#[test]
fn a_time_in_the_future_counts_from_when_it_first_came() {
    let folder = tempfile::tempdir().unwrap();
    let (now, folder) = (nsscache_common::clock::now(), folder.path());
    let ahead = Success { read_at: now + 86_400, due_within: Some(10), ..SUCCESS };
    recorder(folder, &[Map::Passwd]).record(Ok(&ahead)).unwrap();
    let outcome = outcome::read(folder).unwrap().remove("passwd").unwrap();
    assert!((now..now + 600).contains(&outcome.last_success.unwrap()));
    assert_eq!((outcome.stated_at, outcome.overdue_after), (Some(ahead.read_at), Some(90)));
}
