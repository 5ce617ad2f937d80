//! A delta: the patches from one generation to the next, in one gzip stream. A snapshot is the delta
//! from nothing.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use nsscache_common::{Map, limited};
use serde::{Deserialize, Serialize};

use super::{Link, MAX_TEXT_BYTES, patch, sha256};
use crate::Texts;

/// Keys are random, so a higher level gains little, and a change may be waiting.
const GZIP_LEVEL: u32 = 2;

const MAX_HEADER_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    /// The delta before this one.
    earlier: Option<Link>,
    /// Each map that has a patch, in their order, with the size that it gets.
    maps: Vec<(String, u64)>,
}

/// The bytes that `link` names.
pub struct Pack {
    pub link: Link,
    pub bytes: Vec<u8>,
}

type Stream<'a> = BufReader<limited::Reader<GzDecoder<&'a [u8]>>>;

impl Pack {
    /// `total` is that of the generation.
    pub fn snapshot(serial: u64, total: u64, texts: &Texts) -> Result<Self> {
        let mut pack = Self::delta(serial, 0, None, &Texts::new(), texts)?;
        pack.link.total = total;
        Ok(pack)
    }

    /// `total` and `earlier` are those of the generation that has the `old` texts.
    pub fn delta(
        serial: u64,
        total: u64,
        earlier: Option<Link>,
        old: &Texts,
        new: &Texts,
    ) -> Result<Self> {
        let old = |map: &Map| old.get(map).map(AsRef::as_ref);
        let changed = new.iter().filter(|(map, text)| old(map) != Some(&text[..]));
        let maps = changed.clone().map(|(map, text)| (map.name().into(), text.len() as u64));
        let header = serde_json::to_string(&Header { earlier, maps: maps.collect() })? + "\n";
        let mut stream = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL)));
        stream.write_all(header.as_bytes())?;
        let mut unpacked = header.len();
        for (map, text) in changed {
            unpacked += patch::write(old(map).unwrap_or_default(), text, &mut stream)?;
        }
        let mut pack = Self::plain(serial, stream.into_inner().map_err(io::Error::from)?.finish()?);
        pack.link.unpacked = unpacked as u64;
        pack.link.total = total.saturating_add(pack.link.bytes);
        Ok(pack)
    }

    /// A file that is not packed.
    pub fn plain(serial: u64, bytes: Vec<u8>) -> Self {
        let (sha256, size) = (sha256(&bytes), bytes.len() as u64);
        Self { link: Link { serial, sha256, bytes: size, unpacked: size, total: 0 }, bytes }
    }

    /// Nothing is unpacked unless this passes.
    pub fn checked(link: Link, bytes: Vec<u8>) -> Result<Self> {
        let (found, stated) = (bytes.len() as u64, link.bytes);
        ensure!(found >= stated, "it is cut short, at {found} of its {stated} bytes");
        ensure!(sha256(&bytes) == link.sha256, "it has been changed: its SHA-256 is wrong");
        Ok(Self { link, bytes })
    }

    pub fn earlier(&self) -> Result<Option<Link>> {
        self.read(|header, _| Ok(header.earlier))
    }

    /// Patches those of its maps that `texts` has.
    pub fn apply(&self, texts: &mut Texts) -> Result<()> {
        self.read(|header, stream| {
            for (name, size) in header.maps {
                ensure!(size <= MAX_TEXT_BYTES, "{size} bytes are too many for a text");
                let Some(text) = Map::named(&name).and_then(|map| texts.get_mut(&map)) else {
                    patch::apply(stream, &[], size, &mut io::sink())?;
                    continue;
                };
                let mut new = Vec::new();
                new.try_reserve_exact(usize::try_from(size)?)?;
                patch::apply(stream, text, size, &mut new)?;
                *text = new.into();
            }
            ensure!(stream.fill_buf()?.is_empty(), "it goes on after its last patch");
            Ok(())
        })
    }

    fn read<T>(&self, work: impl FnOnce(Header, &mut Stream<'_>) -> Result<T>) -> Result<T> {
        let stated = self.link.unpacked;
        let mut stream =
            BufReader::new(limited::Reader::new(GzDecoder::new(&self.bytes[..]), stated));
        let outcome = read_header(&mut stream).and_then(|header| work(header, &mut stream));
        let is_beyond = stream.get_ref().is_past_limit();
        ensure!(!is_beyond, "it unpacks beyond its stated size of {stated} bytes");
        outcome
    }
}

fn read_header(stream: &mut Stream<'_>) -> Result<Header> {
    let line = limited::read_line(stream, MAX_HEADER_BYTES)?;
    serde_json::from_slice(&line).context("its first line is not that of a delta")
}
