//! This machine's name, as `hostname -f` gives it.

use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::programs::{command, output_of};

/// A name server that is down must not hold a denial up.
const PATIENCE: Duration = Duration::from_secs(2);

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(300);

/// The kernel's name, when its full one was last asked for, and the last answer.
static LAST: Mutex<Option<(String, Instant, Option<String>)>> = Mutex::new(None);

/// It is the kernel's name where no resolver knows a longer one.
pub fn full() -> Result<String> {
    let own = nix::unistd::gethostname()?.to_string_lossy().replace(char::is_control, "?");
    if own.contains('.') {
        return Ok(own);
    }
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let (asked, full) = match last.take().filter(|it| it.0 == own) {
        Some((_, asked, full)) if asked.elapsed() < ASK_AGAIN_AFTER => (asked, full),
        earlier => (Instant::now(), resolved(&own).or(earlier.and_then(|it| it.2))),
    };
    *last = Some((own.clone(), asked, full.clone()));
    Ok(full.unwrap_or(own))
}

pub fn is_full_form_of(full: &str, short: &str) -> bool {
    full.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
}

fn resolved(short: &str) -> Option<String> {
    let ((sender, answer), name) = (mpsc::channel(), short.to_owned());
    thread::Builder::new()
        .spawn(move || sender.send(output_of(command("getent").args(["ahosts", "--", &name]))))
        .ok()?;
    let text = String::from_utf8(answer.recv_timeout(PATIENCE).ok()?.ok()?).ok()?;
    text.split_whitespace().find(|word| is_full_form_of(word, short)).map(String::from)
}
