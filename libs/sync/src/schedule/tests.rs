use super::Outcome::{Current, Failed, Locked, Outdated};
use super::Step::{Renew, Write};
use super::*;

const HEARTBEAT: Duration = Duration::from_secs(10);

fn schedule(seconds: u64) -> Schedule {
    let end = Instant::now() + Duration::from_secs(seconds);
    Schedule::new(ConfigStamps(Vec::new()), HEARTBEAT, end, true)
}

#[test]
fn a_change_or_a_failure_brings_a_write_and_a_quiet_directory_a_renewal() {
    let next = |last, has_changed| schedule(3600).next_step(last, has_changed, false);
    assert_eq!(next(Current, false), Some(Renew));
    assert_eq!([next(Current, true), next(Failed, false), next(Locked, false)], [Some(Write); 3]);
}

#[test]
fn secrets_are_written_now_and_then_without_a_change() {
    let mut schedule = Schedule { secrets_due: Some(Instant::now()), ..schedule(3600) };
    assert_eq!(schedule.next_step(Current, false, false), Some(Write));
    assert_eq!(schedule.next_step(Current, false, false), Some(Renew));
}

#[test]
fn a_copy_that_may_be_outdated_is_never_written() {
    assert_eq!(schedule(3600).next_step(Current, true, true), None);
    assert_eq!(schedule(3600).next_step(Outdated, true, false), None);
    assert_eq!(schedule(0).next_step(Current, true, false), None);
    // The file has been created since it was stamped.
    let config = ConfigStamps(vec![(std::env::current_exe().unwrap(), None)]);
    assert_eq!(Schedule { config, ..schedule(3600) }.next_step(Current, true, false), None);
}

#[test]
fn the_wait_is_short_after_a_lock_and_ends_with_the_schedule() {
    assert_eq!(schedule(3600).wait_limit(Failed), HEARTBEAT);
    assert_eq!(schedule(3600).wait_limit(Locked), LOCK_PAUSE);
    assert_eq!(schedule(0).wait_limit(Current), Duration::ZERO);
}
