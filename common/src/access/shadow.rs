//! When each account ends by its shadow line. For another program's maps, nothing else tells that.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::record::{Record, Shadow, Shutout};
use crate::{Error, Map, MapFile, Places, Result, Stamp, Store};

/// What root has taken from such a shadow map for those who may not read it, as a shutout map. It
/// counts for as long as it has that map's mtime.
const PUBLIC_ENDS: &str = ".nsscache-shutout-1";

/// Whether she has a sound line, and then the day on which her account ends, if it does.
pub type End = Option<Option<i32>>;

/// All of the map, for a program that asks about many users.
#[derive(Default, PartialEq)]
pub struct Ends(pub BTreeMap<Box<[u8]>, Option<i32>>);

impl Ends {
    pub fn read(places: Places<'_>) -> Result<Self> {
        MapFile::new(Map::Shadow, places).read_consistently(|text| {
            let mut all = Self::default();
            text.each_line(|_, line, dropped| {
                if let (Ok(entry), None) = (Shadow::parse(line), dropped) {
                    all.0.entry(entry.name.into()).or_insert(entry.end());
                }
            })?;
            Ok(all)
        })
    }
}

pub fn public_ends_path(places: Places<'_>) -> PathBuf {
    MapFile::new(Map::Shadow, places).path().with_file_name(PUBLIC_ENDS)
}

pub fn end_of(places: Places<'_>, user: &[u8]) -> Result<End> {
    match Store::new(Map::Shadow).line_named(places, user) {
        Err(error @ Error::System(Errno::EACCES)) => public_end_of(places, user).ok_or(error),
        line => Ok(line?.and_then(|line| Some(Shadow::parse(&line).ok()?.end()))),
    }
}

fn public_end_of(places: Places<'_>, user: &[u8]) -> Option<End> {
    let path = public_ends_path(places);
    let (copy, shadow) =
        (Stamp::of_path(&path).ok()?, MapFile::new(Map::Shadow, places).stamp().ok()?);
    let file = Some(MapFile::new(Map::Shutout, Places::File(&path)))
        .filter(|_| copy.mtime == shadow.mtime)?;
    let line = file.read(|text| crate::scan::first(text, crate::Key::Name(user))).ok()?;
    Some(Some(line.and_then(|line| Some(Shutout::parse(&line).ok()?.day))))
}
