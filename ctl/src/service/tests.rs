use std::time::Duration;

use anyhow::ensure;

use super::{BackOff, Pause, run};

const SECOND: Duration = Duration::from_secs(1);

#[track_caller]
fn assert_about(length: Duration, seconds: f64) {
    assert!((0.899..1.101).contains(&(length.as_secs_f64() / seconds)), "{length:?}");
}

#[test]
fn only_the_rest_of_a_period_counts_the_time_of_the_round() {
    let length = |pause: Pause| pause.length(5 * SECOND, &mut BackOff::default());
    assert_eq!(length(Pause::Exactly(SECOND)), SECOND);
    assert_about(length(Pause::About(SECOND)), 1.0);
    assert_about(length(Pause::RestOf(10 * SECOND)) + 5 * SECOND, 10.0);
    assert_eq!(length(Pause::RestOf(SECOND)), Duration::ZERO);
}

#[test]
fn retries_slow_down_to_a_limit_and_start_anew_after_a_long_round() {
    let mut back_off = BackOff::default();
    let mut retry = |round, instead| Pause::Retry { instead }.length(round, &mut back_off);
    for seconds in [0.5, 1.0, 2.0, 4.0, 8.0, 10.0, 10.0] {
        assert_about(retry(SECOND, None), seconds);
    }
    assert_about(retry(11 * SECOND, None), 0.5);
    assert_about(retry(SECOND, Some(60 * SECOND)), 60.0);
    assert_about(retry(SECOND, None), 2.0);
}

#[test]
fn the_loop_ends_with_the_first_error_that_a_round_returns() {
    let mut rounds = 0;
    let ended = run(|| {
        rounds += 1;
        ensure!(rounds < 3, "round {rounds}");
        Ok(Pause::Exactly(Duration::ZERO))
    });
    assert_eq!(ended.unwrap_err().to_string(), "round 3");
}
