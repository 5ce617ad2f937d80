//! What the cache says of a user at this moment. NSS is never asked, since it knows root.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use foldhash::HashMap;
use nsscache_common::access::{DENIED, Files, denied_names, read_denied};
use nsscache_common::record::{Record, Shadow};
use nsscache_common::{Error, Map, MapFile, Places, Stamp, Store, Text};

/// The day on which each account ends, if it does.
type Expiries = HashMap<Box<[u8]>, Option<i32>>;

pub struct Cache<'a> {
    pub places: Places<'a>,
    pub files: Files<'a>,
    /// A store keeps nothing of shadow, and opening it would cost as much as a signature check.
    expiries: Remembered<Expiries>,
    denied: Remembered<BTreeSet<Vec<u8>>>,
}

impl<'a> Cache<'a> {
    pub fn new(places: Places<'a>) -> Self {
        Self {
            places,
            files: Files::for_service(places),
            expiries: Remembered(Mutex::new(None)),
            denied: Remembered(Mutex::new(None)),
        }
    }

    pub fn expiries(&self) -> Result<Arc<Expiries>, String> {
        let file = self.file(Map::Shadow);
        let read = |text: &Text| {
            let mut all = Expiries::default();
            text.each_line(|_, line, dropped| {
                if let (Ok(entry), None) = (Shadow::parse(line), dropped) {
                    all.entry(entry.name.into()).or_insert(entry.expire);
                }
            })?;
            Ok(all)
        };
        let stamps = || vec![file.stamp()];
        self.expiries.get(stamps, || {
            let cause = |error| format!("{}; only it tells who is disabled", file.describe(error));
            file.read_consistently(read).map_err(cause)
        })
    }

    pub fn denied(&self, folders: &[PathBuf]) -> Result<Arc<BTreeSet<Vec<u8>>>, String> {
        let stamps = || folders.iter().map(|path| Stamp::of_path(&path.join(DENIED))).collect();
        self.denied
            .get(stamps, || Ok(denied_names(&read_denied(folders)?).map(Vec::from).collect()))
    }

    /// Why the maps cannot be read, if that is so.
    pub fn fault(&self) -> Option<String> {
        let mut files = [Map::Passwd, Map::Group].into_iter().map(|map| self.file(map));
        let unreadable = files.find_map(|file| Some(file.describe(file.open().err()?)));
        unreadable.or_else(|| self.expiries().err())
    }

    fn file(&self, map: Map) -> MapFile<'a> {
        MapFile::new(map, self.places)
    }
}

type Stamps = Vec<Result<Stamp, Error>>;

/// What some files hold, for as long as their stamps stay.
struct Remembered<T>(Mutex<Option<Seen<T>>>);

struct Seen<T> {
    value: Arc<T>,
    stamps: Stamps,
    /// A time before the stamps were last taken.
    checked_at: Instant,
}

impl<T> Remembered<T> {
    fn get(
        &self,
        stamps: impl FnOnce() -> Stamps,
        read: impl FnOnce() -> Result<T, String>,
    ) -> Result<Arc<T>, String> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let checked_at = Instant::now();
        if let Some(seen) =
            last.as_ref().filter(|seen| checked_at - seen.checked_at < Store::SERVER_FRESHNESS)
        {
            return Ok(seen.value.clone());
        }
        let stamps = stamps();
        let is_stable = stamps.iter().flatten().all(Stamp::is_stable);
        let kept = last.take().filter(|seen| seen.stamps == stamps);
        let value = kept.map_or_else(|| read().map(Arc::new), |seen| Ok(seen.value))?;
        *last = is_stable.then(|| Seen { value: value.clone(), stamps, checked_at });
        Ok(value)
    }
}
