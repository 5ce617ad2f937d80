//! What the indexes of a text are good for.

use std::path::PathBuf;

use nsscache_common::image::Unusable;
use nsscache_common::index::Index;
use nsscache_common::{Error, MapFile, Place, Places, Stamp, Text};

use super::folders::is_standard;

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexState {
    Current,
    /// Made from another file with the same content. Only a long-running process uses it.
    Copied,
    Stale,
    OtherVersion,
    Unreadable,
    Untrusted,
    Damaged,
    Missing,
}

impl IndexState {
    /// The state of the index that lookups would use.
    pub fn best(file: &MapFile<'_>, text: &Text) -> Self {
        index_places(file).map(|place| Self::at(place, text)).min().unwrap_or(Self::Missing)
    }

    /// Each index that is there.
    pub fn all(file: &MapFile<'_>, text: &Text) -> Vec<(PathBuf, Self)> {
        let states = index_places(file).map(|place| (place.to_path_buf(), Self::at(place, text)));
        states.filter(|&(_, state)| state != Self::Missing).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Copied => "copied",
            Self::Stale => "stale",
            Self::OtherVersion => "other-version",
            Self::Unreadable => "unreadable",
            Self::Untrusted => "untrusted",
            Self::Damaged => "damaged",
            Self::Missing => "missing",
        }
    }

    fn at(place: Place<'_>, text: &Text) -> Self {
        let index = Index::open(text.map(), place, Stamp::check_trust);
        match index.and_then(|index| index.image.check().map(|()| index)) {
            Ok(index) if index.is_made_from(text) => Self::Current,
            Ok(index) if index.image.is_copy_of(text) == Ok(true) => Self::Copied,
            Ok(_) => Self::Stale,
            Err(Unusable::OtherVersion) => Self::OtherVersion,
            Err(Unusable::Damaged | Unusable::Unreadable(Error::NotRegular)) => Self::Damaged,
            Err(Unusable::Unreadable(Error::Missing)) => Self::Missing,
            Err(Unusable::Unreadable(Error::WrongOwner(_) | Error::WorldWritable)) => {
                Self::Untrusted
            }
            Err(Unusable::Unreadable(_)) => Self::Unreadable,
        }
    }
}

/// `--dir /etc/nsscache` names a text whose index may well be in another standard folder.
pub fn index_places<'a>(file: &MapFile<'a>) -> impl Iterator<Item = Place<'a>> {
    if is_standard(file) { Places::Standard } else { file.places }.indexes(file.map)
}
