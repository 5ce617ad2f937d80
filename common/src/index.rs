//! Index files: opening one, and finding the one that belongs to a text.

use crate::image::{Image, Unusable};
use crate::mapping::map_index;
use crate::{Error, Map, MapFile, Place, Stamp, Text};

/// An index file, mapped.
pub struct Index {
    pub image: Image,
    pub stamp: Stamp,
}

impl Index {
    /// Maps the index at `place` if `accept` passes its stamp.
    pub fn open(
        map: Map,
        place: Place<'_>,
        accept: impl Fn(&Stamp) -> crate::Result<()>,
    ) -> Result<Self, Unusable> {
        accept(&Stamp::at(place)?)?;
        let (file, stamp) = Stamp::open(place)?;
        accept(&stamp)?;
        let mapping = map_index(file, stamp.size).ok_or(Error::OUT_OF_MEMORY)?;
        Ok(Self { image: Image::from_mapping(map, mapping)?, stamp })
    }

    /// Whether the index was made from this very file, as it is now.
    pub fn is_made_from(&self, text: &Text) -> bool {
        self.image.identity() == text.stamp().into()
    }
}

/// Every trusted index of `file`, whatever text it is of, with the number of its place.
pub(crate) fn candidates(file: &MapFile<'_>) -> impl Iterator<Item = (usize, Index)> {
    file.places.indexes(file.map).enumerate().filter_map(|(number, place)| {
        Some((number, Index::open(file.map, place, Stamp::check_trust).ok()?))
    })
}
