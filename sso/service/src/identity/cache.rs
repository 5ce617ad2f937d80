//! What the cache says of a user at this moment. NSS is never asked, since it knows root.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use nsscache_common::access::{DENIED, Ends, Fact, Files, REVOKED, Unreadable, read_lists};
use nsscache_common::{Error, Map, MapFile, Places, Stamp, Store};
use nsscache_generation::identity::Identities;

pub struct Cache<'a> {
    pub places: Places<'a>,
    pub files: Files<'a>,
    /// A store keeps nothing of these two, and opening one would cost as much as a signature check.
    ends: Remembered<Ends>,
    identities: Remembered<Identities>,
    denied: Remembered<Vec<u8>>,
}

impl<'a> Cache<'a> {
    pub fn new(places: Places<'a>) -> Self {
        let (ends, identities, denied) = (Remembered::new(), Remembered::new(), Remembered::new());
        Self { places, files: Files::for_service(places), ends, identities, denied }
    }

    pub fn ends(&self) -> Fact<Arc<Ends>> {
        let file = MapFile::new(Map::Shadow, self.places);
        self.ends.get(
            || vec![file.stamp()],
            || Ends::read(self.places).map_err(|it| Unreadable::of(file, it)),
        )
    }

    pub fn identities(&self) -> Fact<Arc<Identities>> {
        let file = MapFile::new(Map::Identity, self.places);
        let read = || {
            file.read_consistently(|text| {
                let mut all = Vec::new();
                text.each_line(|_, line, _| all.extend_from_slice(line)).map(|()| all)
            })
        };
        self.identities.get(
            || vec![file.stamp()],
            || match read() {
                Err(Error::Missing) => Ok(Identities::default()),
                text => Ok(Identities::parse(&text.map_err(|it| Unreadable::of(file, it))?)),
            },
        )
    }

    pub fn denied(&self, folders: &[PathBuf]) -> Fact<Arc<Vec<u8>>> {
        let stamps = || {
            folders
                .iter()
                .flat_map(|it| [DENIED, REVOKED].map(|name| Stamp::of_path(&it.join(name))))
                .collect()
        };
        self.denied.get(stamps, || Ok(read_lists(folders, &[DENIED, REVOKED])?))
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
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn get(&self, stamps: impl FnOnce() -> Stamps, read: impl FnOnce() -> Fact<T>) -> Fact<Arc<T>> {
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
