//! The maps that are in one folder, or in the standard ones.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nsscache_common::{Error, Map, MapFile, Places, Text, shown};
use nsscache_generation::Texts;

/// Whether the module finds this text by itself, and so looks for its index in the standard folders.
pub fn is_standard(file: &MapFile<'_>) -> bool {
    let text = file.path();
    Places::Standard.texts(file.map).any(|place| place.to_path_buf() == text)
}

#[derive(Clone, Copy)]
pub struct Cache<'a>(pub Places<'a>);

impl<'a> Cache<'a> {
    pub fn file(self, map: Map) -> MapFile<'a> {
        MapFile::new(map, self.0).even_untrusted()
    }

    pub fn has(self, map: Map) -> bool {
        self.file(map).stamp() != Err(Error::Missing)
    }

    /// The maps that are there, usable or not. None at all is an error.
    pub fn present(self) -> Result<Vec<MapFile<'a>>> {
        let maps = Map::ALL.into_iter().filter(|&map| self.has(map));
        let present: Vec<_> = maps.map(|map| self.file(map)).collect();
        ensure!(!present.is_empty(), "no <map>.cache file in {}", self.describe());
        Ok(present)
    }

    /// Without passwd, no user resolves whatever else is there.
    pub fn require_passwd(self) -> Result<()> {
        self.present()?;
        ensure!(self.has(Map::Passwd), "no passwd.cache in {}", self.describe());
        Ok(())
    }

    /// Reads the texts byte for byte. It refuses a file that the module would not trust, since a
    /// published copy of it would be root's.
    pub fn texts(self) -> Result<Texts> {
        let files = self.present()?;
        let stamps = || files.iter().map(MapFile::stamp).collect::<Vec<_>>();
        let read = |file: &MapFile<'_>| {
            let text = MapFile::new(file.map, file.places).read(|text| {
                text.each_line(|_, _, _| {})?;
                text.read_consistently(|| exact_bytes(text))
            });
            Ok((file.map, text.with_context(|| shown(&file.path()))?.into()))
        };
        let before = stamps();
        let texts = files.iter().map(read).collect::<Result<_>>()?;
        let is_whole = stamps() == before;
        ensure!(is_whole, "the maps changed while they were read; run this after the sync");
        Ok(texts)
    }

    fn describe(self) -> String {
        match self.0 {
            Places::Folder(path) | Places::File(path) => shown(path),
            Places::Standard => "/etc or /etc/nsscache".into(),
        }
    }
}

fn exact_bytes(text: &Text) -> nsscache_common::Result<Vec<u8>> {
    let read = || -> io::Result<_> {
        let (mut file, mut bytes) = (File::from(text.as_fd().try_clone_to_owned()?), Vec::new());
        file.rewind()?;
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|error| Error::System(error.try_into().unwrap_or(Errno::ENOMEM)))
}
