//! What is made of files that others renew in place: certificates, and a service account's token.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nsscache_common::limited::{MAX_TEXT_BYTES, read_file};
use nsscache_common::shown;
use tokio::sync::watch;

use crate::output::FaultLog;

const PERIOD: Duration = Duration::from_secs(1);

/// `make` gets the files' contents. When it fails later on, what it made last stays.
pub fn follow<T: Send + Sync + 'static>(
    files: Vec<PathBuf>,
    make: impl Fn(&[Vec<u8>]) -> Result<T> + Send + 'static,
) -> Result<watch::Receiver<T>> {
    let names = Vec::from_iter(files.iter().map(|file| shown(file))).join(", ");
    let read = |file: &PathBuf| read_file(file, MAX_TEXT_BYTES).with_context(|| shown(file));
    let read_all = move || files.iter().map(read).collect::<Result<Vec<_>>>();
    let mut contents = read_all()?;
    let (publish, made) = watch::channel(make(&contents).context(names.clone())?);
    thread::spawn(move || {
        let mut faults = FaultLog::default();
        loop {
            thread::sleep(PERIOD);
            let outcome = read_all().and_then(|new| {
                if new != contents {
                    publish.send_replace(make(&new).context(names.clone())?);
                    contents = new;
                }
                Ok(())
            });
            let fault = outcome.err().map(|error| format!("going on as before: {error:#}"));
            faults.note(fault, &format!("{names}: in use again"));
        }
    });
    Ok(made)
}
