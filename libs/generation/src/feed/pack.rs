//! A delta: the patches from one generation to the next, in one gzip stream. A snapshot is the delta
//! from nothing.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Take, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use nsscache_common::Map;
use serde::{Deserialize, Serialize};

use super::{Link, MAX_TEXT_BYTES, patch, sha256};
use crate::Texts;

/// Keys are random, so more effort gains little, and a change may be waiting.
const EFFORT: u32 = 2;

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

type Stream<'a> = Take<BufReader<GzDecoder<&'a [u8]>>>;

struct Counted<W>(W, u64);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1 += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Pack {
    /// `total` is that of the generation.
    pub fn snapshot(serial: u64, total: u64, texts: &Texts) -> Result<Self> {
        let mut pack = Self::new(serial, None, &Texts::new(), texts)?;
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
        let mut pack = Self::new(serial, earlier, old, new)?;
        pack.link.total = total.saturating_add(pack.link.bytes);
        Ok(pack)
    }

    fn new(serial: u64, earlier: Option<Link>, old: &Texts, new: &Texts) -> Result<Self> {
        let old = |map: &Map| old.get(map).map(Vec::as_slice);
        let changed = new.iter().filter(|(map, text)| old(map) != Some(text.as_slice()));
        let maps = changed.clone().map(|(map, text)| (map.name().into(), text.len() as u64));
        let encoder = GzEncoder::new(Vec::new(), Compression::new(EFFORT));
        let mut stream = Counted(BufWriter::new(encoder), 0);
        serde_json::to_writer(&mut stream, &Header { earlier, maps: maps.collect() })?;
        writeln!(stream)?;
        for (map, text) in changed {
            patch::write(old(map).unwrap_or_default(), text, &mut stream)?;
        }
        let Counted(buffer, unpacked) = stream;
        let bytes = buffer.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        let (sha256, size) = (sha256(&bytes), bytes.len() as u64);
        Ok(Self { link: Link { serial, sha256, bytes: size, unpacked, total: 0 }, bytes })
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
        ensure!(found <= stated, "it is longer than its stated size of {stated} bytes");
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
                *text = new;
            }
            ensure!(stream.fill_buf()?.is_empty(), "it goes on after its last patch");
            Ok(())
        })
    }

    fn read<T>(&self, work: impl FnOnce(Header, &mut Stream<'_>) -> Result<T>) -> Result<T> {
        let stated = self.link.unpacked;
        let mut stream = BufReader::new(GzDecoder::new(&self.bytes[..])).take(stated);
        let mut line = Vec::new();
        let header = stream.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut line);
        let header = header.map_err(Into::into).and_then(|_| {
            serde_json::from_slice(&line).context("its first line is not that of a delta")
        });
        let outcome = header.and_then(|header| work(header, &mut stream));
        let is_beyond = stream.limit() == 0 && !stream.get_mut().fill_buf()?.is_empty();
        ensure!(!is_beyond, "it unpacks beyond its stated size of {stated} bytes");
        outcome
    }
}
