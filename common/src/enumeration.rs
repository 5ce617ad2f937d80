//! A walk through one version of a map, with no descriptor kept.

use std::ops::Range;

use crate::image::Image;
use crate::record::first_line;
use crate::{Buffer, MapFile, Result, index};

enum Source {
    Index(Image),
    Snapshot(Buffer),
}

pub struct Enumeration {
    source: Source,
    /// The lines still to come, as a range of the source's bytes.
    rest: Range<usize>,
}

impl Enumeration {
    pub fn start(file: &MapFile<'_>) -> Result<Self> {
        file.read(|text| {
            for (_, index) in index::candidates(file) {
                // All is checked now: damage found half-way could not be made good from a text
                // that has changed since.
                if index.is_made_from(text)
                    && let Ok(rest) = index.image.checked_text()
                {
                    return Ok(Self { source: Source::Index(index.image), rest });
                }
            }
            let snapshot = text.read_consistently(|| {
                let mut snapshot = Buffer::new(file.map);
                text.append_to(&mut snapshot).map(|()| snapshot)
            })?;
            Ok(Self { rest: 0..snapshot.len(), source: Source::Snapshot(snapshot) })
        })
    }

    /// Offers the coming lines to `take` until it makes something of one. A line that it fails on
    /// is offered again by the next call.
    #[inline]
    pub fn next_with<T, E>(
        &mut self,
        mut take: impl FnMut(&[u8]) -> std::result::Result<Option<T>, E>,
    ) -> std::result::Result<Option<T>, E> {
        let bytes = match &self.source {
            Source::Index(image) => image.bytes(),
            Source::Snapshot(snapshot) => snapshot,
        };
        while let Some(rest @ [_, ..]) = bytes.get(self.rest.clone()) {
            let line = first_line(rest);
            let taken = take(line)?;
            self.rest.start += line.len();
            if taken.is_some() {
                return Ok(taken);
            }
        }
        Ok(None)
    }
}
