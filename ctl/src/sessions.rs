//! Every verb that can shut a user out of this node also does what `on_revoke` says.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nsscache_node::sessions::{Outcome, Sweeper, Swept};

use crate::report::audit;
use crate::report::output::{problem, say};
use crate::report::repeats::RepeatFilter;
use crate::service::{self, POLL, Pace, Pause};

const VERB: &str = "on_revoke";

/// For a verb that runs once, after its own work however that went. It fails if a session that should
/// end is still there. `say` gets each act.
pub fn sweep(maps: &Path, say: fn(&str)) -> Result<()> {
    let Swept { outcomes, problems } =
        Sweeper::of(maps).map(|mut it| it.look(false, false)).unwrap_or_default();
    record(VERB, &outcomes, say);
    problems.iter().for_each(|it| audit::record(VERB, &[], Some(&anyhow!("{it}"))));
    ensure!(problems.is_empty(), problems.join("; "));
    Ok(())
}

/// Gives the verb's own outcome, unless only the sweep has failed.
pub fn after<T>(outcome: Result<T>, maps: &Path) -> Result<T> {
    let swept = sweep(maps, print);
    if let (Err(_), Err(error)) = (&outcome, &swept) {
        problem(error);
    }
    outcome.and_then(|it| swept.map(|()| it))
}

/// For a service. In a thread of its own, it waits neither for a slow source nor for a large
/// generation. `maps` is asked until it knows the folder.
pub fn keep_sweeping(maps: impl Fn() -> Option<PathBuf> + Send + 'static) {
    thread::spawn(move || {
        let (mut sweeper, mut pace, repeats) = (None, Pace::new(), RepeatFilter::default());
        service::run(|| {
            // A link from `/etc` to the folder may come later.
            sweeper = sweeper.take().or_else(|| Sweeper::of(&maps()?));
            let Some(sweeper) = &mut sweeper else {
                return Ok(Pause::Exactly(Duration::from_secs(5)));
            };
            if pace.is_due(sweeper.stamps()) {
                let Swept { outcomes, problems } = sweeper.look(false, false);
                record(VERB, &outcomes, print);
                for it in problems.iter().filter(|it| repeats.is_new(it)) {
                    problem(it);
                    audit::record(VERB, &[], Some(&anyhow!("{it}")));
                }
                repeats.next_round();
                pace.note_look(outcomes.iter().any(|it| it.failure().is_none()));
            }
            Ok(Pause::Exactly(POLL))
        })
    });
}

pub fn record(verb: &str, outcomes: &[Outcome], say: fn(&str)) {
    for line in outcomes.iter().flat_map(Outcome::lines) {
        say(&line);
        audit::record(verb, &[line], None);
    }
}

pub fn print(line: &str) {
    say!("{line}");
}
