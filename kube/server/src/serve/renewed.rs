//! What is made of files that others renew in place: certificates, and a service account's token.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_common::shown;
use tokio::sync::watch;

use crate::output::Trouble;

const PERIOD: Duration = Duration::from_secs(1);
const MAX_BYTES: u64 = 1 << 20;

/// `make` gets the files' contents. When it fails later on, what it made last stays.
pub fn follow<T: Send + Sync + 'static>(
    files: Vec<PathBuf>,
    make: impl Fn(&[Vec<u8>]) -> Result<T> + Send + 'static,
) -> Result<watch::Receiver<T>> {
    let names = Vec::from_iter(files.iter().map(|file| shown(file))).join(", ");
    let read_all = move || files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>();
    let mut contents = read_all()?;
    let (publish, made) = watch::channel(make(&contents).context(names.clone())?);
    thread::spawn(move || {
        let mut trouble = Trouble::default();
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
            trouble.note(fault, &format!("{names}: in use again"));
        }
    });
    Ok(made)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut content));
    let length = read.with_context(|| shown(path))?;
    ensure!(length as u64 <= MAX_BYTES, "{}: larger than the limit of 1 MiB", shown(path));
    Ok(content)
}
