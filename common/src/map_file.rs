//! Finding and opening a map's text while others replace or rewrite it.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::stat::lstat;
use nix::time::ClockId;

use crate::stamp::now;
use crate::{Error, Escaped, MAX_MAP_BYTES, Map, Place, Places, Result, Stamp, Text};

/// How often a symlink that leads nowhere is followed again before its target counts as missing.
const LINK_ATTEMPTS: usize = 16;

const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// How long a file may keep changing under a reader before the read fails.
const RETRY_LIMIT: Duration = Duration::from_secs(1);

/// A map and the places to look for it.
#[derive(Clone, Copy, Debug)]
pub struct MapFile<'a> {
    pub map: Map,
    pub places: Places<'a>,
    needs_trust: bool,
}

impl<'a> MapFile<'a> {
    pub fn new(map: Map, places: Places<'a>) -> Self {
        Self { map, places, needs_trust: true }
    }

    /// Skips the check of owner and mode, for tools that only report on a file.
    pub fn even_untrusted(self) -> Self {
        Self { needs_trust: false, ..self }
    }

    /// The stamp of the text that a lookup would read now.
    pub fn stamp(&self) -> Result<Stamp> {
        self.at_first_place(|place| self.accept(Stamp::at(place)?))
    }

    pub fn open(&self) -> Result<Text> {
        self.at_first_place(|place| {
            self.accept(Stamp::at(place)?)?;
            let (file, stamp) = Stamp::open(place)?;
            Ok(Text::new(self.map, file, self.accept(stamp)?))
        })
    }

    /// Opens the text for `read`, and does so again for as long as `read` finds it changing.
    pub fn read<T>(&self, mut read: impl FnMut(&Text) -> Result<T>) -> Result<T> {
        let start = now(ClockId::CLOCK_MONOTONIC)?;
        let waited =
            || now(ClockId::CLOCK_MONOTONIC).map(|now| Duration::from_nanos(now.abs_diff(start)));
        loop {
            let text = self.open()?;
            match text.check_writer_is_done().and_then(|()| read(&text)) {
                Err(Error::Changing) if waited()? < RETRY_LIMIT => sleep(RETRY_PAUSE),
                outcome => return outcome,
            }
        }
    }

    /// What `read` gives for one version of the text.
    pub fn read_consistently<T: PartialEq>(&self, read: impl Fn(&Text) -> Result<T>) -> Result<T> {
        self.read(|text| text.read_consistently(|| read(text)))
    }

    /// The text's path, for messages: where it is, or else where it is looked for first.
    pub fn path(&self) -> PathBuf {
        let exists = |place: &Place<'_>| Stamp::at(*place) != Err(Error::Missing);
        let places = || self.places.texts(self.map);
        places().find(exists).or(places().next()).map(Place::to_path_buf).unwrap_or_default()
    }

    /// Makes `error` a message that names this file.
    pub fn describe(&self, error: Error) -> String {
        let first = self.places.texts(self.map).next().filter(|_| error == Error::Missing);
        format!(
            "{}: {error}",
            Escaped::path(&first.map_or_else(|| self.path(), Place::to_path_buf))
        )
    }

    fn accept(&self, stamp: Stamp) -> Result<Stamp> {
        if self.needs_trust {
            stamp.check_trust()?;
        }
        if stamp.size > MAX_MAP_BYTES { Err(Error::TooLarge) } else { Ok(stamp) }
    }

    /// The next place is tried only if the file is missing. Any other fault must not be hidden
    /// behind what may be older data.
    fn at_first_place<T>(&self, attempt: impl Fn(Place<'a>) -> Result<T>) -> Result<T> {
        for place in self.places.texts(self.map) {
            // A path walk that straddles a kubelet's swap of `..data` can end in a deleted folder,
            // or read the replaced link as empty and end at a folder.
            let mut outcome = attempt(place);
            for _ in 1..LINK_ATTEMPTS {
                let may_be_swapping = matches!(outcome, Err(Error::Missing | Error::NotRegular));
                if !may_be_swapping || place.with_c_str(lstat).is_err() {
                    break;
                }
                outcome = attempt(place);
            }
            if !matches!(outcome, Err(Error::Missing)) {
                return outcome;
            }
        }
        Err(Error::Missing)
    }
}
